"""`hypexp.evaluate` on models that hypexp did not make."""

import copy

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from PIL import Image
from sklearn.metrics import roc_auc_score
from sklearn.neighbors import NearestNeighbors
from torch import nn
from torch.utils.data import TensorDataset

import hypexp
from hypexp.data.splits import load_splits
from hypexp.runs.folder import RunFolder
from hypexp.settings.data import DatasetSettings
from tests.attacks import toys
from tests.data.helpers import refused
from tests.parts.manual import blocks


def digits(split):
    """Not square, and not multiples of 1/255: both must reach the model as they are."""
    images = toys.digits()[split]
    return TensorDataset(images.pixels[..., 1:], images.labels)


@pytest.fixture(scope="module")
def model():
    torch.manual_seed(0)
    layers = nn.Sequential(nn.Flatten(), nn.Linear(56, 24), nn.BatchNorm1d(24), nn.ReLU(), nn.Linear(24, 10))
    return toys.fit(layers, 40, lambda pixels, _: pixels[..., 1:])


@pytest.mark.parametrize("eps", [0.02, 0.1])
def test_fgsm_agrees_with_one_written_by_hand(model, eps):
    pixels, labels = digits(1).tensors
    pixels = pixels.clone().requires_grad_()
    logits = model(pixels)
    (gradient,) = torch.autograd.grad(F.cross_entropy(logits, labels), pixels)
    right = logits.argmax(1) == labels
    robust = right & (model((pixels + eps * gradient.sign()).clamp(0, 1)).argmax(1) == labels)
    results = hypexp.evaluate(model, digits(1), attack="fgsm", eps=eps)
    assert 0 < robust.sum() < right.sum()
    assert results["attack/robust_top1"] == pytest.approx(100 * robust.double().mean().item())
    assert results["test/top1"] == pytest.approx(100 * right.double().mean().item())
    assert results["test/loss"] == pytest.approx(F.cross_entropy(logits, labels).item())


@torch.no_grad()
def test_ood_scores_agree_with_scikit_learn(model):
    noise, test, train = torch.rand(50, 1, 8, 7), digits(1), digits(0)
    plain = hypexp.evaluate(model, test, ood={"noise": noise})
    assert {key.split("/")[2] for key in plain if key.endswith("/auroc")} == {
        "msp",
        "energy",
        "max_logit",
        "gen",
    }
    results = hypexp.evaluate(model, test, ood={"noise": noise}, features=model[:4], train=train)
    pixels = torch.cat([test.tensors[0], noise])
    distances, _ = (
        NearestNeighbors(n_neighbors=10).fit(model[:4](train.tensors[0])).kneighbors(model[:4](pixels))
    )
    for name, scores in (("energy", model(pixels).logsumexp(1)), ("knn", -distances[:, -1])):
        expected = 100 * roc_auc_score(np.arange(len(pixels)) < len(test), scores)
        assert results[f"ood/noise/{name}/auroc"] == pytest.approx(expected)


def test_the_model_and_the_generator_are_left_as_they_were(model):
    model = copy.deepcopy(model).double().train()
    noise, before, state = torch.rand(9, 1, 8, 7), copy.deepcopy(model.state_dict()), torch.get_rng_state()
    settings = {"attack.steps": 2, "attack.audit_steps": 2, "attack.audit_queries": 2, "attack.limit": 40}
    results = hypexp.evaluate(
        model, digits(1), attack="pgd", eps=[0, "8/255"], audit=True, ood={"noise": noise}, settings=settings
    )
    assert results["attack/eps=0/robust_top1"] == results["attack/clean_top1"]
    assert results["attack/audit/count"] == 40
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    assert model[2].training and all(each.requires_grad and each.grad is None for each in model.parameters())
    assert torch.equal(state, torch.get_rng_state())


def test_a_saved_run_repeats_its_results_on_pil_images(clipped_run, tmp_path):
    pixels, labels = next(load_splits(DatasetSettings(), tmp_path, "cpu").test.batches(1000))
    pictures = [Image.fromarray(image[0].numpy()) for image in (pixels * 255).round().byte()]
    dataset = list(zip(pictures, labels.tolist(), strict=True))
    results = hypexp.evaluate(hypexp.load(clipped_run), dataset, ood={"noise": torch.rand(9, 1, 8, 8)})
    for key in ("test/top1", "test/top5", "test/loss", "data/test_count", "data/class_count"):
        assert results[key] == pytest.approx(RunFolder(clipped_run).results[key])
    assert "ood/noise/origin/auroc" in results


def test_the_manuals_example_runs(model):
    names = {"model": model, "test_set": digits(1), "train_set": digits(0), "svhn": torch.rand(9, 1, 8, 7)}
    names["validation_set"] = digits(0)
    exec(*blocks("python", "evaluation.md"), names)
    assert {"attack/robust_top1", "ood/svhn/knn/auroc"} < set(names["results"])


IMAGE = torch.full((1, 8, 7), 0.5)


@pytest.mark.parametrize(
    ("arguments", "phrase"),
    [
        ({"dataset": [(IMAGE - 1, 0)]}, "normalising belongs in the model"),
        ({"dataset": [(IMAGE, 0), (IMAGE, 10)]}, "label 10"),
        ({"dataset": [(IMAGE, 0), (IMAGE.mT, 0)]}, "(1, 8, 7) and (1, 7, 8)"),
        ({"dataset": iter([])}, "Dataset with a length"),
        ({"dataset": []}, "no images"),
        ({"model": nn.Identity()}, "(2, classes)"),
        ({"attack": "fgms"}, "fgsm"),
        ({"attack": "fgsm", "eps": 8}, "8/255"),
        ({"eps": 0.1}, "none is chosen"),
        ({"ood": {"mean": [IMAGE]}}, "cannot name"),
        ({"ood": {"grey": [IMAGE]}, "settings": {"ood.scores": "knn"}}, "knn needs training images"),
        ({"settings": {"attack.step": 3}}, "attack.steps"),
        ({"attack": "fgsm", "settings": {"attack.steps": 3}}, "no effect"),
    ],
)
def test_a_mistake_is_named(arguments, phrase, model):
    with refused(phrase):
        hypexp.evaluate(**{"model": model, "dataset": digits(1)} | arguments)
