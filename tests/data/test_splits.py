import shutil

import pytest
import torch

from hypexp.config.data import DatasetSettings
from hypexp.data.readers import file_source
from hypexp.data.splits import load_splits, load_test
from tests.data.helpers import (
    as_set,
    assert_same_images,
    assert_same_splits,
    contents,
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


def test_a_folder_without_splits_gets_a_seeded_one_on_record(root, data_dir, capsys):
    splits = load(make_classes(root, count=10), data_dir)
    assert contents(splits.test)[1].tolist() == [0, 0, 1, 1]
    assert len(as_set(splits.train) | as_set(splits.test)) == len(splits.train) + len(splits.test) == 20
    assert splits.record["data/test_split"] == "0.2 held out, split_seed 0"
    assert "4 of its images are held out" in overview(root, data_dir, capsys)
    assert_same_splits(load(root, data_dir), splits)
    assert as_set(load(root, data_dir, split_seed=1).test) != as_set(splits.test)


def test_a_train_folder_alone_is_split_in_the_same_way(root, data_dir):
    make_classes(root / "train")
    assert_same_splits(load(root, data_dir), load(root / "train", data_dir))


def test_one_image_a_class_cannot_be_split(root, data_dir):
    with refused("none can be held out for test"):
        load(make_classes(root, count=1), data_dir, allow_doubtful_labels=True)


@pytest.mark.parametrize("name", ["folder", "imagenet"], ids=["device", "streamed"])
def test_validation_images_come_out_of_the_training_images(root, data_dir, name):
    whole, parted = load(make_splits(root), data_dir, name), load(root, data_dir, name, val_fraction=0.4)
    assert whole.validation is None
    assert [parted.record[f"data/{split}_count"] for split in ("train", "val", "test")] == [6, 4, 4]
    assert as_set(parted.train) | as_set(parted.validation) == as_set(whole.train)
    assert_same_images(parted.test, whole.test)


def test_a_val_folder_beside_a_test_folder_is_the_validation_split(root, data_dir):
    make_classes(make_splits(root) / "val", count=3, key="val")
    splits = load(root, data_dir)
    assert [len(split) for split in (splits.train, splits.validation, splits.test)] == [10, 6, 4]


def test_imagenet_is_tested_on_val_and_its_unlabelled_test_folder_is_ignored(data_dir):
    write(make_splits(data_dir / "imagenet", test="val") / "test/1.JPEG", encode(noise(0)))
    splits = load_splits(DatasetSettings("imagenet", workers=0), data_dir, "cpu")
    assert (splits.record["data/test_split"], splits.record["data/storage"]) == ("val/", "streamed")
    assert contents(splits.test)[0].shape == (4, 3, 224, 224) and splits.info.crop_fraction == 224 / 256


def test_imagenet_is_found_in_torchvisions_root(data_dir):
    make_splits(data_dir, test="val", classes=("n01440764", "n01443537"))
    for _ in range(2):  # The second time, the cache folder lies beside the splits.
        assert len(load_splits(DatasetSettings("imagenet", workers=0), data_dir, "cpu").train) == 10


def test_a_missing_imagenet_says_what_to_put_where(data_dir):
    with refused(data_dir / "imagenet", "train/ and val/", "dataset.path"):
        load_splits(DatasetSettings("imagenet"), data_dir, "cpu")


def test_limit_caps_every_split(root, data_dir):
    whole, few = load(make_splits(root), data_dir), load(root, data_dir, limit=2)
    assert contents(few.train)[1].tolist() == contents(few.test)[1].tolist() == [0, 1]
    assert as_set(few.train) < as_set(whole.train) and few.info.fingerprint != whole.info.fingerprint


def test_the_fingerprint_follows_the_images_and_labels_not_the_place(root, tmp_path, data_dir):
    trained, tested = load(make_splits(root), data_dir).info.fingerprint.split("-")
    copy = shutil.copytree(root, tmp_path / "copy")
    assert load(copy, data_dir).info.fingerprint == f"{trained}-{tested}"
    (copy / "train/cat/004.png").rename(copy / "train/dog/+first.png")
    relabelled = load(copy, data_dir).info.fingerprint.split("-")
    assert relabelled[0] != trained and relabelled[1] == tested


@pytest.mark.parametrize("make", [make_splits, make_classes])
@pytest.mark.parametrize("options", [{}, {"limit": 3, "split_seed": 5}, {"augment": "imagenet"}])
def test_a_saved_run_gets_its_test_images_back_from_a_moved_folder(root, tmp_path, data_dir, make, options):
    splits = load(make(root), data_dir, **options)
    expected, moved = contents(splits.test), root.rename(tmp_path / "moved")
    images, record = load_test(settings_for(moved, **options), tmp_path / "other", "cpu", splits.info)
    assert all(map(torch.equal, contents(images), expected))
    assert record["data/fingerprint"] == splits.info.fingerprint


def test_evaluation_opens_no_training_image(root, tmp_path, data_dir, monkeypatch):
    info, opened, open_image = load(make_splits(root), data_dir).info, [], file_source.open_image
    monkeypatch.setattr(file_source, "open_image", lambda path: opened.append(path) or open_image(path))
    load_test(settings_for(root), tmp_path / "other", "cpu", info)
    assert {path.parent.parent.name for path in opened} == {"test"}


def test_a_held_out_split_is_not_redrawn_from_a_changed_folder(root, data_dir):
    info = load(make_classes(root, count=10), data_dir).info
    write(root / "cat/+new.png", encode(noise("new")))
    with refused("could test on training images"):
        load_test(settings_for(root), data_dir, "cpu", info)


def test_a_saved_run_is_evaluated_on_another_folder_of_its_classes(root, tmp_path, data_dir):
    info = load(make_splits(root), data_dir).info
    other = make_classes(tmp_path / "other", key="other", shape=(20, 30))
    images, record = load_test(settings_for(other), data_dir, "cpu", info)
    assert contents(images)[0].shape == (10, 3, 8, 8) and record["data/test_split"] == "whole folder"
    assert record["data/fingerprint"] != info.fingerprint
    with refused("differ from those of the run", "extra: owl"):
        load_test(settings_for(make_classes(other, ["owl"])), data_dir, "cpu", info)


def test_a_saved_run_is_never_evaluated_on_a_train_folder(root, data_dir):
    info = load(make_splits(root), data_dir).info
    shutil.rmtree(root / "test")
    with refused("no test or val split"):
        load_test(settings_for(root), data_dir, "cpu", info)
