"""Labels that may not be classes stop a job, and ordinary ones do not."""

import shutil

import pytest

from hypexp.data.interface import file_names
from hypexp.data.splits import load_test
from tests.data.helpers import (
    encode,
    load,
    make_classes,
    make_splits,
    noise,
    overview,
    refused,
    settings_for,
    write,
)


@pytest.mark.parametrize(
    ("folders", "named"),
    [
        (["images", "annotations/trimaps"], "classes: annotations, images."),
        (["Learn/cat", "Learn/dog", "Exam/cat", "Exam/dog"], "classes: Exam, Learn."),
        ([f"{name}/{split}" for name in "abcd" for split in ("train", "test")], "classes: a, b, c, d."),
        (["A", "B", "copy/A", "copy/B"], "classes: copy."),
        (["cat", "Cat", "dog"], "'Cat' and 'cat'"),
        (["1", "01"], "'01' and '1'"),
    ],
)
def test_what_does_not_look_like_classes_is_refused_unless_allowed(root, data_dir, folders, named):
    with refused(named, "dataset.allow_doubtful_labels=true"):
        load(make_classes(root, folders, 2), data_dir)
    classes = load(root, data_dir, allow_doubtful_labels=True).info.classes
    assert {*classes} == {folder.partition("/")[0] for folder in folders}


@pytest.mark.parametrize(
    "folders",
    [
        ["masks", "no_masks"],
        ["A", "a", "B", "b"],
        ["sick/p1", "sick/p2", "well/p3", "well/p4"],
        ["car", "train"],
    ],
)
def test_ordinary_classes_are_not_doubted(root, data_dir, folders):
    classes = load(make_classes(root, folders, 2), data_dir).info.classes
    assert {*classes} == {folder.partition("/")[0] for folder in folders}


def test_a_long_tail_of_single_images_is_not_doubted(root, data_dir):
    make_classes(make_classes(root, count=4), ["owl", "elk", "emu"], count=1, key="rare")
    assert len(load(root, data_dir).info.classes) == 5


def test_a_folder_that_repeats_the_others_is_refused(root, data_dir):
    shutil.copytree(make_classes(root) / "cat", root / "all")
    with refused("10 of the 15 images", "all/000.png (all) is cat/000.png (cat)"):
        load(root, data_dir)


def test_an_image_with_two_labels_is_not_tested_on(root, tmp_path, data_dir, capsys):
    for name in ("test/cat/x.png", "test/dog/y.png"):
        write(make_splits(root) / name, encode(noise("both")))
    assert "Leaving out 2 test images, such as cat/x.png" in overview(root, data_dir, capsys)
    splits = load(root, data_dir)
    assert (len(splits.test), splits.record["data/test_left_out"]) == (4, 2)
    again, record = load_test(settings_for(root), data_dir, "cpu", splits.info, splits.history)
    assert (file_names(again), record["data/fingerprint"]) == (
        file_names(splits.test),
        splits.info.fingerprint,
    )
    assert len(load(root, data_dir, allow_doubtful_labels=True).test) == 6

    other = make_classes(tmp_path / "other", key="other")
    shutil.copy(other / "cat/000.png", other / "dog/copy.png")
    assert len(load_test(settings_for(other), data_dir, "cpu", splits.info, splits.history)[0]) == 9


@pytest.mark.parametrize("seed", range(4))
def test_an_image_with_two_labels_is_not_drawn_for_an_evaluation(root, data_dir, seed):
    make_classes(root, count=8)
    for name in ("cat/x.png", "dog/x.png"):
        write(root / name, encode(noise("both")))
    settings = settings_for(root, test_fraction=0.5, val_fraction=0.5, split_seed=seed)
    splits = load(root, data_dir, test_fraction=0.5, val_fraction=0.5, split_seed=seed)
    assert not {"cat/x.png", "dog/x.png"} & {*file_names(splits.test), *file_names(splits.validation)}
    again, _ = load_test(settings, data_dir, "cpu", splits.info, splits.history)
    assert file_names(again) == file_names(splits.test)


def test_a_published_set_keeps_its_images_with_two_labels(root, data_dir):
    make_splits(root, classes=tuple("0123456789"))
    shutil.copy(root / "test/0/000.png", root / "test/1/copy.png")
    assert [len(load(root, data_dir, name).test) for name in ("mnist", "folder")] == [21, 19]
