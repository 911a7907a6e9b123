"""Sampled runs of a user's rule that is wrapped in ``numba.njit``, one run at a time."""

from functools import partial
from typing import Any

import numba
import numpy as np

from ..._linalg import Array
from ...problem import Transition
from ..job import Job
from .driver import Group, descend, descending, drive, finish_step, first_event


def simulate(job: Job) -> Array:
    """The job's records, from calling the user's compiled rule on each sample."""
    method = job.system.method
    constants = job.source.gamma, float(method.decay or 0), job.has_trace

    def prepare(runs: Array) -> Group:
        given = tuple(np.zeros((method.vectors, len(job.system.used))))
        return descending(job, partial(_advance, method.rule, given, constants), runs)

    return drive(job, 1, prepare)


@numba.njit(nogil=True)  # Numba compiles it once for each rule
def _advance(
    rule: Any, given: Any, constants: Any, memory: Any, settings: Array,
    pack: Any, order: Array, records: Array, clock: Any,
) -> None:  # fmt: skip
    """Take the clock's steps for one run. `given` is room for the vectors that the rule sees."""
    (bounds, columns, values, scalars), (gamma, lam, has_trace) = pack, constants
    (state, _, direction, total), m = memory, len(given[0])
    batch_size, event = len(order) // (clock[1] - clock[0]), first_event(clock)
    unpacked = np.zeros((3, m))
    for step in range(clock[0], clock[1]):
        direction[:] = 0
        for k in order[(step - clock[0]) * batch_size :][:batch_size]:
            reward, rho = scalars[2 * k], scalars[2 * k + 1]
            unpacked[:] = 0
            for vector in range(3):
                for entry in range(bounds[3 * k + vector], bounds[3 * k + vector + 1]):
                    unpacked[vector, columns[entry]] += values[entry]
            for j in range(0 if has_trace else m):
                unpacked[2, j] = rho * unpacked[0, j]
            for i in range(len(given) * m):  # the rule may write into what it is given
                given[i // m][i % m] = state[i]
            t = Transition(unpacked[0], reward, unpacked[1], gamma, rho, unpacked[2], lam)
            returned = rule(t, *given)
            moves = returned if isinstance(returned, (tuple, list)) else (returned,)
            for i in range(len(given)):
                if len(moves) != len(given) or len(moves[i]) != m:
                    raise ValueError("method: expected a direction as long as w for each vector")
                for j in range(m):
                    direction[i * m + j] += moves[i][j] / batch_size
        descend(memory, settings, clock, step)
        event = finish_step(state, total, 1, records, clock, step, event)
