"""Bound the mean-square limit and the noise floor by passes over the rows, at any size.

The map T = SL⁻¹ keeps matrices positive. So TY ⪯ high·Y bounds its radius from above, for any
Y ≻ 0. And TX ⪰ low·X bounds it from below, for any X that is not negative. Power iteration from the
metric closes the gap, and its iterates are also the terms of a series for the noise floor.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import linalg

from .. import spectrum
from .._linalg import Array, is_definite
from .._tolerances import EPS, RESIDUAL
from . import lyapunov
from .dynamics import quadratic
from .scatter import Scatter

_PLAIN = 5  # passes, which settle most problems, before any is shifted


class Series(NamedTuple):
    """Y₀ is the metric, and Yⱼ₊₁ = (T + shifts[j])Yⱼ / growth[j + 1]."""

    growth: Array
    shifts: Array
    noise: Array  # [j, point]: the covariance of one step's update there, measured by L⁻¹Yⱼ
    radius: float  # never too low
    tight: bool  # whether a bound from below came close to it

    def variances(self, step_sizes: Array) -> Array:
        """[step size, point]: the squared distance that the noise at that point would keep up.

        It is the noise measured by αL⁻¹(1 − αT)⁻¹Y₀, where for any shift σ
        (1 − αT)⁻¹Y = (Y + α(1 − αT)⁻¹(T + σ)Y) / (1 + ασ). The last term takes σ = −radius, since
        what then remains is negative.
        """
        sizes, shifts = step_sizes[:, None], np.append(self.shifts, -self.radius)
        return np.cumprod(sizes * self.growth / (1 + sizes * shifts), axis=1) @ self.noise


class _Pass(NamedTuple):
    Y: Array
    W: Array  # L⁻¹Y
    mean: Array  # TY is this plus the covariance over the batch size
    covariance: Array
    noise: Array  # at the points


@dataclass(frozen=True, eq=False)
class Passes:
    scatter: Scatter
    points: Array  # errors at which to measure the noise, in the modes' coordinates
    by_tensor: bool  # whether the scatter's tensor is small enough to stand in for the rows

    def iterate(self, batch_size: int, goal: float, most: float) -> Series:
        """Until the lower bound is this share of the upper one, or the passes run out."""
        least = 1 / spectrum.max_step_size(self.scatter.dynamics.modes.eigenvalues)
        now, scale, radius = self._first, self._scale, np.inf
        growth, shifts, terms, before = [1.0], [], [now.noise], None
        while True:
            image = now.mean + now.covariance / batch_size
            high = float(linalg.eigvalsh(image, now.Y)[-1])
            radius = min(radius, high)
            low = goal * radius
            # Try X = Y, and then X = (T − low) times the Y before, which lacks the slower parts.
            excess = image - low * (now.Y - np.diag(10 * RESIDUAL * now.Y.diagonal()))
            tight = low <= least or is_definite(excess)
            if before and not tight:
                earlier = (before[1] - low * before[0]) * (low + shifts[-1]) / growth[-1]
                tight = is_definite(excess - earlier)
            if tight or len(terms) >= most:
                break
            # GTD's noise goes from w to h and back, so T has an eigenvalue near minus its radius.
            # A shift by the mean growth of two passes removes that part.
            shift = 0.0
            if before and len(terms) >= _PLAIN and len(terms) % 2:
                shift = np.sqrt(growth[-1] * _size(image, scale) / _size(before[0], scale))
            Y = raised((image + shift * now.Y) / high, scale)
            W = self._solve(Y)
            # L⁻¹S has T's radius too, and this bound on it is known before the next pass.
            if tight := is_definite(high * W - (low + shift) * now.W):
                break
            before, now = (now.Y, image), self._pass(Y, W)
            growth.append(high)
            shifts.append(shift)
            terms.append(now.noise)
        return Series(
            np.array(growth), np.array(shifts), np.array(terms) / batch_size, radius, tight
        )

    def _pass(self, Y: Array, W: Array) -> _Pass:
        dynamics = self.scatter.dynamics
        full, kept = np.zeros_like(dynamics.system[0]), dynamics.modes.kept
        full[np.ix_(kept, kept)] = W
        if self.by_tensor:
            covariance = np.tensordot(full, self.scatter.tensor)
        else:
            covariance = self.scatter.covariance(full)
        covariance = dynamics.lift.T @ covariance @ dynamics.lift
        noise = quadratic(covariance, np.column_stack([self.points, np.ones(len(self.points))]))
        return _Pass(Y, W, dynamics.damped.T @ W @ dynamics.damped, covariance[:-1, :-1], noise)

    @cached_property
    def _first(self) -> _Pass:
        Y = raised(self.scatter.dynamics.metric + np.diag(RESIDUAL * self._scale**2), self._scale)
        return self._pass(Y, self._solve(Y))

    @cached_property
    def _solve(self) -> Callable[[Array], Array]:
        dynamics = self.scatter.dynamics
        return lyapunov.solver(dynamics.damped, dynamics.modes.eigenvalues.real.min())

    @property
    def _scale(self) -> Array:
        return self.scatter.dynamics.scale[self.scatter.dynamics.modes.kept]


def raised(Y: Array, scale: Array) -> Array:
    """Y with its diagonal raised past its rounding. A bound that holds for more holds for less."""
    Y, rounding = (Y + Y.T) / 2, RESIDUAL * abs(Y.diagonal()) + np.finfo(float).tiny
    # An entry that is zero on paper holds the rounding of Y's largest part.
    while not is_definite(Y + np.diag(rounding / 10)):
        rounding = 10 * rounding + EPS * _size(Y, scale) * scale**2
    return Y + np.diag(rounding)


def _size(Y: Array, scale: Array) -> float:
    return float((abs(Y.diagonal()) / scale**2).max())
