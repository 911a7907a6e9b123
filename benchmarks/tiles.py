"""Diagnosis and expected updates on real tile codings, each beside a baseline from the same run."""

import os
from functools import partial
from typing import Any

import buffers
import numpy as np
from scipy import linalg
from timing import best, in_turns, peak_bytes, print_table

import tdlib
from tdlib import Problem

BUFFERS = {
    "Acrobot, on-policy": ("Acrobot-v1", 6),
    "Acrobot, off-policy": ("Acrobot-v1", 6, 0.9),
    "MountainCar, on-policy": ("MountainCar-v0", 22),
    "MountainCar, off-policy": ("MountainCar-v0", 22, 0.9),
}


def diagnosis(name: str, buffer: buffers.Buffer) -> list[str]:
    def verdict() -> tdlib.Report:
        return tdlib.diagnose(Problem.from_transitions(**buffer))

    A = Problem.from_transitions(**buffer).compact.A
    works = partial(np.linalg.eigvals, A), verdict, lambda: str(verdict())
    bare, first, whole = in_turns(*works, repeats=3)
    ratios = f"{first / bare:.2f}×", f"{whole / bare:.2f}×"
    memory = f"{peak_bytes(lambda: str(verdict())) / 1e9:.2f} GB"
    return [name, f"{len(A):,}", verdict().verdict, f"{bare:.1f} s", *ratios, memory]


def other_calls(name: str, buffer: buffers.Buffer) -> list[str]:
    def fresh() -> Problem:
        return Problem.from_transitions(**buffer)

    problem = fresh()
    now, then, shares = problem.features, problem.next_features, buffer["ratios"] * problem.mu

    def with_numpy() -> Any:
        w, delta, transposed = np.zeros(now.shape[1]), now - problem.gamma * then, now.T
        for _ in range(100):
            w += 0.1 * (transposed @ (shares * (problem.rewards - delta @ w)))
        return w

    np.testing.assert_allclose(tdlib.run(problem, "td", 0.1, 100).weights[-1], with_numpy())
    bare, td, gds_tdm = in_turns(
        with_numpy, *(lambda m=m: tdlib.run(fresh(), m, 0.1, 100) for m in ("td", "gds_tdm"))
    )
    lu = best(partial(linalg.lu_factor, problem.compact.A + np.eye(len(problem.used))))
    solve, race = in_turns(
        lambda: tdlib.fixed_point(fresh()),
        lambda: tdlib.compare(fresh(), ["td"], [0.01, 0.03], 10_000, seeds=3),
    )
    return [name, *(f"{x:.1f}×" for x in (td / bare, gds_tdm / bare, solve / lu, race / lu))]


if __name__ == "__main__":
    os.environ["TQDM_DISABLE"] = "1"
    played = {name: buffers.tiles(*settings) for name, settings in BUFFERS.items()}  # type: ignore[arg-type]
    header = ["Buffer", "Tiles in use", "TD", "`eigvals`", "Verdict", "Report", "Memory"]
    print_table(header, [diagnosis(*item) for item in played.items()])
    header = ["Buffer", "100 updates, TD", "GDS-TDM", "`fixed_point`", "`compare`"]
    print_table(header, [other_calls(*item) for item in played.items()])
