"""A validated batch of runs, and when each of its steps is recorded or averaged."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from .._data.rows import Rows
from .._linalg import Array, frozen
from .._linear.system import System

_FEWEST, _MOST = 2003, 4_000_037  # iterates that are averaged in each doubling of the step count


@dataclass(frozen=True)
class Job:
    system: System
    step_size: Array  # (runs,)
    l2: Array  # (runs,)
    momentum: Array  # (runs,)
    start: Array  # (runs, d), in the precision to compute in
    steps: Array  # (records,): the step that each record is of
    schedule: Callable[[Array], Array] | None = None
    average: bool = False
    batch_size: int = 0  # 0 for the expected update
    trajectories: bool = False
    seeds: tuple[int, ...] = (0,)

    @property
    def total(self) -> int:
        """The number of steps to take."""
        return int(self.steps.max())

    @property
    def has_trace(self) -> bool:
        """Whether a step depends on the transitions before it."""
        return self.trajectories and bool(self.system.method.decay or self.system.method.emphatic)

    @property
    def source(self) -> Rows:
        """What transitions are drawn from."""
        return (self.system.viewed if self.trajectories else self.system.seen).source

    def by_coordinate(self, size: int, runs: Any = ...) -> tuple[Array, Array]:
        """L2 and momentum for each coordinate of a state of this size; shapes (runs, size)."""
        method = self.system.method
        carried = method.in_w(size) if method.copies else np.ones(size)
        return np.outer(self.l2[runs], method.in_w(size)), np.outer(self.momentum[runs], carried)

    @cached_property
    def per_weight(self) -> Array:
        """L2 and momentum for each run and coordinate of its state, shape (2, runs, d)."""
        return np.array(self.by_coordinate(self.start.shape[1]))

    @cached_property
    def has_momentum(self) -> bool:
        """Whether any of the runs has momentum."""
        return bool(self.momentum.any())

    def step_matrices(self, matrix: Array, target: Any, runs: Any) -> tuple[Array, Array, Array]:
        """Three matrices such that a step multiplies the state by kept + gains @ velocity.

        The update is target − matrix @ w. The state is w, then with momentum v, then with
        averaging the sum of the iterates, then a 1.
        """
        d, eye = len(matrix), np.eye(len(matrix))
        l2, momentum = self.by_coordinate(d, runs)
        count, size = len(l2), d * (1 + self.has_momentum + self.average) + 1
        kept, gains, velocity = np.eye(size), np.zeros((count, size, d)), np.zeros((count, d, size))
        velocity[:, :, :d], velocity[:, :, -1] = -matrix - l2[:, None] * eye, target
        gains[:, :d] = self.step_size[runs, None, None] * eye
        if self.has_momentum:
            velocity[:, :, d : 2 * d] = momentum[:, None] * eye
            kept[d : 2 * d], gains[:, d : 2 * d] = 0, eye
        if self.average:
            kept[-1 - d : -1, :d], gains[:, -1 - d : -1] = eye, gains[:, :d]
        return kept, gains, velocity

    def blank_records(self) -> Array:
        """Room for the output, with what is known at the start; shape (seeds·runs, records, d)."""
        runs, size = self.start.shape
        records = np.empty((len(self.seeds), runs, len(self.steps), size), self.start.dtype)
        records[:, :, self.steps == 1] = 0  # no iterate comes before that average
        records[:, :, self.steps == 0] = self.start[:, None]
        return records.reshape(-1, *records.shape[2:])

    def factors(self, now: int, until: int) -> Array:
        """The schedule's factor for each of these steps; empty if there is none."""
        if not self.schedule:
            return np.zeros(0)
        factors = np.asarray(self.schedule(np.arange(now, until)), dtype=float)
        if factors.shape not in ((), (until - now,)):
            raise ValueError(f"schedule: expected a factor for each step, got {factors.shape}")
        if not 0 <= factors.min() <= factors.max() < np.inf:
            raise ValueError("schedule: expected factors that are finite and non-negative")
        return np.full(until - now, factors)

    def shares(self, now: int, until: int) -> Array:
        """How many iterates the one after each of these steps stands for; empty if no average."""
        if self._averaged is None:
            return np.ones((until - now) * self.average)
        low, high = self._averaged.searchsorted([now, until], side="right")
        shares = np.zeros(until - now)
        shares[self._averaged[low:high] - now - 1] = np.diff(self._averaged[low - 1 : high])
        return shares

    @cached_property
    def events(self) -> tuple[Array, Array, Array]:
        """In order: the step after which a record is written, which record, and a count.

        A plain run writes its state. An average writes the running sum of the iterates halfway,
        and at its own step, where the count is not 0, turns what has been added since into a mean.
        The last event never comes.
        """
        steps, records, counts = self.steps, np.arange(len(self.steps)), np.zeros(len(self.steps))
        if self.average:
            steps, records = np.append(steps // 2, steps), np.tile(records, 2)
            summed = steps
            if self._averaged is not None:
                summed = self._averaged[self._averaged.searchsorted(steps, side="right") - 1]
            counts = np.append(counts, summed[len(counts) :] - summed[: len(counts)])
        order = np.argsort(steps, kind="stable")
        return np.append(steps[order], self.total + 1), records[order], counts[order]

    @cached_property
    def _averaged(self) -> Array | None:
        """The steps whose iterates are averaged: all at first, then evenly spaced. None if all."""
        if not (self.average and self.batch_size):
            return None
        # About the steps in which each weight is touched once. More iterates would add little.
        spacing = len(self.system.used) / max(self.system.viewed.source.active * self.batch_size, 1)
        if self.start.dtype == np.float32:  # a long sum would lose its digits
            spacing = np.inf
        if spacing <= 4:
            return None
        steps = [np.arange(2**11)]
        for low in 2 ** np.arange(11, self.total.bit_length()):
            # A spacing that is no whole number keeps time with no episode.
            count = int(np.clip(low / spacing / np.sqrt(3), _FEWEST, _MOST))
            steps.append(low + (np.arange(count) * (low / count)).astype(np.int64))
        return np.concatenate(steps)


def cut_overflow(records: Array, steps: Array) -> Array:
    """The records, with NaN from where squares stop being finite. Paths overflow differently."""
    limit = np.sqrt(np.finfo(records.dtype).max)
    for run in np.flatnonzero(~(abs(records[:, steps.argmax()]) < limit).all(axis=1)):
        records[run, steps >= steps[~(abs(records[run]) < limit).all(axis=1)].min()] = np.nan
    return records


def per_run(flags: Array) -> Any:
    """A plain bool for a single run."""
    return frozen(flags) if flags.ndim else flags.item()
