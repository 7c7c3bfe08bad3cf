"""A subset of the classes, and splits that have only some."""

import shutil

import numpy as np
import pytest
import torch

from hypexp.config.ood import OodSettings
from hypexp.data.readers.classes import Classes
from hypexp.data.splits import load_test
from hypexp.evaluation.ood.sets import OodSets
from tests.data.helpers import as_set, contents, load, make_classes, make_splits, refused, settings_for

PETS = ("cat", "dog", "fox", "owl")


def other_classes(root, data_dir, info, **options):
    dataset = settings_for(root, info.name, **options)
    return OodSets(OodSettings("default", "other_classes"), info, data_dir, 0, 0, dataset=dataset).load(
        "other_classes", "cpu"
    )


@pytest.mark.parametrize(
    ("make", "name", "classes", "labels"),
    [
        (make_splits, "folder", ["Owl", "dog"], [1, 3]),
        (make_classes, "folder", ["owl", "dog"], [1, 3]),
        (make_splits, "imagenet", ["owl", "dog"], [1, 3]),
        (None, "digits", [7, 2], [2, 7]),
    ],
    ids=["own splits", "held out", "streamed", "named"],
)
def test_a_subset_keeps_its_images_and_the_rest_is_an_ood_set(root, data_dir, make, name, classes, labels):
    root = make and make(root, classes=PETS)
    whole, some = (
        load(root, data_dir, name, augment="none"),
        load(root, data_dir, name, augment="none", classes=classes),
    )
    assert some.info.classes == tuple(whole.info.classes[label] for label in labels)
    assert some.record["data/class_count"] == 2
    again, _ = load_test(settings_for(root, name, classes=classes), data_dir, "cpu", some.info)
    for ours, theirs in ((some.train, whole.train), (some.test, whole.test), (again, whole.test)):
        (pixels, new), (all_pixels, old) = contents(ours), contents(theirs)
        kept = np.isin(old, labels)
        assert torch.equal(pixels, all_pixels[kept]) and torch.equal(torch.tensor(labels)[new], old[kept])
    rest = other_classes(root, data_dir, some.info, classes=classes)
    assert torch.equal(contents(rest)[0], all_pixels[~kept])


def test_a_number_of_classes_is_drawn_by_the_split_seed():
    """RandomState(0) shuffles to 2 8 4 9 1 6 7 3 0 5."""
    classes = Classes(tuple("abcdefghij"), "it")
    assert classes.chosen(3, seed=0) == ("c", "e", "i") != classes.chosen(3, seed=1)


@pytest.mark.parametrize(
    ("classes", "words"),
    [
        (["cat", "dogs"], "names dogs, which pets does not have. Choose from its classes, such as dog."),
        (["cat", "Cat"], "two classes or more"),
        ([], "two classes or more"),
        (-1, "two classes or more"),
        (5, "more than the 4 classes"),
    ],
)
def test_a_wrong_choice_of_classes_is_refused(classes, words):
    with refused(words):
        Classes(PETS, "pets").chosen(classes, 0)


def test_a_run_on_all_classes_has_no_others(root, data_dir):
    with refused("No class is left out", "dataset.classes"):
        other_classes(root, data_dir, load(make_splits(root), data_dir).info)


def test_a_split_with_only_some_classes_is_labelled_by_name(root, tmp_path, data_dir, capsys):
    make_classes(root / "train", PETS)
    make_classes(root / "val", ["fox"], 1, "val")
    make_classes(root / "test", ["Owl", "dog"], 2, "test")
    splits = load(root, data_dir)
    assert contents(splits.test)[1].tolist() == [1, 1, 3, 3] and contents(splits.validation)[1].tolist() == [
        2
    ]
    images, _ = load_test(
        settings_for(shutil.copytree(root / "test", tmp_path / "a")), data_dir, "cpu", splits.info
    )
    assert contents(images)[1].tolist() == [1, 1, 3, 3] and as_set(images) == as_set(splits.test)
    assert "no test image of cat, fox" in capsys.readouterr().out
    with refused("test split has no image of cat, fox"):
        load(root, data_dir, classes=["cat", "fox"])


def test_only_a_complete_copy_may_number_its_classes():
    classes = Classes(PETS, "pets", published=True)
    assert classes.labels_of(["03", "00", "01", "02"], "copy").tolist() == [3, 0, 1, 2]
    with refused("extra: 0, 1"):
        classes.labels_of(["0", "1"], "copy")
