"""The sampled steps of a traced rule, for several settings at a time.

A step takes a few inner products, turns them into coefficients, and adds multiples of φ, φ′ and z.
Feature j of block b starts at (b·m + j)·width. The two kernels add in the same order.

What acts on every weight (L2, momentum, a rule's own decay) is applied lazily: a weight is stamped
with the step that it is up to date for, and catches up when it is next touched, from a table of
powers. So a step costs time in proportion to the active features.
"""

from functools import partial
from typing import Any

import numpy as np

from ..._linalg import Array
from . import simd
from .driver import finish_step, first_event, is_read, schedule_factor, signed
from .simd import add_product, first, inline, kernel, load_like, store, zeros_for

LONG_ROW = 32  # entries, from which a single run takes SIMD vectors along a full row
_AHEAD = 24  # transitions; about as long as memory takes to answer


@inline
def _entries(pack: Any, k: int, vector: int) -> Any:
    """Where a transition's packed vector begins and ends."""
    at = np.uint64(3 * k + vector)  # unsigned indices spare the test for a negative one
    return np.uint64(pack[0][at]), np.uint64(pack[0][at + np.uint64(1)])


@inline
def _is_long_row(lanes: Any, vector: int, entries: int, m: int) -> bool:
    """Whether one run meets a φ or φ′ that has every feature, which are then in order."""
    return len(lanes) == 1 and vector < 2 and entries == m and m >= LONG_ROW


@partial(kernel, fastmath={"reassoc", "contract"})
def _long_dot(values: Array, weights: Array) -> float:
    """Their inner product, added up in whatever order suits SIMD."""
    total = 0.0
    for column in range(len(values)):
        total += values[np.uint64(column)] * weights[np.uint64(column)]
    return total


@inline
def _dot(lanes: Any, pack: Any, k: int, vector: int, state: Array, block: int, m: int) -> Any:
    """The inner product of a packed vector with a block, for each run."""
    (low, high), columns, values = _entries(pack, k, vector), pack[1], pack[2]
    total, width = zeros_for(state, lanes), len(lanes)
    if _is_long_row(lanes, vector, high - low, m):
        return total + _long_dot(values[low:high], state[block * m :])
    for entry in range(low, high):
        weight = load_like(state, (block * m + columns[entry]) * width, total)
        total = total + values[entry] * weight
    return total


@inline
def _add(
    lanes: Any, pack: Any, k: int, vector: int, state: Array, block: int, m: int, size: Any
) -> None:
    """Add `size` times a packed vector to a block, for each run."""
    (low, high), columns, values = _entries(pack, k, vector), pack[1], pack[2]
    if _is_long_row(lanes, vector, high - low, m):
        for column in range(high - low):
            state[np.uint64(block * m) + column] += first(size) * values[low + column]
    else:
        for entry in range(low, high):
            add_product(state, (block * m + columns[entry]) * len(lanes), values[entry], size)


@inline
def _look_ahead(pack: Any, order: Array, k: int) -> None:
    """Prefetch a transition that will soon be needed."""
    bounds, columns, values, scalars = pack
    if len(values) > 2**15 and k + 2 * _AHEAD < len(order):
        far, near = order[np.uint64(k + 2 * _AHEAD)], np.uint64(3 * order[np.uint64(k + _AHEAD)])
        simd.prefetch(bounds, 3 * far)
        simd.prefetch(scalars, 2 * far)
        for ahead in (0, 8, 15):
            simd.prefetch(columns, bounds[near] + ahead)
            simd.prefetch(values, bounds[near] + ahead)


@kernel
def one_term(
    lanes: Any, program: Any, memory: Any, pack: Any, order: Array, records: Array, clock: Any
) -> None:
    """TD and its like on single samples, with nothing that acts on every weight."""
    (products, terms, pairs, paid), (gains, state, total) = program, memory
    zero, scalars, m = zeros_for(state, lanes), pack[3], len(state) // len(lanes)
    one, other, moved, gain = products[0, 0], products[1, 0], terms[0, 0], load_like(gains, 0, zero)
    a0, a1, b0, b1 = pairs[0, 0, 0], pairs[0, 0, 1], pairs[0, 1, 0], pairs[0, 1, 1]
    r0, r1, event = paid[0, 0], paid[0, 1], first_event(clock)
    for step in range(clock[0], clock[1]):
        _look_ahead(pack, order, step - clock[0])
        k = order[np.uint64(step - clock[0])]
        reward, rho = scalars[np.uint64(2 * k)], scalars[np.uint64(2 * k + 1)]
        size = zero + (r0 + rho * r1) * reward
        size = size - (a0 + rho * a1) * _dot(lanes, pack, k, one, state, 0, m)
        size = size - (b0 + rho * b1) * _dot(lanes, pack, k, other, state, 0, m)
        _add(lanes, pack, k, moved, state, 0, m, size * (gain * schedule_factor(clock, step)))
        event = finish_step(state, total, len(lanes), records, clock, step, event)


