"""Trial runs, for what theory does not cover or would take too long to say."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from .._limits import BUDGET, SMALL
from .._linalg import Array, highest_from_here
from .._linear.divergence import BLOW_UP
from .._linear.dynamics import Dynamics
from .._linear.system import System
from .._linear.tracing import is_traced
from ..runs import Run, run
from .plans import CLOSE, MARGIN, MOST_SAMPLES, Plan, quickest, spaced_steps, three_digits

_RUNGS = np.arange(8)  # step sizes that are tried together, which is as fast as trying one
_PATIENCE = 30  # times the budget may be spent on reaching all of the data
_CACHED = 2**24  # entries of a table, beyond which a sample costs several times as much
_CAUTION = 1.2  # independent draws blow up only somewhat above their mean-square limit


def trial_run(system: System, sizes: Any, start: Any, record: Array, **draws: Any) -> Run:
    """The system's runs, up to the last of the steps to record."""
    settings = sizes, record.max(), start, system.l2
    return run(system.viewed, system.method, *settings, record=record, **draws)


@dataclass(frozen=True, eq=False)
class Trials:
    dynamics: Dynamics
    batch_size: int  # 0 for the expected update, which needs no trials
    sampling: str | None
    goal: Array  # the weights that distances are measured from

    @property
    def seeds(self) -> range:
        """With many weights, one run's distance is close to the mean over runs."""
        return range(16 if len(self.dynamics.start) <= SMALL else 4)

    @cached_property
    def affordable(self) -> int:
        """The steps that all seeds and rungs take in about a second."""
        system, method = self.dynamics.system, self.dynamics.system.method
        # A trace keeps a feature active for many steps.
        active = min(system.viewed.source.active * (30 if method.decay else 1), len(system.used))
        cost = 45 * (active + 3) * method.vectors**1.5 * (1 + system.weight_decay.any())
        cost = cost if is_traced(method) else 8e5
        samples = min(BUDGET / (cost * len(self.seeds)), MOST_SAMPLES)
        return max(100, int(samples / self.batch_size))

    def limit(self, top: float) -> tuple[float, str]:
        """A step size up to `top` at which no run blows up; or 0, and what was seen.

        The runs start from a perturbed point, so that missing rewards cannot pass for stability,
        and together they meet all of the data.
        """
        steps, missed = self._covering_steps()
        if missed:
            return 0.0, (
                f"No step size is known to be safe: {len(self.seeds)} trial runs of {steps:,} "
                f"steps never met {100 * missed:.2g}% of the data."
            )
        # A coarse and short look shows where to begin.
        top = min(top, 4 * (self._largest_stable(top / 4.0**_RUNGS, steps // 8) or top / 4**8))
        for _ in range(4):
            sizes = top / 2 ** (_RUNGS / 3)
            if stable := self._largest_stable(sizes, steps):
                if self.sampling == "independent":
                    return stable / _CAUTION, ""
                closer = np.minimum(stable * 2 ** (_RUNGS[::-1] / 24), top)
                return self._largest_stable(closer, steps) or stable, ""
            top = sizes[-1] / 2 ** (1 / 3)
        return 0.0, f"No step size is known to be safe: trial runs blew up even at {sizes[-1]:.2g}."

    def plan(self, limit: float, growth: float) -> Plan:
        """The quickest of some step sizes below the limit, in ever longer runs."""
        halvings = 0, 1, 2, 3, 4, 6, 8, 10
        sizes = np.array([three_digits(limit / MARGIN / 2**k) for k in halvings])
        waits_on_memory = self.dynamics.system.viewed.features.size > _CACHED
        most = self.affordable // (4 if waits_on_memory else 1)
        tried, steps = 0, most // 64 + 10
        while True:
            record = spaced_steps(steps, 1.2)
            record = record[(record == 0) | (record >= tried / 3)]  # the rest has been seen
            curves = self._rms(self._run(sizes, self.dynamics.system.problem.w0, record))
            plan = quickest(sizes, record, curves, CLOSE, growth)
            excess = plan.distance / (CLOSE * curves[0, 0] or 1)
            has_stayed = excess <= 1 and plan.steps <= steps / 2
            if has_stayed or steps >= most or sizes[0] * steps * growth > 0.1:
                return plan
            # Under noise the error falls as 1/√steps, and it must then stay down as long again.
            tried, steps = steps, int(steps * np.clip(2 * excess**2, 2, 8))
            steps = steps if 2 * steps <= most else most

    def floor(self, step_size: float) -> float:
        """The RMS distance in the second half of runs that start at the goal."""
        record = np.linspace(self.affordable // 2, self.affordable, 50).astype(int)
        curve = self._rms(self._run(np.array([step_size]), self.goal, record))[0, 1:]
        return float(np.sqrt(np.mean(curve**2)))

    def _covering_steps(self) -> tuple[int, float]:
        """Steps in which the seeds draw all of the data, and the share that they still miss."""
        from .._fast.kernels.streams import Stream  # loads Numba

        system, along, size = self.dynamics.system, self.sampling == "trajectory", self.batch_size
        source = (system.viewed if along else system.seen).source
        streams = [Stream(source, along, seed) for seed in self.seeds]
        missed, steps, stride = source.table.probability.copy(), 0, max(self.affordable // 8, 300)
        most = max(MOST_SAMPLES / len(streams), 10 * len(missed)) / size
        while steps < min(most, _PATIENCE * self.affordable):
            for stream in streams:
                missed[stream.draw(stride * size)[0]] = 0
            steps += stride
            if missed.sum() < 0.5 / len(missed):  # in a buffer of equal weights, not one row
                return steps, 0.0
        return steps, float(missed.sum())

    def _largest_stable(self, sizes: Array, steps: int) -> float:
        """The largest of these decreasing step sizes below every one at which a run blew up."""
        dynamics, source = self.dynamics, self.dynamics.system.viewed.source
        size = max(float(dynamics.distance(dynamics.start, self.goal)), source.reward_size) or 1.0
        noise = np.random.default_rng(0).normal(size=len(source.scale)) / source.scale
        start = self.goal + noise * size / (dynamics.distance(noise, 0 * noise) or 1)
        record = np.append(np.random.default_rng(0).integers(steps, size=30), steps)
        runs = self._run(sizes, start, record)
        blew_up = dynamics.distance(runs.weights, self.goal).max(axis=-1) > BLOW_UP * size
        unstable = highest_from_here(blew_up.any(axis=0))
        return float(sizes[~unstable].max(initial=0))

    def _run(self, sizes: Array, start: Array, record: Array) -> Run:
        """Runs of shape (seeds, step sizes)."""
        draws = {"batch_size": self.batch_size, "sampling": self.sampling, "seed": self.seeds}
        return trial_run(self.dynamics.system, sizes, start, record, **draws)

    def _rms(self, runs: Run) -> Array:
        """For each step size and record, the root mean square of the distance over the seeds."""
        with np.errstate(over="ignore"):
            return np.sqrt(np.mean(self.dynamics.distance(runs.weights, self.goal) ** 2, axis=0))
