"""What a pickled problem holds: plain arrays, so that it outlives any class but `Problem`."""

from dataclasses import fields
from typing import Any

import numpy as np

from .._linalg import Array
from . import inputs, precision
from .buffer import Buffer
from .process import Edges, Process, edges_of

FORMAT = 3  # as format 2, but a buffer's gamma may be an array


def save(source: Buffer | Process, w0: Array) -> dict[str, Any]:
    """The arrays that define the problem, by name, with the number of the format."""
    state = {field.name: getattr(source, field.name) for field in fields(source)}
    if state.get("listed"):
        state["listed"] = tuple(state["listed"])
    return state | {"w0": w0, "format": FORMAT}


def load(stored: dict[str, Any]) -> tuple[Buffer | Process, Array]:
    """The rows and the first weights, from what `save` returned in this or an earlier format."""
    state = dict(stored) if "format" in stored else _from_format_1(stored)
    if state["format"] > FORMAT:
        raise ValueError("this Problem was stored by a later version of tdlib; upgrade to read it")
    if state.get("listed"):
        state["listed"] = Edges(*state["listed"])
    kind = Buffer if state.get("P") is None else Process
    return kind(**{field.name: state[field.name] for field in fields(kind)}), state["w0"]


def _from_format_1(old: dict[str, Any]) -> dict[str, Any]:
    """The state with the entries of today's format added.

    Format 1 had no ratios, a P of None for buffers, and each edge's reward less its state's mean.
    """
    ratios = np.ones(len(old["mu"]))
    state = dict(old, format=FORMAT, ratios=ratios, first=None, values=None, listed=None)
    if old["P"] is None:
        tables = [old["features"], old["next_features"]]
        rounding = inputs.input_rounding(old["features"])
        state["features"], state["next_features"] = precision.restore_dependence(tables, rounding)
    elif old["_reward_noise"] is not None:
        edges = edges_of(old["P"], old["rewards"])
        state["listed"] = edges._replace(rewards=edges.rewards + old["_reward_noise"])
    return state
