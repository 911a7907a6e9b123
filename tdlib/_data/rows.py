"""What a process and a buffer have in common: weighted rows, and the means that follow."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self, cast

import numpy as np
from scipy import sparse

from .. import _linalg
from .._limits import ROUNDING, NoTrajectories, require_at_most
from .._linalg import Array, Matrix, frozen, row_blocks, scale_rows, unit_scale
from .._progress import progress
from . import inputs


class Means(NamedTuple):
    """Means over transitions, each weighted by its ratio, where Δ = φ − γφ′.

    The matrices are sparse if the features are.
    """

    A: Matrix  # φΔᵀ
    b: Array  # φr
    C: Matrix  # φφᵀ
    H: Matrix  # ΔΔᵀ
    g: Array  # Δr


class Table(NamedTuple):
    """One entry per transition. Its features are a row of `now`, and the next ones of `then`."""

    probability: Array  # of being drawn
    origin: Array
    successor: Array
    rewards: Array
    ratios: Array
    now: Matrix
    then: Matrix


class Walk(NamedTuple):
    """Which transition follows which. A trajectory begins at the last row of `choices`."""

    choices: Matrix  # sparse; row i holds the probabilities of the transitions that leave place i
    place_after: Array  # for each transition; the last place, if it ends the episode


@dataclass(frozen=True, eq=False)
class Rows(ABC):
    """A buffer has a row for each transition. A process has one for each state's mean transition.

    The rows never change, so what follows from them is computed on first use, and kept.
    """

    features: Matrix
    rewards: Array
    next_features: Matrix
    gamma: Any  # a number or, in a buffer, one for each row
    mu: Array  # how often each row is drawn
    ratios: Array  # what its update is multiplied by

    def __post_init__(self) -> None:
        for value in vars(self).values():
            frozen(value)

    @property
    @abstractmethod
    def table(self) -> Table:
        """The single transitions."""

    @property
    @abstractmethod
    def walk(self) -> Walk:
        """How trajectories move through the table."""

    @abstractmethod
    def with_ratios(self, ratios: Array) -> Self:
        """The same transitions, with another ratio for each."""

    @abstractmethod
    def emphasis(self, lam: float) -> Array:
        """Emphatic TD's weight on each row: μ times the mean of λ + (1 − λ)F there."""

    @abstractmethod
    def traces(self, lam: float, emphatic: bool) -> Iterator[tuple[slice, Array, Array]]:
        """Blocks of rows, each row's mean trace before its own ratio, and its weight in a mean."""

    @property
    def on_policy(self) -> bool:
        """Whether every ratio is 1."""
        return bool((self.ratios == 1).all())

    @property
    def has_trajectories(self) -> bool:
        try:
            return self.walk is not None
        except NoTrajectories:
            return False

    @property
    def covariance(self) -> Array | None:
        """That of (Δ, r) within the rows, if a row stands for several transitions."""
        return None

    def derived(self, build: Callable[..., Any], *settings: Any) -> Any:
        """``build(self, *settings)``, which is kept until it is asked for with other settings."""
        known = vars(self).setdefault("_derived", {})
        if build not in known or known[build][0] != settings:
            known[build] = settings, build(self, *settings)
        return known[build][1]

    @property
    def without_ratios(self) -> Self:
        return self if self.on_policy else self.derived(_without_ratios)

    @property
    def one_discount(self) -> Self:
        """The same TD errors under the largest discount, with the others moved into φ′."""
        return self.derived(_one_discount) if np.ndim(self.gamma) else self

    @cached_property
    def emphasized(self) -> Self:
        """Emphatic TD without trajectories: the mean follow-on trace joins the ratios."""
        weights = self.emphasis(0.0)
        # No factor can give weight to a state that is never drawn, so then draw by emphasis.
        mu = weights / weights.sum() if weights[self.mu == 0].any() else self.mu
        return replace(self, mu=mu, ratios=self.ratios * weights / np.where(mu > 0, mu, 1))

    def differences(self, rows: slice = slice(None)) -> Matrix:
        """Δ = φ − γφ′, so that the TD error is r − Δᵀw."""
        source = self.one_discount
        delta = source.next_features[rows] * -np.float64(source.gamma)
        delta += self.features[rows]  # in place, since a second array costs as much as the sum
        return delta

    def weighted(self) -> Iterator[tuple[Matrix, Matrix, Array]]:
        """Blocks of φ, Δ and r, scaled so that their products add up to means."""
        roots = np.sqrt(self.mu * self.ratios)
        for rows in row_blocks(self.features):
            phi = scale_rows(roots[rows], self.features[rows])
            delta = scale_rows(roots[rows], self.differences(rows))
            yield phi, delta, roots[rows] * self.rewards[rows]

    @cached_property
    @progress("Means over the rows")
    def means(self) -> Means:
        """A, b, C, H and g, in one pass over the rows."""
        m, remedy = self.features.shape[1], "problem.compact leaves out those that are always zero"
        require_at_most(inputs.MAX_FEATURES, "features", m, "columns", remedy)
        A = b = C = H = g = cast(Any, 0)
        with np.errstate(all="ignore"):
            for phi, delta, reward in self.weighted():
                A += phi.T @ delta
                C += phi.T @ phi
                H += delta.T @ delta
                b += reward @ phi
                g += reward @ delta
            if self.covariance is not None:
                H, g = H + self.covariance[:m, :m], g + self.covariance[:m, m]
        means = Means(*map(frozen, (A, b, C, H, g)))
        sizes = means.C.diagonal(), means.H.diagonal(), means.b, means.g
        if not np.isfinite(sizes).all():
            raise ValueError("features: their products overflow; rescale the features or rewards")
        return means

    @cached_property
    def C(self) -> Matrix:
        """The mean of φφᵀ without the ratios."""
        return self.means.C if self.on_policy else frozen(_linalg.gram(self.features, self.mu))

    @cached_property
    def scale(self) -> Array:
        """Each feature's typical size, here or one step on: the yardstick for rounding."""
        if sparse.issparse(self.features) and self.covariance is None:  # spare a run the matrices
            phi, delta, _ = next(self.weighted())
            return unit_scale((phi**2).sum(axis=0) + (delta**2).sum(axis=0))
        return unit_scale(self.means.C.diagonal() + self.means.H.diagonal().clip(0))

    @cached_property
    def active(self) -> float:
        """How many of a row's features are not zero, on average over a sample of the rows."""
        sample = self.features[:: 1 + len(self.mu) // 1000]
        return float((sample != 0).sum() / sample.shape[0])

    @cached_property
    def reward_size(self) -> float:
        """The root mean square of the rewards."""
        variance = 0 if self.covariance is None else self.covariance[-1, -1]
        return float(np.sqrt((self.mu * self.ratios) @ self.rewards**2 + variance))

    @cached_property
    def covariance_rows(self) -> tuple[Array, float]:
        """Rows of (Δ, r) whose products add up to the covariance, and their relative rounding."""
        if self.covariance is None:
            return np.zeros((0, self.features.shape[1] + 1)), ROUNDING
        scale = np.append(self.scale, unit_scale(self.covariance[-1, -1]))
        values, vectors = _linalg.decompose(np.linalg.eigh, _linalg.balance(self.covariance, scale))
        real = values > ROUNDING * len(scale) / 2
        roots = np.sqrt(values[real])
        return (vectors[:, real] * roots).T * scale, ROUNDING / roots.min(initial=1.0)


def trace_means(source: Rows, lam: float, emphatic: bool) -> tuple[Array, Array, Array]:
    """The means of zφᵀ, zΔᵀ and zr."""
    m = len(source.means.b)
    now, differences, rewards = np.zeros((m, m)), np.zeros((m, m)), np.zeros(m)
    for rows, traces, weights in source.traces(lam, emphatic):
        z = scale_rows(weights, traces)
        now += z.T @ source.features[rows]
        differences += z.T @ source.differences(rows)
        rewards += source.rewards[rows] @ z
    return now, differences, rewards


def traces_when_drawn(source: Rows, lam: float, emphatic: bool) -> Iterator[Array]:
    """The mean trace, before its own ratio, of each transition that can be drawn."""
    _, traces, weights = map(list, zip(*source.traces(lam, emphatic), strict=True))
    shares, drawn = np.concatenate(weights), source.mu * source.ratios
    if shares[drawn == 0].any():
        raise NoTrajectories("mu: the traces reach states that are never drawn")
    z = scale_rows(shares / np.where(drawn > 0, drawn, 1), np.vstack(traces))
    return (z[row] for row in source.table.origin[source.table.probability > 0])


def _without_ratios(source: Rows) -> Rows:
    """The rows with every ratio set to 1."""
    return source.with_ratios(np.ones(len(source.table.ratios)))


def _one_discount(source: Rows) -> Rows:
    """The rows with the largest discount, and φ′ shrunk where theirs was less."""
    gamma = float(source.gamma.max())
    shrunk = scale_rows(source.gamma / gamma, source.next_features)
    return replace(source, gamma=gamma, next_features=shrunk)
