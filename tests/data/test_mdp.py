import numpy as np
import pytest
from hypothesis import given
from numpy.testing import assert_allclose
from scipy import sparse
from strategies import decision_process, seeds

import tdlib
from tdlib import Problem, examples


@given(seeds)
def test_an_mdp_equals_the_buffer_of_its_transitions_with_their_ratios(seed):
    given = decision_process(seed)
    problem, (P, rewards, policy, features, gamma, behaviour) = Problem.from_mdp(*given), given
    s, a, then = np.indices(P.shape).reshape(3, -1)
    mu = tdlib.stationary_distribution(np.einsum("sa,sat->st", behaviour, P))
    buffer = Problem.from_transitions(
        features[s],
        rewards[s, a, then],
        features[then],
        gamma,
        weights=mu[s] * behaviour[s, a] * P[s, a, then],
        ratios=policy[s, a] / behaviour[s, a],
        values=problem.values[s],
    )
    assert_allclose(problem.mu, mu)
    for name in "AbCHg":
        assert_allclose(getattr(problem, name), getattr(buffer, name), atol=1e-12)
    w = np.random.default_rng(seed).normal(size=3)
    for measure in ("loss", "rmsve", "rmspbe"):
        assert_allclose(getattr(problem, measure)(w), getattr(buffer, measure)(w))
    update = problem.b - problem.A @ w
    assert_allclose(problem.rmspbe(w) ** 2, update @ np.linalg.solve(problem.C, update))
    assert_allclose(problem.rmsve(w) ** 2, mu @ (features @ w - problem.values) ** 2)


@given(seeds)
def test_action_values_solve_their_bellman_equation(seed):
    P, rewards, policy, features, gamma, behaviour = decision_process(seed)
    table, episodes = np.eye(8).reshape(4, 2, 8), dict(terminal=[3], start=[1, 1, 0, 0])
    states = Problem.from_mdp(P, rewards, policy, features, gamma, behaviour, **episodes)
    pairs = Problem.from_mdp(P, rewards, policy, table, gamma, behaviour, **episodes)
    Q = (P * (rewards + gamma * states.values)).sum(axis=2)
    Q[3] = 0
    assert_allclose(pairs.values, Q.ravel(), atol=1e-12)
    assert_allclose(tdlib.fixed_point(pairs), Q.ravel(), atol=1e-9)
    assert_allclose(pairs.mu, (states.mu[:, None] * behaviour).ravel(), atol=1e-14)
    for mu in (states.mu, pairs.mu, pairs.mu.reshape(4, 2)):
        flat = sparse.eye_array(8)
        again = Problem.from_mdp(P, rewards, policy, flat, gamma, behaviour, mu, [3])
        assert_allclose(again.A, pairs.A, atol=1e-14)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"behaviour": [0] * 4}, "behaviour: never takes action 1 in state 0"),
        ({"P": np.full((2, 4, 4), 0.25)}, "P: expected shape .*swapaxes"),
        ({"P": np.full((4, 2, 4), 0.2)}, r"P: row \[0, 0\] sums to 0.8"),
        ({"rewards": np.zeros(3)}, r"rewards: expected shape \(4, 2\)"),
        ({"features": np.ones((4, 3, 2))}, r"features: expected shape \(4, m\) or \(4, 2, m\)"),
        ({"policy": [0, 1, 2, 0]}, r"policy: entry \[2\] is 2"),
    ],
)
def test_bad_mdps(change, message):
    names = ("P", "rewards", "policy", "features", "gamma", "behaviour")
    with pytest.raises(ValueError, match=message):
        Problem.from_mdp(**dict(zip(names, decision_process(0), strict=True)) | change)


@pytest.mark.parametrize(
    ("method", "errors"),
    [("td", [0.527651, 0.198404, 0.083052]), ("emphatic", [0.182184, 0.133185, 0.086975])],
)
def test_collisions_fixed_points(method, errors):
    problem = examples.collision()
    found = [tdlib.fixed_point(problem, tdlib.traces(method, x)) for x in (0, 0.5, 0.9)]
    assert_allclose(problem.rmsve(found), errors, atol=5e-7)


def test_the_benchmarks_at_their_starts():
    walks = [examples.off_policy_walk(kind) for kind in ("tabular", "inverted", "dependent")]
    assert_allclose([x.rmspbe(x.w0) for x in walks], [0.240370, 0.240370, 0.171594], atol=5e-7)
    assert_allclose(examples.baird_with_actions().A, examples.baird().A, atol=1e-14)
    assert (examples.collision(seed=1).features[:8].sum(axis=1) == 3).all()


