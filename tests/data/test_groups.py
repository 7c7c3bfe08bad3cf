"""No group straddles two splits that hypexp makes."""

from dataclasses import replace

import numpy as np
import pytest

from hypexp.data.groups import grouped_by_name
from hypexp.data.images import file_names
from hypexp.data.sources import ArraySource
from hypexp.data.splits import load_test
from hypexp.data.subsets import held_out_mask, hold_out
from hypexp.data.torch_source import TorchSource
from tests.data.helpers import as_set, encode, load, noise, overview, refused, settings_for, write


def make_patients(folder, patients):
    for name in (
        f"{label}/p{patient}_{scan}.png" for label in "ab" for patient in patients for scan in (0, 1)
    ):
        write(folder / name, encode(noise((folder.name, name))))
    return folder


def patients_of(images):
    return {name[2:].partition("_")[0] for name in file_names(images)}


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("mixed", [False, True], ids=["a class a group", "mixed groups"])
def test_groups_go_whole_and_every_class_is_on_both_sides(seed, mixed):
    random = np.random.RandomState(seed)
    groups = random.permutation(np.repeat(np.arange(200), random.randint(5, 15, 200)))
    labels = random.randint(3, size=len(groups)) if mixed else groups % 3
    labels[np.unique(groups, return_index=True)[1][:2]] = 3  # One image each of two groups has a rare class.
    rest, held = hold_out(ArraySource(labels, labels, groups=groups), 0.2, seed)
    assert not {*rest.groups} & {*held.groups} and len(rest.labels) + len(held.labels) == len(labels)
    assert {*rest.labels} == {*held.labels} == {0, 1, 2, 3}
    np.testing.assert_allclose(np.bincount(held.labels)[:3] / np.bincount(labels)[:3], 0.2, atol=0.05)


def test_a_seed_gives_the_same_groups_in_every_release():
    """Groups 0 to 4 count under class 0, and the others under the rarer class 1. See test_subsets."""
    groups, labels = np.r_[0:10, 5:10], np.repeat([0, 1], [10, 5])
    _, held = hold_out(ArraySource(groups, labels, groups=groups), 0.4, seed=0)
    assert held.groups.tolist() == [2, 4, 8, 9, 8, 9]


def test_groups_of_one_image_are_drawn_as_images_are():
    source = ArraySource(np.arange(10), np.repeat([0, 1], 5))
    assert np.flatnonzero(held_out_mask(replace(source, groups=np.arange(10)), 0.4, 0)).tolist() == [
        2,
        4,
        8,
        9,
    ]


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
    assert grouped_by_name(ArraySource(names, names, names), pattern).groups.tolist() == groups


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


def test_a_group_in_two_given_splits_is_pointed_out(root, data_dir, capsys):
    make_patients(root / "train", [1, 2, 3])
    make_patients(root / "test", [3, 4])
    out = overview(root, data_dir, capsys, group_pattern="(.+)_")
    assert "4 groups (3/2): p1, p2, p3, p4" in out
    assert "both the train and the test split, which can flatter the results: p3." in out


def test_other_groups_make_other_training_data(root, data_dir):
    """A resume would otherwise validate on images that it has trained on."""
    make_patients(root / "train", [1, 2])
    make_patients(root / "test", [3])
    prints = [
        load(root, data_dir, group_pattern=each).info.fingerprint.split("-") for each in ("(.+)_", "_.", None)
    ]
    assert [len({*each}) for each in zip(*prints, strict=True)] == [3, 1]


@pytest.mark.parametrize(
    ("pattern", "words"),
    [
        ("(", "not a regular expression"),
        ("p1_", "finds no group in p2_0.png"),
        ("png", "No class has two groups"),
    ],
)
def test_a_useless_pattern_is_refused(root, data_dir, pattern, words):
    with refused(words):
        load(make_patients(root, [1, 2]), data_dir, group_pattern=pattern)


def test_a_users_dataset_names_its_groups():
    class Scans(list):
        groups = (7, 7, 8, 8)

    source = TorchSource.of(Scans((noise(number), number % 2) for number in range(4)), "it")
    assert sorted(each.groups.tolist() for each in hold_out(source, 0.5, 0)) == [["7", "7"], ["8", "8"]]
    with refused("names its groups already"):
        grouped_by_name(source, "p")
    with refused("no file names"):
        grouped_by_name(replace(source, groups=None), "p")
    with refused("not one for each image"):
        TorchSource.of(Scans([(noise(0), 0)]), "it")
