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
from torch.utils.data import ConcatDataset, Subset, TensorDataset
from torchvision.datasets import ImageFolder

import hypexp
from hypexp.config.data import DatasetSettings
from hypexp.data.splits import load_splits
from hypexp.runs.folder import RunFolder
from tests.cli import run_cli
from tests.data.helpers import refused
from tests.evaluation.attacks import toys
from tests.registry.manual import blocks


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
    assert "ood/noise/msp/auroc" in results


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
        ({"model": nn.Identity()}, "(8, classes)"),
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


def digit_folders(root, classes):
    """Twice the size that the run was trained on."""
    images = toys.digits()[1]
    for number, (pixels, label) in enumerate(zip(images.pixels, images.labels.tolist(), strict=True)):
        if label in classes:
            (root / str(label)).mkdir(parents=True, exist_ok=True)
            picture = Image.fromarray((pixels[0] * 255).round().byte().numpy())
            picture.resize((16, 16), Image.Resampling.NEAREST).save(root / str(label) / f"{number}.png")
    return root


def test_a_folder_with_some_of_the_classes_gets_the_accuracy_that_eval_gives(euclidean_run, tmp_path):
    folder = digit_folders(tmp_path / "images", (4, 7))
    expected = run_cli("eval", f"run={euclidean_run}", f"dataset.path={folder}", folder=tmp_path / "eval")
    dataset, model = ImageFolder(folder), hypexp.load(euclidean_run)
    assert expected.results["test/top1"] > 80
    halves = [Subset(dataset, range(start, len(dataset), 2)) for start in (0, 1)]
    for each in (dataset, ConcatDataset(halves)):
        assert hypexp.evaluate(model, each)["test/top1"] == pytest.approx(expected.results["test/top1"])


def test_classes_that_cannot_be_matched_are_refused_until_the_logits_are_named(model):
    pixels, labels = digits(1).tensors
    some = TensorDataset(pixels[labels >= 8], labels[labels >= 8] - 8)
    some.classes = ["eight", "nine"]
    names = [*"01234567", "eight", "nine"]
    with refused("10 logits", "classes=["):
        hypexp.evaluate(model, some)
    with refused("'nine'", "classes=["):
        hypexp.evaluate(model, some, classes=[*"0123456789"])
    right = model(pixels).argmax(1) == labels
    expected = 100 * right[labels >= 8].double().mean().item()
    assert hypexp.evaluate(model, some, classes=names)["test/top1"] == pytest.approx(expected)


def test_numbered_classes_go_with_a_set_that_names_them_all(euclidean_run):
    images = toys.digits()[1]
    plain, named = (TensorDataset(images.pixels, images.labels) for _ in range(2))
    named.classes = [f"{digit} - a digit" for digit in range(10)]
    model = hypexp.load(euclidean_run)
    assert hypexp.evaluate(model, named) == hypexp.evaluate(model, plain)


def test_tensors_of_another_size_than_the_runs_are_refused(euclidean_run):
    with refused("(1, 8, 8)", "(1, 8, 7)", "model.preprocess"):
        hypexp.evaluate(hypexp.load(euclidean_run), digits(1))


@pytest.mark.parametrize(
    ("last", "phrase"),
    [
        (nn.Softmax(1), "softmax"),
        (toys.Apply(lambda logits: logits.bfloat16().softmax(1)), "softmax"),
        (nn.LogSoftmax(1), "log-softmax"),
        (nn.Sigmoid(), "sigmoid"),
        (toys.Apply(lambda logits: logits * torch.nan), "not finite"),
        (toys.Apply(lambda logits: logits if len(logits) != 41 else logits / 0), "not finite"),
    ],
)
def test_a_model_that_gives_no_logits_is_refused(last, phrase, model):
    with refused(phrase):
        hypexp.evaluate(nn.Sequential(model, last), digits(1), ood={"noise": torch.rand(9, 1, 8, 7)})


@pytest.mark.parametrize("role", ["validation", "train"])
def test_nothing_is_fitted_on_the_test_images_however_they_come(role, model):
    again = ConcatDataset([Subset(digits(1), range(40)), digits(0)])
    arguments = {role: again, "ood": {"noise": torch.rand(9, 1, 8, 7)}, "features": model[:4]}
    with refused("must not be fitted on the test images", f"40 of them are in {role}"):
        hypexp.evaluate(model, digits(1), **arguments)
