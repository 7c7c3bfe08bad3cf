import numpy as np
import pytest
import torch
from PIL import Image
from scipy import stats
from torchvision.transforms import functional, v2

from hypexp.config.data import DatasetSettings
from hypexp.config.plain import from_plain
from hypexp.data.images.augment import Augmentation, RawBatch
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


def mixed(names, pixels, labels, **settings):
    dataset = from_plain(DatasetSettings, {"augment": names, **settings})
    return Augmentation(dataset, 5)(RawBatch(pixels, labels, torch.empty(len(pixels), 0)))


@pytest.mark.parametrize(("name", "theirs"), [("mixup", v2.MixUp), ("cutmix", v2.CutMix)])
@pytest.mark.parametrize("size", [7, 12])
def test_given_the_same_draws_mixing_is_torchvisions(name, theirs, size, monkeypatch):
    images, labels = torch.from_numpy(noise(name, (4, 3, size, size))), torch.tensor([0, 4, 4, 2])
    for share, row, column in ((0.3, 3, 4), (0.9, 0, 5), (0.001, 2, 2), (0.6, 6, 6)):
        # torchvision draws the share that an image keeps, then the box's column, then its row.
        shares = iter([share, 1 - share])
        centres = iter([torch.tensor([[row], [column]]), torch.tensor([column]), torch.tensor([row])])
        monkeypatch.setattr(torch.distributions.Beta, "sample", lambda *_, s=shares: torch.tensor(next(s)))
        monkeypatch.setattr(torch, "randint", lambda *_, c=centres, **__: next(c))
        torch.testing.assert_close(mixed(name, images, labels), theirs(num_classes=5)(images / 255, labels))


def test_mixups_share_follows_the_beta_distribution():
    images, labels = torch.zeros(2, 1, 1, 1, dtype=torch.uint8), torch.tensor([0, 1])
    augmentation = Augmentation(from_plain(DatasetSettings, {"augment": "mixup", "mixup_alpha": 0.4}), 2)
    shares = [augmentation(RawBatch(images, labels, torch.empty(2, 0)))[1][0, 1].item() for _ in range(300)]
    assert stats.kstest(shares, stats.beta(0.4, 0.4).cdf).pvalue > 0.01


@pytest.mark.parametrize("names", ["mixup_or_cutmix", ["mixup", "cutmix"]], ids=str)
def test_mixed_labels_tell_what_the_pixels_hold(names):
    """Each class is one shade, so an image's mean is its labels' mean shade."""
    shades, labels, blends = torch.tensor([0, 50, 100, 200, 255]), torch.tensor([3, 0, 4, 1]), 0
    images = shades[labels].byte().view(4, 1, 1, 1).expand(4, 1, 8, 8)
    for _ in range(40):
        pixels, probabilities = mixed(names, images, labels, mixup_alpha=5.0)
        torch.testing.assert_close(pixels.mean((1, 2, 3)), probabilities @ (shades / 255))
        blends += not torch.isin(pixels, shades / 255).all()
    assert 10 < blends < 30 if names == "mixup_or_cutmix" else blends == 40


@pytest.mark.parametrize("shape", [(9, 12), (9, 12, 3)], ids=["grey", "colour"])
def test_trivial_augment_follows_its_seed_and_keeps_the_size_and_mode(shape):
    picture, augmentation = Image.fromarray(noise(0, shape)), named("trivial_augment", 4)
    results = [augmentation.picture(picture, seed) for seed in [*range(60), 0]]
    assert {(each.size, each.mode) for each in results} == {(picture.size, picture.mode)}
    assert len({each.tobytes() for each in results}) > 30 and results[0] == results[-1]
