import pickle
import tracemalloc
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from strategies import seeds

import tdlib
from tdlib import Problem, examples

CLEAN = dict(
    P=np.array([[0.5, 0.25, 0.25], [0, 0, 1], [0.75, 0.25, 0]]),
    rewards=np.array([1.0, -2, 3]),
    features=np.array([[1.0, 0], [2, 1], [0, 3]]),
    gamma=0.5,
    mu=np.array([1.0, 2, 5]),
)
FORMS = {
    "list": np.ndarray.tolist,
    "float32": np.float32,
    "fractions": np.vectorize(Fraction, otypes=[object]),
    "matrix": lambda x: np.atleast_2d(x).view(np.matrix),
    "column": lambda x: x[:, None] if x.ndim == 1 else x,
    "pandas": lambda x: pd.DataFrame(x) if x.ndim == 2 else pd.Series(x),
    "nullable": lambda x: pd.DataFrame(x).astype("Float64"),
    "sparse matrix": sparse.csc_matrix,
    "sparse array": sparse.coo_array,
}


def assert_same_moments(problem, other):
    for name in "AbCHg":
        assert_allclose(getattr(problem, name), getattr(other, name), atol=1e-12)


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
@pytest.mark.parametrize("names", [["P"], ["rewards"], ["features"], ["mu"], ["P", "features"]])
def test_every_form_of_an_array_gives_the_same_problem(form, names):
    problem, clean = Problem(**CLEAN | {x: form(CLEAN[x]) for x in names}), Problem(**CLEAN)
    assert_same_moments(problem, clean)
    assert_allclose(problem.value_error([1, 2]), clean.value_error([1, 2]))
    assert_allclose(problem.loss([1, 2]), clean.loss([1, 2]))
    assert_allclose(problem.follow_on, clean.follow_on)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"P": [[0.333] * 3] * 3}, "P: row 0 sums to 0.999, expected 1"),
        ({"P": [[1, 0, 0], [0, 0, 0], [1, 0, 0]]}, "P: row 1 sums to 0.*terminal"),
        ({"P": CLEAN["P"].T}, "P: row 0 .*transposed"),
        ({"P": [[1.5, -0.5, 0]] * 3}, r"P: entry \[0, 1\] is -0.5"),
        ({"P": sparse.csr_array([[1, 0, np.nan]] * 3)}, r"P: entry \[0, 2\] is nan"),
        ({"P": [[1, 0], [1]]}, "P: expected a rectangular"),
        ({"P": np.ones((3, 2))}, r"P: expected shape \(n, n\), got \(3, 2\)"),
        ({"rewards": [0, np.inf, 0]}, r"rewards: entry \[1\] is inf"),
        ({"rewards": [0, 1]}, r"rewards: expected shape \(3,\) or \(3, 3\)"),
        ({"rewards": [1j, 0, 0]}, "rewards: .*complex"),
        ({"features": [[1, 2], [3, np.nan], [5, 6]]}, r"features: entry \[1, 1\] is nan"),
        ({"features": np.ones((2, 3))}, r"features: expected shape \(3, m\)"),
        ({"features": np.ones((3, 5001))}, "limit of 5,000"),
        ({"gamma": 1.5}, r"gamma: .*\[0, 1\]"),
        ({"gamma": np.nan}, "gamma: got nan"),
        ({"gamma": 1}, "gamma: .*states 0, 1, 2"),
        ({"mu": [1, -1, 1]}, r"mu: entry \[1\] is -1"),
        ({"mu": [0, 0, 1], "terminal": [2]}, "mu: all weights are zero"),
        ({"mu": pd.Series([0, 1, 1, 2, 2, 2]).value_counts()}, "mu: .*another order"),
        ({"terminal": [3]}, "terminal: .*from 0 to 2"),
        ({"terminal": [0, 0, 1]}, "terminal: looks like a 0/1 mask"),
        ({"P": np.eye(3), "mu": None}, "3 recurrent classes.*`mu` or `start`"),
        ({"terminal": [2], "mu": None}, "`mu` or `start`"),
    ],
)
def test_bad_input_is_refused_by_name_and_place(change, message):
    with pytest.raises(ValueError, match=message):
        Problem(**CLEAN | change)


def test_float32_thirds_are_accepted():
    problem = Problem(np.full((3, 3), 1 / 3, np.float32), [1, 1, 1], [1, 2, 3], 0.99)
    assert_allclose(problem.values, 100, rtol=1e-12)


@pytest.mark.parametrize("terminal", [[1], 1, {1}, [False, True]])
def test_a_terminal_state_is_ignored_whatever_it_holds(terminal):
    problem = Problem([[0.5, 0.5], [0, 0]], [-1, np.nan], [1, np.nan], 1, terminal=terminal)
    assert_allclose(problem.values, [-2, 0])
    assert_allclose(problem.mu, [1, 0])
    assert_allclose(tdlib.fixed_point(problem), [-2])


