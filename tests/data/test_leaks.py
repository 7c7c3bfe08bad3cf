"""No image is validated or tested on if the model has seen it, a copy of it, or its group."""

import shutil

import numpy as np
import pandas as pd
import pytest
import torch

from hypexp.data.images.sources import ArraySource
from hypexp.data.interface import file_names, groups_of
from hypexp.data.leaks import clusters_of
from hypexp.data.readers import file_source, index
from hypexp.data.readers.file_source import FileSource
from hypexp.data.readers.torch_source import TorchSource
from hypexp.data.splits import load_splits, load_test
from tests.data.helpers import (
    as_set,
    contents,
    encode,
    load,
    make_classes,
    make_splits,
    manifest_of,
    noise,
    refused,
    settings_for,
    write,
)


def with_copies(root, count=20, formats=("PNG", "BMP", "TIFF")):
    for number in range(count):
        for copy, format in enumerate(formats):
            write(
                root / "ab"[number % 2] / f"{copy}-{number}.{format.lower()}", encode(noise(number), format)
            )
    return root


def assert_apart(splits):
    sets = [as_set(each) for each in (splits.train, splits.validation, splits.test) if each]
    assert sum(map(len, sets)) == len(set.union(*sets))


@pytest.fixture(params=["small", "heavy", "long"])
def size(request, monkeypatch):
    """A heavy or a long set is compared by its files' bytes."""
    if request.param != "small":
        monkeypatch.setattr(file_source, "READ_WHOLE_BYTES", 0)
        monkeypatch.setattr(index, "SAMPLE_FILES", 4)
    if request.param == "long":
        monkeypatch.setattr(index, "CACHED_ABOVE", 5)
    return request.param


def test_copies_stay_on_one_side_and_count_as_one_group(root, data_dir, size):
    with_copies(root, formats=("PNG", "BMP", "TIFF") if size == "small" else ("PNG",) * 3)
    splits = load(root, data_dir, val_fraction=0.25)
    assert_apart(splits)
    assert [len(each) for each in (splits.train, splits.validation, splits.test)] == [36, 12, 12]
    assert splits.record["data/test_groups"] == len({*groups_of(splits.test)}) == 4
    again, _ = load_test(settings_for(root, val_fraction=0.25), data_dir, "cpu", splits.info, splits.history)
    assert file_names(again) == file_names(splits.test)


def test_the_split_does_not_depend_on_how_the_images_are_loaded(root, data_dir):
    with_copies(root)
    tests = [
        load(root, data_dir, **each).test
        for each in ({}, {"size": 4, "channels": 1}, {"augment": "imagenet"})
    ]
    assert file_names(tests[0]) == file_names(tests[1]) == file_names(tests[2])


def test_a_set_without_copies_is_drawn_as_it_always_was(root, data_dir):
    make_classes(root, count=10)
    guarded, plain = (load(root, data_dir, val_fraction=0.2, allow_leaks=each) for each in (False, True))
    assert guarded.info == plain.info and file_names(guarded.validation) == file_names(plain.validation)
    assert groups_of(guarded.test) is None and "data/test_groups" not in guarded.record


def test_copies_and_groups_link_into_one_cluster():
    images = np.stack([noise(key, (1, 4, 4)) for key in (0, 1, 1, 2, 3, 4)])
    source = ArraySource(images, np.zeros(6, np.int64))
    assert clusters_of(manifest_of(source, [*"aabbcd"]).with_hashes(0)).tolist() == [0, 0, 0, 0, 1, 2]


