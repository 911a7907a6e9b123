"""The equations that a method solves, in a form that does not square the features' conditioning.

Most methods stop where the TD errors are orthogonal to some vectors z: φ for TD and its gradient
relatives, Δ for GD, a blend for the mixture, or the trace. Which ones is read off the method's
matrix, so that equal rules get equal answers, whoever wrote them.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from .. import _linalg
from .._data.buffer import Buffer
from .._data.rows import Rows, trace_means
from .._limits import BUDGET, RESIDUAL, ROUNDING, SOLVED_ZERO
from .._linalg import Array, Matrix, balance, dense, least_norm, project, scale_rows, unit_scale
from .._progress import progress
from ..problem import Problem
from .system import System


@dataclass(frozen=True)
class Equations:
    """The mean of zδ is zero, with z = td_share·φ + (1 − td_share)·Δ or a trace."""

    source: Rows
    td_share: float = 1.0
    lam: float = 0.0
    emphatic: bool = False

    def means(self) -> tuple[Matrix, Array]:
        """Those of zΔᵀ and zr."""
        if self.lam:
            return self.source.derived(trace_means, self.lam, self.emphatic)[1:]
        A, b, _, H, g = self.source.means
        return self._blend(A, H), self._blend(b, g)

    def solve(self) -> Array:
        """The shortest solution: by a QR decomposition of the rows, unless they are many."""
        rows, m = self.source.features.shape
        if rows * m**2 > BUDGET / 10 and (solution := self._solve_means()) is not None:
            return solution
        rounding = self.source.covariance_rows[1] if self.td_share < 1 else ROUNDING
        seen = project(self._rows(), self._scale, rounding)
        return least_norm(seen[:, :-1], seen[:, -1], self.source.scale, rounding)

    def dependences(self) -> tuple[Array, Array]:
        """Entries of z that imply the rest, and the directions in which z is always exactly zero.

        A second moment cannot tell those from columns that agree to eight digits, so what it
        suspects is tried on the rows themselves. Traces are left aside.
        """
        (A, _, C, H, _), scale = self.source.means, self._scale
        second = self._blend(self._blend(C, A), self._blend(A.T, H))
        kept, nulls, gap = _linalg.dependent_columns(balance(second, scale))
        nulls /= scale[:, None]
        if not nulls.size:
            return kept, nulls
        # The suspects lean towards the last column kept, by rounding over its gap from the others.
        allowed = min(ROUNDING * len(scale) / gap, SOLVED_ZERO) * np.sqrt(nulls.shape[1])
        mixed = nulls @ np.random.default_rng(0).choice([-1, 1], (nulls.shape[1], 4))
        along = self.source.features @ mixed
        if self.td_share < 1:
            ahead = self.source.one_discount
            along -= (1 - self.td_share) * ahead.gamma * (ahead.next_features @ mixed)
        if ((self.source.mu * self.source.ratios) @ along**2).mean() > allowed**2:
            return np.arange(len(scale)), nulls[:, :0]
        return kept, nulls

    def _solve_means(self) -> Array | None:
        """The shortest solution by an LU decomposition, or None if that would lose digits.

        Tile codes are dependent, but exactly so, and well conditioned in what remains.
        """
        (matrix, target), (kept, _), scale = self.means(), self.dependences(), self.source.scale
        rest = np.setdiff1d(range(len(scale)), kept)
        equations = balance(matrix[kept], scale, self._scale[kept])
        given = np.column_stack([target[kept] / self._scale[kept], -dense(equations[:, rest])])
        if not len(kept) or (solved := _linalg.solve_if_regular(equations[:, kept], given)) is None:
            return None
        general = np.zeros((len(scale), 1 + len(rest)))  # one solution, and what may be added to it
        general[kept], general[rest, 1:] = solved, np.eye(len(rest))
        return _linalg.shortest(general[:, 0] / scale, general[:, 1:] / scale[:, None])

    @property
    def _scale(self) -> Array:
        """The size of what z is computed from. Δ can be small by cancellation."""
        only_phi = self.td_share == 1
        return unit_scale(self.source.means.C.diagonal()) if only_phi else self.source.scale

    def _blend(self, of_phi: Matrix, of_delta: Matrix) -> Matrix:
        """What z has, given what φ and Δ have."""
        if self.td_share in (0, 1):
            return of_phi if self.td_share else of_delta
        return self.td_share * of_phi + (1 - self.td_share) * of_delta

    def _rows(self) -> Iterator[tuple[Matrix, Matrix, Array]]:
        """Blocks of z, Δ and r, scaled so that their products add up to means."""
        if self.lam:
            for rows, z, weights in self.source.traces(self.lam, self.emphatic):
                roots, delta = np.sqrt(weights), self.source.differences(rows)
                yield (
                    roots[:, None] * z,
                    scale_rows(roots, delta),
                    roots * self.source.rewards[rows],
                )
            return
        for phi, delta, reward in self.source.weighted():
            yield self._blend(phi, delta), delta, reward
        if self.td_share < 1:
            within, _ = self.source.covariance_rows
            yield (1 - self.td_share) * within[:, :-1], within[:, :-1], within[:, -1]


@progress("Best fit")
def best_fit(problem: Problem, weights: Array) -> Array:
    """The weighted least-squares fit of the true values: TD's fixed point without discount."""
    features, shares = problem.compact.features, weights / weights.sum()
    rows = Buffer(features, problem.values, features, 0.0, shares, np.ones(len(shares)))
    best = np.zeros(len(problem.w0))
    best[problem.used] = Equations(rows).solve()[: len(problem.used)]
    return best


def recognize(system: System) -> tuple[Equations, float] | None:
    """Equations of which each of the method's directions is a multiple, and w's multiple.

    The auxiliary vectors are held where they start, which is also their fixed point.
    """
    source, method, (matrix, target) = system.seen.source, system.method, system.without_l2
    m = len(source.scale)
    points = np.random.default_rng(0).normal(size=(4, m)) * (source.reward_size or 1) / source.scale
    moves = (target - method.start(points) @ matrix.T).reshape(len(points), -1, m) / source.scale
    moves = moves.swapaxes(0, 1).reshape(method.vectors, -1)

    def residuals(equations: Equations) -> Array:
        left, right = equations.means()
        return ((right - points @ left.T) / source.scale).ravel()

    if method.decay:
        candidates = [Equations(source, 1.0, method.decay, method.emphatic)]
    else:
        candidates = [Equations(source, 0.0), Equations(source, 1.0)]
        gd, td = np.linalg.lstsq(np.column_stack([*map(residuals, candidates)]), moves[0])[0]
        if gd > 0 and td > 0:
            candidates.append(Equations(source, td / (gd + td)))
    for equations in candidates:
        wanted = residuals(equations)
        multiples = moves @ wanted / (wanted @ wanted or 1)
        misfit = abs(moves - np.outer(multiples, wanted)).max()
        if misfit <= RESIDUAL * abs(moves).max() and moves.any() == wanted.any():
            return equations, float(multiples[0])
    return None
