"""Settings in, a run's training, validation and test images out."""

from dataclasses import dataclass
from pathlib import Path

import torch

from hypexp.console import say
from hypexp.data.cache import read_once
from hypexp.data.classes import class_names, read_split
from hypexp.data.folders import find_splits, require_folder, unwrapped
from hypexp.data.images import DataInfo, Images, Splits
from hypexp.data.named import NAMED_SETS
from hypexp.data.pixels import View
from hypexp.data.placement import Placement, too_big_for_device
from hypexp.data.sources import DatasetSource, Source, digest_of
from hypexp.data.subsets import cap, hold_out
from hypexp.errors import UserError
from hypexp.settings.data import DatasetSettings

Record = dict[str, str | int]

IMAGENET_CROP_FRACTION = 224 / 256
_STANDARD, _HELD_OUT, WHOLE_FOLDER = "standard", "held out", "whole folder"


@dataclass(frozen=True)
class _Found:
    classes: tuple[str, ...]
    train: DatasetSource
    test: DatasetSource
    test_split: str  # where the test images came from
    validation: DatasetSource | None = None


def load_splits(settings: DatasetSettings, data_dir: Path, device: torch.device | str) -> Splits:
    assert settings.size and settings.channels and settings.mean and settings.std and settings.augment
    found = _find(settings, data_dir)
    train, test = _capped(found.train, settings), _capped(found.test, settings)
    own_validation = [_capped(found.validation, settings)] if found.validation else []
    crop_fraction = IMAGENET_CROP_FRACTION if settings.augment == "imagenet" else 1.0
    view = View(settings.size, settings.channels, crop_fraction)
    placement = _placement(settings, view, device, train, test, *own_validation)

    training, testing, *validating = placement.prepare(train, test, *own_validation)
    validation, validation_split = None, "none"
    if settings.val_fraction:
        training, validation = hold_out(training, settings.val_fraction, settings.split_seed)
        _require_some(validation, "validation")
        validation_split = f"{settings.val_fraction:g} of train, split_seed {settings.split_seed}"
    elif own_validation:
        validation = validating[0]
        validation_split = f"own folder, {_digest(own_validation[0], found.classes)}"
    test_images = placement.place(testing)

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
    )
    record = _record(settings, data_dir, info.fingerprint, found.test_split, placement, test_images)
    record |= {
        "data/class_count": len(found.classes),
        "data/train_count": len(training.labels),
        "data/val_split": validation_split,
        "data/val_count": len(validation.labels) if validation else 0,
    }
    validation_images = placement.place(validation) if validation else None
    return Splits(info, placement.place(training, settings.augment), validation_images, test_images, record)


def load_test(
    settings: DatasetSettings, data_dir: Path, device: torch.device | str, info: DataInfo
) -> tuple[Images, Record]:
    """A saved run's test images, from its own data or from another copy. No training image is opened."""
    test, test_split = _find_test(settings, data_dir, info)
    test, digest = _as_tested(test, settings, info)
    trained_on, _, tested_on = info.fingerprint.partition("-")
    if test_split == _HELD_OUT and digest != tested_on:
        raise UserError(
            f"The run's test images were held out of its folder, and {settings.path} does not hold the same "
            "images, so a new split could test on training images.\nPoint dataset.path at an unchanged copy, "
            "or at a folder whose test/ holds the class folders to evaluate."
        )
    placement = _placement(settings, View(info.size, info.channels, info.crop_fraction), device, test)
    images = placement.place(placement.prepare(test)[0])
    record = _record(settings, data_dir, f"{trained_on}-{digest}", test_split, placement, images)
    return images, record | {"data/class_count": len(info.classes)}


def split_digests(settings: DatasetSettings, data_dir: Path) -> dict[str, str]:
    """The digest of each split that `load_splits` reads. No image is decoded."""
    found = _find(settings, data_dir)
    splits = {"train": found.train, "validation": found.validation, "test": found.test}
    return {name: _digest(_capped(each, settings), found.classes) for name, each in splits.items() if each}


def digest_of_test(settings: DatasetSettings, data_dir: Path, info: DataInfo) -> str:
    """The digest of the images that `load_test` reads."""
    return _as_tested(_find_test(settings, data_dir, info)[0], settings, info)[1]


def _as_tested(test: DatasetSource, settings: DatasetSettings, info: DataInfo) -> tuple[DatasetSource, str]:
    """The run's dataset.limit picks its own test images again. Other images are all taken."""
    capped = _capped(test, settings)
    digest = _digest(capped, info.classes)
    if capped is test or info.fingerprint.endswith(digest):
        return capped, digest
    return test, _digest(test, info.classes)