def test_what_given_splits_share_is_left_out_and_counted(root, data_dir, size):
    make_classes(make_splits(root) / "val", count=2, key="val")
    shutil.copy(root / "train/cat/000.png", root / "test/dog/from_train.png")
    shutil.copy(root / "train/cat/001.png", root / "val/cat/from_train.png")
    shutil.copy(root / "test/cat/001.png", root / "val/cat/from_test.png")
    splits = load(root, data_dir)
    assert_apart(splits)
    assert [len(each) for each in (splits.train, splits.validation, splits.test)] == [10, 4, 4]
    assert (splits.record["data/test_left_out"], splits.record["data/val_left_out"]) == (1, 2)
    shutil.rmtree(root / "train")
    again, record = load_test(settings_for(root), data_dir, "cpu", splits.info, splits.history)
    assert file_names(again) == file_names(splits.test)
    assert (record["data/fingerprint"], record["data/test_left_out"]) == (splits.info.fingerprint, 1)


def test_a_test_split_of_copies_only_is_refused(root, data_dir):
    shutil.copytree(make_classes(root / "train"), root / "test")
    with refused("Every test image", "dataset.allow_leaks=true"):
        load(root, data_dir)
    assert len(load(root, data_dir, allow_leaks=True).test) == 10


def test_a_published_set_stays_as_published(root, data_dir):
    make_splits(root, classes=tuple("0123456789"))
    shutil.copy(root / "train/0/000.png", root / "test/0/copy.png")
    assert [len(load(root, data_dir, name).test) for name in ("mnist", "folder")] == [21, 20]


@pytest.mark.parametrize("kind", ["files", "arrays", "torch"])
def test_images_that_differ_in_one_pixel_are_no_copies(root, data_dir, kind):
    images = np.stack([noise(0, (3, 48, 48))] * 3)
    images[1, 0, -1, 0] += 1
    labels = np.zeros(3, np.int64)
    for number, image in enumerate(images):
        write(root / f"{number}.bmp", encode(image.transpose(1, 2, 0), "BMP"))
    source = {
        "files": lambda: FileSource.below(root, data_dir),
        "arrays": lambda: ArraySource(images, labels),
        "torch": lambda: TorchSource.of([*zip(images, labels, strict=True)], "it"),
    }[kind]()
    assert clusters_of(manifest_of(source).with_hashes(0)).tolist() == [0, 1, 0]


def test_an_image_is_recognised_in_every_kind_of_source_and_in_grey_or_colour(root, data_dir):
    grey = noise(0, (6, 9))
    write(root / "grey.png", encode(grey))
    write(root / "colour.bmp", encode(np.stack([grey] * 3, axis=2), "BMP"))
    sources = [
        FileSource.below(root, data_dir),
        ArraySource(grey[None, None], np.zeros(1, np.int64)),
        TorchSource.of([(torch.from_numpy(grey).expand(3, 6, 9), 0)], "it"),
    ]
    assert len({pixels for source in sources for _, pixels in source.hashes(0)}) == 1


def test_seen_images_are_passed_over_and_the_draw_is_found_again(root, data_dir):
    parent = load(make_classes(root, count=10), data_dir)
    make_classes(root, count=30)
    settings = settings_for(root, val_fraction=0.2, split_seed=1)
    child = load_splits(settings, data_dir, "cpu", seen=parent.history.trained)
    assert not as_set(parent.train) & (as_set(child.validation) | as_set(child.test))
    assert (len(child.validation), len(child.test)) == (10, 12)
    assert {*parent.history.trained} < {*child.history.trained}
    resumed = load_splits(settings, data_dir, "cpu", seen=child.history.trained)
    assert resumed.info == child.info and file_names(resumed.validation) == file_names(child.validation)
    again, _ = load_test(settings, data_dir, "cpu", child.info, child.history)
    assert file_names(again) == file_names(child.test)


def test_other_data_is_tested_without_the_images_that_the_run_has_used(root, tmp_path, data_dir):
    run = load(make_classes(root, count=10), data_dir, val_fraction=0.25)
    other = make_classes(tmp_path / "other", count=13)
    test, record = load_test(settings_for(other), data_dir, "cpu", run.info, run.history)
    assert (len(test), record["data/test_left_out"]) == (10, 16)
    assert not as_set(test) & (as_set(run.train) | as_set(run.validation))


