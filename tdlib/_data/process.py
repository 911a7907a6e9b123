"""A Markov reward process: states with known transition probabilities."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from .._limits import SINGLE_PRECISION, NoTrajectories
from .._linalg import Array, Matrix, dense, frozen, gram, scale_rows
from . import chains
from .rows import Rows, Table, Walk


class Edges(NamedTuple):
    """The ways out of each state. Two rewards or actions that lead to one state stay two edges."""

    origin: Array
    successor: Array
    probability: Array  # given the origin, when following the behaviour
    ratios: Array  # probability times ratio is the probability under the policy
    rewards: Array

    def matrix(self, entries: Array, n: int) -> Matrix:
        """Add up one number per edge into an n-by-n matrix."""
        total = sparse.csr_array((entries, (self.origin, self.successor)), (n, n))
        total.eliminate_zeros()
        return total


def edges_of(P: Matrix, rewards: Matrix) -> Edges:
    """The edges of an on-policy process, with a reward for each state or each pair of states."""
    entries = sparse.coo_array(P, copy=True)
    entries.sum_duplicates()
    entries.eliminate_zeros()
    origin, successor = entries.coords
    paid = rewards[origin] if rewards.ndim == 1 else dense(rewards[origin, successor])
    return Edges(origin, successor, entries.data, np.ones(len(origin)), paid)


@dataclass(frozen=True, eq=False)
class Process(Rows):
    P: Matrix  # under the policy; terminal states lead to themselves
    terminal: tuple[int, ...]
    listed: Edges | None  # left out where P and the rewards say it all, since it can be large

    @cached_property
    def edges(self) -> Edges:
        return self.listed or edges_of(self.P, self.rewards)

    @cached_property
    def table(self) -> Table:
        origin, successor, given_origin, ratios, rewards = self.edges
        probability, ratios = self.mu[origin] * given_origin, ratios * self.ratios[origin]
        return Table(probability, origin, successor, rewards, ratios, self.features, self.features)

    @property
    def on_policy(self) -> bool:
        return super().on_policy and (self.listed is None or bool((self.listed.ratios == 1).all()))

    def with_ratios(self, ratios: Array) -> "Process":
        edges, n = self.edges, len(self.mu)
        totals = np.bincount(edges.origin, edges.probability * ratios, n)
        edges = edges._replace(ratios=ratios / np.where(totals > 0, totals, 1)[edges.origin])
        P = edges.matrix(edges.probability * edges.ratios, n)
        changed = dict(rewards=mean_rewards(edges, n), next_features=P @ self.features)
        return replace(self, P=P, listed=edges, ratios=totals, **changed)

    @cached_property
    def covariance(self) -> Array | None:
        """What random transitions add to the Bellman residual; None if there are none."""
        m, weights = self.features.shape[1], self.mu * self.ratios
        # Leaving out the states with one successor keeps a deterministic chain's part exactly 0.
        branching = weights * ((self.P > 0).sum(axis=1) > 1)
        if not branching.any() and not self.listed:
            return None
        total = np.zeros((m + 1, m + 1))
        arrivals = gram(self.features, branching @ self.P) - gram(self.next_features, branching)
        total[:m, :m] = self.gamma**2 * dense(arrivals)
        if edges := self.listed:
            deviation = edges.rewards - self.rewards[edges.origin]
            weighted = edges.probability * edges.ratios * deviation
            arriving = np.bincount(
                edges.successor, branching[edges.origin] * weighted, len(weights)
            )
            total[m, :m] = total[:m, m] = -self.gamma * (arriving @ self.features)
            total[m, m] = (weights[edges.origin] * weighted) @ deviation
        return total

    @cached_property
    def discounted(self) -> Matrix:
        """γP, without the moves that end an episode."""
        goes_on = np.full(len(self.mu), self.gamma)
        goes_on[list(self.terminal)] = 0
        return self.P @ sparse.diags_array(goes_on)

    @cached_property
    def values(self) -> Array:
        return frozen(chains.resolvent(self.discounted, self.rewards))

    def _discounted_visits(self, weights: Array, lam: float) -> Array:
        """The visits that follow these weights, discounted by γλ a step."""
        reached = chains.reachable(self.discounted, weights > 0)
        return chains.resolvent(lam * self.discounted.T, weights).clip(0) * reached

    def emphasis(self, lam: float) -> Array:
        return lam * self.mu + (1 - lam) * self._discounted_visits(self.mu, 1.0)

    def traces(self, lam: float, emphatic: bool) -> Iterator[tuple[slice, Array, Array]]:
        weights = self.emphasis(lam) if emphatic else self.mu
        sums = chains.resolvent(lam * self.discounted.T, scale_rows(weights, self.features))
        visits = self._discounted_visits(weights, lam)
        yield slice(None), sums / np.where(visits > 0, visits, np.inf)[:, None], visits

    @cached_property
    def walk(self) -> Walk:
        """Episodes begin wherever μ holds more than the behaviour's moves bring in."""
        edges, n, probability = self.edges, len(self.mu), self.table.probability
        ends = np.isin(edges.successor, self.terminal)
        surplus = self.mu - np.bincount(edges.successor, probability * ~ends, n)
        if surplus.min() < -SINGLE_PRECISION * self.mu.max():
            raise NoTrajectories(
                f"sampling: no trajectory visits the states as `mu` says; the moves lead to state "
                f"{surplus.argmin()} more often than that. Draw independently, leave out `mu`, or "
                "give the behaviour policy to Problem.from_mdp"
            )
        begins = surplus * (surplus > SINGLE_PRECISION * surplus.max())
        if not (probability[ends].any() and begins.any()):  # no episode ends, so begin anywhere
            begins = self.mu
        index = np.arange(len(ends))
        moves = sparse.csr_array((edges.probability, (edges.origin, index)), (n, len(ends)))
        openings = sparse.csr_array((begins[edges.origin] * edges.probability)[None])
        choices = sparse.vstack([moves, openings], format="csr")
        return Walk(choices, np.where(ends, n, edges.successor))


def mean_rewards(edges: Edges, n: int) -> Array:
    """Each state's expected reward under the policy."""
    return np.bincount(edges.origin, edges.probability * edges.ratios * edges.rewards, n)
