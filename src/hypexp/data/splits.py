"""Settings in, a run's training, validation and test images out."""

from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import torch

from hypexp import registry
from hypexp.console import say
from hypexp.data.augment import Augmentation
from hypexp.data.cache import read_once
from hypexp.data.classes import Classes
from hypexp.data.images import DataInfo, Images, Splits
from hypexp.data.layout import layout_of
from hypexp.data.pixels import ImageFormat
from hypexp.data.placement import Placement, too_big_for_device
from hypexp.data.sources import DatasetSource, Source
from hypexp.data.subsets import cap, hold_out
from hypexp.errors import UserError
from hypexp.identity import digest_of
from hypexp.settings.data import DatasetSettings

Record = dict[str, str | int]

_HELD_OUT, WHOLE_FOLDER = "held out", "whole folder"


class _Found(NamedTuple):
    source: str
    classes: tuple[str, ...]
    train: DatasetSource
    test: DatasetSource
    test_split: str  # where the test images came from
    validation: DatasetSource | None = None


def load_splits(
    settings: DatasetSettings,
    data_dir: Path,
    device: torch.device | str,
    with_test: bool = True,
    lazily: bool = False,
) -> Splits:
    """`lazily` streams a set of any size, for a job that may need none of its pixels."""
    assert settings.size and settings.channels and settings.mean and settings.std
    assert settings.resize and settings.interpolation
    found = _find(settings, data_dir)
    train, test = _capped(found.train, settings), _capped(found.test, settings)
    own_validation = [_capped(found.validation, settings)] if found.validation else []
    crop_fraction = settings.crop_fraction or min(
        (part.traits["crop_fraction"] for part in settings.augmentations()), default=1.0
    )
    info = DataInfo(
        name=settings.name,
        classes=found.classes,
        channels=settings.channels,
        size=settings.size,
        mean=tuple(settings.mean),
        std=tuple(settings.std),
        crop_fraction=crop_fraction,
        fingerprint=f"{_digest(train, found.classes)}-{_digest(test, found.classes)}",
        held_out=found.test_split == _HELD_OUT,
        resize=settings.resize,
        interpolation=settings.interpolation,
    )
    placement = _placement(settings, info.image_format, device, train, test, *own_validation)
    placement = replace(placement, streamed=placement.streamed or lazily)

    training, *others = placement.prepare(train, *own_validation, *[test] * with_test)
    before_hold_out = placement.place(training) if placement.streamed and settings.val_fraction else None
    validation, validation_split = None, "none"
    if settings.val_fraction:
        training, validation = hold_out(training, settings.val_fraction, settings.split_seed)
        _require_some(validation, "validation")
        validation_split = f"{settings.val_fraction:g} of train, split_seed {settings.split_seed}"
    elif own_validation:
        validation = others[0]
        validation_split = f"own folder, {_digest(own_validation[0], found.classes)}"
    test_images = placement.place(others[-1]) if with_test else None

    record = _record(settings, found.source, info.fingerprint, found.test_split, placement, test)
    record |= {
        "data/class_count": len(found.classes),
        "data/train_count": len(training.labels),
        "data/val_split": validation_split,
        "data/val_count": len(validation.labels) if validation else 0,
    }
    validation_images = placement.place(validation) if validation else None
    training_images = placement.place(training, Augmentation(settings, len(found.classes)))
    return Splits(info, training_images, validation_images, test_images, record, before_hold_out)


def load_test(
    settings: DatasetSettings, data_dir: Path, device: torch.device | str, info: DataInfo
) -> tuple[Images, Record]:
    """A saved run's test images, from its own data or from another copy. No training image is opened."""
    test, test_split, source = _find_test(settings, data_dir, info)
    test, digest = _as_tested(test, test_split, settings, info)
    trained_on, _, tested_on = info.fingerprint.partition("-")
    if test_split == _HELD_OUT and digest != tested_on:
        raise UserError(
            f"The run's test images were held out of its folder, and {settings.path} does not hold the same "
            "images, so a new split could test on training images.\nPoint dataset.path at an unchanged copy, "
            "or at a folder whose test/ holds the class folders to evaluate."
        )
    placement = _placement(settings, info.image_format, device, test)
    images = placement.place(placement.prepare(test)[0])
    record = _record(settings, source, f"{trained_on}-{digest}", test_split, placement, test)
    return images, record | {"data/class_count": len(info.classes)}


