"""Tolerances, the sizes at which the library changes method, and the refusals that code may catch.

Each tolerance is relative to the size of the numbers that were combined.
"""

import numpy as np

EPS = float(np.finfo(float).eps)

# The error of one sum of products, such as an entry of A. What is smaller may be zero.
ROUNDING = 16 * EPS

# The error after a decomposition or a solve, which has gathered many such sums.
RESIDUAL = 1e-13

# What is left of a quantity that is zero on paper, after a solve that has cost a few digits.
SOLVED_ZERO = 1e-10

# What the conic solver behind td_do can reach. Kolter's margin counts as zero within it.
SOLVER = 1e-9

# Half the digits. Two routes to one number agree to this even where one of them squares it,
# and a second moment cannot tell features that agree to this from equal ones.
HALF_DIGITS = 1e-8

# Wide enough for numbers that were once float32, too narrow for ones typed to a few digits.
SINGLE_PRECISION = 5e-6

# How far features of each type stray from a dependence that holds exactly on paper. Float32
# gathers rounding over a layer's sums; the half types are summed in float32 and rounded once.
INPUT_ROUNDING = {"float32": 2.0**-20, "float16": 2.0**-10, "bfloat16": 2.0**-7}

# Weights. Up to SMALL, the second moment of the error evolves by a matrix that we write out.
# Beyond LARGE, a matrix is decomposed once, and never squared or solved for repeatedly.
SMALL, LARGE = 32, 256

# Arithmetic operations that take about a second. Work that is optional gets this much.
BUDGET = 1e10


class TooLarge(ValueError):
    """The work is past a stated size limit."""


def require_at_most(limit: float, name: str, count: float, what: str, why: str) -> None:
    """Raise TooLarge if the argument `name` has more than the limit of something."""
    if count > limit:
        raise TooLarge(f"{name}: {count:,} {what} exceed the limit of {int(limit):,}; {why}")


class NoFixedPoint(ValueError):
    """The update vanishes nowhere, or not at a single point."""


class NoDistribution(ValueError):
    """No sampling weights were found that meet Kolter's condition."""


class NoTrajectories(ValueError):
    """The problem does not say which transition follows which."""
