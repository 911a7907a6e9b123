"""What sampling does to a linear method: its mean-square step limit, and its noise floor.

With independent draws and a step α, the mean of a quadratic eᵀWe in the error changes in one step
by that of −αL(W) + α²S(W), plus the noise at the fixed point. Here L(W) = MᵀW + WM, and S(W) is
MᵀWM plus the updates' covariance over the batch size. It stays bounded exactly when
α < 1/radius(SL⁻¹). Hu and Syed (2019) give these second moments for TD.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse

from .. import spectrum
from .._linalg import Array, is_definite
from .._tolerances import HALF_DIGITS, RESIDUAL
from . import lyapunov
from .dynamics import Dynamics, Path, quadratic
from .pieces import pieces, turned
from .scatter import Scatter, scatter

CLOSE = 0.05  # sampled training aims to leave this share of the distance that it starts at
MOST_SAMPLES = 10**7  # and settles for less if that takes more samples than these
EXACT_UP_TO = 32  # weights; the second moment then has 528 entries, and its map fits a matrix
_QUICK = 1e10  # operations, about a second's worth


class Series(NamedTuple):
    """W₀ = L⁻¹(metric), and each next one is L⁻¹S of the last, divided by its growth."""

    growth: Array
    noise: Array  # [j, point]: the covariance of one step's update at that point, measured by Wⱼ
    radius: float  # never too low
    tight: bool  # whether a bound from below came close to it


@dataclass(frozen=True, eq=False)
class Noise:
    """What all batch sizes share. The method converges, and `scatter` is centred on its rest."""

    dynamics: Dynamics
    scatter: Scatter

    @cached_property
    def path(self) -> Path:
        """The way to the fixed point, in steps so short that shorter ones take the same way."""
        return self.dynamics.path(self.short_step, 4 * MOST_SAMPLES, CLOSE / 3)

    @cached_property
    def short_step(self) -> float:
        return spectrum.max_step_size(self.dynamics.modes.eigenvalues) / 16

    @cached_property
    def is_small(self) -> bool:
        d = len(self.dynamics.start)
        return d <= EXACT_UP_TO and len(self.scatter.possible) * d**2 * (d**2 + 500) <= _QUICK

    @cached_property
    def leaks(self) -> bool:
        """Whether samples move the state in a direction that the expected update never does.

        Nothing pulls it back there, so then no step keeps the second moment bounded.
        """
        modes, scale = self.dynamics.modes, self.dynamics.scale
        if len(modes.kept) == len(scale):
            return False
        outside = linalg.null_space((modes.basis / scale[:, None] * scale[modes.kept]).T)
        outside = outside / scale[:, None]
        moved = self.scatter.covariance(outside @ outside.T).diagonal()[:-1]
        return bool((moved / scale**2).max() > HALF_DIGITS * len(scale))

    def limit(self, batch_size: int) -> float:
        if self.leaks:
            return 0.0
        if self._turned:
            return self._turned.limit(batch_size)
        if self.is_small:
            L, S, _ = self.maps(batch_size)
            # Rounding spreads a defective eigenvalue into a ring, which can only lower the limit.
            return float(1 / abs(np.linalg.eigvals(_solve_rows(L, S))).max())
        series = self.series(batch_size)
        if series.tight or not self._pieces:
            return 1 / series.radius
        return max(1 / series.radius, min(piece.limit(batch_size) for piece in self._pieces))

    def floor(self, batch_size: int, step_size: float) -> float:
        """The long-run distance, for a step below the limit."""
        if not self.is_small:
            if step_size * self.series(batch_size).radius >= 1:
                return np.inf  # the limit came from the pieces, which say nothing of the floor
            return float(np.sqrt(self.variances(batch_size, np.array([step_size]))[0, -1]))
        L, S, source = self.maps(batch_size)
        moment = _solve_rows(L - step_size * S, step_size * source)[:, 0]
        scale = self.dynamics.scale[self.dynamics.modes.kept]
        metric = self.dynamics.metric / np.outer(scale, scale)
        return float(np.sqrt(abs(packed(metric) @ moment)))

    def variances(self, batch_size: int, step_sizes: Array) -> Array:
        """[step size, point]: the squared distance that the noise at that point would keep up.

        The points are the path's and then the fixed point. The terms that the series lacks are
        bounded by a geometric one.
        """
        growth, noise, radius, _ = self.series(batch_size)
        weights = np.cumprod(step_sizes[:, None] * growth, axis=1)
        weights[:, -1] /= 1 - step_sizes * radius
        return weights @ noise

    def maps(self, batch_size: int) -> tuple[Array, Array, Array]:
        """L, S and the noise at the fixed point, on the second moment of the balanced modes."""
        modes, lift = self.dynamics.modes, self._lift.toarray()
        scale = self.dynamics.scale[modes.kept]
        M, one = self.dynamics.damped * np.outer(scale, 1 / scale), np.eye(len(scale))
        lift = lift / np.append(scale, 1)
        tensor = lift.T @ self.scatter.tensor[np.ix_(modes.kept, modes.kept)] @ lift
        tensor *= np.outer(scale, scale)[:, :, None, None] / batch_size
        L = packed(both_sides(M, one) + both_sides(one, M))
        S = packed(both_sides(M, M) + tensor[..., :-1, :-1])
        upper = np.triu_indices(len(M))
        return L[upper], S[upper], tensor[..., -1, -1][upper][:, None]

    def series(self, batch_size: int) -> Series:
        if batch_size not in self._series:
            with self.dynamics.working("Mean-square limit"):
                self._series[batch_size] = self._iterate(batch_size)
        return self._series[batch_size]

    def _iterate(self, batch_size: int) -> Series:
        """Power iteration on T = SL⁻¹, which keeps matrices positive.

        So TY ⪯ high·Y bounds its radius from above. And TX ⪰ low·X bounds it from below, for any X
        that is not negative: we try Y, and (T − low) times the Y before.
        """
        d, rows = len(self.dynamics.start), len(self.scatter.possible)
        work = 3e7 + 100 * d**3 + (d**4 if self.is_small else 6 * rows * d**2)
        # The limit is certified within 25%, or within 1% where passes are cheap.
        goal = 0.99 if work < _QUICK / 20 and not self.is_small else 0.75
        least = 1 / spectrum.max_step_size(self.dynamics.modes.eigenvalues)
        Y, (mean, covariance, noise) = self._first
        growth, terms, radius, before = [1.0], [noise], np.inf, (0 * Y, 0 * Y)
        while True:
            image = mean + covariance / batch_size
            high = linalg.eigvalsh(image, Y)[-1]
            radius = min(radius, float(high))
            low = goal * radius
            excess = image - low * (Y - np.diag(10 * RESIDUAL * Y.diagonal()))  # less its rounding
            earlier = (before[1] - low * before[0]) * low / growth[-1]
            tight = low <= least or is_definite(excess) or is_definite(excess - earlier)
            if tight or len(terms) >= max(30, _QUICK / work):
                return Series(np.array(growth), np.array(terms) / batch_size, radius, tight)
            before, Y = (Y, image), _definite(image / high)
            mean, covariance, noise = self._apply(Y)
            growth.append(high)
            terms.append(noise)

    def _apply(self, Y: Array) -> tuple[Array, Array, Array]:
        """The two parts of SL⁻¹Y, and the noise at the points. It takes one pass over the rows."""
        M, kept, d = self.dynamics.damped, self.dynamics.modes.kept, len(self.dynamics.start)
        W, full = self._solve(Y), np.zeros((d, d))
        full[np.ix_(kept, kept)] = W
        if self.is_small:
            covariance = np.tensordot(full, self.scatter.tensor)
        else:
            covariance = self.scatter.covariance(full)
        covariance = self._lift.T @ covariance @ self._lift
        return M.T @ W @ M, covariance[:-1, :-1], quadratic(covariance, self._points)

    @cached_property
    def _first(self) -> tuple[Array, tuple[Array, Array, Array]]:
        scale = self.dynamics.scale[self.dynamics.modes.kept]
        Y = _definite(self.dynamics.metric + np.diag(RESIDUAL * scale**2))
        return Y, self._apply(Y)

    @cached_property
    def _pieces(self) -> list["Noise"]:
        """Along a long chain the iteration crawls, but then the features fall into groups."""
        moving = [piece for piece in pieces(self.dynamics) if len(piece.modes.kept)]
        if any(piece.modes.verdict != "converges" for piece in moving):
            return []
        return [Noise(piece, found) for piece in moving if (found := scatter(piece, piece.start))]

    @cached_property
    def _turned(self) -> "Noise | None":
        quick = len(self.scatter.possible) * len(self.dynamics.start) ** 2 < _QUICK / 100
        plain = turned(self.dynamics) if quick else None
        found = plain and plain.modes.verdict == "converges" and scatter(plain, plain.start)
        return Noise(plain, found) if plain and found else None

    @cached_property
    def _series(self) -> dict[int, Series]:
        return {}

    @cached_property
    def _solve(self) -> Callable[[Array], Array]:
        return lyapunov.solver(self.dynamics.damped)

    @cached_property
    def _lift(self) -> sparse.csr_array:
        """From the modes' coordinates to the state's, each followed by a 1."""
        return sparse.csr_array(sparse.block_diag([self.dynamics.basis, np.ones((1, 1))]))

    @cached_property
    def _points(self) -> Array:
        errors = np.pad(self.path.errors, [(0, 1), (0, 0)])
        return np.column_stack([errors, np.ones(len(errors))])


def _solve_rows(left: Array, right: Array) -> Array:
    """With rows of equal size, so that pivoting is not misled by the features' units."""
    size = abs(left).max(axis=1, keepdims=True)
    return np.linalg.solve(left / size, right / size)


def _definite(Y: Array) -> Array:
    """Y with its diagonal raised past its rounding. A bound that holds for more holds for less."""
    Y, sizes = (Y + Y.T) / 2, np.diag(abs(Y.diagonal()) + np.finfo(float).tiny)
    share = RESIDUAL
    while not is_definite(Y + share / 10 * sizes) and share < 1 / RESIDUAL:
        share *= 100
    return Y + share * sizes


def both_sides(left: Array, right: Array) -> Array:
    """The map X ↦ left·X·rightᵀ, with entry [i, j, a, b] taking X[a, b] to [i, j]."""
    return np.einsum("ia,jb->ijab", left, right)


def packed(action: Array) -> Array:
    """What acts on a symmetric matrix by its last two axes, as acting on the upper triangle."""
    a, b = np.triu_indices(action.shape[-1])
    return action[..., a, b] + (a != b) * action[..., b, a]
