import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from strategies import problems, rescaled, seeds

import tdlib
from tdlib import Problem, examples

TWO_STEPS = Problem.from_transitions([1, 1], [0, 1], [1, 0], 0.5, done=[0, 1])


@given(seeds)
def test_each_rule_matches_its_per_sample_formula(seed):
    phi, then, w, h = np.random.default_rng(seed).normal(size=(4, 3))
    problem, delta = Problem.from_transitions([phi], [2], [then], 0.9), 2 + (0.9 * then - phi) @ w
    td, gd = delta * phi, delta * (phi - 0.9 * then)
    directions = {
        "td": td,
        "gd": gd,
        "gds_tdm": np.sign(gd) * abs(td),
        tdlib.mixture(0.25): 0.75 * gd + 0.25 * td,
        "gtd2": (phi - 0.9 * then) * (phi @ h),
        "tdc": td - 0.9 * then * (phi @ h),
    }
    for method, direction in directions.items():
        h0 = h if method in ("gtd2", "tdc") else None
        for batch_size in (None, 3):
            step = tdlib.run(problem, method, 0.1, 1, w, l2=0.5, h0=h0, batch_size=batch_size)
            assert_allclose(step.weights[-1], w + 0.1 * (direction - 0.5 * w))
            if h0 is not None:
                assert_allclose(step.auxiliary[-1], h + 0.1 * (delta - phi @ h) * phi)


def test_emphatic_weights():
    problem = Problem([[0, 1], [0, 1]], [0, 0], [1, 2], 0.9, [1, 1])
    assert_allclose(problem.A, [[-0.2]])
    assert_allclose(problem.follow_on, [0.5, 9.5])
    assert_allclose(tdlib.linear_system(problem, "emphatic")[0], [[3.4]])


@given(problems())
def test_gd_descends_the_loss(problem):
    w, nudges = problem.w0, 1e-4 * np.eye(len(problem.w0))
    slope = (problem.loss(w + nudges) - problem.loss(w - nudges)) / 2e-4
    assert_allclose(problem.H @ w - problem.g, slope, atol=1e-7)


def test_the_two_gradients_differ_on_a_stochastic_chain():
    walk = examples.random_walk()
    assert walk.value_error(tdlib.fixed_point(walk, "gd_expected")) < 1e-12
    assert walk.value_error(tdlib.fixed_point(walk, "gd")) > 0.1


@given(problems(), st.sampled_from([0, 0.3]))
def test_fixed_points_are_the_least_norm_solutions(problem, l2):
    A, b, ridge = problem.A, problem.b, l2 * np.eye(len(problem.b))
    weighted = A.T @ np.linalg.pinv(problem.C, 1e-12)
    expected = {"td": (A, b), "gd": (problem.H, problem.g)}
    expected["gtd2"] = expected["tdc"] = (weighted @ A, weighted @ b) if l2 else (A, b)
    for method, (matrix, target) in expected.items():
        solution = np.linalg.pinv(matrix + ridge, 1e-12) @ target
        if method == "gd" and not l2:  # H squares the condition number of the rows
            drawn = problem.transitions()
            rows = np.array(
                [p**0.5 * np.r_[t.phi - t.gamma * t.next_phi, t.reward] for p, t in drawn]
            )
            solution = np.linalg.pinv(rows[:, :-1], 1e-10) @ rows[:, -1]
        assert_allclose(tdlib.fixed_point(problem, method, l2), solution, rtol=1e-5, atol=1e-7)


@pytest.mark.parametrize("method", ["td", "gd", "tdc", "emphatic", tdlib.mixture(0.5)])
def test_a_tiny_feature_is_not_mistaken_for_a_missing_one(method):
    problem, factors = examples.random_process(m=3), np.array([1e-12, 1, 1e9])
    found = tdlib.fixed_point(rescaled(problem, factors), method)
    assert_allclose(found * factors, tdlib.fixed_point(problem, method))


@pytest.mark.parametrize("method", ["td", "gd", "gtd2"])
def test_ill_conditioned_features_are_not_squared(method):
    grid = examples.grid_world()
    assert grid.value_error(tdlib.fixed_point(grid, method)) < 1e-6


def test_no_fixed_point_is_an_error():
    with pytest.raises(ValueError, match="no fixed point"):
        tdlib.fixed_point(Problem.from_transitions([1], [1], [2], 0.5))
    with pytest.raises(ValueError, match="no fixed point at l2=0.5"):
        tdlib.fixed_point(Problem.from_transitions([1], [1], [3], 0.5), l2=0.5)


def test_gds_tdm_has_a_fixed_point_only_where_gd_and_td_agree():
    assert_allclose(tdlib.fixed_point(examples.chain(3), "gds_tdm"), 1)
    assert_allclose([tdlib.fixed_point(TWO_STEPS, m)[0] for m in ("td", "gd")], [2 / 3, 4 / 5])
    with pytest.raises(ValueError, match="no single fixed point"):
        tdlib.fixed_point(TWO_STEPS, "gds_tdm")


def test_unknown_and_undeclared_methods():
    with pytest.raises(ValueError, match="method: expected one of td, gd"):
        tdlib.fixed_point(TWO_STEPS, "sarsa")
    with pytest.raises(ValueError, match="linear=True"):
        tdlib.fixed_point(TWO_STEPS, lambda problem, w: -w)


def test_a_very_rare_transition_adds_no_direction_to_gd():
    P, features = (
        [[1 - 1e-8, 0, 1e-8], [0.6, 0.4, 0], [0, 0, 1]],
        np.random.default_rng(0).normal(size=(3, 3)),
    )
    problem = Problem(P, [1, 2, 0], features, 0.5, [1, 1, 0], terminal=[2])
    assert_allclose(tdlib.fixed_point(problem, "gd"), np.linalg.pinv(problem.H, 1e-12) @ problem.g)
