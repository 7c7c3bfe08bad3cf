"""From run folders to the figures that the manual keeps."""

import numpy as np
import pandas as pd
import pytest

from scripts.results import __main__ as results
from scripts.results import files, tables
from scripts.results.claims import BEST, Claim
from scripts.results.studies import Study
from tests.cli import TINY, run_cli

METRIC = "test/top1"


@pytest.fixture(autouse=True)
def empty_results_folder(tmp_path, monkeypatch):
    empty = files.read(files.DIFFERENCES)[:0]
    monkeypatch.setattr(files, "FOLDER", tmp_path)
    files.write(files.DIFFERENCES, empty, [])


@pytest.mark.parametrize(
    ("bound", "low", "high", "verdict"),
    [
        ({"above": 0}, 0.1, 2, "holds"),
        ({"above": 0}, -0.1, 2, "undecided"),
        ({"above": 0}, -3, 0.9, "no gain that matters"),
        ({"above": 0, "margin": 0.5}, -3, 0.9, "undecided"),
        ({"above": 0}, -3, -0.1, "does not hold"),
        ({"above": -1}, -3, -1.1, "does not hold"),
        ({"above": -1}, -3, -0.9, "undecided"),
        ({"below": 0}, -2, -0.1, "holds"),
        ({"below": 0}, -0.9, 3, "no gain that matters"),
        ({"below": 1}, 1.1, 2, "does not hold"),
    ],
)
def test_a_verdict_needs_the_whole_interval_on_one_side(bound, low, high, verdict):
    assert Claim("", "", METRIC, "", "", "", **bound).verdict(low, high) == verdict


def test_tables_are_drawn_from_the_files_and_one_seed_gets_the_images_interval(
    clipped_run, euclidean_run, tmp_path, monkeypatch
):
    claim = Claim("It wins.", "digits", METRIC, "clipped_hnn", "euclidean", "digits", above=0)
    for module in (results, tables):
        monkeypatch.setattr(module, "STUDIES", {"digits": Study(("hypexp train",), {METRIC: "Top-1"})})
    monkeypatch.setattr(results, "CLAIMS", [claim])
    untested = claim._replace(study=None, baseline="vanilla_hnn", published=("norm_penalty", "cifar10"))
    monkeypatch.setattr(tables, "BY_SOURCE", {"Ours": [claim, untested]})
    results.collect("digits", [clipped_run, euclidean_run])

    ours, theirs = (
        100.0 * pd.read_csv(run / "test_images.csv")["correct"] for run in (clipped_run, euclidean_run)
    )
    mean, half = (ours - theirs).mean(), 1.96 * np.std(ours - theirs) / len(ours) ** 0.5
    found = files.read(files.DIFFERENCES).loc[0, ["difference", "low", "high"]].tolist()
    assert found == pytest.approx([mean, mean - half, mean + half], abs=1e-3)
    assert (tmp_path / "digits.csv").read_text().startswith("# hypexp train\n")
    assert f"| `clipped_hnn` | {ours.mean():.2f} |" in tables.study_table("digits")
    assert f"{mean + half:+.2f}] | *".replace("-", "−") in tables.claims_table()
    # Table 8 has 94.76 and 88.82.
    assert tables.claims_table().endswith("|  | digits | +5.94 |  | *not run* |")


@pytest.mark.parametrize(
    ("found", "cells"),
    [
        ([30, -90, 150, None], "+30.00 [−90.00, +100.00] | *undecided*, but not above +100.00 |"),
        ([2, 1, 3, "edge"], "+2.00 [+1.00, +3.00] | *undecided* (edge), and rules out nothing |"),
        ([2, 1, 3, "masked gradients"], "+2.00 [+1.00, +3.00] | *holds*, with masked gradients |"),
    ],
)
def test_a_verdict_says_what_is_ruled_out_or_what_puts_it_in_doubt(found, cells, monkeypatch):
    claim = Claim("It wins.", "digits", METRIC, "one", "other", "digits", above=0, despite="masked gradients")
    monkeypatch.setattr(tables, "BY_SOURCE", {"Ours": [claim]})
    differences = files.read(files.DIFFERENCES)
    differences.loc[0] = ["digits", METRIC, "one", "other", *found]
    files.write(files.DIFFERENCES, differences, [])
    assert tables.claims_table().endswith(cells)


def test_two_models_do_not_pass_for_one_arm(tmp_path, monkeypatch):
    assert run_cli("train", "-m", "lr=0.01,0.02", *TINY, folder=tmp_path / "runs").code == 0
    study = Study(("hypexp train",), {METRIC: "Top-1"})
    monkeypatch.setattr(results, "STUDIES", {"merged": study, "apart": study._replace(by={"lr": 0.01})})
    with pytest.raises(SystemExit, match=r"clipped_hnn differ.*`by`"):
        results.collect("merged", [tmp_path / "runs"])
    results.collect("apart", [tmp_path / "runs"])
    assert files.read("apart")["arm"].tolist() == ["clipped_hnn", "clipped_hnn lr=0.02"]


def test_no_figure_rests_on_the_seeds_that_survived(tmp_path, monkeypatch):
    assert run_cli("train", "-m", "optimizer=sgd", "lr=0.01,1e30", *TINY, folder=tmp_path / "runs").code == 1
    monkeypatch.setattr(results, "STUDIES", {"rates": Study(("hypexp train",), {METRIC: "Top-1"})})
    with pytest.raises(SystemExit, match="do not count"):
        results.collect("rates", [tmp_path / "runs"])


@pytest.mark.slow
def test_a_comparison_answers_each_claim_as_it_would_its_primary_question(tmp_path, monkeypatch):
    words = ("compare", *TINY, "trials=1", "seeds=3", "folds=0", "lr=0.003", "wandb.mode=disabled")
    pair = ("clipped_hnn", "euclidean")
    usual = run_cli(*words, folder=tmp_path / "usual").results
    asked = run_cli(*words, f"contrast=[{','.join(pair)}]", folder=tmp_path / "asked").results
    monkeypatch.setattr(results, "STUDIES", {"digits": Study((f"hypexp {' '.join(words)}",), {METRIC: ""})})
    monkeypatch.setattr(results, "CLAIMS", [Claim("", "digits", METRIC, *arms, "") for arms in (BEST, pair)])
    results.collect("digits", [tmp_path / "usual"])

    ends = ["difference", "low", "high"]
    for found, expected in zip(files.read(files.DIFFERENCES)[ends].to_numpy(), (usual, asked), strict=True):
        assert found == pytest.approx([expected[f"compare/primary/{end}"] for end in ends], abs=1e-3)
    assert len(files.read("digits")) == 9 and str(tmp_path) not in (tmp_path / "digits.csv").read_text()
    with pytest.raises(SystemExit, match="differs from the study's command in contrast="):
        results.collect("digits", [tmp_path / "asked"])
