from dataclasses import replace

import numpy as np
import pytest
import torch
from torchvision.datasets import DTD, Places365

from hypexp import registry
from hypexp.config.data import training_sets
from hypexp.config.ood import OodSettings, ood_sets
from hypexp.data.datasets import ood_archives
from hypexp.data.datasets.ood_archives import ARCHIVES
from hypexp.data.images.sources import ArraySource
from hypexp.data.interface import DataInfo
from hypexp.data.loading.streaming import StreamedImages
from hypexp.evaluation.ood.sets import OodSets
from tests.data import helpers
from tests.data.helpers import as_set, assert_same_images, contents, encode, noise, refused, write

DRAWN_SETS = ["letters", "photo_patches", "gaussian", "uniform"]
COLOUR = DataInfo("folder", ("a", "b"), 3, 16, (0.5,) * 3, (0.5,) * 3)
GREY = replace(COLOUR, channels=1, size=8)
# Where the published archives keep their images.
ARCHIVE_FOLDERS = {
    "textures": "dtd/images/banded",
    "places365": "val_256",
    "lsun_crop": "LSUN/test",
    "lsun_resize": "LSUN_resize/LSUN_resize",
    "isun": "iSUN/iSUN_patches",
}


def named_set(name, info, data_dir, seed=0, limit=0):
    return OodSets(OodSettings("default", name, limit=limit), info, data_dir, seed, 0).load(name, "cpu")


def folder_set(folder, info, data_dir, seed=0, limit=0):
    return OodSets(OodSettings("folder", path=folder, limit=limit), info, data_dir, seed, 0).load(
        folder.name, "cpu"
    )


def test_every_usual_set_exists_and_none_is_the_training_set():
    usual = {name: set(registry.get("dataset", name).traits["ood_sets"]) for name in training_sets()}
    for name, sets in usual.items():
        assert set() < sets <= set(ood_sets()) - {name}
    assert usual["digits"] | usual["folder"] <= set(DRAWN_SETS)


def test_addresses_and_checksums_are_torchvisions():
    textures, places = ARCHIVES["textures"][0], ARCHIVES["places365"][0]
    assert (textures.url, textures.md5) == (DTD._URL, DTD._MD5)
    filename, md5 = Places365._IMAGES_META["val", True]
    assert (places.url, places.md5) == (Places365._BASE_URL + filename, md5)


@pytest.mark.parametrize("name", ARCHIVE_FOLDERS)
def test_an_archived_set_is_downloaded_once_or_named(server, data_dir, monkeypatch, name):
    images = {f"{ARCHIVE_FOLDERS[name]}/{n}.jpg": encode(noise(n, (30, 40, 3)), "JPEG") for n in range(3)}
    filename = ARCHIVES[name][0].filename
    offered = server.offer(filename, helpers.tar_of(images))
    monkeypatch.setitem(ARCHIVES, name, (offered, *ARCHIVES[name][1:]))
    archive = server.files.pop(filename)
    with refused(f"OOD set {name}", offered.url, data_dir):
        named_set(name, GREY, data_dir)
    server.files[filename] = archive
    assert contents(named_set(name, GREY, data_dir))[0].shape == (3, 1, 8, 8)
    assert contents(named_set(name, COLOUR, data_dir))[0].shape == (3, 3, 16, 16)
    assert len(server.requests) == 2


def test_a_set_unpacked_by_hand_needs_no_archive_but_must_hold_images(data_dir):
    (data_dir / "iSUN").mkdir(parents=True)
    with refused("OOD set isun", "no images", data_dir / "iSUN"):
        named_set("isun", GREY, data_dir)
    assert len(named_set("isun", GREY, helpers.make_classes(data_dir / "iSUN").parent)) == 10


def test_a_set_of_arrays_gets_the_runs_size_and_channels(data_dir, monkeypatch):
    red = np.zeros((2, 3, 32, 32), np.uint8)
    red[:, 0] = 255
    monkeypatch.setattr(ood_archives, "images_below", lambda *_: ArraySource(red, np.zeros(2, np.int64)))
    (data_dir / "iSUN").mkdir(parents=True)
    assert torch.equal(contents(named_set("isun", GREY, data_dir))[0], torch.full((2, 1, 8, 8), 76).byte())


def test_an_unknown_set_lists_the_choices(data_dir):
    with refused("isnu", "isun"):
        named_set("isnu", GREY, data_dir)


@pytest.mark.parametrize("name", DRAWN_SETS)
@pytest.mark.parametrize("info", [GREY, COLOUR], ids=["grey", "colour"])
def test_a_drawn_set_is_seeded_varied_and_needs_no_file(data_dir, name, info):
    images = named_set(name, info, data_dir, limit=30)
    pixels, _ = contents(images)
    assert pixels.shape == (30, info.channels, info.size, info.size) and len(as_set(images)) == 30
    assert pixels.max() > 200 and pixels.min() < 50 and not data_dir.exists()
    assert_same_images(named_set(name, info, data_dir, limit=30), images)
    assert as_set(named_set(name, info, data_dir, seed=1, limit=30)) != as_set(images)


# A normal of deviation 0.25, clipped at two deviations, keeps 0.25 × 0.9594.
@pytest.mark.parametrize(("name", "std"), [("uniform", 12**-0.5), ("gaussian", 0.2399)])
def test_noise_has_its_distribution_even_where_test_images_are_cropped(data_dir, name, std):
    pixels = contents(named_set(name, replace(COLOUR, crop_fraction=0.875), data_dir, limit=100))[0] / 255
    assert (pixels.mean().item(), pixels.std().item()) == pytest.approx((0.5, std), abs=0.004)


def test_a_flat_folder_and_a_nested_one_give_the_same_images(root, tmp_path, data_dir):
    for number, nest in enumerate(["", "a", "a/b/c", "train/d"]):
        write(tmp_path / "flat" / f"{number}.png", encode(noise(number)))
        write(root / nest / f"{number}.png", encode(noise(number)))
    write(root / "__MACOSX/a/._1.png", b"?")
    assert_same_images(folder_set(root, GREY, data_dir), folder_set(tmp_path / "flat", GREY, data_dir))


@pytest.mark.parametrize("name", ["folder", "imagenet"])
def test_ood_images_are_prepared_exactly_as_test_images(root, data_dir, name):
    splits = helpers.load(helpers.make_splits(root), data_dir, name, size=7, channels=1)
    images = folder_set(root / "test", splits.info, data_dir)
    assert torch.equal(contents(images)[0], contents(splits.test)[0])
    assert isinstance(images, StreamedImages) == (name == "imagenet")


def test_limit_takes_a_seeded_subset(root, data_dir):
    whole = as_set(folder_set(helpers.make_classes(root), GREY, data_dir))
    first, again, other = (as_set(folder_set(root, GREY, data_dir, seed, limit=4)) for seed in (0, 0, 1))
    assert len(first) == 4 and other != first == again < whole


def test_a_folder_that_is_missing_empty_or_corrupt_is_named(root, data_dir):
    with refused(root, "ood.path"):
        folder_set(root, GREY, data_dir)
    root.mkdir()
    with refused(root, "no images"):
        folder_set(root, GREY, data_dir)
    with refused(write(root / "a/bad.jpg", b"?")):
        folder_set(root, GREY, data_dir)
