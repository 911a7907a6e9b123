"""Lay transitions end to end: the active entries of φ, φ′ and the trace z.

The kernels then find a transition in one place, and need not know how the features were stored.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from ..._data.rows import Rows
from ..._limits import EPS
from ..._linalg import Array, Matrix, frozen
from ..job import Job
from .simd import inline, kernel
from .streams import Stream

_ENTRIES = 2**17  # that are worked through at a time, which keeps them in the second-level cache
_WHOLE = 2**25  # entries, 400 MB; up to this, a table that is drawn from often is packed once
_SHORT = 8  # rows up to this long are padded to one length, so that the CPU foresees their end
_FORGOTTEN = EPS / 1024  # of a feature's size; a trace's entry below this is dropped


class Pack(NamedTuple):
    """Vector v of transition k (0 for φ, 1 for φ′, 2 for z) begins at entry bounds[3k + v]."""

    bounds: Array
    columns: Array
    values: Array
    scalars: Array  # the reward and the ratio of transition k are at 2k and 2k + 1


class Packer:
    """Hands the threads their transitions, some steps' worth at a time."""

    def __init__(self, job: Job) -> None:
        self.job, self.source = job, job.source.one_discount
        self.stored, widest = self.source.derived(_stored)
        rows, draws = len(self.stored[0]), job.total * job.batch_size * len(job.seeds)
        is_repaid = draws >= 10 * rows and rows * widest <= 2 * self.source.features.size
        fits = rows * widest <= (_WHOLE if is_repaid else _WHOLE // 4)
        self.whole = self.source.derived(_packed_table) if fits and not job.has_trace else None
        self.widest = widest + len(job.system.used) * job.has_trace

    def packs(self, seed: int) -> Iterator[tuple[tuple, int, int]]:
        """A pack with the places of the next transitions, and the steps before and after them."""
        job, method = self.job, self.job.system.method
        entries = job.batch_size * max(self.widest // (4 if self.whole else 1), 4)
        steps = max(1, min(job.total, _ENTRIES // entries))
        pack = self.whole or _room(steps * job.batch_size, self.widest)
        stream = Stream(job.source, job.trajectories, seed)
        trace = _no_trace(len(job.system.used) * job.has_trace)
        settings = self.source.gamma, float(method.decay or 0), method.emphatic
        for now in range(0, job.total, steps):
            until = min(now + steps, job.total)
            drawn, first = stream.draw((until - now) * job.batch_size)
            if not self.whole:
                _pack(drawn, first, *self.stored, trace, *settings, *pack)
                drawn = np.arange(len(drawn))
            yield (tuple(pack), drawn), now, until


def has_full_rows(source: Rows) -> bool:
    """Whether each φ is packed with all of its entries, in order."""
    return not sparse.issparse(source.features) and source.active > source.features.shape[1] / 2


def _room(count: int, widest: int) -> Pack:
    """An empty pack for so many transitions."""
    entries = np.empty(count * widest, np.uint32), np.empty(count * widest)
    return Pack(np.zeros(3 * count + 1, np.uint32), *entries, np.empty(2 * count))


def _no_trace(m: int) -> tuple[Array, ...]:
    """The trace, the sizes at which it forgets, its active columns, and their count, F and ρ."""
    return *np.zeros((2, m)), np.zeros(m, np.uint32), np.zeros(3)


def _packed_table(source: Rows) -> Pack:
    """Every transition, packed."""
    (stored, widest), count = source.derived(_stored), len(source.table.probability)
    pack = _room(count, widest)
    _pack(np.arange(count), np.ones(count, bool), *stored, _no_trace(0), 0.0, 0.0, False, *pack)
    # A large table waits on memory, so halve it where that loses nothing, as with tiles.
    values = pack.values[: pack.bounds[-1]]
    if len(values) > _ENTRIES and source.features.shape[1] <= 2**16:
        with np.errstate(over="ignore"):
            single = values.astype(np.float32)
        if np.array_equal(single, values):
            return pack._replace(columns=pack.columns.astype(np.uint16), values=single)
    return pack


def _stored(source: Rows) -> tuple[tuple[Any, ...], int]:
    """The table in the types that `_pack` is compiled for, and a transition's most entries."""
    table = source.table
    now = _rows(table.now, has_full_rows(source))
    then = now if table.then is table.now else _rows(table.then, has_full_rows(source))
    places = (np.array(x, np.intp) for x in (table.origin, table.successor))
    widest = int(np.diff(now[0]).max() + np.diff(then[0]).max())
    return (*places, np.array(table.rewards), np.array(table.ratios), now, then), widest


def _rows(matrix: Matrix, full: bool) -> tuple[Array, Array, Array]:
    """Row bounds, columns and values. Full rows are left as they are, without columns."""
    n, m = matrix.shape
    if full:
        return np.arange(n + 1) * m, np.zeros(0, np.int32), frozen(matrix.ravel())
    matrix = sparse.csr_array(matrix)
    lengths = np.diff(matrix.indptr)
    if (width := lengths.max()) > _SHORT:
        return matrix.indptr.astype(np.intp), matrix.indices.astype(np.int32), frozen(matrix.data)
    columns, values = np.zeros(n * width, np.int32), np.zeros(n * width)
    filled = (np.arange(width) < lengths[:, None]).ravel()
    columns[filled], values[filled] = matrix.indices, matrix.data
    return np.arange(n + 1) * width, columns, frozen(values)


@inline
def _append(stored: Any, row: int, columns: Array, values: Array, at: int) -> Any:
    """Copy a stored row into the pack, and return where it ends."""
    bounds, their_columns, their_values = stored
    # Unsigned, to spare the test for a negative index, which would keep the loops from SIMD.
    low, to, count = np.uint64(bounds[row]), np.uint64(at), np.uint64(bounds[row + 1] - bounds[row])
    for entry in range(count):
        values[to + entry] = their_values[low + entry]
    for entry in range(count if len(their_columns) else np.uint64(0)):
        columns[to + entry] = their_columns[low + entry]
    for entry in range(np.uint64(0) if len(their_columns) else count):
        columns[to + entry] = entry
    return at + np.int64(count)


@kernel
def _pack(
    drawn: Array, first: Array, origin: Array, successor: Array, rewards: Array, ratios: Array,
    now: Any, then: Any, trace: Any, gamma: float, lam: float, emphatic: bool,
    bounds: Array, columns: Array, values: Array, scalars: Array,
) -> None:  # fmt: skip
    """Copy the drawn transitions into a pack, and advance the trace along them."""
    z, floor, active, memory = trace
    count, follow_on, last_ratio = int(memory[0]), memory[1], memory[2]
    at = 0
    for k in range(len(drawn)):
        index, begin, rho = drawn[k], at, ratios[drawn[k]]
        scalars[2 * k], scalars[2 * k + 1] = rewards[index], rho
        end = bounds[3 * k + 1] = _append(now, origin[index], columns, values, at)
        at = bounds[3 * k + 2] = _append(then, successor[index], columns, values, end)
        if len(z):
            kept = 0.0 if first[k] else gamma
            follow_on, last_ratio = kept * last_ratio * follow_on + 1, rho
            added = rho * (lam + (1 - lam) * follow_on if emphatic else 1.0)
            if len(z) <= _SHORT:  # keep every entry
                for column in range(len(z)):
                    z[column] *= rho * kept * lam
                for entry in range(begin, end):
                    z[columns[entry]] += added * values[entry]
                for column in range(len(z)):
                    columns[at], values[at] = column, z[column]
                    at += 1
            else:
                for place in range(count):
                    z[active[place]] *= rho * kept * lam
                for entry in range(begin, end):
                    count = _add_to_trace(trace, count, columns[entry], added * values[entry])
                staying = 0
                for place in range(count):
                    column = active[place]
                    if abs(z[column]) < floor[column]:
                        z[column] = floor[column] = 0
                    else:
                        active[staying], columns[at], values[at] = column, column, z[column]
                        staying, at = staying + 1, at + 1
                count = staying
        bounds[3 * k + 3] = at
    memory[0], memory[1], memory[2] = count, follow_on, last_ratio


@inline
def _add_to_trace(trace: Any, count: int, column: int, value: float) -> int:
    """Add to one entry of the trace, and return how many are now active."""
    z, floor, active, _ = trace
    if value != 0:
        if floor[column] == 0:
            active[count] = column
            count += 1
        z[column] += value
        floor[column] = max(_FORGOTTEN * abs(value), np.finfo(np.float64).tiny)
    return count
