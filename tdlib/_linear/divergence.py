"""Whether finished runs were running away. `Run.diverged` states the rule."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .._limits import EPS, HALF_DIGITS, RESIDUAL, ROUNDING, NoFixedPoint
from .._linalg import Array, add_diagonal, dense
from ..methods import TD
from ..spectrum import spectral_radius
from . import fixed_points
from .system import System
from .tracing import traced

BLOW_UP = 1e3  # errors this many times the rewards and the first values are no noise
_MOST_WEIGHTS = 1000  # with more, a run is judged without decomposing a matrix
_REAL_GROWTH = 10 * RESIDUAL  # of an update, over the terms that it is summed from


@dataclass(frozen=True, eq=False)
class Outcome:
    """How a batch of runs went. The settings have shape (runs,), and states (seeds, runs, d)."""

    system: System
    step_size: Array  # that of the last step
    l2: Array
    momentum: Array
    steps: int
    sampled: bool
    start: Array
    middle: Array
    end: Array

    @np.errstate(all="ignore")
    def diverged(self) -> Array:
        """For each run, whether it overflowed or was still growing at its end."""
        system, method = self.system, self.system.method
        few = self.end.shape[-1] <= _MOST_WEIGHTS
        has_matrix = method.linear and (system.coefficients or not (self.sampled and method.rule))
        # Eigenvalues give the rate only if all vectors have the same momentum.
        has_rate = has_matrix and few and not (method.copies and self.momentum.any())
        lost: Any = np.isnan(self.end).any(axis=-1)
        if self.sampled or not has_rate:
            lost |= self._errors_grew()
        if lost.all() or not few:
            return lost
        first = np.linalg.norm(self.middle - self.start, axis=-1)
        second = np.linalg.norm(self.end - self.middle, axis=-1)
        if has_rate:
            lost |= self._grew_by_instability()
        if has_matrix:
            lost |= self._drifting(system, ~lost & (second > first / 4))
        elif not method.auxiliary and (steady := ~lost & (second > 0.9 * first)).any():
            # With no matrix of its own, a rule is taken to follow TD if it has hardly slowed.
            lost |= self._drifting(replace(system, method=traced(TD, 1.0)), steady)
        return lost

    def _errors_grew(self) -> Array:
        """Which runs end with far larger TD errors than they began with."""
        problem, m = self.system.viewed, len(self.system.used)
        states = np.broadcast_arrays(self.start, self.middle, self.end)
        first, halfway, last = np.sqrt(2 * problem.loss(np.array(states)[..., :m]))
        rewards, values = problem.source.reward_size, abs(self.start[:, :m]) @ problem.source.scale
        blew_up = last > BLOW_UP * np.where(rewards + values > 0, rewards + values, np.inf)
        # A run on its way to a distant fixed point at most doubles in its second half.
        tenfold = last > 10 * (first + rewards) + HALF_DIGITS * values
        return blew_up | (tenfold & (last > 3 * halfway))

    def _grew_by_instability(self) -> Array:
        """Which runs end with a larger update than at first, under an iteration that is unstable.

        A non-normal matrix can make a stable one grow for a while, so growth does not settle it.
        """
        (matrix, target), in_w = self.system.without_l2, self.system.method.in_w(len(self.end.T))
        matrix, weight_decay = dense(matrix), np.outer(self.l2, in_w)
        first, last = (
            np.linalg.norm(target - x @ matrix.T - weight_decay * x, axis=-1)
            for x in (self.start, self.end)
        )
        terms = first + np.linalg.norm(abs(self.start) @ abs(matrix.T), axis=1)
        grew = last > first + _REAL_GROWTH * terms
        for l2 in np.unique(self.l2[grew.any(axis=0)]):
            runs, eigenvalues = self.l2 == l2, np.linalg.eigvals(add_diagonal(matrix, l2 * in_w))
            # Directions that nothing moves have eigenvalues that are only rounding.
            eigenvalues[abs(eigenvalues) < 3 * ROUNDING * abs(eigenvalues).max()] = 0
            rate = spectral_radius(eigenvalues, self.step_size[runs], self.momentum[runs])
            enough = 2 ** (1 / self.steps) if self.sampled else 1
            grew[:, runs] &= rate > enough + 4 * EPS / (1 - self.momentum[runs])
        return grew

    def _drifting(self, system: System, moving: Array) -> Array:
        """Which of the moving runs have no fixed point, since b is not in the range of A."""
        drifting = np.zeros_like(moving)
        for l2 in np.unique(self.l2[moving.any(axis=0)]):
            try:
                fixed_points.solve(replace(system, l2=l2) if l2 else system)
            except NoFixedPoint:
                drifting |= moving & (self.l2 == l2)
        return drifting
