"""The exact second moment of the error under independent draws, for few weights.

With a step α, the second moment X changes in one step by −αL(X) + α²S(X), plus the additive noise.
Here L(X) = MX + XMᵀ, and S(X) is MXMᵀ plus the multiplicative noise over the batch size. It stays
bounded exactly when α < 1/radius(L⁻¹S). Hu and Syed (2019) give these second moments for TD.
"""

import numpy as np
import scipy
from scipy import linalg

from .._linalg import Array, balance, dense, powers_applied
from .._linear.dynamics import Dynamics
from .covariance import covariance_tensor


class SecondMoment:
    """The second moment about a centre: the fixed point, or 0 if there is none."""

    def __init__(self, dynamics: Dynamics) -> None:
        self.dynamics = dynamics
        self.centre = np.nan_to_num(dynamics.fixed_point)
        self.tensor = covariance_tensor(dynamics.system, self.centre)

    def limit(self, batch_size: int) -> float:
        """The step size below which the second moment stays bounded."""
        L, S, _ = self._maps(batch_size)
        # Rounding spreads a defective eigenvalue into a ring, which can only lower the limit.
        return 1 / float(abs(np.linalg.eigvals(_solve_rows(L, S))).max())

    def floor(self, batch_size: int, step_size: float) -> float:
        """The long-run distance, for a step below the limit."""
        (L, S, additive), dynamics = self._maps(batch_size), self.dynamics
        moment = _solve_rows(L - step_size * S, step_size * additive)[:, 0]
        metric = balance(dynamics.metric, dynamics.system.scale[dynamics.modes.kept])
        return float(np.sqrt(abs(_packed(metric) @ moment)))

    def fastest(self, batch_size: int, limit: float) -> tuple[float, float]:
        """The step size that shrinks the second moment fastest, and that factor minus 1."""
        L, S, _ = self._maps(batch_size)

        def change(share: float) -> float:
            return np.linalg.eigvals(share * limit * (share * limit * S - L)).real.max()

        best = scipy.optimize.minimize_scalar(change, bounds=(0, 1), options={"xatol": 1e-4})
        return float(best.x * limit), float(best.fun)

    def curve(self, batch_size: float, step_size: float, steps: Array, metric: str) -> Array:
        """The root of the mean, over all runs, of the squared metric after each count of steps."""
        system, centre, d = self.dynamics.system, self.centre, len(self.centre)
        matrix, mean = dense(system.matrix), np.eye(d + 1)
        mean[:d] -= step_size * np.column_stack([matrix, matrix @ centre - system.target])
        one_step = _both_sides(mean, mean)
        one_step[:d, :d] += step_size**2 / batch_size * self.tensor
        upper, start = np.triu_indices(d + 1), np.append(self.dynamics.start - centre, 1)
        with np.errstate(all="ignore"):
            moments = powers_applied(_packed(one_step)[upper], np.outer(start, start)[upper], steps)
            squares = moments @ _packed(self._square(metric))
        return np.sqrt(np.where(np.isfinite(squares), squares.clip(0), np.inf))[()]

    def _square(self, metric: str) -> Array:
        """The matrix Q with which the metric's square is eᵀQe; e is the error, and then a 1."""
        problem, size = self.dynamics.system.problem, len(self.centre) + 1
        if metric == "distance":
            return np.pad(problem.C, (0, size - len(problem.w0)))
        used = problem.used if problem.compact is not problem else np.arange(len(problem.w0))
        factor = problem.residual(metric).factor
        rows = np.zeros((len(factor), size))
        rows[:, used], rows[:, -1] = factor[:, :-1], factor @ np.append(self.centre[used], -1)
        return rows.T @ rows

    def _maps(self, batch_size: int) -> tuple[Array, Array, Array]:
        """L, S and the additive noise, on the second moment of the balanced modes."""
        modes = self.dynamics.modes
        scale = self.dynamics.system.scale[modes.kept]
        M, one = modes.matrix * np.outer(scale, 1 / scale), np.eye(len(scale))
        lift = linalg.block_diag(modes.basis.toarray() / scale, 1)
        tensor = lift.T @ self.tensor[np.ix_(modes.kept, modes.kept)] @ lift
        tensor *= np.outer(scale, scale)[:, :, None, None] / batch_size
        L = _packed(_both_sides(M, one) + _both_sides(one, M))
        S = _packed(_both_sides(M, M) + tensor[..., :-1, :-1])
        upper = np.triu_indices(len(M))
        return L[upper], S[upper], tensor[..., -1, -1][upper][:, None]


def _solve_rows(left: Array, right: Array) -> Array:
    """left⁻¹·right, with rows of equal size, so that pivoting is not misled by units."""
    size = abs(left).max(axis=1, keepdims=True)
    return np.linalg.solve(left / size, right / size)


def _both_sides(left: Array, right: Array) -> Array:
    """The map X ↦ left·X·rightᵀ, with entry [i, j, a, b] taking X[a, b] to [i, j]."""
    return np.einsum("ia,jb->ijab", left, right)


def _packed(action: Array) -> Array:
    """What acts on a symmetric matrix by its last two axes, as acting on the upper triangle."""
    a, b = np.triu_indices(action.shape[-1])
    return action[..., a, b] + (a != b) * action[..., b, a]
