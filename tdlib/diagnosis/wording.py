"""What a report says, in ASCII, so that any console can print it."""

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from ..analysis.noise import CLOSE, MOST_SAMPLES
from ..methods.residual import GD
from . import cures, findings
from .advice import Advice, many, number, three_digits
from .measured import SEEDS, Leaking, Measured
from .sampled import Sampled
from .trials import STARTS, Trials

if TYPE_CHECKING:
    from .report import Report

Line = tuple[str, str]
_CURES = {"l2": "Cure: L2"} | {k: f"Cure: {k}" for k in ("sampling", "traces", "target", "method")}
_RIVAL_WORK = 2e8  # rows times squared features; beyond, a comparison with GD is not worth the wait
_WORTH_IT = 0.9  # a cure must leave less than this share of the error of predicting zero


def headline(report: "Report") -> str:
    decay = f" with l2={report.l2:.12g}" if report.l2 else ""
    verdict = "is marginal" if report.verdict == "marginal" else report.verdict
    if report.verdict == "converges" and not report.expected.proved_step_size:
        verdict = f"settled from the {STARTS} starts tried"
    words = f"{report.method.label}{decay} {verdict} on {report.problem}"
    if report.verdict != "converges" or report.expected.measured:
        return words
    stale = report.columns[findings.roles(report.dynamics)[0]]
    if len(stale):
        listed = ", ".join(map(str, stale[:5])) + f" and {len(stale) - 5} more" * (len(stale) > 5)
        subject = f"feature {listed} is" if len(stale) == 1 else f"features {listed} are"
        return (
            f"{words}, but the start sets the answer: {subject} bootstrapped from and never updated"
        )
    if findings.start_matters(report.dynamics):
        return (
            f"{words}, but the start sets the answer: a mix of features is bootstrapped from and "
            "never updated"
        )
    return words


def columns(report: "Report") -> list[Advice]:
    """The ways of training that the report advises on. A rule on the means may fail on one row."""
    if not 0 < report.expected.max_step_size < math.inf:
        return []
    sizes: list[int] = []
    if report.batch_size:
        sizes = [report.batch_size]
    elif report.method.decay:
        sizes = [1] if findings.has_trajectories(report.problem) else []
    elif report.method.rule:
        sizes = [1, 32]
    return [report.advice(size, report.sampling) for size in sizes] + [report.expected]


def table(report: "Report") -> list[list[str]]:
    """The advice, with a row of headings and then a row for each figure; or no rows."""
    cells = [
        [
            title(advice),
            f"{advice.step_size:g}" if advice.step_size else "none",
            number(advice.steps),
            f"{advice.distance:.3g}",
            f"{three_digits(advice.max_step_size):g}" if advice.max_step_size else "none",
        ]
        for advice in columns(report)
    ]
    topics = ["", "Step size", "Steps", "Ends within", "Step limit"]
    return [list(row) for row in zip(topics, *cells, strict=True)] if cells else []


def title(advice: Advice) -> str:
    if advice.batch_size is None:
        return "expected update"
    if advice.batch_size > 1:
        return f"batches of {advice.batch_size:,}"
    return "trajectories" if advice.sampling == "trajectory" else "single samples"


def lines(report: "Report") -> Iterator[Line]:
    if (state := findings.absorbing_state(report.problem)) is not None:
        yield (
            "Check",
            f"State {state} leads only to itself, and such states have all the weight, so no other "
            "is ever updated. If episodes end there, pass `terminal` and `start`.",
        )
    if advised := columns(report):
        yield "Distance", " ".join(_about(report, advised))
    expected = report.expected
    yield from _evidence(expected) if isinstance(expected, Trials) else _reason(report)
    yield "Error", _accuracy(report)
    if state is not None or expected.drifts:
        return  # the fault is named already, and cures would only distract
    if not cures.is_sound(report):
        yield from _cures(report)
    elif advised:
        yield "Speed", _speed(report)


