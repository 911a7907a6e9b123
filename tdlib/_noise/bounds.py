"""Bounds on the mean-square step limit, where the second moment is too large to write out.

Each exhibits a Lyapunov function eᵀWe. Its mean falls at every step if αS(W) ⪯ MᵀW + WM, where S(W)
is the mean of M̂ᵀWM̂ over the matrices M̂ of a batch. So any W ≻ 0 gives a safe step size.
"""

from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import linalg
from scipy.sparse.linalg import LinearOperator, eigsh

from .._data.buffer import take
from .._limits import EPS, LARGE, RESIDUAL
from .._linalg import Array, Matrix, add_diagonal, cholesky, dense, gram
from .._linear.dynamics import Dynamics
from .covariance import mean_matrix, mean_square

_PASSES = 30  # over the rows, at most
_CLOSE = 1.25  # times the estimated radius is a bound that more passes would hardly lower
_SAMPLES = 4  # passes over a sample of the rows come first, where the rows are many
_SAMPLED = 300  # rows for each weight


class _Pass(NamedTuple):
    """For one W: MᵀW + WM, MᵀWM, and what the noise of single samples adds to the second."""

    fall: Array
    drift: Array
    noise: Array

    def limit(self, batch_size: int) -> float:
        """The step size that this W proves safe."""
        return 1 / _largest(self.drift + self.noise / batch_size, self.fall)


@dataclass(frozen=True, eq=False)
class Bounds:
    """For a rule with coefficients. What does not depend on the batch size is computed once."""

    dynamics: Dynamics

    def limit(self, batch_size: int) -> tuple[float, bool]:
        """A step size that independent draws allow, and whether that is proved."""
        large = len(self.dynamics.modes.kept) > LARGE
        if large and self.dynamics.system.method.auxiliary:  # then W = I bounds nothing
            return np.inf, False
        limit, ceiling = self._with_identity(batch_size)
        if large or limit * _CLOSE >= ceiling:
            return limit, self._root[1]
        passes, radius = self._for_single_samples
        limit = max(limit, *(one.limit(batch_size) for one in passes))
        # A batch raises the limit by its size at most, so their W may serve it too.
        if batch_size > 1 and limit * radius * _CLOSE < batch_size:
            passes, _ = self._power_iteration(batch_size, limit)
        return max(limit, *(one.limit(batch_size) for one in passes)), True

    @cached_property
    def _for_single_samples(self) -> tuple[list[_Pass], float]:
        """What power iteration finds for batches of one."""
        return self._power_iteration(1, self._with_identity(1)[0])

    @cached_property
    def _size(self) -> float:
        """A bound on the norm of M + Mᵀ, and the unit in which it is factored."""
        matrix = self.dynamics.system.matrix
        return float(abs(matrix + matrix.T).sum(axis=0).max()) or 1.0

    @cached_property
    def _root(self) -> tuple[Array, bool]:
        """The Cholesky factor of M + Mᵀ, and whether it has one as it stands.

        If not, it gets a few times the L2 that it lacks. The bound is then no proof, but it sees
        the rare large rows that trials miss. For that, float32 is enough and takes half the time.
        """
        system, modes = self.dynamics.system, self.dynamics.modes
        symmetric = (system.matrix + system.matrix.T) / self._size
        # Where it is semidefinite, both sides of the bound vanish along dependences among the
        # features. So raising the entries of those that the modes leave out changes no bound.
        left_out = system.scale**2 / self._size
        left_out[modes.kept] = 0
        is_semidefinite = modes.preconditioning == "stable"
        if is_semidefinite and (root := cholesky(add_diagonal(symmetric, left_out))) is not None:
            return root, True

        def with_l2(l2: float) -> Array | None:
            return cholesky(add_diagonal(symmetric, np.full(len(left_out), l2)).astype(np.float32))

        strengths = 4.0 ** np.arange(-14, 1)
        enough = bisect_left(strengths[:-1], True, key=lambda l2: with_l2(l2) is not None)
        return next(x for x in map(with_l2, 2 * strengths[enough:]) if x is not None), False

    @cached_property
    def _square(self) -> Matrix:
        """The mean of MₜᵀMₜ."""
        return mean_square(self.dynamics.system, self.dynamics.system.seen.source, None)

    def _with_identity(self, batch_size: int) -> tuple[float, float]:
        """The bound with W = I, or 0; and by Collatz and Wielandt, one that no W can beat."""
        system, large = self.dynamics.system, len(self.dynamics.modes.kept) > LARGE
        matrix, varying, (root, is_proof) = system.matrix, mean_matrix(system), self._root

        def times(x: Array) -> Array:  # by S(I), in the coordinates that make M + Mᵀ the identity
            e = linalg.solve_triangular(root, x.astype(root.dtype), check_finite=False)
            noise = self._square @ e - varying.T @ (varying @ e)
            image = (matrix.T @ (matrix @ e) + noise / batch_size) / self._size**2
            image = linalg.solve_triangular(root, image.astype(root.dtype), "T", check_finite=False)
            return self._size * image.astype(float)

        if large:
            return 1 / _largest_by_lanczos(LinearOperator(matrix.shape, times, dtype=float)), np.inf
        if not is_proof:
            return 0.0, np.inf
        least, most = np.linalg.eigvalsh(times(np.eye(matrix.shape[0])))[[0, -1]].tolist()
        return 1 / most, 1 / least if least > 0 else np.inf

    def _power_iteration(self, batch_size: int, limit: float) -> tuple[list[_Pass], float]:
        """The passes over all rows, and an estimate of the radius of Y ↦ S(L⁻¹Y).

        Iterating that map finds the best W = L⁻¹Y, where L(W) = MᵀW + WM. One over its radius is
        the true limit, and `limit` is a step known to be safe.
        """
        system, modes, rng = self.dynamics.system, self.dynamics.modes, np.random.default_rng(0)
        scale, varying = system.scale[modes.kept], dense(mean_matrix(system))
        source, count = system.seen.source, _SAMPLED * len(scale)
        probability = source.table.probability
        samples = _SAMPLES if len(probability) > _SAMPLES * count else 0
        solve = lyapunov_solver(modes.matrix, modes.eigenvalues.real.min())
        Y = _raised(self.dynamics.metric + np.diag(RESIDUAL * scale**2), scale)
        # Sizes are measured in all features, so that it does not matter which the modes left out.
        gains, unit = [np.inf], dense(gram(modes.basis, system.scale**2))
        passes: list[_Pass] = []
        for done in range(_PASSES):
            rows = source
            if done < samples:
                rows = take(source, rng.choice(len(probability), count, p=probability))
            W, full = solve(Y), np.zeros_like(varying)
            full[np.ix_(modes.kept, modes.kept)] = W
            noise = dense(mean_square(system, rows, full)) - varying.T @ full @ varying
            this = _Pass(Y, modes.matrix.T @ W @ modes.matrix, modes.basis.T @ noise @ modes.basis)
            image = this.drift + this.noise / batch_size
            gains.append(_largest(image, unit) / _largest(Y, unit))
            if rows is source:  # a sample only finds a good W, and proves nothing
                passes.append(this)
                limit = max(limit, this.limit(batch_size))
                if limit * min(gains[-2:]) * _CLOSE >= 1 and done:
                    break
            # GTD's noise goes from w to h and back, so the map has an eigenvalue near minus its
            # radius. A shift by the mean gain of two passes removes that part.
            shift = np.sqrt(gains[-1] * gains[-2]) if done > 3 and done % 2 == 0 else 0.0
            Y = _raised((image + shift * Y) / gains[-1], scale) if gains[-1] else Y
        return passes, min(gains[-2:])