@kernel
def any_terms(
    lanes: Any, program: Any, memory: Any, lazy: Any,
    pack: Any, order: Array, records: Array, clock: Any,
) -> None:  # fmt: skip
    """Advance runs of any traced rule, with batches, L2 and momentum."""
    (gains, state, total), (moving, period, stamps, _, _, scratch) = memory, lazy
    terms, zero, width, m = program[1], zeros_for(state, lanes), len(lanes), len(stamps)
    batch_size, event = len(order) // (clock[1] - clock[0]), first_event(clock)
    sizes = scratch[(moving + len(program[0])) * width :]  # of each term, for each of the batch
    for step in range(clock[0], clock[1]):
        at, factor = (step - clock[0]) * batch_size, schedule_factor(clock, step)
        batch = order[at : at + batch_size]
        if period > 1:
            _catch_up(lanes, lazy, state, pack, batch, False, step)
        for i in range(batch_size):
            _look_ahead(pack, order, at + i)
            into = sizes[i * len(terms) * width :]
            _find_sizes(lanes, pack, batch[np.uint64(i)], program, memory, lazy, factor, into)

        if period and (step < period or len(clock[2])):
            _renew_powers(
                lanes, lazy, step % period + 1 if period > 1 else 1, factor, len(clock[2]) > 0
            )
        if period == 1:
            _decay(lanes, lazy, state, 0, m, 1)
        elif period:
            everything = (step + 1) % period == 0 or is_read(clock, step, event)
            _catch_up(lanes, lazy, state, pack, batch, everything, step + 1)

        for i in range(batch_size):
            for t in range(len(terms)):
                size = load_like(sizes, (i * len(terms) + t) * width, zero)
                _add(lanes, pack, batch[np.uint64(i)], terms[t, 0], state, terms[t, 1], m, size)
        if len(state) > moving * m * width:
            step_size = load_like(gains, len(terms) * width, zero) * factor
            _combine(lanes, pack, batch, state, moving, m, step_size)
        event = finish_step(state, total, width, records, clock, step, event)


@inline
def _find_sizes(
    lanes: Any, pack: Any, k: int, program: Any, memory: Any, lazy: Any, factor: float, into: Array
) -> None:
    """Store what each term of transition k multiplies its vector by."""
    (products, terms, pairs, paid), (gains, state, _) = program, memory
    zero, width, m = zeros_for(state, lanes), len(lanes), len(lazy[2])
    found = lazy[5][lazy[0] * width :]
    for p in range(len(products)):
        store(found, p * width, _dot(lanes, pack, k, products[p, 0], state, products[p, 1], m))
    reward, rho = pack[3][np.uint64(2 * k)], pack[3][np.uint64(2 * k + 1)]
    for t in range(len(terms)):
        size = zero + (paid[t, 0] + rho * paid[t, 1]) * reward
        for p in range(len(products)):
            if pairs[t, p, 0] or pairs[t, p, 1]:
                coefficient = pairs[t, p, 0] + rho * pairs[t, p, 1]
                size = size - coefficient * load_like(found, p * width, zero)
        gain = load_like(gains, t * width, zero) * (factor if terms[t, 2] else 1.0)
        store(into, t * width, size * gain)


@inline
def _renew_powers(lanes: Any, lazy: Any, age: int, factor: float, scheduled: bool) -> None:
    """Make power n the product of the last n steps. Under a constant step only `age` is new."""
    moving, _, _, idle, powers, _ = lazy
    zero, width = zeros_for(powers, lanes), len(lanes)
    size = moving * moving * width
    for n in range(age, 0 if scheduled else age - 1, -1):
        for i in range(moving):
            for j in range(moving):
                total = zero
                for k in range(moving):
                    at = (i * moving + k) * width
                    entry = load_like(idle, at, zero) + factor * load_like(idle, size + at, zero)
                    before = load_like(powers, (n - 1) * size + (k * moving + j) * width, zero)
                    total = total + entry * before
                store(powers, n * size + (i * moving + j) * width, total)


@inline
def _decay(lanes: Any, lazy: Any, state: Array, low: int, high: int, steps: int) -> None:
    """Do to these weights what the last so many steps did to every weight."""
    moving, _, stamps, _, powers, scratch = lazy
    zero, width = zeros_for(state, lanes), len(lanes)
    block, power = len(stamps) * width, steps * moving * moving * width
    for column in range(low, high):
        at = column * width
        x = load_like(state, at, zero)
        if moving == 1:
            store(state, at, load_like(powers, power, zero) * x)
        elif moving == 2:
            y = load_like(state, at + block, zero)
            for i in range(2):
                row = power + 2 * i * width
                moved = load_like(powers, row + width, zero) * y + load_like(powers, row, zero) * x
                store(state, at + i * block, moved)
        else:
            for i in range(moving):
                total = zero
                for j in range(moving):
                    entry = load_like(powers, power + (i * moving + j) * width, zero)
                    total = total + entry * load_like(state, at + j * block, zero)
                store(scratch, i * width, total)
            for i in range(moving):
                store(state, at + i * block, load_like(scratch, i * width, zero))


@kernel
def _catch_up(
    lanes: Any, lazy: Any, state: Array, pack: Any, batch: Array, everything: bool, step: int
) -> None:
    """Bring every weight up to date, or those that a batch touches."""
    bounds, columns, stamps = pack[0], pack[1], lazy[2]
    for k in batch[: 1 if everything else len(batch)]:
        low, high = (0, len(stamps)) if everything else (int(bounds[3 * k]), int(bounds[3 * k + 3]))
        for entry in range(low, high):
            column = entry if everything else int(columns[entry])
            if stamps[column] < step:
                _decay(lanes, lazy, state, column, column + 1, step - stamps[column])
                stamps[column] = step


@inline
def _combine(
    lanes: Any, pack: Any, batch: Array, state: Array, moving: int, m: int, step_size: Any
) -> None:
    """Move by the signs of the first sum and the magnitudes of the second, and clear both."""
    zero, width, block = zeros_for(state, lanes), len(lanes), m * len(lanes)
    for k in batch:
        for entry in range(pack[0][3 * k], pack[0][3 * k + 3]):
            at = pack[1][entry] * width
            sums = at + moving * block
            move = signed(load_like(state, sums + block, zero), load_like(state, sums, zero))
            add_product(state, at, step_size, move)
            if moving > 1:
                add_product(state, at + block, 1.0, move)
            store(state, sums, zero)
            store(state, sums + block, zero)
