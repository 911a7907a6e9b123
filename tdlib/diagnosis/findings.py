"""Facts about a problem without which a verdict would mislead."""

import math

import numpy as np

from .._limits import HALF_DIGITS
from .._linalg import Array
from .._linear.dynamics import Dynamics
from .._noise.covariance import along

PARTS = 20  # of a buffer; runs of rows, so that neighbours need not be independent


def never_updated(dynamics: Dynamics) -> Array:
    """The features that are bootstrapped from, but whose weights no update moves."""
    system = dynamics.system
    means = system.seen.source.means
    updated = (means.C.diagonal() > 0) | (system.l2 > 0)
    if not system.method.auxiliary:
        updated |= abs(system.matrix).sum(axis=1) > 0
    return system.used[(means.H.diagonal() > 0) & ~updated]


def start_matters(dynamics: Dynamics) -> bool:
    """Whether other starts end with other predictions on the data."""
    system, m = dynamics.system, len(dynamics.system.used)
    if len(dynamics.modes.kept) == len(system.scale):
        return False
    change = system.method.start(np.random.default_rng(0).normal(size=m) / system.scale[:m])
    left = dynamics.distance(change, dynamics.solve(system.matrix @ change))
    return bool(left > math.sqrt(HALF_DIGITS * m))


def feature_shares(dynamics: Dynamics) -> Array:
    """Each used feature's share of the first eigenvector, by the size of its contribution."""
    scale, modes = dynamics.system.problem.source.scale, dynamics.modes
    if not len(modes.kept):
        return 0 * scale
    parts = abs(modes.basis @ modes.first_vectors[1]).reshape(-1, len(scale)) * scale
    return (parts**2).sum(axis=0) / (parts**2).sum()


def growth(dynamics: Dynamics, step_size: float = 0.0) -> tuple[float, float]:
    """A step size, by default a round one for single samples, and its steps to grow e-fold."""
    eigenvalues = dynamics.modes.eigenvalues
    size = max(dynamics.C.diagonal().sum(), abs(eigenvalues).max())
    step_size = step_size or 10.0 ** math.floor(-math.log10(size))
    move = step_size * eigenvalues[0]
    return step_size, 2 / math.log1p(abs(move) ** 2 - 2 * move.real)


def standard_error(dynamics: Dynamics) -> float:
    """Of the least real part, from how it varies, to first order, among the parts of a buffer."""
    modes, system, source = dynamics.modes, dynamics.system, dynamics.system.viewed.source
    left, right = modes.first_vectors
    padded = np.zeros(len(system.scale), left.dtype)
    padded[modes.kept] = left / (left @ right)
    weighted = source.mu * along(system, source, padded, modes.basis @ right).real
    parts = np.array_split(np.flatnonzero(source.mu), PARTS)
    shares, sums = (np.array([x[part].sum() for part in parts]) for x in (source.mu, weighted))
    return float(np.sqrt(np.cov(sums / shares, aweights=shares) * (shares @ shares)))
