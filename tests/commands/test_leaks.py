"""With random labels, a model can beat chance only on images that it has seen."""

import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

from tests.cli import run_cli
from tests.data.helpers import encode, noise, write

MEMORISE = ("model=euclidean", "backbone=lenet", "dataset.size=8", "dataset.augment=none", "report=false")
LONG = ("epochs=25", "lr=0.003", "batch_size=32", "warmup=0")


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def scatter(folder, names, pixels=noise, label_of=lambda name: name):
    for name in names:
        label = "ab"[noise(("label", label_of(name)), 1)[0] % 2]
        write(Path(folder, label, f"{name}.png"), encode(pixels(name)))


def train(name, path, *words):
    return run_cli("train", "dataset=folder", f"dataset.path={path}", *MEMORISE, *words, folder=Path(name))


def remedy(result):
    return shlex.split(result.out.strip().rpartition(" with ")[2])


def image_of(name):
    return name.partition("_")[0]


@pytest.mark.parametrize("kind", ["copies", "groups"])
def test_random_labels_stay_at_chance(kind):
    def pixels(name):
        image = noise(image_of(name))
        if kind == "groups":  # The frames of one video differ a little.
            image[0, 0] = noise(name, 3)
        return image

    scatter("data", [f"{n}_{copy}" for n in range(150) for copy in range(3)], pixels, image_of)
    guard = ["dataset.group_pattern=(.+)_"] if kind == "groups" else []
    assert train("leaky", "data", *LONG, "dataset.allow_leaks=true").results["test/top1"] > 90
    assert train("guarded", "data", *LONG, *guard).results["test/top1"] < 72


def test_no_ancestors_image_is_held_out_whatever_its_name():
    scatter("first", range(200))
    assert train("grandparent", "first", *LONG).results["train/top1"] > 95
    scatter("second", range(1000, 1020))
    assert train("parent", "second", "init=grandparent", "epochs=1", "lr=1e-6").code == 0
    scatter(
        "third",
        [f"{n}_renamed" for n in range(400)],
        lambda name: noise(image_of(name)),
        lambda name: int(image_of(name)),
    )
    shutil.rmtree("grandparent")
    idle = ("init=parent", "epochs=1", "lr=1e-6", "dataset.test_fraction=0.4")
    guarded, leaky = (
        train("guarded", "third", *idle),
        train("leaky", "third", *idle, "dataset.allow_leaks=true"),
    )
    assert guarded.results["test/top1"] < 60 < 64 < leaky.results["test/top1"]
    again = run_cli("eval", "run=guarded", folder=Path("eval")).results
    assert again["test/loss"] == guarded.results["test/loss"]


def test_too_few_new_images_are_refused_with_a_remedy():
    scatter("data", range(40))
    assert train("parent", "data", "epochs=1", "dataset.test_fraction=0").results["data/train_count"] == 40
    refused = train("child", "data", "init=parent", "epochs=1")
    refused.assert_refused("only 0 can be held out for test", "dataset.test_path")
    assert train("child", "data", "init=parent", "epochs=1", *remedy(refused)).code == 0
    refused = run_cli("eval", "run=parent", folder=Path("eval"))
    refused.assert_refused("trained or validated on every image")
    assert (
        run_cli("eval", "run=parent", *remedy(refused), folder=Path("eval")).results["data/test_count"] == 40
    )
    scatter("new", range(100, 110))
    assert (
        train("other", "data", "init=parent", "epochs=1", "dataset.test_path=new").results["data/test_count"]
        == 10
    )
    for key in ("path", "test_path"):
        assert (
            run_cli("eval", "run=parent", f"dataset.{key}=new", folder=Path(key)).results["data/test_count"]
            == 10
        )


def test_the_images_of_a_run_without_a_record_are_worked_out_or_it_is_refused():
    scatter("data", range(60))
    tested = train("parent", "data", "epochs=1").results["data/fingerprint"]
    content = torch.load("parent/checkpoint.pt", weights_only=True)
    del content["history"], content["config"]["dataset"]["allow_leaks"]
    torch.save(content, "parent/checkpoint.pt")
    words = ("init=parent", "epochs=1", "dataset.split_seed=1")
    assert train("child", "data", *words).results["data/fingerprint"] == tested
    shutil.move("data", "moved")
    refused = train("lost", "moved", *words)
    refused.assert_refused("It is unknown which images")
    assert train("lost", "moved", *words, *remedy(refused)).code == 0
    train("grandchild", "moved", "init=lost", "epochs=1", "dataset.allow_leaks=false").assert_refused(
        "unknown"
    )


def test_models_whose_starting_weights_saw_other_images_are_not_compared():
    scatter("data", range(60))
    assert train("parent", "data", "epochs=1", "dataset.split_seed=1", "dataset.val_fraction=0.5").code == 0
    words = (
        "compare",
        "dataset=folder",
        "dataset.path=data",
        *MEMORISE[1:],
        "epochs=1",
        "trials=1",
        "seeds=2",
    )
    refused = run_cli(*words, "models=[euclidean,euclidean init=parent]", folder=Path("compared"))
    refused.assert_refused("would be tested on different ones")


def test_a_learning_curve_is_reported_as_one():
    words = ("dataset.shots=1,4", "model=euclidean", "epochs=1", "report=false")
    assert run_cli("train", "-m", *words, folder=Path("curve")).code == 0
    report = run_cli("report", "runs=curve", folder=Path("report"))
    assert "Varied: dataset.shots" in report.out
    counts = [np.loadtxt(f"curve/{job}/test_classes.csv", str, delimiter=",")[:, 1] for job in (0, 1)]
    assert counts[0].tolist() == counts[1].tolist()
