"""The figure on noise has tdlib's numbers, and does what its chapter says."""

import re
from itertools import product

import numpy as np
import pytest
from figures import results, state
from pytest import approx

import tdlib

PAIR = tdlib.Problem([[0, 1], [0, 1]], [0, 1], [1, 2], 0.9, mu=[1, 3], w0=[100])


@pytest.fixture
def figure(visit):
    return visit("chapters/noise.html", formulas=False).locator("#interactive-noise .interactive")


def drawn(figure, look):
    """The distances that the second panel's lines show, read back from their pixels."""
    panel = figure.locator(".panel").nth(1)
    top, height = (float(panel.locator(".border-line").get_attribute(a)) for a in ("y", "height"))
    paths = panel.locator(f"path.{look}").evaluate_all("all => all.map(e => e.getAttribute('d'))")
    pixels = np.array([re.findall(r",(-?[\d.]+)", path) for path in paths], dtype=float)
    return 10 ** (5 - 6 * (pixels - top) / height)


def test_numbers_match_tdlib(figure):
    for batch, step in product([1, 8, 512], [0.05, 0.4, 1.6, 6.4]):
        report = tdlib.diagnose(PAIR, batch_size=batch)
        shown = results(figure, batch=batch, step=step)
        assert shown["step limit"] == approx(report.max_step_size)
        assert shown["noise floor"] == approx(report.noise_floor(step))
        assert shown["RMS at step 200"] == approx(report.learning_curve(200, step))
        runs = tdlib.run(PAIR, "td", step, 2000, batch_size=batch, seed=range(21), record=2)
        near = np.median(abs(runs.weights[:, -1])) < 1e3
        assert shown["single runs"] == ("come back" if near else "diverge")


def test_lines_match_tdlib(figure):
    results(figure, batch=32, step=0.8)
    exact = tdlib.diagnose(PAIR, batch_size=32).learning_curve(range(201), 0.8)
    mean = tdlib.diagnose(PAIR).learning_curve(range(50), 0.8)
    assert drawn(figure, "td")[0] == approx(exact, rel=0.01)
    assert drawn(figure, "dotted")[0, :50] == approx(mean, rel=0.01)
    # About 200 independent values, so this is four standard errors.
    assert np.sqrt(np.mean(drawn(figure, "faint")[:, 80:] ** 2)) == approx(exact[-1], rel=0.2)


def test_does_what_its_chapter_says(figure):
    def steps_to_a_third():
        curve = drawn(figure, "td")[0]
        return np.argmax(curve < curve[0] / 3)

    step, batch = figure.locator("input").all()
    floor, steps = results(figure)["noise floor"], steps_to_a_third()
    for slider in [batch, *[step] * 4]:
        slider.press("ArrowLeft")
    assert state(figure) == approx({"step": 0.2, "batch": 4})
    assert results(figure)["noise floor"] == approx(floor, rel=0.02)
    assert steps_to_a_third() == approx(2 * steps, rel=0.1)

    batch.press("End")
    assert state(figure)["batch"] == 512
    assert results(figure)["noise floor"] < floor / 10
    assert drawn(figure, "td")[0, :100] == approx(drawn(figure, "dotted")[0, :100], rel=0.02)

    figure.get_by_role("button", name="past the limit").click()
    assert state(figure) == {"step": 1.6, "batch": 1}
    assert results(figure)["RMS at step 200"] > 1e10
    assert drawn(figure, "faint")[:, -30:].min(axis=1).max() < 30
    figure.get_by_role("button", name="far past").click()
    assert state(figure) == {"step": 6.4, "batch": 1}
    assert drawn(figure, "faint")[:, -30:].min() > 1e5
