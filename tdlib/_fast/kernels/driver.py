"""What the compiled paths share: the optimizer's step, recording, and using every core.

A kernel advances a group of runs through the steps of a `clock`: the first step and the one after
the last, their factors and shares, and the job's events. Its arrays hold one run, or several
interleaved: coordinate i of run k is at width·i + k.
"""

from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from functools import partial
from itertools import product
from threading import Event
from typing import Any

import numpy as np
from numba import config

from ..._linalg import Array
from ..._progress import progress
from ..job import Job
from .packing import Packer
from .simd import WIDTH, add_product, copysign, if_less, inline, kernel, load, store

Group = tuple[tuple[Array, ...], Callable[..., None]]  # its memory, state first, and its kernel
_SLICE = 2e7  # vector operations between looks at Ctrl-C: a few hundredths of a second


def aligned(values: Array, dtype: Any) -> Array:
    """A flat copy that starts on a cache line, padded with zeros to whole vectors."""
    size = -(-values.size // WIDTH) * WIDTH
    room = np.zeros(size + 16, dtype)
    room = room[-room.ctypes.data % 64 // room.itemsize :][:size]
    room[: values.size] = values.ravel()
    return room


@inline
def first_event(clock: Any) -> int:
    """The index of the first recording or averaging that this clock has yet to reach."""
    return np.searchsorted(clock[4], clock[0] + 1)  # type: ignore[return-value]


@inline
def schedule_factor(clock: Any, step: int) -> float:
    """The schedule's factor on this step, or 1 without a schedule."""
    return clock[2][np.uint64(step - clock[0])] if len(clock[2]) else 1.0


@inline
def is_read(clock: Any, step: int, event: int) -> bool:
    """Whether the state after this step is recorded or averaged."""
    averaged = len(clock[3]) > 0 and clock[3][np.uint64(step - clock[0])] != 0
    return averaged or clock[4][np.uint64(event)] == step + 1


@inline
def finish_step(
    state: Array, total: Array, width: int, records: Array, clock: Any, step: int, event: int
) -> int:
    """Add the state to the total, write what is due, and return the next event.

    Without averaging, the total is the state itself.
    """
    share = clock[3][np.uint64(step - clock[0])] if len(clock[3]) else 0.0
    for at in range(np.uint64(len(total) if share else 0)):
        total[at] += share * state[at]
    due = event
    while clock[4][np.uint64(due)] == step + 1:
        _record(total, np.uint64(width), records, clock[5][due], clock[6][due])
        due += 1
    return due


@kernel
def _record(total: Array, width: Any, records: Array, record: int, count: float) -> None:
    """Write each run's state into a record or, given a count, its mean over so many iterates."""
    for run in range(np.uint64(len(records))):
        row = records[run, record]
        for i in range(np.uint64(len(row))):
            value = total[width * i + run]
            row[i] = (value - row[i]) * (1 / count) if count else value


@inline
def signed(magnitudes: Any, signs: Any) -> Any:
    """GDS-TDM's direction."""
    return if_less(0, copysign(signs, 1), copysign(magnitudes, signs), signs)


@inline
def descend(memory: Any, settings: Array, clock: Any, step: int) -> None:
    """Move the weights along the direction, with L2, momentum and the schedule."""
    w, velocity, direction, _ = memory
    step_size = load(settings, 0) * schedule_factor(clock, step)
    for at in range(0, len(w), WIDTH):
        l2, momentum = load(settings, len(w) + at), load(settings, 2 * len(w) + at)
        v = load(direction, at) + (momentum * load(velocity, at) - l2 * load(w, at))
        store(velocity, at, v)
        add_product(w, at, step_size, v)
    if step % 64 == 63:  # numbers that have decayed to subnormals would slow the CPU
        for array in (w, velocity):
            for at in range(0, len(w), WIDTH):
                x = load(array, at)
                store(array, at, if_less(copysign(x, 1), np.finfo(w.dtype).tiny, 0, x))


def descending(job: Job, advance: Callable[..., None], runs: Array, scratch: int = 0) -> Group:
    """The group of these 1 or 8 runs, for a kernel that calls `descend`.

    Its memory is the state, the velocity, room for the direction and `scratch` more numbers, and
    the total.
    """
    used = job.start.shape[1] * len(runs)
    size = -(-used // WIDTH) * WIDTH
    block = aligned(np.zeros(7 * size + scratch), job.start.dtype)  # at once, since groups are many
    settings, (w, velocity, total) = block[: 3 * size], block[3 * size : 6 * size].reshape(3, size)
    settings[:WIDTH] = job.step_size[runs]
    settings.reshape(3, size)[1:, :used] = job.per_weight[:, runs].swapaxes(1, 2).reshape(2, used)
    memory = w, velocity, block[6 * size :], total if job.average else w
    return memory, partial(advance, memory, settings)


def drive(job: Job, width: int, prepare: Callable[[Array], Group], cost: float = 1) -> Array:
    """The job's records, from groups of `width` runs that are shared among threads.

    A group's kernel is called with the samples, if there are any, its records and a clock. Without
    samples, `cost` is its vector operations per step.
    """
    records, (runs, d), stop = job.blank_records(), job.start.shape, Event()
    tasks = list(product(range(0, runs, width), range(len(job.seeds))))
    workers = min(config.NUMBA_NUM_THREADS, len(tasks))  # type: ignore[attr-defined]

    @np.errstate(all="ignore")
    def work(share: list[tuple[int, int]]) -> None:
        prepared = None
        for first, seed in share:
            if first != prepared:  # spare lanes repeat the last run
                chosen = np.arange(first, first + width).clip(0, runs - 1)
                (memory, advance), prepared = prepare(chosen), first
            for array in memory:
                array[:] = 0
            state = memory[0][: d * width].reshape(d, width)
            state[:] = job.start[chosen].T
            mine = records[seed * runs : (seed + 1) * runs][first : first + width]
            for samples, now, until in slices(job.seeds[seed]):
                if stop.is_set():
                    return
                if now and not np.isfinite(state).all(axis=0).any():
                    mine[:, job.steps > now] = np.nan
                    break
                clock = now, until, job.factors(now, until), job.shares(now, until), *job.events
                advance(*samples, mine, clock)
                meter.done += (until - now) * len(mine)

    def without_samples(_: int) -> Iterator[tuple[tuple, int, int]]:
        stride = max(1, int(_SLICE / cost))
        return (((), now, min(now + stride, job.total)) for now in range(0, job.total, stride))

    slices = Packer(job).packs if job.batch_size else without_samples
    # This thread only waits, so Ctrl-C never catches it with a lock that a worker needs.
    with (
        progress("Running", job.total * len(records)) as meter,
        ThreadPoolExecutor(workers) as pool,
    ):
        try:
            running = {pool.submit(work, tasks[worker::workers]) for worker in range(workers)}
            while running:
                done, running = wait(running, 0.1, FIRST_EXCEPTION)
                for finished in done:
                    finished.result()
        finally:
            stop.set()
    return records
