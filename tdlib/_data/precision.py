"""Features in float32 or half precision, whose columns are dependent but for rounding.

Softmax with a bias, layer norm and low-rank layers give such columns. The rounding would pass for
a direction of its own, with an eigenvalue of either sign. So we recompute one column of each
dependence from the others, in float64.
"""

import numpy as np
from scipy import linalg, sparse

from .._limits import RESIDUAL
from .._linalg import Array, Matrix, balance, blocks, decompose, dense, gram, unit_scale
from . import inputs

_PLAINLY = 4  # times the rounding of a row; a larger departure from a dependence is real


def used_columns(tables: list[Matrix]) -> Array:
    """The columns that are not always zero."""
    used = np.zeros(tables[0].shape[1], dtype=bool)
    for table in tables:
        if sparse.issparse(table):
            used[table.indices[table.data != 0]] = True
            continue
        for rows in blocks(*table.shape):
            if not used.all():
                used |= table[rows].any(axis=0)
    return np.flatnonzero(used)


def restore_dependence(tables: list[Matrix], rounding: float) -> list[Matrix]:
    """The tables, changed by no more than their rounding. Most come back as they are.

    `rounding` is that of the caller's number type; the entries may show a coarser one. The columns
    to recompute are chosen by QR with column pivoting.
    """
    rounding = max(rounding, _rounding_shown(tables[0]))
    if not rounding or all(map(_is_whole, tables)):
        return tables
    used = used_columns(tables)
    inputs.require_feature_limit("features", len(used))
    stride = tables[0].shape[0] // (20 * len(used) + 1000)
    if stride > 1 and not _null_space([x[::stride] for x in tables], used, rounding)[0].size:
        return tables  # a few rows show that there is none
    nulls, scale = _null_space(tables, used, rounding)
    if not nulls.size:
        return tables
    redone = linalg.qr(nulls.T, mode="r", pivoting=True)[1][: nulls.shape[1]]
    # Times these, the rows give the rounding error in each column that is to be redone.
    directions = np.zeros((tables[0].shape[1], len(redone)))
    directions[used] = np.linalg.solve(nulls[redone].T, nulls.T).T * scale[redone] / scale[:, None]
    errors = [np.vstack([x[rows] @ directions for rows in blocks(*x.shape)]) for x in tables]
    if max((abs(error) / scale[redone]).max() for error in errors) < RESIDUAL * len(used):
        return tables  # the dependence is exact already
    place = sparse.eye_array(len(directions), format="csr")[used[redone]]
    if sparse.issparse(tables[0]):
        return [x - sparse.csr_array(e) @ place for x, e in zip(tables, errors, strict=True)]
    return [np.ascontiguousarray(x - e @ place) for x, e in zip(tables, errors, strict=True)]


def _rounding_shown(table: Matrix) -> float:
    """The rounding of a coarser type that the entries were once in, judged from a sample; or 0.

    Half of all rounded numbers need their last bit. Of exact ones, such as k/256, far fewer do.
    """
    rows = table[:: 1 + table.size // 10_000]
    sample = np.unique(rows.data if sparse.issparse(rows) else rows)
    return inputs.past_rounding(sample, evidence=max(16, len(sample) / 3))


def _is_whole(table: Matrix) -> bool:
    """Whether all entries are whole numbers, as tiles and counts are: exact in any type."""
    entries = table.data[:, None] if sparse.issparse(table) else table
    return all((entries[rows] == entries[rows].round()).all() for rows in blocks(*entries.shape))


def _null_space(tables: list[Matrix], used: Array, rounding: float) -> tuple[Array, Array]:
    """Directions in which the scaled columns vanish to within their rounding, and the scales."""
    rows, m = tables[0].shape
    shares = np.full(rows, 1 / (rows * len(tables)))
    second: Matrix = sum(gram(x[:, used] if len(used) < m else x, shares) for x in tables)
    scale = unit_scale(second.diagonal())
    values, vectors = decompose(np.linalg.eigh, balance(second, scale))
    nulls = vectors[:, values < rounding**2]
    for table in tables:
        for some in blocks(rows, len(used)):
            if nulls.size:
                nulls = _true_of_each_row(nulls, dense(table[some][:, used]) / scale, rounding)
    return nulls, scale


def _true_of_each_row(nulls: Array, rows: Array, rounding: float) -> Array:
    """A basis of those directions in `nulls` in which every row vanishes, by deflation.

    A direction that only a rare row shows is small on average, and real all the same.
    """
    errors = rows @ nulls / (1 + np.linalg.norm(rows, axis=1, keepdims=True))
    while (lengths := np.linalg.norm(errors, axis=1)).max() > _PLAINLY * rounding:
        complement = linalg.null_space(errors[[lengths.argmax()]])
        nulls, errors = nulls @ complement, errors @ complement
    return nulls
