"""A model and its control differ in curvature alone, and Ganea's head trains well as it comes."""

import pytest
import torch

import hypexp
from hypexp.config.plain import flatten
from hypexp.runs.folder import RunFolder
from tests.cli import run_cli


def trained(folder, *words):
    result = run_cli("train", "report=false", "device=cpu", *words, folder=folder)
    assert result.code == 0, result.out
    return RunFolder(folder)


@pytest.mark.parametrize("recipe", [("optimizer=adam",), ("optimizer=sgd", "lr=0.03", "weight_decay=0.01")])
def test_without_curvature_the_default_model_trains_as_its_control_does(recipe, tmp_path):
    short = ("epochs=2", "dataset.limit=128", *recipe)
    ball = trained(tmp_path / "ball", "model=clipped_hnn", "r=1.0", "c=1e-8", *short)
    flat = trained(tmp_path / "flat", "model=clipped_euclidean", *short)
    pixels = torch.rand(16, 1, 8, 8)
    logits = [hypexp.load(run.path)(pixels) for run in (ball, flat)]
    torch.testing.assert_close(*logits, rtol=1e-3, atol=1e-3)
    assert ball.results["model/parameters"] == flat.results["model/parameters"]

    ours, theirs = flatten(ball.config), flatten(flat.config)
    differing = {key for key in ours if ours[key] != theirs[key]}
    assert differing == {"model.name", "model.head", "model.point_limit", "c"}


@pytest.mark.parametrize(("optimizer", "lr"), [("sgd", 0.3), ("adam", 0.03), ("adamw", 0.03)])
def test_ganeas_points_stay_near_the_origin_at_a_high_rate(optimizer, lr, tmp_path):
    recipe = (f"optimizer={optimizer}", f"lr={lr}", "epochs=4", "warmup=1", "backbone=resnet8")
    wide = ("model.embedding_dim=256", "dataset.limit=600")
    ball = trained(tmp_path / "ball", "model=clipped_hnn", *recipe, *wide)
    theta = 2 * hypexp.load(ball.path).head.point.norm(dim=1)
    assert theta.max() <= 1 + 1e-5
    assert ball.results["test/top1"] > 90


def test_the_papers_points_are_free(tmp_path):
    words = ("experiment=accuracy_mnist", "dataset=digits", "epochs=1", "dataset.limit=64", "lr=0.03")
    run = trained(tmp_path, *words)
    assert run.config["model"]["riemannian_gradient"] is True
    assert 2 * hypexp.load(run.path).head.point.norm(dim=1).min() > 1


def test_ideal_prototypes_are_about_as_confident_as_they_are_right(tmp_path):
    results = trained(tmp_path, "model=ideal_prototypes", "epochs=8").results
    assert results["test/top1"] > 90
    assert results["test/ece"] < 10


def test_a_temperature_does_not_change_what_ideal_prototypes_learn(tmp_path):
    short = ("model=ideal_prototypes", "epochs=1", "dataset.limit=64")
    runs = [trained(tmp_path / str(each), *short, f"model.temperature={each}") for each in (1, 4)]
    assert runs[0].results["train/loss"] == runs[1].results["train/loss"]