def test_only_used_features_count_towards_the_limit():
    small, used = examples.random_process(m=3), [5, 70_000, 99_999]
    wide = sparse.csr_array(small.features) @ sparse.eye_array(10**5, format="csr")[used]
    problem = Problem(small.P, small.rewards, wide, small.gamma, small.mu)
    assert problem.used.tolist() == used
    assert_allclose(tdlib.fixed_point(problem, "tdrc")[used], tdlib.fixed_point(small))
    assert_allclose(
        tdlib.regularization_path(problem).weights(1)[used], tdlib.fixed_point(small, l2=1)
    )
    assert tdlib.kolter.margin(problem) == pytest.approx(tdlib.kolter.margin(small))
    start = np.zeros(10**5)
    start[0] = 1  # an unused weight, which only L2 moves
    for sampling in (None, "independent"):
        options = dict(step_size=0.1, steps=30, l2=0.5, sampling=sampling, record=3)
        ours, theirs = tdlib.run(problem, w0=start, **options), tdlib.run(small, **options)
        assert_allclose(ours.weights[:, used], theirs.weights)
        assert_allclose(ours.weights[-1, 0], 0.95**30)
        assert_allclose(ours.rmspbe, theirs.rmspbe)
    with pytest.raises(ValueError, match="problem.compact"):
        problem.A  # noqa: B018
    with pytest.raises(ValueError, match="5,001 features .* limit of 5,000"):
        Problem.from_transitions(sparse.eye_array(5001), [0] * 5001, sparse.eye_array(5001), 0.9)


def test_ratios_weigh_every_mean_but_the_features_own():
    problem = Problem.from_transitions([1, 2], [1, 1], [0, 0], 0.9, ratios=[4, 0])
    assert_allclose([problem.A.item(), problem.b.item(), problem.C.item()], [2, 2, 2.5])


def test_unused_weights_are_lost_with_the_rest():
    problem = Problem.from_transitions([[1, 0]], [1], [[0, 0]], 0.9)
    assert np.isnan(tdlib.run(problem, "td", 100, 1000).weights[-1]).all()


def tiled(rows, gap=0.0, tiles=80):
    """A walk on a ring, with four tilings. With a gap, their sums are not quite equal."""
    rng = np.random.default_rng(0)
    place = np.cumsum(rng.normal(0, 0.05, rows + 1)) % 1
    cells = [(tiles * place + shift / 4).astype(int) % tiles for shift in range(4)]
    seen = np.hstack([np.eye(tiles)[cell] for cell in cells])
    seen[:, 0] += gap * place
    return seen[:-1], np.cos(6 * place[1:]), seen[1:], rng.choice([0.5, 1.5], rows)


@pytest.mark.parametrize("form", [np.array, sparse.csr_array])
def test_the_measures_of_a_large_buffer(form):
    now, rewards, then, ratios = tiled(10_000)
    problem = Problem.from_transitions(
        form(now), rewards, form(then), 0.9, ratios=ratios, values=rewards
    )
    w = np.random.default_rng(0).normal(size=320)
    delta = rewards + 0.9 * then @ w - now @ w
    update = ratios * delta @ now / len(now)
    assert_allclose(problem.loss(w), np.mean(ratios * delta**2) / 2)
    assert_allclose(problem.rmsve(w) ** 2, np.mean((now @ w - rewards) ** 2))
    assert_allclose(problem.rmspbe(w) ** 2, update @ np.linalg.pinv(problem.C, 1e-10) @ update)


@pytest.mark.parametrize("method", ["td", "gd", "tdrc", tdlib.mixture(0.5)])
def test_the_fixed_point_of_a_large_buffer_is_the_shortest(method):
    now, rewards, then, ratios = tiled(10_000)
    tables = sparse.csr_array(now), rewards, sparse.csr_array(then)
    problem = Problem.from_transitions(*tables, 0.9, ratios=ratios)
    matrix, target = tdlib.linear_system(problem, "td" if method == "tdrc" else method)
    expected = np.linalg.pinv(matrix, 1e-11) @ target
    assert_allclose(tdlib.fixed_point(problem, method), expected, atol=1e-9)


def test_a_near_dependence_in_a_large_buffer_is_not_taken_for_an_exact_one():
    now, _, then, _ = tiled(10_000, gap=1e-7)
    values = np.append(now[:, 0], then[-1, 0]) % 1 * 1e7 % 1  # only the gap can represent these
    problem = Problem.from_transitions(now, values[:-1] - 0.9 * values[1:], then, 0.9)
    exact = Problem.from_transitions(now.round(), problem.rewards, then.round(), 0.9)
    assert problem.loss(tdlib.fixed_point(problem, "gd")) < 1e-6 * exact.loss(
        tdlib.fixed_point(exact, "gd")
    )
