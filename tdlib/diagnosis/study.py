"""The work behind a report: the verdict, and the advice for each way of training."""

import math
from functools import cached_property
from typing import Any

import numpy as np

from .. import spectrum
from .._limits import BUDGET, HALF_DIGITS, LARGE, RESIDUAL, SMALL
from .._linalg import Array, frozen
from .._linear.dynamics import Dynamics
from .._linear.equations import best_fit
from .._linear.system import System
from .._noise import bounds
from .._noise.covariance import is_mean_of_rows, leaks
from .._noise.second_moment import SecondMoment
from .._progress import progress
from ..methods import Method
from ..problem import Problem
from . import expected, signed
from .advice import Advice
from .plans import CLOSE, MARGIN, MOST_SAMPLES, Plan, quickest, spaced_steps, three_digits
from .trials import Trials

Draws = tuple[int | None, str | None]  # a batch size, and a way of sampling
NEGLIGIBLE = 1e-7  # of the error at the start; less is the rounding of an ill-conditioned solve
_LEAK = (
    "Noise moves the weights in a direction where nothing pulls them back, so no step size is "
    "stable for ever; any l2 > 0 mends that."
)


class Study:
    """One method on one problem. Each part is computed when it is first needed, and kept."""

    def __init__(self, problem: Problem, method: Method, l2: float) -> None:
        self.problem, self.method = problem, method
        self.system = System.of(problem, method, l2, start=l2 * problem.w0)
        self.dynamics = Dynamics(self.system)
        self.attempts: dict[Any, Any] = {}  # at a cure, by the function that made each
        self._bounds = bounds.Bounds(self.dynamics)
        self._advice: dict[Draws, Advice] = {}

    @cached_property
    def evidence(self) -> signed.Evidence | None:
        """What is known of a method with parts, which is not linear."""
        return signed.examine(self.dynamics) if self.method.parts else None

    @cached_property
    @progress("Verdict")
    def verdict(self) -> str:
        if self.evidence:
            return self.evidence.verdict
        return "diverges" if self.drifts else self.dynamics.modes.verdict

    @property
    def drifts(self) -> bool:
        """Whether undiscounted rewards pile up for ever, along a direction with eigenvalue 0."""
        doubtful = self.dynamics.modes.verdict == "marginal" and np.max(self.problem.gamma) == 1
        return doubtful and bool(np.isnan(self.goal).any())

    @property
    def slow_growth(self) -> float:
        """The rate of a divergence that is too slow to matter, for a unit step; else 0.

        That is a million steps to grow e-fold at a step size that suits single samples, and a
        thousand times the time in which the fastest mode settles.
        """
        real = self.dynamics.modes.eigenvalues.real
        if self.evidence or self.dynamics.modes.verdict != "diverges":
            return 0.0
        size = self.dynamics.C.diagonal().sum()
        is_slow = -real[0] < min(1e-6 * size, 1e-3 * real[-1]) and np.isfinite(self.goal).all()
        return float(-real[0]) if is_slow else 0.0

    @property
    def goal(self) -> Array:
        """The weights of the used features where the method ends, or would if it converged."""
        state = self.evidence.weights if self.evidence else self.dynamics.fixed_point
        return state[: len(self.system.used)]

    @cached_property
    def weights(self) -> Array:
        weights = self.problem.w0.copy()
        weights[self.system.used] = self.goal
        return frozen(weights)

    @cached_property
    def best_weights(self) -> Array:
        """Those with the least RMSVE."""
        return best_fit(self.problem, self.problem.mu)

    @property
    def follows_trajectories(self) -> bool:
        """Whether a real learner would keep a trace, and has trajectories to keep it along."""
        has_trace = self.method.decay or self.method.emphatic
        return bool(has_trace and self.problem.source.has_trajectories)

    @property
    def vacuous(self) -> bool:
        zero_error = np.linalg.norm(self.problem.values)
        return bool(0 < zero_error * (1 - 10 * RESIDUAL) <= self.problem.value_error(self.weights))

    @property
    def is_sound(self) -> bool:
        """Whether the method converges, to an answer that is not known to be vacuous."""
        return self.verdict == "converges" and not (self.problem.has_values and self.vacuous)

    def error(self, weights: Array) -> float:
        """RMSVE or, if true values are unknown, RMSPBE. What is only rounding counts as 0."""
        length = self.problem.rmsve if self.problem.has_values else self.problem.rmspbe
        found, *yardsticks = length(np.array([weights, self.problem.w0, 0 * self.problem.w0]))
        return float(found) if found > NEGLIGIBLE * max(yardsticks) else 0.0

    @cached_property
    def limit(self) -> float:
        """The expected update's step limit, as if a divergence too slow to matter were none."""
        eigenvalues = self.dynamics.modes.eigenvalues + 2 * self.slow_growth
        if self.evidence:
            return self.evidence.limit
        if self.verdict != "converges" and not self.slow_growth:
            return 0.0
        return spectrum.max_step_size(eigenvalues) if len(eigenvalues) else math.inf

    @cached_property
    def second_moment(self) -> SecondMoment | None:
        """None unless a batch's update is the mean of independent, linear ones."""
        return SecondMoment(self.dynamics) if is_mean_of_rows(self.system) else None

    @progress("Advice")
    def advice(self, batch_size: int | None = None, sampling: str | None = None) -> Advice:
        """The advice for these draws; without any, for the expected update."""
        if not 0 < self.limit < math.inf:  # if the expected update fails or never moves, all do
            batch_size = sampling = None
        if (batch_size, sampling) not in self._advice:
            trials = Trials(self.dynamics, batch_size or 0, sampling, self.goal)
            fill = self._sampled if batch_size else self._expected
            self._advice[batch_size, sampling] = fill(trials)
        return self._advice[batch_size, sampling]

    def _record(
        self, trials: Trials, plan: Plan | None, limit: float, measured: bool, note: str = "",
        exact: SecondMoment | None = None,
    ) -> Advice:  # fmt: skip
        """The advice with these findings. Without a plan it has no step size."""
        first = float(self.dynamics.distance(self.dynamics.start, self.goal))
        limit = 0.0 if self.slow_growth else limit
        figures = *(plan or Plan(0.0, 0, first)), first, limit, measured, note
        return Advice(trials.batch_size or None, trials.sampling, *figures, exact, trials)

    def _expected(self, trials: Trials) -> Advice:
        """The advice for the expected update."""
        plan = Plan(1.0, 0, 0.0) if self.limit == math.inf else None
        if self.evidence:
            plan = self.evidence.plan
        elif 0 < self.limit < math.inf:
            plan = expected.plan(self.dynamics, self.limit, self.slow_growth)
        return self._record(trials, plan, self.limit, measured=bool(self.evidence))

    def _sampled(self, trials: Trials) -> Advice:
        """The advice for samples: exact on small problems, and else from a bound and trial runs."""
        system, size, d = self.system, trials.batch_size, len(self.dynamics.start)
        has_theory = trials.sampling == "independent" and self.dynamics.is_resolved
        has_theory = has_theory and not (self.evidence or self.slow_growth)
        leaky = has_theory and leaks(self.dynamics)
        work = len(system.seen.source.table.probability) * d**2 * (d**2 + 500)
        if has_theory and not leaky and d <= SMALL and work <= BUDGET and self.second_moment:
            limit = min(self.second_moment.limit(size), self.limit)
            exact = _exact_plan(self.second_moment, size, limit)
            return self._record(trials, exact, limit, False, exact=self.second_moment)

        limit, is_proof = self.limit, False
        has_bound = system.coefficients and not (system.method.decay or leaky)
        if has_bound and self.dynamics.is_resolved and (has_theory or d > LARGE):
            limit, is_proof = self._bounds.limit(size)
        is_proof = is_proof and has_theory
        tried, note = (self.limit, "") if is_proof else trials.limit(self.limit)
        limit = min(limit, tried)
        plan = trials.plan(limit, self.slow_growth) if limit else None
        return self._record(trials, plan, limit * (not leaky), not is_proof, _LEAK * leaky or note)


def _exact_plan(moment: SecondMoment, batch_size: int, limit: float) -> Plan:
    """The quickest plan by exact learning curves. Step sizes are halved while that helps."""
    steps, curves = spaced_steps(max(MOST_SAMPLES // batch_size, 10**5)), []
    sizes = np.array([three_digits(limit / MARGIN / 2**k) for k in range(40)])
    for step_size in sizes:
        curves.append(moment.curve(batch_size, step_size, steps, "distance"))
        if curves[-1][-1] <= CLOSE * curves[-1][0] / 1.5:
            break  # the noise floor is no obstacle, so a smaller step would only be slower
        if len(curves) > 1 and not curves[-1][-1] < curves[-2][-1]:
            break
    plan = quickest(sizes[: len(curves)], steps, np.array(curves), CLOSE)
    return plan._replace(distance=max(plan.distance, HALF_DIGITS * curves[0][0]))