@read_once
def _find(settings: DatasetSettings, data_dir: Path) -> _Found:
    named = NAMED_SETS.get(settings.name)
    if named and not settings.path:
        return _Found(named.classes, named.read(data_dir, True), named.read(data_dir, False), _STANDARD)
    root, splits = _layout(settings, data_dir)
    if splits and "train" not in splits:
        raise UserError(
            f"{root} has no train folder. Put the training images' class folders in {root / 'train'}."
        )
    train_folder = unwrapped(splits["train"]) if splits else root
    classes = named.classes if named else class_names(train_folder)

    def read(folder: Path) -> DatasetSource:
        return read_split(folder, classes, settings.name if named else str(train_folder), data_dir)

    if "test" not in splits:
        train, test = _make_test_split(read(train_folder), settings)
        say(f"{root} has no test split, so {len(test.labels):,} of its images are held out as one.")
        return _Found(classes, train, test, _HELD_OUT)
    # The small splits first: their mistakes should not wait for the training set's index.
    test = read(unwrapped(splits["test"]))
    validation = read(unwrapped(splits["val"])) if "val" in splits and not settings.val_fraction else None
    return _Found(classes, read(train_folder), test, f"{splits['test'].name}/", validation)


@read_once
def _find_test(settings: DatasetSettings, data_dir: Path, info: DataInfo) -> tuple[DatasetSource, str]:
    named = NAMED_SETS.get(settings.name)
    if named and not settings.path:
        return named.read(data_dir, False), _STANDARD
    root, splits = _layout(settings, data_dir)
    folder = splits.get("test") or splits.get("train") or root
    if folder == splits.get("train") and not info.held_out:
        raise UserError(f"{root} has no test or val folder. Point dataset.path at a copy that has one.")
    source = read_split(unwrapped(folder), info.classes, settings.name if named else "the run", data_dir)
    if "test" in splits:
        return source, f"{folder.name}/"
    if info.held_out:
        return _make_test_split(source, settings)[1], _HELD_OUT
    say(f"{root} has no splits, so all its {len(source.labels):,} images are taken as test images.")
    return source, WHOLE_FOLDER


def _layout(settings: DatasetSettings, data_dir: Path) -> tuple[Path, dict[str, Path]]:
    """The data set's folder and its splits, with val standing in for a missing test."""
    root = _root(settings, data_dir)
    if not settings.path and not root.is_dir():
        raise UserError(
            f"ImageNet cannot be downloaded. Put its train/ and val/ folders, each with a folder for every "
            f"class, in {root}, or say where they are with dataset.path=FOLDER."
        )
    require_folder(root, "dataset.path")
    root = unwrapped(root)
    splits = find_splits(root)
    # ImageNet's own test images have no labels.
    if "val" in splits and ("test" not in splits or settings.name == "imagenet"):
        splits["test"] = splits.pop("val")
    return root, splits


def _root(settings: DatasetSettings, data_dir: Path) -> Path:
    if settings.path:
        return Path(settings.path)
    # torchvision's ImageNet keeps train/ and val/ in the root that it is given.
    return data_dir if (data_dir / "train" / "n01440764").is_dir() else data_dir / "imagenet"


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
    settings: DatasetSettings, view: View, device: torch.device | str, *sources: Source
) -> Placement:
    streamed = "imagenet" in (settings.name, settings.augment) or too_big_for_device(view, *sources)
    return Placement(view, torch.device(device), streamed, settings.workers)


def _digest(source: DatasetSource, classes: tuple[str, ...]) -> str:
    return digest_of(source.digest(), *classes)[:10]


def _record(
    settings: DatasetSettings,
    data_dir: Path,
    fingerprint: str,
    split: str,
    placement: Placement,
    test: Images,
) -> Record:
    if settings.name not in NAMED_SETS:
        source = f"{settings.name} at {_root(settings, data_dir)}"
    else:
        source = f"copy of {settings.name} at {settings.path}" if settings.path else settings.name
    if split == _HELD_OUT:
        split = f"{settings.test_fraction:g} held out, split_seed {settings.split_seed}"
    return {
        "data/source": source,
        "data/fingerprint": fingerprint,
        "data/storage": "streamed" if placement.streamed else "device",
        "data/test_split": split,
        "data/test_count": len(test),
    }
