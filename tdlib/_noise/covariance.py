"""How the updates of single transitions vary about the expected update.

Transition t moves the state x by cₜ − Mₜx. Measure x from a centre and append a 1, as e. The move
is then −Gₜe, with Gₜ = [Mₜ | Mₜ·centre − cₜ]. The covariance of Mₜ is the multiplicative noise, and
that of the last column the additive noise. Weight decay is the same for all, so it is left out.
"""

from itertools import combinations_with_replacement

import numpy as np
from scipy import sparse

from .._data.buffer import Buffer, batches, take
from .._data.rows import Rows
from .._limits import RESIDUAL, SINGLE_PRECISION
from .._linalg import Array, Matrix, dense, scale_rows
from .._linear.dynamics import Dynamics
from .._linear.system import System, evaluate
from ..problem import Problem


def mean_matrix(system: System) -> Matrix:
    """The mean of Mₜ, which is M without weight decay."""
    eye = sparse.eye_array(len(system.used))
    return system.matrix - sparse.kron(sparse.csr_array(system.weight_decay), eye, format="csr")


def mean_square(system: System, source: Rows, W: Array | None) -> Matrix:
    """The mean of MₜᵀWMₜ over these rows, for a rule with coefficients. None stands for W = I."""
    m, total = len(system.used), 0
    assert system.coefficients
    for rows in batches(source, 1 if sparse.issparse(source.features) else m):
        pairs = combinations_with_replacement(system.coefficients.factors(rows), 2)
        for (i, left, V, _), (j, right, other, _) in pairs:
            if W is None and i != j:
                continue
            weighted = left if W is None else left @ W[i * m : (i + 1) * m, j * m : (j + 1) * m]
            weights = rows.mu * (weighted * right).sum(axis=1)
            if V is other:  # a matrix times its own transpose takes half the work
                rooted = scale_rows(np.sqrt(weights.clip(0)), V)
                total += rooted.T @ rooted
            else:
                part = V.T @ scale_rows(weights, other)
                total += part + part.T
    return total


def along(system: System, source: Rows, left: Array, right: Array) -> Array:
    """leftᵀ·Mₜ·right for each transition, for a rule with coefficients."""
    m, values = len(system.used), []
    assert system.coefficients
    for rows in batches(source, 1 if sparse.issparse(source.features) else m):
        factors, lefts = system.coefficients.factors(rows), left.reshape(-1, m)
        values.append(sum(((U @ lefts[i]) * (V @ right) for i, U, V, _ in factors), 0 * rows.mu))
    return np.concatenate(values)


def leaks(dynamics: Dynamics) -> bool:
    """Whether samples move the state in a direction that the expected update never does.

    Nothing pulls it back there, so then no step keeps the second moment bounded.
    """
    system, modes, source = dynamics.system, dynamics.modes, dynamics.system.seen.source
    if len(modes.kept) == len(system.scale) or not system.coefficients:
        return False
    state, outside = np.random.default_rng(0).normal(size=(2, len(system.scale))) / system.scale
    # A mix of the coordinates that are left out, less what the modes make them, stays put.
    outside[modes.kept] = 0
    outside[modes.kept] = -(outside @ modes.basis)
    moves = along(system, source, outside / np.linalg.norm(outside * system.scale), state)
    return bool(np.cov(moves, aweights=source.table.probability, bias=True) > RESIDUAL)


def is_mean_of_rows(system: System) -> bool:
    """Whether a batch's update is the mean of its rows'. One that multiplies means is not."""
    if system.method.rule or not system.method.linear:
        return bool(system.method.linear and not system.method.decay)
    source, (matrix, target) = system.seen.source, system.without_l2
    state, mean, size = np.random.default_rng(0).normal(size=len(target)) / system.scale, 0, 0
    with np.errstate(all="ignore"):
        for row in np.flatnonzero(probability := source.table.probability):
            move = system.method.directions(Problem.of(take(source, np.array([row]))), state)
            mean, size = mean + probability[row] * move, size + probability[row] * abs(move)
        misfit = abs(mean - (target - matrix @ state))
    return bool((misfit <= SINGLE_PRECISION * size).all() and np.isfinite(size).all())


def covariance_tensor(system: System, centre: Array) -> Array:
    """Entry [i, j, a, b] is the covariance of Gₜ[i, a] and Gₜ[j, b]. For few weights."""
    d, matrix = len(centre), dense(mean_matrix(system))
    mean, total = np.column_stack([matrix, matrix @ centre - system.target]), 0
    for rows in batches(system.seen.source, d * d // 8 + 1):
        gaps = _single_updates(system, rows, centre) - mean
        rooted = scale_rows(np.sqrt(rows.mu), gaps.reshape(len(gaps), -1))
        total += rooted.T @ rooted
    return np.ascontiguousarray(np.reshape(total, (d, d + 1, d, d + 1)).swapaxes(1, 2))


def _single_updates(system: System, rows: Buffer, centre: Array) -> Array:
    """Gₜ for each of the rows."""
    m, G = len(system.used), np.zeros((len(rows.mu), len(centre), len(centre) + 1))
    if system.coefficients:
        for i, U, V, paid in system.coefficients.factors(rows):
            read = np.column_stack([dense(V), V @ centre - paid])
            G[:, i * m : (i + 1) * m] += dense(U)[:, :, None] * read[:, None]
        return G
    for t in np.flatnonzero(rows.mu):
        alone = Problem.of(take(rows, np.array([t])))
        matrix, target = evaluate(system.method, alone, system.seen.source)
        G[t] = np.column_stack([matrix, matrix @ centre - target])
    return G
