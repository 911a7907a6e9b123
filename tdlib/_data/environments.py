"""Read the transition table of a Gymnasium toy-text environment, and hold it to what `step` does.

We play, and look for each start and each step in the table. That can miss an unlisted event rarer
than about 1 step in 2,000, and misses listed outcomes or starts that come with other probabilities.
"""

import math
import random
import warnings
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from copy import deepcopy
from typing import Any

import numpy as np
from scipy import sparse

from .._linalg import Array
from . import chains, inputs
from .mdp import Table, normalized

STEPS = 10_000  # and a few more for each listed outcome
LONGEST_EPISODE = 2500  # so that a state that is never left cannot use up the steps
REWARD_TOLERANCE = 1e-6  # relative; a wrapper may round rewards to float32
# Gymnasium's wrappers that only draw or cut episodes short. Play goes around them.
SKIPPED = {"HumanRendering", "RecordVideo", "RenderCollection", "TimeLimit"}


def read_table(env: Any, start: Any) -> tuple[Table, Any]:
    """The table `P`, refused if the environment plays otherwise, and `start` or else its own.

    `P[state][action]` lists (probability, successor, reward, done), in dicts or lists. `P` and
    `initial_state_distrib` are each read from the outermost wrapper that has one. An object with
    no `step` is only a table, and is taken on trust.
    """
    tables = [layer.P for layer in _layers(env) if hasattr(layer, "P")]
    if not tables:
        raise ValueError(
            "env: has no transition table `P`; collect experience and use Problem.from_transitions"
        )
    try:
        rows = [
            (state, action, probability, successor, reward, done)
            for state, by_action in _numbered(tables[0])
            for action, listed in _numbered(by_action)
            for probability, successor, reward, done in listed
            if probability != 0
        ]
        state, action, probability, successor, reward, done = np.array(rows, dtype=float).T
    except (TypeError, ValueError) as error:
        raise ValueError(
            "env: expected P[state][action] to be a list of (probability, successor, reward, done)"
        ) from error
    n, actions = len(tables[0]), 1 + int(action.max())
    state, successor = _indices("state", state, n), _indices("successor", successor, n)
    action, done = _indices("action", action, actions), done != 0
    ends, begins = np.isin(range(n), successor[done]), _read_start(env, n)
    table = normalized(Table(n, actions, state, action, probability, successor, reward, done, ends))
    if hasattr(env, "step"):
        _require_agreement(env, table, begins)
    if (ends & _passed_through(table, begins, start)).any():
        # The flag belongs to the transition, not to the state, so the ending needs its own state.
        table = table._replace(successor=np.where(done, n, successor), ends=np.arange(n + 1) == n)
    return table, begins if start is None else start


def _passed_through(table: Table, begins: Array | None, start: Any) -> Array:
    """Mask of the states that an episode can be in before it has ended."""
    n, goes_on = table.states, ~table.done
    if begins is None:
        passed = np.isin(range(n), table.successor[goes_on])
        passed[table.state[goes_on | (table.reward != 0)]] = True
        return passed
    begins = begins + (0 if start is None else inputs.vector("start", start, n))
    places = table.state[goes_on], table.successor[goes_on]
    moves = sparse.coo_array((table.probability[goes_on], places), (n, n))
    return chains.reachable(moves, begins > 0)


def _numbered(entries: Any) -> Any:
    """The pairs of a number and an entry, from a dict or a list."""
    return entries.items() if isinstance(entries, Mapping) else enumerate(entries)


def _indices(name: str, given: Array, count: int) -> Array:
    """The numbers as integers, if all are from 0 to `count` − 1."""
    for bad in given[~np.isin(given, range(count))][:1]:
        raise ValueError(f"env: P lists the {name} {bad:g}, expected one from 0 to {count - 1}")
    return given.astype(int)


def _read_start(env: Any, states: int) -> Array | None:
    """The distribution of first states, or None if the environment does not say."""
    for layer in _layers(env):
        start: Any = getattr(layer, "initial_state_distrib", None)
        # Beneath a wrapper with a table of its own, the states may be other ones.
        if start is not None and (np.size(start) == states or layer is env):
            return inputs.distribution("env.initial_state_distrib", start, states)
    return None


def _require_agreement(env: Any, table: Table, begins: Array | None) -> None:
    """Raise a ValueError that shows the first way in which `env` departs from its table."""
    try:
        with _borrowed(env):
            difference = _play(env, table, begins)
    except Exception as error:
        raise ValueError(
            f"env: could not be played to check its table ({type(error).__name__}: {error}). To "
            "take the table on trust, pass `types.SimpleNamespace(P=…, initial_state_distrib=…)`"
        ) from error
    if difference:
        raise ValueError(
            f"env: {difference}. Leave out the wrapper or option that does this, give `env` a `P` "
            "and an `initial_state_distrib` that describe it, or collect experience and use "
            "Problem.from_transitions"
        )


