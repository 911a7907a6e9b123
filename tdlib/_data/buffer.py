"""A replay buffer: stored transitions, and no model."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar

import numpy as np
from scipy import sparse

from .._limits import INPUT_ROUNDING, NoTrajectories
from .._linalg import Array, blocks, dense, scale_rows
from .rows import Rows, Table, Walk

# One observation, stored twice, may have been rounded twice in the coarsest type.
_SAME_FEATURES = 2 * max(INPUT_ROUNDING.values())


@dataclass(frozen=True, eq=False)
class Buffer(Rows):
    first: Array | None = None  # where episodes begin, if the rows are in the order of play
    values: Array | None = None

    P: ClassVar[None] = None
    terminal: ClassVar[tuple[int, ...]] = ()

    @cached_property
    def table(self) -> Table:
        rows = np.arange(len(self.mu))
        ends = self.features, self.next_features
        return Table(self.mu, rows, rows, self.rewards, self.ratios, *ends)

    def with_ratios(self, ratios: Array) -> "Buffer":
        return replace(self, ratios=ratios)

    @cached_property
    def begins(self) -> Array:
        """`first`, once we have seen that the rows really are trajectories."""
        if self.first is None:
            raise NoTrajectories(
                "first: traces, emphasis and trajectories are unknown for a problem made from "
                "transitions in no particular order; pass the rows in the order of play, with "
                "`first` marking where episodes begin"
            )
        if np.ptp(self.mu):
            raise NoTrajectories("weights: a trajectory plays each row once, so they must be equal")
        n, m = self.features.shape
        for rows in blocks(n - 1, m):
            later = slice(rows.start + 1, rows.stop + 1)
            now = self.features[later]
            then = self.next_features[rows][: now.shape[0]]
            apart = abs(now - then).sum(axis=1) > _SAME_FEATURES * abs(now).sum(axis=1)
            for row in rows.start + np.flatnonzero(apart & ~self.first[later])[:1]:
                raise NoTrajectories(
                    f"first: row {row + 1} does not begin where row {row} ends, so the rows are "
                    "shuffled, or `first` misses the beginning of an episode"
                )
        return self.first

    @cached_property
    def walk(self) -> Walk:
        """Play a random episode from its beginning to its end, then another."""
        n = len(self.mu)
        openings = sparse.csr_array(1.0 * self.begins[None])
        choices = sparse.vstack([sparse.eye_array(n, format="csr"), openings], format="csr")
        return Walk(choices, np.where(np.roll(self.begins, -1), n, np.arange(n) + 1))

    @property
    def _carried(self) -> Array:
        """The factor γρ by which each row inherits the last one's traces."""
        return np.where(self.begins, 0, self.gamma * np.roll(self.ratios, 1))

    def emphasis(self, lam: float) -> Array:
        follow_on = [0.0]
        for share in self._carried.tolist():
            follow_on.append(share * follow_on[-1] + 1)
        return self.mu * (lam + (1 - lam) * np.array(follow_on[1:]))

    def traces(self, lam: float, emphatic: bool) -> Iterator[tuple[slice, Array, Array]]:
        kept, last = lam * self._carried, 0.0
        added = (self.emphasis(lam) if emphatic else self.mu) / self.mu
        for rows in blocks(*self.features.shape):
            traces = dense(scale_rows(added[rows], self.features[rows]))
            for row, share in enumerate(kept[rows]):
                traces[row] += share * last
                last = traces[row]
            yield rows, traces, self.mu[rows] * self.ratios[rows]


def take(source: Rows, index: Array | slice, shares: Array | None = None) -> Buffer:
    """Some of the table's transitions, each with this share of a mean, or all with the same."""
    table = source.table
    # A buffer's rows are its transitions, so a slice of them copies nothing.
    origin, successor = (
        index if isinstance(source, Buffer) else places[index]
        for places in (table.origin, table.successor)
    )
    rewards, ratios = table.rewards[index], table.ratios[index]
    mu = np.full(len(rewards), 1 / len(rewards)) if shares is None else shares
    gamma = source.gamma[index] if np.ndim(source.gamma) else source.gamma
    return Buffer(table.now[origin], rewards, table.then[successor], gamma, mu, ratios)


def batches(source: Rows, width: int) -> Iterator[Buffer]:
    """Every transition with its probability, in blocks that suit work on `width` numbers each."""
    probability = source.table.probability
    for rows in blocks(len(probability), width):
        yield take(source, rows, probability[rows])