def split_digests(settings: DatasetSettings, data_dir: Path) -> dict[str, str]:
    """The digest of each split that `load_splits` reads. No image is decoded."""
    found = _find(settings, data_dir)
    splits = {"train": found.train, "validation": found.validation, "test": found.test}
    return {name: _digest(_capped(each, settings), found.classes) for name, each in splits.items() if each}


def digest_of_test(settings: DatasetSettings, data_dir: Path, info: DataInfo) -> str:
    """The digest of the images that `load_test` reads."""
    test, origin, _ = _find_test(settings, data_dir, info)
    return _as_tested(test, origin, settings, info)[1]


def _as_tested(
    test: DatasetSource, origin: str, settings: DatasetSettings, info: DataInfo
) -> tuple[DatasetSource, str]:
    """The run's dataset.limit picks its own test images again. Other images are all taken."""
    capped = test if origin == WHOLE_FOLDER else _capped(test, settings)
    digest = _digest(capped, info.classes)
    if capped is test or info.fingerprint.endswith(digest):
        return capped, digest
    return test, _digest(test, info.classes)


@read_once
def _find(settings: DatasetSettings, data_dir: Path) -> _Found:
    layout = layout_of(settings, data_dir)
    training, classes, splits = layout.training_split(), layout.classes(), layout.splits
    if "test" not in splits:
        train, test = _make_test_split(training.read(classes), settings)
        say(f"{layout.place} has no test split, so {len(test.labels):,} of its images are held out as one.")
        return _Found(layout.source, classes.names, train, test, _HELD_OUT)
    # The small splits first: their mistakes should not wait for the training set's index.
    test = splits["test"].read(classes)
    validation = splits["val"].read(classes) if "val" in splits and not settings.val_fraction else None
    return _Found(
        layout.source, classes.names, training.read(classes), test, splits["test"].origin, validation
    )


@read_once
def _find_test(settings: DatasetSettings, data_dir: Path, info: DataInfo) -> tuple[DatasetSource, str, str]:
    """The images, their split and their source."""
    layout, published = (
        layout_of(settings, data_dir),
        registry.get("dataset", settings.name).traits["classes"],
    )
    classes = Classes(info.classes, settings.name if published else "the run", bool(published))
    splits = layout.splits
    if "test" in splits:
        return splits["test"].read(classes), splits["test"].origin, layout.source
    if "train" in splits and not info.held_out:
        raise UserError(
            f"{layout.place} has no test or val folder. Point dataset.path at a copy that has one."
        )
    source = layout.training_split().read(classes)
    if info.held_out:
        return _make_test_split(source, settings)[1], _HELD_OUT, layout.source
    say(f"{layout.place} has no splits, so all its {len(source.labels):,} images are taken as test images.")
    return source, WHOLE_FOLDER, layout.source


def _make_test_split(source: DatasetSource, settings: DatasetSettings) -> tuple[DatasetSource, DatasetSource]:
    train, test = hold_out(source, settings.test_fraction, settings.split_seed)
    _require_some(test, "test")
    return train, test


def _require_some(held: Source, split: str) -> None:
    if not len(held.labels):
        raise UserError(
            f"No class has two images to train on, so none can be held out for {split}. "
            "Add images, or raise dataset.limit if it is set."
        )


def _capped(source: DatasetSource, settings: DatasetSettings) -> DatasetSource:
    return cap(source, settings.limit, settings.split_seed)


def _placement(
    settings: DatasetSettings, image_format: ImageFormat, device: torch.device | str, *sources: Source
) -> Placement:
    streamed = (
        registry.get("dataset", settings.name).traits["streamed"]
        or any(part.takes("picture") for part in settings.augmentations())
        or too_big_for_device(image_format, *sources)
    )
    return Placement(image_format, torch.device(device), streamed, settings.workers)


def _digest(source: DatasetSource, classes: tuple[str, ...]) -> str:
    return digest_of(source.digest(), *classes)[:10]


def _record(
    settings: DatasetSettings, source: str, fingerprint: str, split: str, placement: Placement, test: Source
) -> Record:
    if split == _HELD_OUT:
        split = f"{settings.test_fraction:g} held out, split_seed {settings.split_seed}"
    return {
        "data/source": source,
        "data/fingerprint": fingerprint,
        "data/storage": "streamed" if placement.streamed else "device",
        "data/test_split": split,
        "data/test_count": len(test.labels),
    }
