import numpy as np
import pytest
import torch
from PIL import Image
from torchvision.transforms import functional

from hypexp.data.augment import Augmentation
from hypexp.data.images import RawBatch
from hypexp.settings.data import DatasetSettings
from tests.data.helpers import noise

CPU = torch.device("cpu")


def named(name, size):
    return Augmentation(DatasetSettings(augment=name, size=size))


@pytest.mark.parametrize(
    ("name", "size", "channels", "padding", "flips"),
    [("crop_flip", 32, 3, 4, {0, 1}), ("shift", 28, 1, 2, {0}), ("crop_flip", 5, 3, 1, {0, 1})],
)
def test_it_is_torchvisions_pad_crop_and_flip(name, size, channels, padding, flips):
    images = torch.from_numpy(noise(name, (100, channels, size, size)))
    augmentation = named(name, size)
    draws = augmentation.draws(len(images), seed=0, epoch=1, device=CPU)
    assert [set(column.tolist()) for column in draws.T] == [set(range(2 * padding + 1))] * 2 + [flips]
    for image, ours, (top, left, flip) in zip(
        images, augmentation(RawBatch(images, None, draws))[0], draws.tolist(), strict=True
    ):
        crop = functional.crop(functional.pad(image, padding), top, left, size, size)
        assert torch.equal(ours, (functional.hflip(crop) if flip else crop) / 255)


@pytest.mark.parametrize("name", ["none", "imagenet"])
def test_without_shifts_it_only_scales_and_keeps_no_table(name):
    images, augmentation = torch.from_numpy(noise(0, (3, 1, 4, 4))), named(name, 4)
    draws = augmentation.draws(1_000_000, 0, 1, CPU)
    assert torch.equal(augmentation(RawBatch(images, None, draws[:3]))[0], images / 255)
    assert draws.untyped_storage().nbytes() < 100


def test_draws_follow_the_seed_and_the_epoch_alone():
    augmentation, state = named("crop_flip", 32), torch.get_rng_state()
    first = augmentation.draws(50, 1, 2, CPU)
    assert torch.equal(first, augmentation.draws(50, 1, 2, CPU))
    assert not any(torch.equal(first, augmentation.draws(50, *key, CPU)) for key in [(2, 1), (1, 3), (0, 2)])
    assert torch.equal(state, torch.get_rng_state())


def test_it_reads_no_value_on_the_host():
    """The meta device has no values, so anything that would break a CUDA graph fails on it."""
    augmentation = named("crop_flip", 8)
    images = torch.empty(5, 3, 8, 8, dtype=torch.uint8, device="meta")
    pixels, _ = augmentation(RawBatch(images, None, augmentation.draws(5, 0, 1, images.device)))
    assert (pixels.shape, pixels.dtype) == (images.shape, torch.float32)


def test_imagenets_crops_follow_their_seed_and_half_are_flipped():
    ramp, augmentation = (
        Image.fromarray(np.tile(np.arange(64, dtype=np.uint8), (64, 1))),
        named("imagenet", 4),
    )
    rows = [np.asarray(augmentation.picture(ramp, seed))[0] for seed in [*range(400), 0]]
    assert 160 < sum(row[0] > row[-1] for row in rows) < 240
    assert len({row.tobytes() for row in rows}) > 200 and (rows[0] == rows[-1]).all()
