import numpy as np
import pytest
import torch

import hypexp
from hypexp.runs.folder import RunFolder
from tests.cli import TINY, run_cli
from tests.commands.evaluating import contents
from tests.runs.offline import read_offline_run

SMALL_AUDIT = ("attack.audit=true", "attack.audit_limit=40", "attack.audit_steps=5", "attack.audit_queries=5")


@pytest.mark.slow
def test_a_curve_with_its_audit_on_disk_and_in_wandb(clipped_run, tmp_path):
    before = contents(clipped_run)
    words = ("attack=fgsm", "eps=[0.2,0,8/255]", *SMALL_AUDIT, "wandb.mode=offline")
    result = run_cli("attack", f"run={clipped_run}", *words, folder=tmp_path)
    results, trained = result.results, RunFolder(clipped_run).results
    assert contents(clipped_run) == before

    assert results["attack/count"] == trained["data/test_count"]
    assert results["attack/clean_top1"] == pytest.approx(trained["test/top1"])
    none, small, large = (results[f"attack/eps={eps}/robust_top1"] for eps in ("0", "8/255", "0.2"))
    assert results["attack/clean_top1"] == none > small > large
    assert results["attack/eps=0.2/robust_top1_low"] < large < results["attack/eps=0.2/robust_top1_high"]
    assert results["attack/audit/verdict"] == "clear"
    for phrase in (f"{large:.2f}", "0.0% of the images have a zero gradient", "Verdict: clear."):
        assert phrase in result.out

    with np.load(tmp_path / "attack_examples.npz") as examples:
        predictions = hypexp.load(clipped_run)(torch.from_numpy(examples["adversarial"])).argmax(1)
        assert predictions.tolist() == examples["adversarial_predictions"].tolist()
    figures = {f"attack_{name}.{kind}" for name in ("examples", "curve") for kind in ("png", "pdf")}
    assert {path.name for path in (tmp_path / "figures").iterdir()} == figures
    media = {key.partition(".")[0] for key in read_offline_run(tmp_path).history[0]}
    assert {"attack/examples", "attack/curve", "attack/table", "attack/audit_table"} <= media


@pytest.mark.slow
@pytest.mark.parametrize("name", ["pgd", "apgd", "square", "autoattack"])
def test_each_attack_runs_with_nothing_restated(name, euclidean_run, tmp_path, no_figures):
    words = (f"attack={name}", "attack.norm=l2", "attack.limit=8", "attack.steps=2", "attack.queries=3")
    result = run_cli("attack", f"run={euclidean_run}", *words, folder=tmp_path)
    results = result.results
    assert (results["attack/name"], results["attack/count"], results["attack/eps"]) == (name, 8, 0.5)
    assert results["attack/robust_top1"] <= results["attack/clean_top1"]
    assert float(RunFolder(tmp_path).config["eps"]) == 0.5
    assert ("shortened AutoAttack" in result.out) == (name == "autoattack")


@pytest.mark.parametrize(
    "model",
    [
        ("adversarial=pgd", "adversarial.steps=2"),
        ("model=poincare_resnet", "model.depth=8", "statistics=batch"),
    ],
)
def test_training_ends_with_the_attack_that_the_saved_run_repeats(model, tmp_path, no_figures):
    words = ("attack=pgd", "attack.steps=2", "eps=8/255")
    trained = run_cli("train", *TINY, "seed=3", *model, *words, folder=tmp_path / "train").results
    again = run_cli("attack", f"run={tmp_path / 'train'}", *words, folder=tmp_path / "attack").results
    keys = [key for key in trained if key.startswith("attack/")]
    assert "attack/robust_top1" in keys
    assert [again[key] for key in keys] == [trained[key] for key in keys]
    assert again["attack/statistics"] == ("batch" if "statistics=batch" in model else "running")


@pytest.mark.slow
def test_a_blinded_attack_gives_way_to_the_worst_case(euclidean_run, tmp_path, no_figures, monkeypatch):
    classify = type(hypexp.load(euclidean_run)).classify
    monkeypatch.setattr("hypexp.models.classifier.Classifier.classify", lambda *args: 1e4 * classify(*args))
    result = run_cli("attack", f"run={euclidean_run}", "attack=fgsm", folder=tmp_path)
    assert result.results["attack/zero_gradient_percent"] > 90
    assert "The worst case of FGSM" in result.out
    assert result.results["attack/audit/verdict"] == "masked"


@pytest.mark.parametrize(("word", "phrase"), [("eps=8", "eps=8/255"), ("attack=none", "fgsm, pgd")])
def test_a_mistake_is_refused(word, phrase, clipped_run, tmp_path):
    run_cli("attack", f"run={clipped_run}", word, folder=tmp_path).assert_refused(phrase)
