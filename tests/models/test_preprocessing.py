"""Pretrained weights get the input that their own code would give them."""

import shlex
from dataclasses import replace

import numpy as np
import pytest
import timm
import torch
import yaml
from PIL import Image, ImageOps
from safetensors.torch import save_file
from torchvision import transforms

import hypexp
from hypexp.config.pretrained import UnknownPreprocessing
from hypexp.data.images.pixels import ImageFormat
from hypexp.models import reuse
from hypexp.models.backbones.probing import settings_like
from hypexp.runs.folder import RunFolder, find_runs
from tests.cli import TINY, run_cli
from tests.data.helpers import noise

MEAN, STD = [0.1, 0.2, 0.3], [0.4, 0.5, 0.6]
TIMM = ("backbone=timm/test_resnet", "recipe=frozen", "dataset.workers=0", *TINY)
OWN = ImageFormat(24, 3, 24 / 26, "crop", "bicubic")
PICTURE = Image.fromarray(noise(0, (45, 70, 3)))


@pytest.fixture
def weights(tmp_path, monkeypatch):
    """Gives timm's test_resnet weights in a file. Calling it changes their preprocessing."""
    save_file(timm.create_model("test_resnet").state_dict(), tmp_path / "weights.safetensors")
    own = {"input_size": (3, 24, 24), "crop_pct": 0.9, "interpolation": "bicubic", "mean": MEAN, "std": STD}
    source = replace(timm.models.get_pretrained_cfg("test_resnet"), **own)
    source.file = str(tmp_path / "weights.safetensors")
    monkeypatch.setattr(reuse, "_loaded", {})

    def declare(**changes):
        declared = replace(source, **changes)
        monkeypatch.setitem(timm.models._registry._model_pretrained_cfgs, "test_resnet", declared)
        return timm.data.create_transform(**timm.data.resolve_data_config(pretrained_cfg=declared.to_dict()))

    declare()
    return declare


def trained(folder, *words):
    job = run_cli("train", *words, folder=folder)
    assert job.code == 0, job.out
    return hypexp.load(folder), job.out


