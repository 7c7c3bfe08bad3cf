"""Runs that a release saved. They are never regenerated: every later release must open them as they are."""

import json
import shutil
from pathlib import Path

import pytest
import torch

import hypexp
from hypexp.analysis.analyse import analyse
from hypexp.analysis.results import comparison_results
from hypexp.config.report import ReportConfig
from hypexp.runs.folder import RunFolder
from tests.cli import run_cli

SAVED = Path(__file__).parent / "saved"
SECOND = SAVED / "second_release"  # It has format 1 too.
# The logits of ramps(), as the release that saved each run computed them.
LOGITS = json.loads((SAVED / "logits.json").read_text())


def ramps():
    return torch.linspace(0, 1, 128).view(2, 1, 8, 8)


@pytest.mark.parametrize("name", LOGITS)
def test_a_saved_model_gives_its_logits_and_its_accuracy(name, tmp_path):
    torch.testing.assert_close(
        hypexp.load(SAVED / name)(ramps()), torch.tensor(LOGITS[name]), rtol=1e-4, atol=1e-4
    )
    results = run_cli("eval", f"run={SAVED / name}", "device=cpu", folder=tmp_path).results
    saved = RunFolder(SAVED / name).results
    assert (results["test/top1"], results["data/fingerprint"]) == (
        saved["test/top1"],
        saved["data/fingerprint"],
    )
    assert results["test/loss"] == pytest.approx(saved["test/loss"], rel=1e-4)


@pytest.mark.parametrize(("command", "name"), [("train", "interrupted"), ("embed", "interrupted_embedding")])
def test_a_saved_run_resumes(command, name, tmp_path):
    folder = shutil.copytree(SAVED / "format1" / name, tmp_path / "run")
    before = RunFolder(folder).metrics[0]
    table = [f"hierarchy.path={SAVED / 'format1' / 'tree.csv'}"] * (command == "embed")
    result = run_cli(command, f"resume={folder}", *table)
    assert result.code == 0, result.out
    run = RunFolder(folder)
    assert run.finished
    assert [row["epoch"] for row in run.metrics] == [1, 2]
    assert run.metrics[0] == before


def test_saved_runs_can_be_reported(tmp_path):
    result = run_cli("report", f"runs={SAVED}", folder=tmp_path)
    assert result.code == 0, result.out
    counted = (tmp_path / "tables" / "runs.csv").read_text()
    assert all(Path(name).name in counted for name in LOGITS)


def test_a_resumed_run_keeps_the_defaults_that_it_began_with(tmp_path):
    """Its release had the Riemannian factor and free points, and reached this loss without a break."""
    folder = shutil.copytree(SECOND / "interrupted", tmp_path / "run")
    assert run_cli("train", f"resume={folder}").code == 0
    assert RunFolder(folder).metrics[-1]["train/loss"] == pytest.approx(2.54825, abs=1e-5)


def test_a_saved_comparison_takes_more_seeds_with_its_own_settings(tmp_path):
    folder = shutil.copytree(SECOND / "comparison", tmp_path / "run")
    result = run_cli("compare", f"resume={folder}", "seeds=3")
    assert result.code == 0, result.out
    for model in ("1-clipped_euclidean", "2-clipped_hnn"):
        saved, added = (RunFolder(folder / "seeds" / f"{model}-trial1-seed{seed}") for seed in (2, 3))
        assert (
            saved.record["started"]
            == RunFolder(SECOND / "comparison/seeds" / saved.path.name).record["started"]
        )
        assert added.config["dataset"]["allow_leaks"]
        assert added.finished and added.config["lr"] == saved.config["lr"]
        for key in ("head", "temperature"):
            assert added.config["model"][key] == saved.config["model"][key]
    assert (added.config["model"]["riemannian_gradient"], added.config["model"]["point_limit"]) == (True, 0)
    assert added.results["data/val_count"] == saved.results["data/val_count"] > 0
    assert hypexp.load(folder).classes == tuple("0123456789")


@pytest.mark.slow
def test_a_saved_comparison_that_fixed_a_searchable_setting_is_resumed(tmp_path):
    folder = shutil.copytree(SECOND / "comparison", tmp_path / "run")
    record = json.loads((folder / "run.json").read_text())
    (folder / "run.json").write_text(json.dumps(record | {"overrides": [*record["overrides"], "c=0.3"]}))
    assert run_cli("compare", f"resume={folder}").code == 0


def test_a_saved_comparison_keeps_its_findings_and_says_how_to_get_its_model():
    saved = RunFolder(SECOND / "comparison")
    results = comparison_results(analyse(ReportConfig(runs=[str(saved.path)])).sections[0].comparison)
    assert {key: results[key] for key in saved.results} == pytest.approx(saved.results)
    with pytest.raises(hypexp.UserError, match="First run: hypexp compare resume="):
        hypexp.load(saved.path)


def test_reading_a_saved_run_changes_none_of_its_files(tmp_path):
    folder = shutil.copytree(SAVED / "format1" / "clipped_hnn", tmp_path / "run")
    assert RunFolder(folder).record["inputs"] == {
        "train": "028ad99955",
        "test": "09c769fc17",
        "validation": "",
    }
    assert (
        run_cli("attack", f"run={folder}", "attack=fgsm", "attack.limit=8", folder=tmp_path / "out").code == 0
    )
    for path in folder.iterdir():
        assert path.read_bytes() == (SAVED / "format1" / "clipped_hnn" / path.name).read_bytes()
