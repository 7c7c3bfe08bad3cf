"""What is averaged, what stands apart and what is left out."""

import pytest

from hypexp.errors import UserError
from tests.report.made_up import attack_results, records, report_on, table, write_run, write_seeds


def test_seeds_are_averaged_and_what_varied_is_found(tmp_path):
    write_seeds(tmp_path, [90, 92, 94], {"r": 10.0})
    write_seeds(tmp_path, [97, 99], {"r": 2.0})
    report = report_on(tmp_path)
    assert records(table(report, "results")) == [
        {"r": "2", "n": "2", "test/top1": "98.00 ± 1.41"},
        {"r": "10", "n": "3", "test/top1": "92.00 ± 2.00"},
    ]
    assert report.chapters[0].notes == ["The 5 runs differ in r and seed."]


def test_a_difference_that_nobody_typed_still_separates_runs(tmp_path):
    for epochs in (3, 30):
        write_run(tmp_path, {"test/top1": 90 + epochs / 10}, {"epochs": epochs, "seed": epochs}, overrides=[])
    assert [row["epochs"] for row in records(table(report_on(tmp_path), "results"))] == ["3", "30"]


def test_a_setting_that_follows_the_model_is_disclosed(tmp_path):
    write_run(tmp_path, {"test/top1": 90}, {"model": "vanilla_hnn", "lr": 0.01}, overrides=["model=a"])
    write_run(tmp_path, {"test/top1": 95}, {"model": "clipped_hnn", "lr": 0.1}, overrides=["model=b"])
    report = report_on(tmp_path)
    assert "lr" in report.chapters[0].notes[0].partition("change along with those")[2]
    assert [row["lr"] for row in records(table(report, "settings"))] == ["0.01", "0.1"]


def test_where_a_run_was_kept_does_not_separate_it(tmp_path):
    for seed in (0, 1):
        places = {"data_dir": f"/d{seed}", "wandb.group": f"g{seed}", "device": f"cuda:{seed}"}
        write_run(tmp_path, {"test/top1": 90 + seed}, {"seed": seed, **places})
    assert [row["n"] for row in records(table(report_on(tmp_path), "results"))] == ["2"]


@pytest.mark.parametrize(
    ("status", "shown"), [("failed", "failed"), ("running", "unfinished"), ("interrupted", "interrupted")]
)
def test_runs_that_did_not_finish_are_listed_and_never_averaged(tmp_path, status, shown):
    write_seeds(tmp_path, [90, 92])
    write_run(tmp_path, {"test/top1": 10}, {"seed": 2}, status=status, error="The loss is NaN.\nLower lr.")
    report = report_on(tmp_path)
    (row,) = records(table(report, "results"))
    assert (row["n"], row["test/top1"]) == ("2", "91.00 ± 1.41")
    assert row.get("failed") == ("1" if status == "failed" else None)
    assert report.left_out.text_rows == [["2", "seed=2", shown, "The loss is NaN."]]


@pytest.mark.parametrize("file", ["run.json", "config.yaml", "results.json", "metrics.jsonl"])
def test_a_damaged_run_is_listed_and_the_rest_are_reported(tmp_path, file):
    (write_seeds(tmp_path, [90, 10])[1] / file).write_text("{ cut off")
    report = report_on(tmp_path)
    assert records(table(report, "results"))[0]["test/top1"] == "90.00"
    (row,) = records(report.left_out)
    assert row["status"] == "unreadable" and file in row["cause"]


def test_a_job_that_failed_on_its_settings_is_listed(tmp_path):
    write_run(tmp_path, {"test/top1": 90})
    broken = write_run(tmp_path, {}, {"eps": "eight"}, status="failed", error="eps=eight is not a number.")
    assert records(report_on(tmp_path).left_out)[0]["cause"] == "eps=eight is not a number."
    (broken / "config.yaml").unlink()
    assert records(report_on(tmp_path).left_out)[0]["cause"] == "eps=eight is not a number."


