"""A loaded run's class names, and the pixels that it makes of a new image."""

from pathlib import Path

import pytest
import torch
from PIL import ExifTags, Image

import hypexp
from hypexp.data.readers.torch_source import picture_and_label
from hypexp.data.splits import load_test
from hypexp.models.trained import open_trained_run
from tests.cli import TINY, run_cli
from tests.data.helpers import make_classes, noise


@pytest.mark.parametrize(
    "settings",
    ["dataset.crop_fraction=0.8", "dataset.resize=stretch dataset.channels=1 dataset.interpolation=bicubic"],
)
def test_preprocess_gives_the_very_pixels_of_the_test_images(settings, tmp_path):
    for split in ("train", "test"):
        make_classes(tmp_path / "set" / split, ("0007", "été"), count=1, key=split)
    folder = tmp_path / "set" / "test" / "0007"
    turned = Image.Exif()
    turned[ExifTags.Base.Orientation] = 6
    Image.fromarray(noise("a", (20, 31, 3))).save(folder / "turned.jpg", exif=turned)
    Image.fromarray(noise("e", (20, 31))).save(folder / "turned.tif", exif=turned)
    Image.fromarray(noise("b", (31, 20, 4))).save(folder / "transparent.png")
    Image.fromarray(noise("c", (9, 14)).astype("uint16") * 257).save(folder / "deep.png")
    Image.fromarray(noise("d", (12, 12, 3))).quantize().save(folder / "palette.gif")
    words = ["dataset=folder", f"dataset.path={tmp_path / 'set'}", "dataset.size=8", *settings.split()]
    assert run_cli("train", *words, *TINY, folder=tmp_path / "run").code == 0

    run, model = open_trained_run(tmp_path / "run"), hypexp.load(tmp_path / "run")
    tested, _ = next(load_test(run.config.dataset, tmp_path, "cpu", run.info)[0].batches(100))
    files = sorted((tmp_path / "set" / "test").glob("*/*"))
    assert torch.equal(torch.stack([model.preprocess(Image.open(file)) for file in files]), tested)
    assert model.classes == ("0007", "été")
    from_plugin, _ = picture_and_label([(Image.open(folder / "turned.jpg"), 0)], 0, "a user's Dataset")
    assert from_plugin.size == (20, 31)


def test_a_run_of_format_1_has_classes_and_preprocesses():
    model = hypexp.load(Path(__file__).parent / "saved" / "format1" / "poincare_resnet")
    assert model.classes == tuple("0123456789")
    pixels = model.double().preprocess(Image.new("RGB", (40, 30), (51, 51, 51)))
    torch.testing.assert_close(pixels, torch.full((1, 8, 8), 0.2, dtype=torch.float64))
    with pytest.raises(ValueError, match=r"Image\.open"):
        model.preprocess("photo.jpg")
