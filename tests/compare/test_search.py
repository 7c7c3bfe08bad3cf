"""Searches over made-up losses, whose best settings are known."""

import math

import pytest

from hypexp.analysis.search import Budget, Search, Split, recurring_edges
from hypexp.analysis.selection import Trial, ranked_trials
from hypexp.compare.search import Axis, Space, run_searches, search

AXES = {"lr": Axis(0.01, 1), "r": Axis(0.25, 4)}


def searched(loss, trials, seed=0, axes=AXES):
    """`loss` gets a trial's values and whether it is a recheck. None is a failure."""

    def train(wanted):
        losses = [(each.values, loss(each.values, each.again)) for each in wanted["only"]]
        return {"only": [Trial(values, None if value is None else 50, value) for values, value in losses]}

    searching = search(Space(axes, list(AXES)), Budget.of(trials), seed, by_loss=True)
    return dict(run_searches({"only": searching}, train))["only"]


def bowl(best_lr):
    return lambda values, again: 1 + math.log(values["lr"] / best_lr) ** 2


@pytest.mark.parametrize("trials", [1, 2, 3, 7, 8, 24])
def test_a_search_begins_in_the_middle_and_keeps_to_its_budget(trials):
    found = searched(bowl(1e6), trials)
    assert found.trials[0].values == {"lr": 0.1, "r": 1}
    assert len(found.trials) == trials


def test_nothing_to_search_takes_one_trial():
    assert searched(lambda values, again: 1, 12, axes={}).trials == [Trial({}, 50, 1)]


def test_a_quantity_gets_the_same_points_whatever_else_a_model_searches():
    both, one = (searched(bowl(0.1), 12, axes=axes) for axes in (AXES, {"lr": AXES["lr"]}))
    assert [each.values["lr"] for each in both.trials[:5]] == [each.values["lr"] for each in one.trials[:5]]


@pytest.mark.parametrize("seed", range(10))
def test_a_best_value_beyond_the_range_is_found(seed):
    found = searched(bowl(3), 24, seed)
    assert 1.5 < found.trials[found.best].values["lr"] < 6 and "lr" not in found.edges


@pytest.mark.parametrize("seed", range(10))
def test_a_search_that_is_still_improving_ends_at_an_edge(seed):
    assert searched(bowl(1e6), 12, seed).edges.get("lr") == "highest"


@pytest.mark.parametrize("seed", range(10))
def test_a_range_in_which_almost_nothing_is_learnt_ends_at_an_edge(seed):
    assert searched(lambda values, again: 2.3 - 1e-3 * values["lr"], 8, seed).edges.get("lr") == "highest"


def test_a_setting_that_makes_no_difference_is_no_edge():
    assert not any(searched(lambda values, again: 1, 12, seed).edges for seed in range(20))


def test_the_end_beyond_which_nothing_lies_is_no_edge():
    found = searched(bowl(1e-6), 12, axes={"lr": Axis(0.01, 1, limits=(0, 2))})
    assert found.trials[found.best].values["lr"] == 0.01 and not found.edges


@pytest.mark.parametrize("second_try", [9, None])
def test_a_lucky_trial_loses_its_recheck(second_try):
    def loss(values, again):
        if values["lr"] == 0.1:
            return second_try if again else 0
        return bowl(0.2)(values, again)

    found = searched(loss, 12)
    assert found.trials[0].recheck and found.best != 0


def test_a_search_whose_trials_all_fail_has_no_winner():
    found = searched(lambda values, again: None, 8)
    assert found.best is None and len(found.trials) == 6


def test_trials_rank_by_their_loss_or_else_by_accuracy_and_then_loss():
    trials = [Trial({}, 90, 0.5), Trial({}, 90, 0.4), Trial({}, 80, 0.1), Trial({}, error="It diverged.")]
    assert (ranked_trials(trials), ranked_trials(trials, by_loss=True)) == ([1, 0, 2], [2, 1, 0])


def test_an_edge_counts_if_more_than_a_quarter_of_the_searches_end_there():
    def searches(at_edge):
        edges = [{"lr": "highest"}] * at_edge + [{}] * (5 - at_edge)
        return [Search("model", {}, [], 0, each, Split(0, 0)) for each in edges]

    assert (recurring_edges(searches(1)), recurring_edges(searches(2))) == ({}, {"lr": "highest"})