@pytest.fixture
def photos(tmp_path):
    for number in range(20):
        (folder := tmp_path / "photos" / "ab"[number % 2]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(noise(number, (30, 41, 3))).save(folder / f"{number}.png")
    return "dataset=folder", f"dataset.path={tmp_path / 'photos'}"


@pytest.mark.parametrize("changes", [{}, {"crop_mode": "squash", "interpolation": "bilinear"}])
@pytest.mark.parametrize("data", ["digits", "photos", "augmented"])
def test_timms_weights_get_the_pixels_of_timms_transform(data, changes, weights, photos, tmp_path):
    transform = weights(**changes)
    words = {"digits": (), "photos": photos, "augmented": (*photos, "dataset.augment=imagenet")}[data]
    model, out = trained(tmp_path / "run", *TIMM, *words)
    expected = transform(PICTURE) * model.std + model.mean
    assert (model.preprocess(PICTURE) - expected).abs().max() < 2.01 / 255
    torch.testing.assert_close([model.mean.flatten().tolist(), model.std.flatten().tolist()], [MEAN, STD])
    assert "Input: 3 × 24 × 24" in out and "from the weights of timm/test_resnet.\n" in out


def test_a_setting_replaces_only_itself(weights, tmp_path):
    model, out = trained(tmp_path / "run", *TIMM, "dataset.size=16", "dataset.mean=[0.5]")
    assert model.image_format == replace(OWN, size=16)
    dataset = RunFolder(tmp_path / "run").config["dataset"]
    assert (dataset["mean"], dataset["std"]) == ([0.5] * 3, STD)
    assert "with your dataset.size in place of their 24, dataset.mean in place" in out


def test_without_the_weights_the_data_set_decides(tmp_path):
    model, _ = trained(tmp_path / "run", "backbone=timm/test_resnet", "model.pretrained=false", *TINY)
    assert model.image_format == ImageFormat(8, 1)


def test_a_transform_that_pads_is_refused_with_a_remedy_that_works(weights, tmp_path):
    weights(crop_mode="border")
    refused = run_cli("train", *TIMM, "dataset.size=24", folder=tmp_path / "refused")
    refused.assert_refused("cannot prepare images as timm/test_resnet expects", "dataset.resize=crop")
    remedy = shlex.split(refused.out.rpartition(" add ")[2])
    model, _ = trained(tmp_path / "run", *TIMM, "dataset.size=24", *remedy)
    torch.testing.assert_close(model.std.flatten().tolist(), STD)


def test_a_run_without_a_crop_of_its_own_keeps_its_input(weights, tmp_path):
    """As the first release saved them: the data set's format, and none of the later keys."""
    run, plain = tmp_path / "run", ImageFormat(8, 1)
    words = ("dataset.size=8", "dataset.channels=1", "dataset.interpolation=bilinear")
    model, _ = trained(run, *TIMM, *words, "dataset.crop_fraction=null")
    content = torch.load(run / "checkpoint.pt")
    assert content["config"]["dataset"]["crop_fraction"] is None
    for key in ("bgr", "token_pooling", "allow_random"):
        del content["config"]["model"][key]
    torch.save(content, run / "checkpoint.pt")
    (run / "config.yaml").write_text(yaml.safe_dump(content["config"]))

    pixels = torch.rand(2, 1, 8, 8)
    assert hypexp.load(run).image_format == plain and torch.equal(hypexp.load(run)(pixels), model(pixels))
    assert trained(tmp_path / "tuned", f"init={run}", *TINY)[0].image_format == plain


def test_init_keeps_a_crop_that_came_from_the_augmentation(tmp_path):
    model, _ = trained(tmp_path / "run", *TINY, "dataset.augment=imagenet", "dataset.workers=0")
    tuned, _ = trained(tmp_path / "tuned", f"init={tmp_path / 'run'}", *TINY)
    assert tuned.image_format == model.image_format == ImageFormat(8, 1, 0.875)


@pytest.mark.slow
def test_a_comparisons_jobs_get_the_weights_input_and_keep_it_when_seeds_are_added(weights, tmp_path):
    words = (*TIMM, "trials=1", "seeds=2", "folds=0", "models=[euclidean,clipped_hnn]")
    first = run_cli("compare", *words, folder=tmp_path / "run")
    assert first.code == 0 and "Input: 3 × 24 × 24" in first.out, first.out
    weights(input_size=(3, 32, 32), crop_pct=1.0)
    more = run_cli("compare", f"resume={tmp_path / 'run'}", "seeds=3")
    assert more.code == 0, more.out
    formats = [hypexp.load(run.path).image_format for run in find_runs([tmp_path / "run" / "seeds"])]
    assert formats == [OWN] * 6


def processor(*steps, after=lambda pixels: pixels):
    return transforms.Compose([*steps, transforms.ToTensor(), after])


@pytest.mark.parametrize("interpolation", ["nearest", "bilinear", "bicubic", "lanczos"])
@pytest.mark.parametrize(("resize", "side"), [("crop", 35), ("stretch", (35, 35))])
def test_probing_finds_the_geometry_the_normalisation_and_the_channel_order(resize, side, interpolation):
    steps = transforms.Resize(side, transforms.InterpolationMode(interpolation)), transforms.CenterCrop(32)
    normalise = transforms.Normalize(MEAN, STD)
    found = settings_like(processor(*steps, after=lambda pixels: normalise(pixels).flip(0)), 3, [])
    assert found == {
        "channels": 3, "mean": MEAN, "std": STD, "model.bgr": True,
        "size": 32, "crop_fraction": 32 / 35, "resize": resize, "interpolation": interpolation,
    }  # fmt: skip


SQUARE = transforms.Resize((32, 32))
UNKNOWN = {
    "no crop": processor(transforms.Resize(32)),
    "no resize": processor(transforms.CenterCrop(32)),
    "oblong": processor(transforms.Resize((32, 24))),
    "letterbox": processor(lambda picture: ImageOps.pad(picture, (32, 32))),
    "corner": processor(transforms.Resize(40), lambda picture: picture.crop((0, 0, 32, 32))),
    "mirror": processor(SQUARE, ImageOps.mirror),
    "upside down": processor(SQUARE, ImageOps.flip),
    "grey": processor(SQUARE, transforms.Grayscale(3)),
    "gamma": processor(SQUARE, after=torch.sqrt),
    "own mean": processor(SQUARE, after=lambda pixels: pixels - pixels.mean()),
    "patches": processor(SQUARE, after=lambda pixels: pixels.view(16, -1)),
    "failure": lambda picture: np.reshape(picture, 7),
}


@pytest.mark.parametrize("name", UNKNOWN)
def test_probing_notices_any_other_step(name):
    with pytest.raises(UnknownPreprocessing):
        settings_like(UNKNOWN[name], 3, [])