def _play(env: Any, table: Table, begins: Array | None) -> str | None:
    """The first difference from the table, in words, or None.

    Actions are chosen as in learning real-time A*, with no goal: an action's cost grows with each
    use, and is at least that of the state that it led to. Taking the cheapest draws play to untried
    states, even far ones that random play never meets. Gymnasium's own environments keep their
    state in `s`, so their later steps start from random states (exploring starts).
    """
    space = getattr(env, "action_space", None)
    if (getattr(space, "n", table.actions), getattr(space, "start", 0)) != (table.actions, 0):
        return f"its actions are {space}, but its table has actions 0 to {table.actions - 1}"
    *wrappers, inner = _layers(env)
    # Taxi's table leaves out a passenger's change of mind, which can be too rare to meet.
    if vars(inner).get("fickle_probability", 0) > 0:
        inner.fickle_probability = 1.0
    movable = ".toy_text." in type(inner).__module__ and not any(hasattr(x, "P") for x in wrappers)
    rng, outcomes = random.Random(3), defaultdict(list)
    costs: dict[Any, dict[int, float]] = defaultdict(dict)
    columns = table.state, table.action, table.successor, table.reward, table.done
    for state, action, *outcome in zip(*(column.tolist() for column in columns), strict=True):
        outcomes[state, action].append(outcome)
        costs[state][action] = rng.random()

    state, length = _as_state(env.reset(seed=0)[0]), 0
    for step in range(STEPS + 4 * len(table.state)):
        if not (choices := costs[state]):
            return f"an episode is in state {state}, for which its table lists no action"
        if length == 0 and begins is not None and not begins[int(state)]:
            return f"an episode began in state {state}, but its `initial_state_distrib` says 0"
        action = min(choices, key=choices.__getitem__)
        observation, reward, done, truncated, _ = env.step(action)
        seen, listed = [_as_state(observation), float(reward), bool(done)], outcomes[state, action]
        if not any(_same(seen, outcome) for outcome in listed):
            return (
                f"action {action} in state {state} gave [successor, reward, done] = {seen}, "
                f"but its table lists {' or '.join(map(str, listed))}"
            )
        state, length = seen[0], length + 1
        if done or truncated or length == LONGEST_EPISODE:
            state, length = _as_state(env.reset()[0]), 0
        elif movable and step > STEPS / 2:
            state = inner.s = rng.randrange(table.states)
        choices[action] = max(choices[action], min(costs[state].values(), default=0)) + rng.random()
    return None


def _same(seen: list[Any], listed: list[Any]) -> bool:
    """Whether two outcomes, each a successor, a reward and a flag, agree."""
    return seen[::2] == listed[::2] and math.isclose(seen[1], listed[1], rel_tol=REWARD_TOLERANCE)


def _as_state(observation: Any) -> Any:
    """A number, or else the observation as text, which equals no state."""
    if isinstance(observation, np.ndarray | np.generic) and observation.size == 1:
        observation = observation.item()
    return observation if isinstance(observation, int | float) else repr(observation)


def _layers(env: Any) -> list[Any]:
    """The wrappers from the outside in, then the environment itself."""
    found, inner = [env], getattr(env, "unwrapped", env)
    while found[-1] is not inner:
        found.append(getattr(found[-1], "env", inner))
    return found


@contextmanager
def _borrowed(env: Any) -> Iterator[None]:
    """Let `env` run on copies of its attributes, without drawing, then put the originals back.

    A copy of the whole would not do: a wrapper's function that mentions the environment, as in
    `lambda reward: reward - env.unwrapped.s`, would go on reading the original. Python's and
    NumPy's global generators, which many environments draw from, are seeded and put back too.
    """
    stack = _layers(env)
    originals = [dict(vars(layer)) for layer in stack]
    python_state, numpy_state = random.getstate(), np.random.get_state()  # noqa: NPY002
    copied = {id(layer): layer for layer in stack}  # deepcopy leaves what it finds here
    try:
        for layer in reversed(stack):
            _copy_attributes(layer, copied)
            vars(layer)["render"] = lambda: None
        random.seed(1)
        np.random.seed(2)  # noqa: NPY002
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)  # noqa: NPY002
        for layer, attributes in zip(stack, originals, strict=True):
            vars(layer).clear()
            vars(layer).update(attributes)


def _copy_attributes(layer: Any, copied: dict[int, Any]) -> None:
    """Replace a layer's attributes by copies, or let calls pass through it if it is skipped."""
    attributes, kind = vars(layer), type(layer)
    if kind.__module__.startswith("gymnasium.") and kind.__name__ in SKIPPED:
        attributes.update(step=layer.env.step, reset=layer.env.reset)
        return
    for name, value in attributes.items():
        try:
            attributes[name] = deepcopy(value, copied)
        except Exception as error:
            # Windows and pictures cannot be copied, and need not be, since nothing is drawn.
            if not attributes.get("render_mode"):
                raise TypeError(f"{kind.__name__}.{name} cannot be copied") from error
