"""Expected updates one by one, for GDS-TDM and for linear methods that cannot jump.

A linear method gives both the signs and the magnitudes. A SIMD vector holds eight runs or, if there
are few, eight coordinates of one. Both add in the same order, so a batch changes no run's bits.
"""

from functools import partial
from typing import Any

import numpy as np

from ..._linalg import Array, dense
from ..job import Job
from .driver import aligned, descend, descending, drive, finish_step, first_event, signed
from .simd import WIDTH, broadcast, inline, kernel, load, store, zeros


def simulate(job: Job) -> Array:
    """The job's records, from expected updates taken one by one."""
    parts, (runs, m) = job.system.parts or [job.system] * 2, job.start.shape
    padded = -(-m // WIDTH) * WIDTH
    # rule[i, j] holds what weight j adds to TD's and GD's update i; column m holds the targets.
    rule = np.zeros((padded, m + 1, 2))
    for place, part in zip((1, 0), parts, strict=True):
        matrix, target = part.without_l2
        rule[:m, :, place] = np.column_stack([-dense(matrix), target])
    # Count vector operations. Those across runs overlap better, so they count half.
    width = WIDTH if -(-runs // WIDTH) * m < 2 * runs * padded / WIDTH else 1
    if width == 1:
        rule = rule.reshape(-1, WIDTH, m + 1, 2).transpose(0, 2, 3, 1)
    advance = partial(_advance, (0,) * width, aligned(rule, job.start.dtype), m)
    return drive(job, width, partial(descending, job, advance), m * padded * width / 4 + 20)


@inline
def _entry(lanes: Any, rule: Array, at: int) -> Any:
    """An entry of the rule: the same for eight runs, or one for each of eight coordinates."""
    return broadcast(rule, at) if len(lanes) > 1 else load(rule, WIDTH * at)


@inline
def _add_column(lanes: Any, rule: Array, row: int, w: Array, j: int, sums: Any) -> Any:
    """The two sums, with what weight j adds to each."""
    weight = load(w, WIDTH * j) if len(lanes) > 1 else broadcast(w, j)
    td = sums[0] + _entry(lanes, rule, row + 2 * j) * weight
    return td, sums[1] + _entry(lanes, rule, row + 2 * j + 1) * weight


@kernel
def _advance(
    lanes: Any, rule: Array, m: int, memory: Any, settings: Array, records: Array, clock: Any
) -> None:
    """Take the clock's steps, each with one row's sign and another's magnitude."""
    w, _, direction, total = memory
    event, vectors = first_event(clock), len(w) // WIDTH
    for step in range(clock[0], clock[1]):
        for ahead in range(vectors):
            i = vectors - 1 - ahead if step % 2 else ahead  # begin with what is still in cache
            row = 2 * (m + 1) * i
            even = _entry(lanes, rule, row + 2 * m), _entry(lanes, rule, row + 2 * m + 1)
            odd = zeros(w), zeros(w)  # two partial sums hide the adder's latency
            for j in range(0, m - 1, 2):
                even = _add_column(lanes, rule, row, w, j, even)
                odd = _add_column(lanes, rule, row, w, j + 1, odd)
            if m % 2:
                even = _add_column(lanes, rule, row, w, m - 1, even)
            store(direction, WIDTH * i, signed(even[0] + odd[0], even[1] + odd[1]))
        descend(memory, settings, clock, step)
        event = finish_step(w, total, len(lanes), records, clock, step, event)
