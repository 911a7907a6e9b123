"""How wrong some weights are. Each measure is the length of a residual Xw − y.

Expanding the square would floor it at 1e-8, so we keep X and y, compressed where that pays.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TypeAlias

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.linalg import LinearOperator

from .._limits import BUDGET, HALF_DIGITS, LARGE, ROUNDING
from .._linalg import (
    Array,
    Matrix,
    add_diagonal,
    balance,
    cholesky,
    compress,
    project,
    row_blocks,
    scale_rows,
    unit_scale,
)
from .._progress import progress
from .rows import Rows

Parts: TypeAlias = Iterator[tuple[Matrix, Array]]
NAMES = {"rmspbe": "RMSPBE", "rmsve": "RMSVE", "value_error": "value error", "loss": "loss"}
_HIDDEN = 10 * HALF_DIGITS  # of a residual; exact dependences leave less, by rounding


@dataclass(frozen=True, eq=False)
class Residual:
    parts: Callable[[], Parts]  # blocks of X and y
    features: Matrix  # as large and as sparse as X

    @cached_property
    def factor(self) -> Array:
        """A matrix R with few rows and ‖R(w, −1)‖ = ‖Xw − y‖."""
        return compress(self.parts())

    @progress("Errors")
    def length(self, weights: Array) -> Array:
        """For weights of shape (..., m); infinite where they have overflowed."""
        rows, m = self.features.shape
        flat = weights.reshape(-1, m)
        entries = self.features.nnz if sparse.issparse(self.features) else rows * m
        direct = max(BUDGET / 10, len(flat) * entries) < rows * m**2 or LARGE < rows <= m
        squares = np.zeros(len(flat))
        with np.errstate(all="ignore"):
            for X, y in self.parts() if direct else [(self.factor[:, :-1], self.factor[:, -1])]:
                at_once = max(2**21 // (len(y) + 1) if direct else 2**17 // (m + 1), 16)
                for first in range(0, len(flat), at_once):
                    residuals = X @ flat[first : first + at_once].T - y[:, None]
                    squares[first : first + at_once] += np.einsum("ij,ij->j", residuals, residuals)
        return np.sqrt(np.where(np.isnan(squares), np.inf, squares)).reshape(weights.shape[:-1])[()]


def td_errors(source: Rows) -> Residual:
    """The root mean square of δ over transitions."""

    def parts() -> Parts:
        for _, delta, reward in source.weighted():
            yield delta, reward
        within, _ = source.covariance_rows
        yield within[:, :-1], within[:, -1]

    return Residual(parts, source.features)


def value_errors(source: Rows, values: Array, weights: Array) -> Residual:
    """The distance of the predictions from these values, with these weights on the rows."""

    def parts() -> Parts:
        for rows in row_blocks(source.features):
            roots = np.sqrt(weights[rows])
            yield scale_rows(roots, source.features[rows]), roots * values[rows]

    return Residual(parts, source.features)


def projected_errors(source: Rows) -> Residual:
    """√((b − Aw)ᵀC⁺(b − Aw)), the part of the Bellman residual that the features can see."""
    (rows, m), scale = source.features.shape, unit_scale(source.C.diagonal())
    if rows * m**2 > BUDGET / 10 and (found := _from_means(source, scale)):
        return found

    def parts() -> Iterator[tuple[Matrix, Matrix, Array]]:
        for some in row_blocks(source.features):
            roots = np.sqrt(source.mu[some])
            factors = roots * source.ratios[some]
            delta = scale_rows(factors, source.differences(some))
            yield scale_rows(roots, source.features[some]), delta, factors * source.rewards[some]

    seen = project(parts(), scale)
    return Residual(lambda: iter([(seen[:, :-1], seen[:, -1])]), seen[:, :-1])


def _from_means(source: Rows, scale: Array) -> Residual | None:
    """The same by a Cholesky factor of C, or None if its rounding hides a part of the residual.

    The residual lies in C's range, so C plus its rounding can stand in for the pseudoinverse.
    """
    m, A, b = len(scale), scale_rows(1 / scale, source.means.A), source.means.b / scale
    root = cholesky(add_diagonal(balance(source.C, scale), np.full(m, ROUNDING * m)))
    if root is None:
        return None
    whiten = partial(linalg.solve_triangular, root, trans="T", check_finite=False)
    # Multiplying twice by rounding·C⁻¹ leaves only what lies along the weakest directions.
    weights = np.random.default_rng(0).normal(size=m) / scale
    hidden = probes = whiten(np.column_stack([b, A @ weights]))
    for _ in range(2):
        hidden = ROUNDING * m * whiten(linalg.solve_triangular(root, hidden, check_finite=False))
    if (np.linalg.norm(hidden, axis=0) > _HIDDEN * np.linalg.norm(probes, axis=0)).any():
        return None
    X = LinearOperator((m, m), lambda w: whiten(A @ w), matmat=lambda w: whiten(A @ w), dtype=float)
    X = X if m > LARGE else X @ np.eye(m)
    return Residual(lambda: iter([(X, probes[:, 0])]), X)
