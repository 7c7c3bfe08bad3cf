"""No group straddles two splits that hypexp makes."""

from dataclasses import replace

import numpy as np
import pytest

from hypexp.data.images.sources import ArraySource
from hypexp.data.interface import file_names
from hypexp.data.manifest import Manifest
from hypexp.data.readers.reading import _grouped
from hypexp.data.readers.torch_source import TorchSource
from hypexp.data.splits import load_splits, load_test
from tests.data.helpers import as_set, encode, hold_out, load, noise, overview, refused, settings_for, write


def make_patients(folder, patients):
    for name in (
        f"{label}/p{patient}_{scan}.png" for label in "ab" for patient in patients for scan in (0, 1)
    ):
        write(folder / name, encode(noise((folder.name, name))))
    return folder


def grouped_by_name(source, pattern):
    return _grouped(Manifest.of(source, ()), pattern).rows["group"].tolist()


def patients_of(images):
    return {name[2:].partition("_")[0] for name in file_names(images)}


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("mixed", [False, True], ids=["a class a group", "mixed groups"])
def test_groups_go_whole_and_every_class_is_on_both_sides(seed, mixed):
    random = np.random.RandomState(seed)
    groups = random.permutation(np.repeat(np.arange(200), random.randint(5, 15, 200)))
    labels = random.randint(3, size=len(groups)) if mixed else groups % 3
    labels[np.unique(groups, return_index=True)[1][:2]] = 3  # One image each of two groups has a rare class.
    rest, held = hold_out(ArraySource(groups, labels), 0.2, seed, groups)
    assert not {*rest.images} & {*held.images} and len(rest.labels) + len(held.labels) == len(labels)
    assert {*rest.labels} == {*held.labels} == {0, 1, 2, 3}
    np.testing.assert_allclose(np.bincount(held.labels)[:3] / np.bincount(labels)[:3], 0.2, atol=0.05)


def test_a_seed_gives_the_same_groups_in_every_release():
    """Groups 0 to 4 count under class 0, and the others under the rarer class 1. See test_draws."""
    groups, labels = np.r_[0:10, 5:10], np.repeat([0, 1], [10, 5])
    _, held = hold_out(ArraySource(groups, labels), 0.4, 0, groups)
    assert held.images.tolist() == [2, 4, 8, 9, 8, 9]


def test_groups_of_one_image_are_drawn_as_images_are():
    source = ArraySource(np.arange(10), np.repeat([0, 1], 5))
    assert hold_out(source, 0.4, 0, np.arange(10))[1].images.tolist() == [2, 4, 8, 9]


@pytest.mark.parametrize(
    ("pattern", "groups"),
    [
        ("(.+)_", ["p1", "p1"]),
        (r"^p\d+", ["p1", "p1"]),
        (r"(p\d)_(\d)", ["p1 0", "p1 1"]),
        ("/(.+)/", ["é", "y"]),
    ],
)
def test_a_pattern_sees_the_folders_only_if_it_has_a_slash(pattern, groups):
    names = np.array(["a/é/p1_0.png".encode(), b"b/y/p1_1.png"])
    assert grouped_by_name(ArraySource(names, names, names), pattern) == groups


@pytest.mark.parametrize("augment", ["none", "imagenet"], ids=["device", "streamed"])
def test_patients_are_held_out_whole_and_found_again(root, data_dir, augment):
    options = {"group_pattern": "(.+)_", "val_fraction": 0.25, "augment": augment}
    splits = load(make_patients(root, range(10)), data_dir, **options)
    patients = [patients_of(each) for each in (splits.train, splits.validation, splits.test)]
    assert [*map(len, patients)] == [6, 2, 2] and len(set.union(*patients)) == 10
    assert splits.record["data/test_split"] == "0.2 held out by group, split_seed 0"
    assert as_set(load_test(settings_for(root, **options), data_dir, "cpu", splits.info)[0]) == as_set(
        splits.test
    )


def test_a_group_in_two_given_splits_is_left_out_of_the_test(root, data_dir, capsys):
    make_patients(root / "train", [1, 2, 3])
    make_patients(root / "test", [3, 4])
    out = overview(root, data_dir, capsys, group_pattern="(.+)_")
    assert "4 groups (3/1): p1, p2, p3, p4" in out
    assert "Leaving out 4 test images, such as a/p3_0.png." in out
    assert patients_of(load(root, data_dir, group_pattern="(.+)_").test) == {"p4"}


def test_other_groups_make_other_training_data(root, data_dir):
    """A resume would otherwise validate on images that it has trained on."""
    make_patients(root / "train", [1, 2])
    make_patients(root / "test", [3])
    found = (load(root, data_dir, group_pattern=each, allow_leaks=True) for each in ("(.+)_", "_.", None))
    prints = [splits.info.fingerprint.split("-") for splits in found]
    assert [len({*each}) for each in zip(*prints, strict=True)] == [3, 1]


@pytest.mark.parametrize(
    ("pattern", "words"),
    [
        ("(", "not a regular expression"),
        ("p1_", "finds no group in p2_0.png"),
        ("png", "No class has enough groups"),
    ],
)
def test_a_useless_pattern_is_refused(root, data_dir, pattern, words):
    with refused(words):
        load(make_patients(root, [1, 2]), data_dir, group_pattern=pattern)


def test_a_users_dataset_names_its_groups():
    class Scans(list):
        groups = (7, 7, 8, 8)

    source = TorchSource.of(Scans((noise(number), number % 2) for number in range(4)), "it")
    assert source.manifest(None).rows["group"].tolist() == ["7", "7", "8", "8"]
    with refused("names its groups already"):
        _grouped(source.manifest(None), "p")
    with refused("no file names"):
        grouped_by_name(source, "p")
    with refused("not one for each image"):
        TorchSource.of(Scans([(noise(0), 0)]), "it").manifest(None)


def test_a_group_that_the_starting_weights_saw_is_not_held_out(root, tmp_path, data_dir):
    """The child has other scans of the parent's patients, and shares no image with it."""
    parent = load(make_patients(root, range(6)), data_dir, group_pattern="(.+)_", test_fraction=0)
    later = make_patients(tmp_path / "later", range(12))
    settings = settings_for(later, group_pattern="(.+)_", test_fraction=0.3, val_fraction=0.25)
    child = load_splits(settings, data_dir, "cpu", seen=parent.history.trained)
    held = patients_of(child.test) | patients_of(child.validation)
    assert len(held) == 6 and not held & patients_of(parent.train)
    assert file_names(load_test(settings, data_dir, "cpu", child.info, child.history)[0]) == file_names(
        child.test
    )
    unseen, _ = load_test(settings, data_dir, "cpu", parent.info, parent.history)
    assert patients_of(unseen) == held


def test_groups_that_only_share_their_names_are_drawn_freely_and_found_again(root, tmp_path, data_dir):
    parent = load(make_patients(root, range(6)), data_dir, group_pattern="(.+)_", test_fraction=0)
    settings = settings_for(make_patients(tmp_path / "study", range(6)), group_pattern="(.+)_")
    child = load_splits(replace(settings, new_groups=True), data_dir, "cpu", seen=parent.history.trained)
    assert file_names(child.test) == file_names(load_splits(settings, data_dir, "cpu").test)
    assert file_names(load_test(settings, data_dir, "cpu", child.info, child.history)[0]) == file_names(
        child.test
    )
