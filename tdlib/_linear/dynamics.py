"""Where a linear system's expected update starts and ends, and how far apart two states are."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import linalg

from .._data import measures
from .._limits import LARGE, ROUNDING, SINGLE_PRECISION, NoFixedPoint
from .._linalg import Array, Matrix, dense, quadratic
from . import fixed_points, stability
from .system import System


@dataclass(frozen=True, eq=False)
class Dynamics:
    """A distance is the RMS gap in predictions, weighted by μ."""

    system: System

    @cached_property
    def linear(self) -> System:
        """The system itself or, if it is made of two, the one that gives the magnitudes."""
        system = self.system
        return replace(system.parts[1], l2=system.l2) if system.method.parts else system

    @cached_property
    def modes(self) -> stability.Modes:
        return stability.modes(self.linear)

    @property
    def is_resolved(self) -> bool:
        """Whether every real part is known to 1%. If not, only runs can be trusted."""
        return bool((abs(self.modes.eigenvalues.real) > 100 * self.modes.errors).all())

    @property
    def start(self) -> Array:
        return self.system.method.start(self.system.problem.w0)

    @property
    def C(self) -> Matrix:
        """The features' second moment, which is sparse if they are."""
        return self.system.problem.source.C

    @cached_property
    def _factors(self) -> tuple[Array, Array]:
        """The LU factors of the modes' matrix, transposed since that spares LAPACK a slow copy."""
        modes = self.modes
        # Adding the rounding lets a stable matrix be inverted, even where that hides an eigenvalue.
        hidden = (abs(modes.eigenvalues.real) <= modes.errors).any()
        rounding = ROUNDING * len(modes.kept) * self.linear.scale[modes.kept] ** 2
        matrix = modes.matrix + np.diag(rounding) if hidden else modes.matrix
        return linalg.lu_factor(matrix.T, check_finite=False)

    def solve(self, update: Array) -> Array:
        """The change of state, within the modes, that cancels this update."""
        return self.modes.basis @ linalg.lu_solve(self._factors, update[self.modes.kept], trans=1)

    @cached_property
    def fixed_point(self) -> Array:
        """The state that belongs to the start; NaN if there is none."""
        linear, modes = self.linear, self.modes
        # Where some directions stay as they began, this need not be the shortest fixed point.
        some_idle = len(modes.kept) < len(self.start) and modes.verdict != "marginal"
        precise = (modes.errors < SINGLE_PRECISION * abs(modes.eigenvalues)).all()
        if some_idle or precise or (self.is_resolved and len(modes.kept) > LARGE):
            return self.start + self.solve(linear.target - linear.matrix @ self.start)
        try:
            return fixed_points.solve(linear)
        except NoFixedPoint:
            return np.nan * self.start

    @cached_property
    def metric(self) -> Array:
        """An error u in the modes' coordinates has the squared distance uᵀ·metric·u."""
        weights = self.modes.basis[: len(self.system.used)]
        return dense(weights.T @ self.C @ weights)

    def distance(self, states: Array, other: Array) -> Array:
        """For states or weights of shape (..., d); infinite where they have overflowed."""
        source, m = self.system.problem.source, len(self.system.used)
        with np.errstate(all="ignore"):
            gaps = states[..., :m] - other[:m]
            if not self.is_resolved:  # huge weights would cancel in C
                return measures.value_errors(source, 0 * source.mu, source.mu).length(gaps)
            squares = quadratic(self.C, gaps)
        return np.sqrt(np.where(np.isnan(squares), np.inf, squares))[()]
