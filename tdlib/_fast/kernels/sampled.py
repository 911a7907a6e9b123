"""Sampled runs of a traced method: turn its coefficients into a program for `steps.py`.

The state consists of blocks, each with an entry for every feature: the method's vectors, then with
momentum their velocities, then for a method of two parts the two sums that it combines.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from ..._linalg import Array
from ..._linear.tracing import DELTA, PHI, Coefficients
from ..job import Job
from . import steps
from .driver import Group, aligned, drive
from .packing import has_full_rows
from .simd import WIDTH

_FEW = 16  # features, up to which it is quicker to keep all of them up to date


class Program(NamedTuple):
    """Term t adds (rewards[t] r − pairs[t] · products) times a packed vector to a block."""

    products: Array  # rows of (packed vector, block)
    terms: Array  # rows of (packed vector, block, whether the step size multiplies the term)
    pairs: Array  # (terms, products, 2), for ρ⁰ and ρ¹
    rewards: Array  # (terms, 2)


def simulate(job: Job) -> Array:
    """The job's records, from sampled runs in groups that share SIMD vectors."""
    program, system, runs = _compile(job), job.system, len(job.start)
    acts_on_all = job.l2.any() or job.has_momentum or system.parts or system.weight_decay.any()
    simple = program.pairs.shape[:2] == (1, 2) and job.batch_size == 1 and not acts_on_all
    has_long_rows = has_full_rows(job.source) and len(system.used) >= steps.LONG_ROW
    width = 1 if runs == 1 and (simple or has_long_rows) else WIDTH if runs <= WIDTH else 4 * WIDTH
    return drive(job, width, partial(_group, job, program, simple))


def _group(job: Job, program: Program, simple: bool, runs: Array) -> Group:
    """The memory and the kernel of the runs that share SIMD vectors."""
    system, m, dtype = job.system, len(job.system.used), job.start.dtype
    idle = _idle_step(job, runs)
    moving, lanes = idle.shape[1], (0,) * len(runs)
    gains = np.where(program.terms[:, 2:], job.step_size[runs], 1)
    gains = aligned(np.vstack([gains, job.step_size[runs]]), dtype)
    size = (moving + len(system.parts)) * m * len(runs)
    state = aligned(np.zeros(size), dtype)[:size]
    total = np.zeros(job.start[runs].size, dtype) if job.average else state
    shared = lanes, tuple(program), (gains, state, total)
    if simple:
        return (state, total), partial(steps.one_term, *shared)

    # Every so many steps all weights are brought up to date. With a schedule, each step also
    # renews that many powers, and a square root balances the two costs.
    period = 1 if m <= _FEW or has_full_rows(job.source) else int(m**0.5) if job.schedule else m
    period *= bool(moving > system.method.vectors or idle[1].any())
    powers, stamps = np.zeros((period + 1, *idle.shape[1:])), np.zeros(m, np.int64)
    powers[0] = np.eye(moving)[..., None]
    slots = moving + len(program.products) + job.batch_size * len(program.terms)
    arrays = (aligned(x, dtype) for x in (idle, powers, np.zeros(slots * len(runs))))
    lazy = moving, period, stamps, *arrays
    return (state, total, stamps), partial(steps.any_terms, *shared, lazy)


def _compile(job: Job) -> Program:
    """What is not zero, in terms of φ′ in place of Δ, which has both vectors' entries."""
    system, k = job.system, job.system.method.vectors
    moving = k * (2 if job.has_momentum else 1)
    rules: list[Coefficients] = [part.coefficients for part in system.parts]  # type: ignore[misc]
    targets = [[moving], [moving + 1]]  # the blocks that each rule's directions are added to
    if not rules:
        rules = [system.method.rule if job.has_trace else system.coefficients]  # type: ignore[list-item]
        targets = [list(range(0, moving, k))]
    change = np.eye(3)
    change[DELTA, [PHI, DELTA]] = 1, -job.source.one_discount.gamma
    terms, pairs, rewards = [], [], []
    for rule, offsets in zip(rules, targets, strict=True):
        paired = np.einsum("piujv,ua,vb->aibjp", rule.pairs, change, change)
        paid = np.einsum("piu,ua->aip", rule.reward, change)
        for vector, i in np.argwhere(paired.any(axis=(2, 3, 4)) | paid.any(axis=2)):
            for offset in offsets:
                terms.append((vector, offset + i, offset == 0))
                pairs.append(paired[vector, i])
                rewards.append(paid[vector, i])
    table = np.reshape(pairs, (len(terms), *paired.shape[2:]))
    needed = table.any(axis=(0, 3))
    return Program(
        np.ascontiguousarray(np.argwhere(needed)),
        np.array(terms, np.intp).reshape(-1, 3),
        np.ascontiguousarray(table[:, needed]) / job.batch_size,
        np.reshape(rewards, (-1, 2)) / job.batch_size,
    )


def _idle_step(job: Job, runs: Array) -> Array:
    """Matrices S₀ and S₁ for each run, along the last axis, such that a step with the schedule's
    factor f multiplies the blocks of a weight that it does not touch by S₀ + fS₁.
    """
    k = job.system.method.vectors
    moving = k * (2 if job.has_momentum else 1)
    kept, gains, velocity = job.step_matrices(job.system.weight_decay, 0, runs)
    change = (gains @ velocity)[:, :moving, :moving]
    scheduled = np.arange(moving)[:, None] < k  # the velocity does not depend on the step size
    idle = np.array([kept[:moving, :moving] + change * ~scheduled, change * scheduled])
    return np.moveaxis(idle, 1, -1)