def test_a_problem_is_private_immutable_and_picklable():
    given = {name: np.copy(value) for name, value in CLEAN.items()}
    problem = Problem(**given, terminal=[2])
    for name, value in given.items():
        assert_array_equal(value, CLEAN[name])
        value *= 0
    assert_same_moments(problem, Problem(**CLEAN, terminal=[2]))
    for copy in (problem, pickle.loads(pickle.dumps(problem))):
        assert_same_moments(copy, problem)
        with pytest.raises(AttributeError, match="immutable"):
            copy.gamma = 0
        for name in ("P", "mu", "features", "A", "b", "values"):
            with pytest.raises(ValueError, match="read-only"):
                getattr(copy, name)[0] = 1


@given(seeds)
def test_a_process_equals_the_buffer_of_all_its_transitions(seed):
    rng = np.random.default_rng(seed)
    P, rewards, features = rng.dirichlet(np.ones(4), 4), *rng.normal(size=(2, 4, 4))
    process = Problem(P, rewards, features[:, :3], 0.9, rng.random(4), terminal=[3])
    here, there = np.indices((4, 4)).reshape(2, -1)
    weights = process.mu[here] * P[here, there]
    now, then = features[here, :3], features[there, :3]
    buffer = Problem.from_transitions(now, rewards[here, there], then, 0.9, there == 3, weights)
    assert_same_moments(process, buffer)
    w = rng.normal(size=3)
    errors = rewards[here, there] + 0.9 * (there != 3) * (then @ w) - now @ w
    assert_allclose([process.loss(w), buffer.loss(w)], weights @ errors**2 / 2)


def test_the_loss_keeps_its_digits_near_a_solution():
    features = np.random.default_rng(0).normal(size=(3, 3))
    values = features @ [1, 2, 3]
    problem = Problem(CLEAN["P"], values[:, None] - 0.5 * values, features, 0.5)
    assert 0 <= problem.loss([1, 2, 3]) < 1e-26


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_a_buffer_takes_every_form_too(form):
    parts = CLEAN["features"], CLEAN["rewards"], CLEAN["features"][::-1].copy()
    extra = dict(done=np.array([0.0, 1, 0]), weights=CLEAN["mu"])
    clean = Problem.from_transitions(*parts, 0.9, **extra)
    other = Problem.from_transitions(
        *map(form, parts), 0.9, **{k: form(v) for k, v in extra.items()}
    )
    assert_same_moments(other, clean)
    assert_allclose(
        tdlib.run(other, "td", 0.01, 5, batch_size=2).loss,
        tdlib.run(clean, "td", 0.01, 5, batch_size=2).loss,
    )


def test_a_buffer_says_what_it_cannot_know():
    buffer = Problem.from_transitions([1, 1], [0, 1], [1, np.nan], 0.5, done=[False, True])
    result = tdlib.run(buffer, "td", 0.5, 200)
    assert_allclose(result.weights[-1], 2 / 3)
    for ask in (
        lambda: buffer.values,
        lambda: result.value_error,
        lambda: tdlib.fixed_point(buffer, "emphatic"),
        lambda: tdlib.fixed_point(buffer, "gd_expected"),
        lambda: tdlib.regularization_path(buffer).useful,
    ):
        with pytest.raises(ValueError, match="made from transitions|which a buffer lacks"):
            ask()
    with pytest.raises(ValueError, match=r"done: entry \[1\] is 0.9"):
        Problem.from_transitions([1, 1], [0, 1], [1, 1], 0.5, done=[0, 0.9])


def test_a_large_sparse_process_stays_sparse():
    tracemalloc.start()
    problem = examples.random_process(20_000, 3, on_policy=True)
    report = str(tdlib.diagnose(problem))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 50e6  # dense, P alone would take 3,200 MB
    assert "converges" in report
    assert_allclose(problem.mu @ problem.P, problem.mu, atol=1e-14)
    assert_allclose(problem.rewards + 0.9 * problem.P @ problem.values, problem.values, atol=1e-11)


@pytest.mark.parametrize(
    "name", [name for name, example in vars(examples).items() if hasattr(example, "exact")]
)
def test_exact_and_numeric_examples_agree(name):
    example, size = getattr(examples, name), [3] if name == "grid_world" else []
    numeric, exact = example(*size), example.exact(*size)
    for part in ("A", "b", "C", "H", "g", "values", "mu"):
        expected = np.array(getattr(exact, part), float).ravel()
        assert_allclose(getattr(numeric, part).ravel(), expected, atol=1e-12)


@pytest.mark.parametrize("gap", [1e-6, 1e-10, 0])
def test_rmspbe_of_many_rows_sees_between_features_that_nearly_agree(gap):
    rng = np.random.default_rng(0)
    features, rewards = rng.normal(size=(12_000, 300)), rng.normal(size=12_000)
    span = np.column_stack([features[:, :-1], rewards][: 1 + bool(gap)])
    features[:, -1] = features[:, 0] + gap * rewards
    problem = Problem.from_transitions(features, rewards, features[::-1], 0.9)
    projected = span @ np.linalg.lstsq(span, rewards)[0]
    assert_allclose(problem.rmspbe(problem.w0), np.sqrt(np.mean(projected**2)), rtol=1e-4)