def _about(report: "Report", advised: list[Advice]) -> Iterator[str]:
    start = report.expected.first_distance
    yield f'"Within" is the RMS gap from the fixed point\'s predictions; it starts at {start:.3g}.'
    short = [advice for advice in advised if advice.stops_short]
    if tried := [title(advice) for advice in short if advice.measured]:
        yield f"With {' or '.join(tried)}, no trial came within {CLOSE:.0%} of that."
    if slow := [title(advice) for advice in short if not advice.measured]:
        yield f"With {' or '.join(slow)}, coming within {CLOSE:.0%} of that takes too long."
    first = advised[0]
    if first.stops_short and not first.steps:
        yield f"With {title(first)}, no run was found that ends closer than it starts."
    if isinstance(first, Leaking):
        yield (
            "Noise moves the weights where nothing pulls them back, so no step is stable for ever; "
            "any l2 > 0 mends that."
        )
    if isinstance(first, Measured):
        yield f"The sampled figures are measured, on {SEEDS} seeds, and are not proved."
    elif first.batch_size:
        yield "Samples are drawn independently."
        if loose := [title(x) for x in advised if isinstance(x, Sampled) and not x.is_close]:
            yield f"With {' or '.join(loose)}, the limit is safe, but may be far too low."
    else:
        yield "Samples need smaller steps: pass `batch_size`."


def _reason(report: "Report") -> Iterator[Line]:
    if not len(report.eigenvalues):
        yield "Why", "No update ever moves the weights."
        return
    if report.expected.drifts:
        cause = "gamma is 1 and no episode ends; mark the last steps in `done`"
        if report.problem.has_model:
            cause = "gamma is 1 and nothing pushes back where the rewards push"
        yield "Why", f"There is no fixed point. The weights drift, because {cause}."
        return
    first, shares = report.eigenvalues[0], report.feature_shares
    value = f"{first.real:.4g}" + (f" +- {abs(first.imag):.4g}i" if first.imag else "")
    finding = {
        "converges": f"Every eigenvalue has a positive real part. The slowest is {value}",
        "diverges": f"No step size is stable, because of the eigenvalue {value}",
        "marginal": f"Rounding could change the sign of a real part. The least is {value}",
    }[report.verdict]
    if report.verdict == "converges" and first.real <= report.dynamics.modes.noise[0]:
        finding = "That is proved, but the slowest eigenvalue is lost in rounding"
    leading = [
        f"feature {k} ({shares[k]:.0%})" for k in np.argsort(-shares)[:3] if shares[k] >= 0.005
    ]
    along = f", along {', '.join(leading)}" if leading else ""
    idle = len(shares) - len(report.columns) + findings.roles(report.dynamics)[1].sum()
    unused = f" The data never use {many(idle, 'feature')}, which is harmless." if idle else ""
    yield "Why", f"{finding}{along}.{unused}"
    if report.verdict == "diverges":
        yield "How soon", " ".join(_time_scale(report))


def _time_scale(report: "Report") -> Iterator[str]:
    step_size, steps = findings.growth(report.dynamics)
    rounded = many(float(f"{max(steps, 1):.2g}"))
    yield f"At step size {step_size:g}, that part of the error grows e-fold in {rounded}."
    if not report.problem.has_model:
        error, real = findings.standard_error(report.dynamics), report.eigenvalues[0].real
        sure = "is large enough" if -real > findings.SURE * error else "is too small"
        yield f"The buffer {sure} to tell the sign: the real part's standard error is {error:.2g}."


def _evidence(trials: Trials) -> Iterator[Line]:
    if proved := three_digits(trials.proved_step_size):
        yield "Proved", f"It converges from any start for steps below {proved:g}."
    else:
        yield "Proved", f"Nothing. The convergence theorem does not apply: {trials.obstacle}."
    sizes, _, settled, diverged = trials.ladder
    unclear = len(sizes) - settled.sum() - diverged.sum()
    yield (
        "Measured",
        f"Of {len(sizes)} step sizes from {sizes[0]:.3g} to {sizes[-1]:.3g}, each run for "
        f"{trials.trial_steps:,} steps from {STARTS} starts, {settled.sum()} settled, "
        f"{diverged.sum()} diverged and {unclear} hovered or were too slow to tell. The other "
        "figures are measured too, and other starts may fare otherwise.",
    )


