"""Calibration and the table of test images, in every command that tests a model."""

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from sklearn.metrics import recall_score

import hypexp
from hypexp.data.loading.placement import Placement
from hypexp.runs.image_table import read_class_table, read_image_table
from tests.cli import TINY, run_cli
from tests.data.helpers import make_classes

OOD = ("ood=default", "ood.sets=uniform", "ood.limit=20", "ood.repeats=1", "ood.scores=all")


@pytest.mark.parametrize("statistics", ["running", pytest.param("batch", marks=pytest.mark.slow)])
def test_train_eval_and_ood_give_the_same_measures_and_rows(statistics, tmp_path, no_figures):
    words = (
        *TINY,
        "backbone=resnet8",
        "dataset.val_fraction=0.3",
        "batch_size=24",
        f"statistics={statistics}",
    )
    attack = ("attack=fgsm", "eps=[0.01]", "attack.limit=30")
    run = tmp_path / "train"
    job = run_cli("train", *words, *attack, *OOD, "ood.batches=separate", folder=run)
    results, table = job.results, read_image_table(run)
    assert "calibrated" in job.out and "±" not in job.out
    assert 100 * table["correct"].mean() == pytest.approx(results["test/top1"])
    assert table["calibrated_loss"].mean() == pytest.approx(results["test/calibrated/loss"])
    attacked = table.dropna()
    assert len(attacked) == 30 and (attacked["attack/clean_top1"] == attacked["correct"]).all()
    key = "attack/eps=0.01/robust_top1"
    assert 100 * attacked[key].mean() == pytest.approx(results[key])
    with np.load(run / "ood_scores.npz") as scores:
        np.testing.assert_array_equal(table["ood/rmds"], scores["in_distribution/rmds"])
    recall = recall_score(table["label_index"], table["prediction_index"], average=None)
    np.testing.assert_allclose(read_class_table(run)["top1"], 100 * recall)

    keys = [key for key in results if key.startswith(("test/", "calibration/"))]
    for command, *more in (["eval"], ["ood", *OOD, "ood.batches=separate"], ["attack", *attack]):
        again = run_cli(command, f"run={run}", *more, folder=tmp_path / command).results
        assert command == "attack" or [again[key] for key in keys] == [results[key] for key in keys]
        rows = read_image_table(tmp_path / command)
        pd.testing.assert_frame_equal(rows, table[rows.columns])

    if statistics == "batch":
        other = run_cli("eval", f"run={run}", "statistics=running", folder=tmp_path / "other")
        assert "test/calibrated/ece" not in other.results and "no temperature" in other.out


@pytest.fixture
def folder(tmp_path):
    for split in ("train", "test"):
        make_classes(tmp_path / "images" / split, classes=["007", "=cat"], count=6, key=split)
    return ("dataset=folder", f"dataset.path={tmp_path / 'images'}", "dataset.size=8", "backbone=lenet")


def test_each_row_holds_what_the_model_makes_of_its_file(folder, tmp_path):
    job = run_cli("train", *TINY, *folder, "dataset.limit=8", "r=0.01", folder=tmp_path / "run")
    assert "test/ece" in job.results and "calibration/temperature" not in job.results
    assert "dataset.val_fraction" in job.out
    table, model = read_image_table(job.folder), hypexp.load(job.folder)
    assert len(table) == 8 and table["label"].tolist() == [file.split("/")[0] for file in table["file"]]
    images = np.stack([Image.open(tmp_path / "images" / "test" / file) for file in table["file"]])
    pixels = torch.from_numpy(images).permute(0, 3, 1, 2) / 255
    with torch.no_grad():
        np.testing.assert_allclose(table["confidence"], model(pixels).softmax(1).amax(1), rtol=1e-5)
        np.testing.assert_allclose(table["feature_norm"], model.features(pixels).norm(dim=1), rtol=1e-5)
    np.testing.assert_allclose(table["embedding_norm"], 0.01, rtol=1e-5)


def test_a_trial_never_loads_a_test_image(folder, tmp_path, monkeypatch):
    opened, prepare = [], Placement._prepare
    monkeypatch.setattr(
        Placement, "_prepare", lambda self, source: opened.append(source.root.name) or prepare(self, source)
    )
    words = ("train", *TINY, *folder, "test=false")
    run_cli(*words, folder=tmp_path / "a").assert_refused("dataset.val_fraction=0.2")
    run_cli(*words, "attack=fgsm", folder=tmp_path / "b").assert_refused("test=false")
    job = run_cli(*words, "dataset.val_fraction=0.2", "report=true", folder=tmp_path / "c")
    assert "val/top1" in job.results and not any(key.startswith("test/") for key in job.results)
    assert set(opened) == {"train"} and not list(job.folder.glob("*.csv"))