def test_different_data_is_never_pooled_or_compared(tmp_path):
    write_run(tmp_path, {"test/top1": 90, "data/fingerprint": "original"}, {"model": "euclidean"})
    write_run(tmp_path, {"test/top1": 80, "data/fingerprint": "jpeg"}, {"model": "euclidean", "seed": 1})
    write_run(tmp_path, {"test/top1": 70, "data/fingerprint": "smaller"}, {"model": "clipped_hnn"})
    chapters = report_on(tmp_path).chapters
    assert [[each.name for each in chapter.tables] for chapter in chapters] == [["results", "recipe"]] * 3
    assert len({chapter.name for chapter in chapters}) == len({chapter.title for chapter in chapters}) == 3


def test_a_seed_run_twice_counts_once_and_the_later_run_wins(tmp_path):
    write_run(tmp_path, {"test/top1": 90}, started="2030-01-01")
    later = write_run(tmp_path, {"test/top1": 91}, started="2030-01-03")
    write_run(tmp_path, {"test/top1": 92}, started="2030-01-02")
    report = report_on(tmp_path)
    assert records(table(report, "results")) == [{"model": "clipped_hnn", "n": "1", "test/top1": "91.00"}]
    assert records(report.left_out)[0]["cause"].endswith(str(later))


def test_a_radius_does_not_multiply_a_model_that_has_no_clip(tmp_path):
    for r in (0.5, 1.0):
        for model in ("euclidean", "clipped_hnn"):
            write_seeds(tmp_path, [90, 92], {"model": model, "r": r})
    rows = records(table(report_on(tmp_path), "results"))
    assert [(row["model"], row["r"], row["n"]) for row in rows] == [
        ("euclidean", "–", "2"),
        ("clipped_hnn", "0.5", "2"),
        ("clipped_hnn", "1", "2"),
    ]


def test_attacks_are_averaged_over_the_models_seeds_not_their_own(tmp_path):
    trained = write_seeds(tmp_path / "trained", [98, 99])
    attacks = tmp_path / "attacks"
    for source, top1 in zip(trained, (40, 50), strict=True):
        write_run(attacks, attack_results({0.1: top1}), source=source, command="attack")
    write_run(attacks, attack_results({0.1: 41}), {"seed": 7}, source=trained[0], command="attack")
    rows = records(table(report_on(attacks), "attack"))
    assert [(row["evaluation.seed"], row["n"], row["attack/robust_top1"]) for row in rows] == [
        ("–", "2", "45.00 ± 7.07"),
        ("7", "1", "41.00"),
    ]


def test_an_evaluation_of_an_unfinished_model_is_left_out(tmp_path):
    source = write_run(tmp_path / "trained", {}, status="interrupted")
    model = {"finished": False, "epoch": 2}
    write_run(tmp_path / "evaluated", {"test/top1": 50}, source=source, command="eval", model=model)
    report = report_on(tmp_path / "evaluated")
    assert not report.chapters
    assert report.left_out.text_rows[0][2:] == ["unfinished", "Its model had only reached epoch 2."]


def test_fractions_of_255_sort_as_numbers(tmp_path):
    for levels in (16, 2, 8):
        write_run(
            tmp_path,
            attack_results({levels / 255: 100 - levels}),
            {"attack.name": "fgsm", "eps": f"{levels}/255"},
        )
    assert [row["eps"] for row in records(table(report_on(tmp_path), "attack"))] == [
        "2/255",
        "8/255",
        "16/255",
    ]


def test_a_result_that_some_seeds_lack_is_not_averaged(tmp_path):
    for seed, loss in enumerate([0.1, None]):
        write_run(tmp_path, {"test/top1": 90, "test/loss": loss}, {"seed": seed})
    assert "test/loss" not in records(table(report_on(tmp_path), "results"))[0]


def test_earlier_reports_are_not_runs(tmp_path):
    write_run(tmp_path, {}, command="report", status="running")
    with pytest.raises(UserError, match="No run in"):
        report_on(tmp_path)


@pytest.mark.parametrize(
    ("setting", "hint"),
    [
        ({"metrics": "test/top_1"}, "test/top1"),
        ({"x": "radius"}, "are: r"),
        ({"select": "lr"}, "are: r"),
        ({"baseline": "clipped"}, "clipped_hnn"),
    ],
)
def test_a_name_that_the_runs_lack_is_refused_with_those_they_have(tmp_path, setting, hint):
    for r in (1.0, 2.0):
        write_run(tmp_path, {"test/top1": 90}, {"r": r})
    with pytest.raises(UserError, match=hint):
        report_on(tmp_path, **setting)


