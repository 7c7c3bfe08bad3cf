"""Images that use only some of their 16 bits."""

import re

import numpy as np
import pytest
import torch
from PIL import ExifTags, Image

import hypexp
from hypexp.config.identity import result_settings
from hypexp.data.images.bit_depth import exact_pixels
from hypexp.data.images.image_files import open_image
from hypexp.data.images.pixels import ImageFormat
from hypexp.data.splits import load_test
from hypexp.errors import UserError
from hypexp.models.trained import open_trained_run
from hypexp.runs.migrate import migrate_config
from tests.cli import TINY, run_cli
from tests.data.helpers import contents, encode, load, noise, refused, write
from tests.data.test_image_files import grey_tiff, png


def make_scans(root, shift=4, format="PNG"):
    """Write a dim class and a bright one, and return the 8-bit pixels of the test images."""
    for split in ("train", "test"):
        greys = [noise((split, number), (8, 8)) // (4 if number < 3 else 1) for number in range(6)]
        for number, grey in enumerate(greys):
            content = encode(grey.astype(np.uint16) << shift, format)
            write(root / split / "ab"[number // 3] / f"{number}.{format.lower()}", content)
    return torch.tensor(np.stack(greys))[:, None]


@pytest.mark.parametrize(("bits", "format"), [(12, "PNG"), (12, "TIFF"), (8, "PNG"), (14, "PNG")])
def test_the_job_asks_and_the_advised_depth_keeps_relative_brightness(tmp_path, bits, format):
    expected = make_scans(tmp_path / "set", bits - 8, format)
    with pytest.raises(UserError, match="nearly black") as refusal:
        load(tmp_path / "set", tmp_path, channels=1)
    own, full = map(int, re.findall(r"dataset\.bit_depth=(\d+)", str(refusal.value)))
    assert own == bits
    for augment in ("none", "trivial_augment"):  # resident, and streamed
        splits = load(tmp_path / "set", tmp_path, channels=1, bit_depth=own, augment=augment)
        assert torch.equal(contents(splits.test)[0], expected)
    dark = contents(load(tmp_path / "set", tmp_path, channels=1, bit_depth=full).test)[0]
    assert torch.equal(dark.int(), expected.int() >> (16 - bits))


def test_the_advice_fits_the_brightest_image_of_any_split(tmp_path):
    make_scans(tmp_path / "set")
    bright = write(tmp_path / "set/test/b/bright.png", encode(np.full((8, 8), 5000, np.uint16)))
    with refused("5,000", "dataset.bit_depth=13"):
        load(tmp_path / "set", tmp_path)
    with refused(bright, "5,000", "dataset.bit_depth=13"):
        load(tmp_path / "set", tmp_path, bit_depth=12)
    assert len(load(tmp_path / "set", tmp_path, bit_depth=13).test) == 7


def test_images_that_fill_their_range_raise_no_question(tmp_path):
    expected = make_scans(tmp_path / "set", shift=8)
    assert torch.equal(contents(load(tmp_path / "set", tmp_path, channels=1).test)[0], expected)


def test_dark_colour_images_are_refused_since_they_cannot_be_scaled(tmp_path):
    for number in range(10):
        rows = [(row.astype(np.uint16) << 4).astype(">u2").tobytes() for row in noise(number)]
        write(tmp_path / "set" / "ab"[number % 2] / f"{number}.png", png(8, 8, 16, 2, rows))
    for options in ({}, {"bit_depth": 12}):
        with refused("16-bit colour", "with 8 bits"):
            load(tmp_path / "set", tmp_path, **options)
    assert len(load(tmp_path / "set", tmp_path, bit_depth=16).train) == 8


def test_scaled_images_are_upright_and_the_right_way_round(tmp_path):
    grey, exif = noise("grey", (8, 8)), Image.Exif()
    deep, exif[ExifTags.Base.Orientation] = grey.astype("<u2") << 4, 6
    centre = ImageFormat(8, 1, bit_depth=12).centre
    assert (centre(open_image(tmp_path, encode(deep, exif=exif)))[0] == np.rot90(grey, -1)).all()
    inverted = grey_tiff(np.full((6, 10), 160, "<u2").tobytes(), 16, 0)
    assert ImageFormat(1, 1, bit_depth=12).centre(open_image(tmp_path, inverted)).item() == 255 - 10
    assert (centre(open_image(tmp_path, encode(grey)))[0] == grey).all()


def test_dark_images_are_no_copies_of_each_other(tmp_path):
    one, other = (open_image(tmp_path, encode(noise(key, (8, 8)).astype(np.uint16))) for key in "ab")
    assert (np.asarray(one) == np.asarray(other)).all()
    assert (exact_pixels(one) != exact_pixels(other)).any()


def test_a_run_treats_new_images_as_it_did_in_training(tmp_path):
    expected = make_scans(tmp_path / "set")
    words = ["dataset=folder", f"dataset.path={tmp_path / 'set'}", "dataset.size=8", "dataset.channels=1"]
    assert run_cli("train", *words, "dataset.bit_depth=12", *TINY, folder=tmp_path / "run").code == 0
    run, model = open_trained_run(tmp_path / "run"), hypexp.load(tmp_path / "run")
    assert torch.equal(contents(load_test(run.config.dataset, tmp_path, "cpu", run.info)[0])[0], expected)
    files = sorted((tmp_path / "set" / "test").glob("*/*"))
    assert torch.equal(torch.stack([model.preprocess(Image.open(file)) for file in files]), expected / 255)
    assert run_cli("train", *words, f"init={tmp_path / 'run'}", *TINY, folder=tmp_path / "tuned").code == 0
    assert hypexp.load(tmp_path / "tuned").image_format.bit_depth == 12


def test_an_earlier_run_is_not_asked_and_equals_a_new_one():
    saved = {"model": {"name": "clipped_hnn"}, "dataset": {"name": "digits"}}
    migrated = migrate_config(saved)
    assert migrated["dataset"]["bit_depth"] == 16
    assert result_settings("train", migrated)["dataset.bit_depth"] is None
