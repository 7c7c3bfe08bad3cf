"""From run folders to the figures that the manual keeps."""

import numpy as np
import pandas as pd
import pytest

from scripts.results import __main__ as results
from scripts.results import files, tables
from scripts.results.claims import Claim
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
        ({"above": -1}, -3, -1.1, "does not hold"),
        ({"below": 0}, -2, -0.1, "holds"),
        ({"below": 1}, 1.1, 2, "does not hold"),
    ],
)
def test_a_verdict_needs_the_whole_interval_on_one_side(bound, low, high, verdict):
    assert Claim(*"abcdef", **bound).verdict(low, high, seeds=3) == verdict


@pytest.mark.parametrize(("baseline", "verdict"), [("net statistics=batch", "holds"), ("other", "undecided")])
def test_one_seed_decides_about_one_network_only(baseline, verdict):
    assert Claim("", "", "", "net", baseline, "", above=0).verdict(1, 2, seeds=1) == verdict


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
    assert f"{mean + half:+.2f}] | *undecided* |" in tables.claims_table()
    # Table 8 has 94.76 and 88.82.
    assert tables.claims_table().endswith("|  | digits | +5.94 |  | *not run* |")


def test_a_claims_interval_stops_where_percentages_do(monkeypatch):
    claim = Claim("It wins.", "digits", METRIC, "one", "other", "digits", above=0)
    monkeypatch.setattr(tables, "BY_SOURCE", {"Ours": [claim]})
    differences = files.read(files.DIFFERENCES)
    differences.loc[0] = ["digits", METRIC, "one", "other", 30, -90, 150]
    files.write(files.DIFFERENCES, differences, [])
    files.write("digits", pd.DataFrame({"seed": [0, 1]}), [])
    assert "+30.00 [−90.00, +100.00] | *undecided*" in tables.claims_table()


def test_two_models_do_not_pass_for_one_arm(tmp_path, monkeypatch):
    assert run_cli("train", "-m", "lr=0.01,0.02", *TINY, folder=tmp_path / "runs").code == 0
    study = Study((), {METRIC: "Top-1"})
    monkeypatch.setattr(results, "STUDIES", {"merged": study, "apart": study._replace(by={"lr": 0.01})})
    with pytest.raises(SystemExit, match=r"clipped_hnn differ.*`by`"):
        results.collect("merged", [tmp_path / "runs"])
    results.collect("apart", [tmp_path / "runs"])
    assert files.read("apart")["arm"].tolist() == ["clipped_hnn", "clipped_hnn lr=0.02"]


def test_a_seed_that_diverged_is_marked_and_no_claim_rests_on_the_others(tmp_path, monkeypatch):
    assert run_cli("train", "-m", "optimizer=sgd", "lr=0.01,1e30", *TINY, folder=tmp_path / "runs").code == 1
    for module in (results, tables):
        monkeypatch.setattr(module, "STUDIES", {"rates": Study((), {METRIC: "Top-1"}, by={"lr": 0.01})})
    results.collect("rates", [tmp_path / "runs"])
    sound, diverged = tables.study_table("rates").splitlines()[2:]
    assert "†" not in sound and diverged.endswith("† |")

    claim = Claim("", "rates", METRIC, files.read("rates")["arm"][1], "clipped_hnn", "")
    monkeypatch.setattr(results, "CLAIMS", [claim])
    with pytest.raises(SystemExit, match="do not count"):
        results.collect("rates", [tmp_path / "runs"])