def test_a_failure_on_other_data_is_not_held_against_a_row(tmp_path):
    write_run(tmp_path, {"test/top1": 90})
    failure = write_run(tmp_path, {}, {"seed": 1}, status="failed", fingerprint="another-copy")
    report = report_on(tmp_path)
    assert "failed" not in table(report, "results").headings
    assert records(report.left_out)[0]["run"] == failure.name


def test_a_damaged_picture_file_is_named(tmp_path):
    (write_seeds(tmp_path, [90, 91])[0] / "disk.npz").write_bytes(b"PK")
    with pytest.raises(UserError, match=r"disk\.npz is damaged"):
        report_on(tmp_path)


def test_experiments_stand_apart_and_an_added_baseline_joins_the_only_one(tmp_path):
    write_run(tmp_path, {"test/top1": 90}, {"experiment_name": "clip_radius"})
    write_run(tmp_path, {"test/top1": 80}, {"model": "euclidean"})
    assert len(table(report_on(tmp_path), "results").rows) == 2

    write_run(tmp_path, {"test/top1": 90}, {"experiment_name": "mine"})
    report = report_on(tmp_path)
    assert report.left_out is None
    assert [chapter.title.removeprefix("Training on digits") for chapter in report.chapters] == [
        ": clip_radius",
        "",
        ": mine",
    ]


def test_links_to_runs_are_followed_and_no_run_counts_twice(tmp_path):
    write_run(tmp_path / "gathered", {"test/top1": 90})
    elsewhere = write_run(tmp_path / "elsewhere", {"test/top1": 92}, {"seed": 1})
    write_run(tmp_path / "unrelated", {"test/top1": 0}, {"seed": 2})
    for name, target in {"link": elsewhere, "again": elsewhere.parent, "loop": ".", "up": ".."}.items():
        (tmp_path / "gathered" / name).symlink_to(target)
    report = report_on(tmp_path / "gathered")
    assert [row["test/top1"] for row in records(table(report, "results"))] == ["91.00 ± 1.41"]
    assert report.left_out is None


def test_controls_come_first_whatever_they_are_called(tmp_path):
    for name, head, clip in (
        ("a", "ganea", True),
        ("b", "ganea", False),
        ("c", "linear", True),
        ("d", "linear", False),
    ):
        write_run(tmp_path, {"test/top1": 90}, {"model": name, "model.head": head, "model.clip": clip})
    assert [row["model"] for row in records(table(report_on(tmp_path), "results"))] == [*"dcba"]


def test_a_row_on_several_machines_says_so(tmp_path):
    for seed, hardware in enumerate(["x86_64", "arm64"]):
        write_run(tmp_path, {"test/top1": 90}, {"seed": seed}, hardware=hardware)
    assert "different hardware" in report_on(tmp_path).chapters[0].notes[-1]


def test_a_run_that_knows_its_data_by_a_sample_joins_those_that_agree_on_the_whole(tmp_path):
    for seed, digest in enumerate(["sample", "sample.whole"]):
        write_run(tmp_path, {"test/top1": 90}, {"seed": seed}, inputs={"train": digest})
    assert len(report_on(tmp_path).chapters) == 1
    write_run(tmp_path, {"test/top1": 90}, {"seed": 2}, inputs={"train": "sample.other"})
    assert len(report_on(tmp_path).chapters) == 3


def test_a_metric_that_only_another_section_has_is_said_to_be_missing(tmp_path):
    write_run(tmp_path, {"test/top1": 90, "test/loss": 0.1})
    write_run(tmp_path, {"test/top1": 90, "data/fingerprint": "other"})
    having, lacking = report_on(tmp_path, metrics="test/loss").chapters
    assert having.findings == ["For clipped_hnn, the log loss as trained is 0.100, from 1 seed."]
    assert not lacking.findings and any("test/loss cannot be shown" in note for note in lacking.notes)