def _accuracy(report: "Report") -> str:
    problem = report.problem
    if not problem.has_values:
        unknown = "The true values are unknown; pass Monte Carlo returns as `values`."
        if report.verdict == "converges":
            return unknown
        return f"{unknown} Predicting zero has RMSPBE {problem.rmspbe(0 * problem.w0):.3g}."

    def three(errors: tuple[float, float, float]) -> list[str]:
        least = cures.NEGLIGIBLE * max(errors[-1], float(problem.rmsve(problem.w0)))
        return [f"{error:.3g}" if error > least else "0" for error in errors]

    ours, best, zero = three((report.rmsve, report.best_rmsve, report.zero_rmsve))
    others = f"the features allow {best}, and predicting zero gives {zero}"
    if np.isnan(report.weights).any():
        return f"There is no fixed point. As RMSVE, {others}."
    where = "at the fixed point" + ("" if report.verdict == "converges" else ", if it were reached")
    if report.expected.measured and not report.expected.proved_step_size:
        where = "where a run ended"
    words = f"RMSVE {ours} {where}; {others}."
    if problem.has_model or np.ptp(problem.mu):
        ours, best, zero = three((report.value_error, report.best_error, report.zero_error))
        rows = "states" if problem.has_model else "rows"
        unseen = int(np.sum(problem.mu == 0)) - len(problem.terminal)
        never = f", of which {unseen:,} {'are' if unseen > 1 else 'is'} never visited" * (
            unseen > 0
        )
        words += f" Over all {rows}{never}, the errors' norms are {ours}, {best} and {zero}."
    return words + " So it is vacuous." * report.vacuous


def _speed(report: "Report") -> str:
    whose = "TD's" if report.expected.measured else "the"
    words = f"Rotation is {report.skew_share:.1%} of {whose} update matrix."
    steps = report.expected.steps
    costly = len(report.problem.mu) * len(report.columns) ** 2 > _RIVAL_WORK
    if report.method == GD or costly or not steps:
        return words
    rival = report.changed(method=GD)
    if rival.expected.stops_short or report.expected.stops_short:
        return words
    theirs, ours = (cures.error(report.problem, x.weights) for x in (rival, report))
    return (
        f"{words} GD takes {rival.expected.steps / steps:,.3g} times the expected updates, and "
        f"ends at {cures.measure(report.problem)} {theirs:.3g}, against {ours:.3g}."
    )


def _cures(report: "Report") -> Iterator[Line]:
    quick = cures.is_large(report)
    tried = report.quick_cures if quick else report.cures
    yield from ((_CURES[cure.kind], cure.advice) for cure in tried if cure.report)
    if failed := [cure.advice for cure in tried if not cure.report]:
        yield "No cure", " ".join(failed)
    if quick:
        rest = "Traces, a target network and other methods" if tried else "Other methods"
        yield "More cures", f"{rest} take far longer to try at this size: ask for `report.cures`."
    working = [cure.report for cure in tried if cure.report]
    zero = cures.error(report.problem, 0 * report.problem.w0)
    good = [
        cured for cured in working if cures.error(report.problem, cured.weights) <= _WORTH_IT * zero
    ]
    if report.dynamics.modes.verdict == "diverges" and (
        findings.growth(report.dynamics)[1] > MOST_SAMPLES
    ):
        yield "Worth it?", "None is, unless you train for as long as the growth above takes."
    elif quick:
        return
    elif not working:
        yield "Worth it?", "None is. Change the features or the data."
    elif not good:
        yield "Worth it?", "None is: the best barely beats predicting zero. Change the features."
    elif min(cured.expected.steps for cured in good) > 10 * MOST_SAMPLES:
        yield "Worth it?", "None is: those that beat predicting zero take too long."