def test_shots_are_nested_and_change_no_held_out_image(root, data_dir):
    make_classes(root, count=20)
    few, more, every = (load(root, data_dir, val_fraction=0.25, shots=shots) for shots in (2, 5, 0))
    assert [np.bincount(each.train.labels).tolist() for each in (few, more, every)] == [
        [2, 2],
        [5, 5],
        [12, 12],
    ]
    assert as_set(few.train) < as_set(more.train) < as_set(every.train)
    assert few.info == every.info and as_set(few.validation) == as_set(every.validation)


def test_the_folds_test_each_image_once(root, data_dir):
    with_copies(root)
    folds = [load(root, data_dir, folds=5, fold=fold) for fold in range(5)]
    for splits in folds:
        assert_apart(splits)
    names = pd.Series([name for splits in folds for name in file_names(splits.test)])
    assert len(names) == 60 and names.is_unique


def test_validation_images_that_are_drawn_first_are_in_no_fold(root, data_dir):
    with_copies(root)
    folds = [load(root, data_dir, folds=2, fold=fold, val_fraction=0.2, val_first=True) for fold in range(2)]
    (validated,) = {frozenset(file_names(splits.validation)) for splits in folds}
    tested = [name for splits in folds for name in file_names(splits.test)]
    assert len(validated) == 12 and len({*tested, *validated}) == len(tested) + 12 == 60


def test_under_a_limit_the_folds_share_their_images_and_a_saved_run_finds_its_own(root, data_dir):
    with_copies(root, 40, ["PNG"])
    folds = [load(root, data_dir, folds=2, fold=fold, limit=20, fold_seed=3) for fold in range(2)]
    assert set(file_names(folds[0].train)) == set(file_names(folds[1].test))
    settings = settings_for(root, "folder", folds=2, limit=20, fold_seed=3)
    again, _ = load_test(settings, data_dir, "cpu", folds[0].info, folds[0].history)
    assert file_names(again) == file_names(folds[0].test) and len(again) == 10


@pytest.mark.parametrize("lazily", [False, True])
def test_a_validation_split_can_be_trained_on(lazily, root, data_dir):
    for split in ("train", "val", "test"):
        make_classes(root / split, key=split)
    apart = load(root, data_dir)
    both = load_splits(settings_for(root, "folder", train_on_val=True), data_dir, "cpu", lazily=lazily)
    for joined, *parts in zip(*map(contents, (both.train, apart.train, apart.validation)), strict=True):
        assert np.array_equal(joined, np.concatenate(parts))
    assert both.validation is None and np.isin(apart.history.validated, both.history.trained).all()


@pytest.mark.parametrize("kind", ["folder", "table", "arrays"])
def test_validation_and_test_images_may_lie_anywhere_in_any_form(root, tmp_path, data_dir, kind):
    make_classes(root)
    paths = {}
    for split, count in (("val", 2), ("test", 3)):
        folder = paths[f"{split}_path"] = make_classes(tmp_path / f"my_{split}", count=count, key=split)
        files = sorted(folder.glob("*/*.png"))
        labels = [file.parent.name for file in files]
        if kind == "table":
            paths[f"{split}_path"] = tmp_path / f"{split}_subset0.csv"
            pd.DataFrame({"file": files, "label": labels}).to_csv(paths[f"{split}_path"], index=False)
        if kind == "arrays":
            paths[f"{split}_path"] = tmp_path / f"{split}.npz"
            pixels = [noise((split, label, number)) for label in (0, 1) for number in range(count)]
            np.savez(paths[f"{split}_path"], x=pixels, y=labels)
    splits = load(root, data_dir, **paths)
    assert len(splits.train) == 10 and not splits.info.held_out
    for images, split in ((splits.validation, "val"), (splits.test, "test")):
        assert as_set(images) == as_set(load(tmp_path / f"my_{split}", data_dir, test_fraction=0).train)