def lyapunov_solver(M: Array, slowest: float = 0.0) -> Callable[[Array], Array]:
    """The function from Y to the W with MᵀW + WM = Y, by Bartels and Stewart's method.

    A real part below the slowest one known is rounding, and is raised. LAPACK's own solver is
    slower, and takes any eigenvalue that is tiny beside the others for rounding.
    """
    triangle, rotation = linalg.rsf2csf(*linalg.schur(M.T))
    eigenvalues = triangle.diagonal().real.clip(slowest) + 1j * triangle.diagonal().imag

    def solve(Y: Array) -> Array:
        X = np.asfortranarray(rotation.conj().T @ Y @ rotation)
        for j in reversed(range(len(X))):
            np.fill_diagonal(triangle, eigenvalues + eigenvalues[j].conj())
            known = X[:, j + 1 :] @ triangle[j, j + 1 :].conj()
            X[:, j] = linalg.blas.ztrsv(triangle, X[:, j] - known)
        W = (rotation @ X @ rotation.conj().T).real
        return (W + W.T) / 2

    return solve


def _raised(Y: Array, scale: Array) -> Array:
    """Y with its diagonal raised past its rounding, so that it is positive definite."""
    Y, rounding = (Y + Y.T) / 2, RESIDUAL * abs(Y.diagonal()) + np.finfo(float).tiny
    # An entry that is zero on paper holds the rounding of Y's largest part.
    while cholesky(Y + np.diag(rounding / 10)) is None:
        rounding = 10 * rounding + EPS * (abs(Y.diagonal()) / scale**2).max() * scale**2
    return Y + np.diag(rounding)


def _largest_by_lanczos(operator: LinearOperator) -> float:
    """The largest eigenvalue, with a margin for what the Lanczos method lacks.

    The error is at most the residual over the cosine between the vector found and the true one.
    That cosine is unknown, and small where the largest eigenvalue lies just above many others.
    """
    start = np.random.default_rng(0).normal(size=operator.shape[0])
    (value,), vector = eigsh(operator, 1, which="LA", v0=start, tol=1e-2)
    return float(value + 20 * np.linalg.norm(operator @ vector - value * vector))


def _largest(Y: Array, unit: Array) -> float:
    """The least number r with Y ⪯ r·unit."""
    return float(linalg.eigvalsh(Y, unit)[-1])
