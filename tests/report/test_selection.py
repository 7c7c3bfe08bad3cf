import pytest

from hypexp.analysis.selection import Trial, ranked_trials
from hypexp.errors import UserError
from tests.report.made_up import records, report_on, table, write_run, write_seeds


def search(root, model, validation_and_test):
    for lr, (validation, test) in validation_and_test.items():
        settings = {"model": model, "lr": lr, "experiment_name": "fair_comparison"}
        write_seeds(root, [test - 1, test + 1], settings, results={"val/top1": validation})


def test_each_models_rate_is_chosen_on_validation_data_whatever_the_test_data_says(tmp_path):
    search(tmp_path, "euclidean", {0.01: (90, 99), 0.1: (95, 80), 1.0: (94, 99)})
    search(tmp_path, "clipped_hnn", {0.01: (96, 70), 0.1: (95, 99), 1.0: (20, 99)})
    report = report_on(tmp_path)
    assert [(row["model"], row["lr"], row["test/top1"]) for row in records(table(report, "results"))] == [
        ("euclidean", "0.1", "80.00 ± 1.41"),
        ("clipped_hnn", "0.01", "70.00 ± 1.41"),
    ]
    assert [row["difference"][:6] for row in records(table(report, "differences"))] == ["−10.00"]
    assert len(report.runs.rows) == 12
    candidates = records(table(report, "search"))
    assert [row["chosen"] for row in candidates] == ["", "yes", "", "yes", "", ""]
    assert "test/top1" not in candidates[0]
    (warning,) = [note for note in report.chapters[0].caveats if "may lie beyond" in note]
    assert warning.startswith("For clipped_hnn, lr=0.01 is the lowest value tried")
    assert len(table(report_on(tmp_path, select=[]), "results").rows) == 6


def test_a_rate_cannot_win_on_the_seeds_that_survived_it(tmp_path):
    search(tmp_path, "vanilla_hnn", {0.01: (80, 80), 0.03: (90, 90), 0.1: (99, 99)})
    settings = {"model": "vanilla_hnn", "lr": 0.1, "seed": 2}
    write_run(tmp_path, {}, settings, status="failed")
    assert [row["lr"] for row in records(table(report_on(tmp_path), "results"))] == ["0.03"]


def test_a_rate_that_always_failed_shows_that_the_range_was_wide_enough(tmp_path):
    search(tmp_path, "vanilla_hnn", {0.01: (80, 80), 0.03: (90, 90)})
    write_run(tmp_path, {}, {"model": "vanilla_hnn", "lr": 0.1}, status="failed")
    (chapter,) = report_on(tmp_path).chapters
    notes = chapter.notes
    assert not chapter.caveats
    assert "These settings have no row, because no seed finished: lr=0.1." in notes


def test_without_validation_results_nothing_is_chosen(tmp_path):
    for lr in (0.01, 0.1):
        write_run(tmp_path, {"test/top1": 90}, {"lr": lr})
    with pytest.raises(UserError, match="val_fraction"):
        report_on(tmp_path, select="lr")


def test_the_only_rate_that_survived_is_chosen_and_said_to_be(tmp_path):
    write_run(tmp_path, {"test/top1": 90, "val/top1": 91}, {"lr": 0.003})
    write_run(tmp_path, {}, {"lr": 1e9}, status="failed")
    report = report_on(tmp_path, select="lr")
    assert [row["lr"] for row in records(table(report, "results"))] == ["0.003"]
    assert "For the model, lr=0.003 is the only value at which a run finished." in report.chapters[0].caveats


def test_unequal_tuning_is_flagged_and_failed_trials_count(tmp_path):
    search(tmp_path, "clipped_hnn", dict.fromkeys((0.01, 0.03, 0.1), (90, 90)))
    search(tmp_path, "euclidean", {0.01: (90, 90), 0.03: (91, 90)})
    unequal = "There were 2 trials for euclidean and 3 trials for clipped_hnn."
    assert report_on(tmp_path).chapters[0].caveats[0].endswith(unequal)
    write_run(tmp_path, {}, {"model": "euclidean", "lr": 0.1}, status="failed")
    assert not any("unequal" in each for each in report_on(tmp_path).chapters[0].caveats)


def test_select_and_compare_both_give_a_tie_to_the_lower_loss(tmp_path):
    trials = [Trial({"lr": 0.01}, 90, 0.5), Trial({"lr": 0.03}, 90, 0.4), Trial({"lr": 0.1}, 89, 0.1)]
    for trial in trials:
        write_run(tmp_path, {"val/top1": trial.top1, "val/loss": trial.loss}, trial.values)
    assert [row["lr"] for row in records(table(report_on(tmp_path, select="lr"), "results"))] == ["0.03"]
    assert ranked_trials(trials)[0] == 1
