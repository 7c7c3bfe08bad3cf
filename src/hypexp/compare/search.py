"""Searches for one model's best settings: two rounds of trials, a recheck, and steps past any edge.

A search is a generator that yields the trials that it needs and is sent their results. So many searches can
advance side by side, whether their trials are jobs or heads that train at once.
"""

import math
from collections.abc import Callable, Generator, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeVar

import numpy as np
from scipy.stats import qmc

from hypexp.analysis.search import Budget
from hypexp.analysis.selection import Trial, end_of_range, ranked_trials

K = TypeVar("K", bound=Hashable)
Values = Mapping[str, float]

# As shares of a range: how far the second round reaches from the first's winner, how long a step past an edge
# is, and how near to an end a value must be to lie at an edge.
SECOND_ROUND_REACH, STEP, NEAR_THE_END = 1 / 3, 1 / 4, 1 / 4
# Some settings hardly matter, so a step past an edge must lower the loss by a share of that loss. Where no
# trial has learnt much, a share of the trials' spread is enough, as long as it is more than rounding.
LEAST_GAIN, LEAST_OF_SPREAD, ROUNDING = 0.002, 0.05, 1e-5


@dataclass(frozen=True)
class Axis:
    """One searched quantity. Its values are spread evenly over their logarithm, if they are positive."""

    low: float
    high: float
    whole: bool = False
    # How far a search may go, as shares of the range, which itself runs from 0 to 1.
    limits: tuple[float, float] = (-1.0, 2.0)

    def value(self, share: float) -> float:
        share = float(np.clip(share, *self.limits))
        low, high = self.low, self.high
        exact = low * (high / low) ** share if low > 0 else low + (high - low) * share
        return round(exact) if self.whole else rounded(exact)

    def share(self, value: float) -> float:
        if self.low <= 0:
            return (value - self.low) / (self.high - self.low)
        return math.log(value / self.low) / math.log(self.high / self.low) if value > 0 else -math.inf


@dataclass(frozen=True)
class Space:
    axes: Mapping[str, Axis]
    columns: Sequence[str]  # what any model searches, so that a quantity gets the same points in all
    complete: Callable[[Values], Values] = dict  # adds the settings that follow from the searched values

    def at(self, shares: Mapping[str, float]) -> Values:
        return self.complete({name: axis.value(shares[name]) for name, axis in self.axes.items()})

    def shares(self, values: Values) -> dict[str, float]:
        return {name: axis.share(values[name]) for name, axis in self.axes.items()}


class Attempt(NamedTuple):
    number: int  # of the trial, from 1
    values: Values
    again: bool = False  # whether it is a recheck


class Outcome(NamedTuple):
    trials: list[Trial]
    best: int | None  # None if every trial failed
    edges: dict[str, str]


Searching = Generator[list[Attempt], list[Trial], Outcome]


def search(space: Space, budget: Budget, seed: int, by_loss: bool) -> Searching:
    """Search the space. The first trial lies in the middle of every range."""
    if not space.axes:
        budget = Budget.of(1)
    points = _points(space.columns, budget.first_round + budget.second_round, seed)
    middle = dict.fromkeys(space.columns, 0.5)
    trials = yield _attempts(space, [middle, *(next(points) for _ in range(budget.first_round - 1))], 0)

    if budget.second_round:
        shares = [next(points) for _ in range(budget.second_round)]
        if ranked := ranked_trials(trials, by_loss):
            centre = space.shares(trials[ranked[0]].values)
            shares = [
                {name: centre[name] + SECOND_ROUND_REACH * (2 * point[name] - 1) for name in centre}
                for point in shares
            ]
        trials += yield _attempts(space, shares, len(trials))
    if not (ranked := ranked_trials(trials, by_loss)):
        return Outcome(trials, None, {})

    best = ranked[0]
    if len(finalists := ranked[: budget.finalists]) > 1:
        rechecks = yield [Attempt(index + 1, trials[index].values, again=True) for index in finalists]
        for index, recheck in zip(finalists, rechecks, strict=True):
            trials[index] = replace(trials[index], recheck=recheck)
        if steady := ranked_trials([trials[index].with_recheck() for index in finalists], by_loss):
            best = finalists[steady[0]]

    for _ in range(budget.steps):
        if not (edges := _edges(space, trials, best)):
            break
        beyond = space.shares(trials[best].values)
        for name, end in edges.items():
            beyond[name] += STEP if end == "highest" else -STEP
        trials += yield _attempts(space, [beyond], len(trials))
        if not _last_improves(trials, best, by_loss):
            break
        best = len(trials) - 1
    place = space.shares(trials[best].values)
    edges = _edges(space, trials, best)
    return Outcome(
        trials, best, {name: edges[name] for name in edges if abs(place[name] - 0.5) > 0.5 - NEAR_THE_END}
    )


def run_searches(
    searches: Mapping[K, Searching], train: Callable[[dict[K, list[Attempt]]], dict[K, list[Trial]]]
) -> Iterator[tuple[K, Outcome]]:
    """Advance the searches round by round, with one call of `train` a round, and yield each as it ends."""
    wanted = {key: next(searching) for key, searching in searches.items()}
    while wanted:
        results, wanted = train(wanted), {}
        for key, trials in results.items():
            try:
                wanted[key] = searches[key].send(trials)
            except StopIteration as end:
                yield key, end.value


def rounded(value: float) -> float:
    return float(f"{value:.3g}")


def _points(columns: Sequence[str], count: int, seed: int) -> Iterator[dict[str, float]]:
    """Yield points of a Sobol sequence, which covers the ranges more evenly than random draws do."""
    sequence = qmc.Sobol(max(1, len(columns)), seed=seed)
    for point in sequence.random_base2(math.ceil(math.log2(count))):
        yield dict(zip(columns, point, strict=False))


def _attempts(space: Space, shares: Sequence[Mapping[str, float]], done: int) -> list[Attempt]:
    return [Attempt(number, space.at(each)) for number, each in enumerate(shares, done + 1)]


def _edges(space: Space, trials: Sequence[Trial], best: int) -> dict[str, str]:
    """Return the quantities in which there are values beyond the best trial's, and none was tried."""
    edges = {}
    for name, axis in space.axes.items():
        value = trials[best].values[name]
        end = end_of_range(value, [trial.values[name] for trial in trials])
        if end and value != axis.value(math.inf if end == "highest" else -math.inf):
            edges[name] = end
    return edges


def _last_improves(trials: Sequence[Trial], best: int, by_loss: bool) -> bool:
    step, losses = trials[-1], [trial.loss for trial in trials[:-1] if trial.loss is not None]
    least = min(LEAST_GAIN * min(losses), LEAST_OF_SPREAD * (max(losses) - min(losses)) + ROUNDING)
    handicapped = replace(step, loss=None if step.loss is None else step.loss + least)
    return ranked_trials([trials[best], handicapped], by_loss)[0] == 1
