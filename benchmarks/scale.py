"""How diagnosis, batches and importing grow, each beside a baseline from the same run."""

import os
import subprocess
import sys
import tracemalloc
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy import signal
from timing import best, print_table

import tdlib

Buffer = tuple[np.ndarray, np.ndarray, np.ndarray]  # features, rewards, next features


def peak_bytes(work: Callable[[], Any]) -> int:
    """Memory allocated on top of what was already held."""
    tracemalloc.start()
    work()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def gaussian(rows: int, features: int) -> Buffer:
    rng = np.random.default_rng(0)
    now, then = rng.normal(size=(2, rows, features))
    return now, rng.normal(size=rows), then


def layer(rows: int, features: int) -> Buffer:
    """A random layer of a network, along a slow random motion in ten dimensions."""
    rng = np.random.default_rng(0)
    states = signal.lfilter([0.3], [1, -0.95], rng.normal(size=(rows + 1, 10)), axis=0)
    units = np.tanh(states @ rng.normal(size=(10, features)) / 2 + rng.normal(size=features))
    return units[:-1], np.cos(states[1:, 0]), units[1:]


def dependent(rows: int, features: int) -> Buffer:
    """A layer in which one unit is the sum of two others. Tiles and softmax are dependent too."""
    now, rewards, then = layer(rows, features)
    for table in (now, then):
        table[:, -1] = table[:, 0] + table[:, 1]
    return now, rewards, then


def growing(rows: int, features: int) -> Buffer:
    """One feature doubles at each step, so TD diverges and the report looks for cures."""
    now, rewards, then = gaussian(rows, features)
    then[:, 0] = 2 * now[:, 0]
    return now, rewards, then


def replay(name: str, buffer: Buffer, repeats: int) -> list[str]:
    now, rewards, then = buffer

    def bare() -> Any:
        A = now.T @ (now - 0.99 * then)
        return np.linalg.eig(A), now.T @ rewards, now.T @ now

    def verdict() -> tdlib.Report:
        return tdlib.diagnose(tdlib.Problem.from_transitions(now, rewards, then, 0.99))

    def report() -> str:
        return str(verdict())

    # In turns, so that a slow spell of the machine falls on both.
    baseline, first = np.min([(best(bare, 1), best(verdict, 1)) for _ in range(repeats)], axis=0)
    whole = best(report, 2)
    ratios = first / baseline, whole / baseline, peak_bytes(report) / (2 * now.nbytes)
    size = f"{len(now):,} × {now.shape[1]:,} {name}"
    return [size, f"{whole:.1f} s", *(f"{ratio:.1f}×" for ratio in ratios)]


def buffers() -> None:
    kinds = {"Gaussian": gaussian, "network": layer, "dependent": dependent, "diverging": growing}
    rows = [
        replay(name, make(*shape), repeats)
        for shape, repeats in [((10**6, 100), 7), ((20_000, 2000), 3)]
        for name, make in kinds.items()
    ]
    header = ["Rows × features", "Report", "Verdict over bare", "Report over bare"]
    print_table([*header, "Added memory over the input's"], rows)


def process(states: int) -> tuple[float, float, float]:
    given = tdlib.examples.random_process(states, 20)
    P, rewards, features = given.P, given.rewards, given.features

    def bare() -> Any:
        return (
            features.T @ (features - 0.99 * (P @ features)),
            rewards @ features,
            features.T @ features,
        )

    def ours() -> str:  # on-policy, so it also solves for the stationary distribution and values
        return str(tdlib.diagnose(tdlib.Problem(P, rewards, features, 0.99)))

    size = features.nbytes + rewards.nbytes + P.data.nbytes + P.indices.nbytes + P.indptr.nbytes
    return best(ours), best(bare), peak_bytes(ours) / size


def processes() -> None:
    tenth, (ours, bare, memory) = process(10**4)[0], process(10**5)
    ratios = [f"{ratio:.1f}×" for ratio in (ours / bare, memory, ours / tenth)]
    header = ["Process", "Report", "Over the bare products", "Added memory over the input's"]
    row = ["100,000 sparse states, 20 features", f"{ours:.1f} s", *ratios]
    print_table([*header, "Time over a tenth's"], [row])


def batches() -> None:
    star, nine = tdlib.examples.baird(), tdlib.examples.nine_state()
    work: dict[str, Callable[[Any], Any]] = {
        "GD": lambda sizes: tdlib.run(star, "gd", sizes, 10**4),
        "GDS-TDM": lambda sizes: tdlib.run(star, "gds_tdm", sizes, 10**4),
        "Networks": lambda sizes: tdlib.networks.train(nine, 8, sizes, 1000),
    }
    rows = []
    for name, go in work.items():
        small, large = (best(partial(go, np.linspace(1e-3, 0.05, runs))) for runs in (400, 4000))
        rows.append([name, f"{large / small:.1f}×"])
    print_table(["Batch", "4,000 runs over 400"], rows)


def importing() -> None:
    ours, theirs = (
        best(partial(subprocess.run, [sys.executable, "-c", f"import {names}"], check=True), 5)
        for names in ("tdlib", "numpy, scipy.linalg, scipy.sparse")
    )
    header = ["`import tdlib`", "Over NumPy with SciPy's linalg and sparse"]
    print_table(header, [[f"{ours:.2f} s", f"{ours / theirs:.2f}×"]])


if __name__ == "__main__":
    os.environ["TQDM_DISABLE"] = "1"
    buffers()
    processes()
    batches()
    importing()
