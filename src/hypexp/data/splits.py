"""Loads a run's training, validation and test images, as its settings describe them."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from hypexp import registry
from hypexp.config.data import DatasetSettings
from hypexp.config.identity import same_content, short_digest
from hypexp.console import log
from hypexp.data.finding import HELD_OUT, WHOLE_FOLDER, Found, find_images, find_test, mask_for_split
from hypexp.data.groups import groups_of
from hypexp.data.images.augment import Augmentation
from hypexp.data.images.pixels import ImageFormat
from hypexp.data.images.sources import DatasetSource, Source
from hypexp.data.interface import DataInfo, Images, Splits
from hypexp.data.loading.placement import Placement, too_big_for_device
from hypexp.data.overview import show_overview
from hypexp.data.readers.classes import absent_classes
from hypexp.data.readers.listing import first_few
from hypexp.data.subsets import cap, split_by_mask
from hypexp.errors import UserError

Record = dict[str, str | int]


def load_splits(
    settings: DatasetSettings,
    data_dir: Path,
    device: torch.device | str,
    with_test: bool = True,
    lazily: bool = False,
    overview: bool = False,
) -> Splits:
    """Load a run's images. `lazily` streams a set of any size, for a job that may need none of its pixels."""
    found = _find_capped(settings, data_dir)
    info, digests = _describe(settings, found)
    train, test = found.splits["train"], found.splits["test"]
    own_validation = [found.splits["validation"]] if "validation" in found.splits else []
    fraction, seed = settings.val_fraction, settings.split_seed
    held = mask_for_split("validation", train, fraction, seed) if fraction else None
    if overview:
        show_overview(found, held)
    placement = _placement(settings, info.image_format, device, *found.splits.values())
    placement = replace(placement, streamed=placement.streamed or lazily)

    wanted_test = [test] if with_test else []
    training, *others = placement.prepare(train, *own_validation, *wanted_test)
    before_hold_out, validation, validation_split = None, None, "none"
    if held is not None:
        before_hold_out = (placement.place(training), held) if placement.streamed else None
        training, validation = split_by_mask(training, held)
        validation_split = f"{fraction:g} of train{_by_group(train)}, split_seed {seed}"
    elif own_validation:
        validation, validation_split = others[0], f"own folder, {digests['validation']}"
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
    test, test_split, source = find_test(settings, data_dir, info)
    test, digest = _as_tested(test, test_split, settings, info)
    trained_on, _, tested_on = info.fingerprint.partition("-")
    if test_split == HELD_OUT and not same_content(digest, tested_on):
        raise UserError(
            f"The run's test images were held out of its data, and {settings.path} does not hold the same "
            "images, so a new split could test on training images.\nPoint dataset.path at an unchanged copy, "
            "at a folder whose test/ holds the class folders, or at a table whose split column says test."
        )
    if absent := absent_classes(test.labels, info.classes):
        log(f"There is no test image of {first_few(absent)}. The model still chooses among all its classes.")
    placement = _placement(settings, info.image_format, device, test)
    images = placement.place(placement.prepare(test)[0])
    record = _record(settings, source, f"{trained_on}-{digest}", test_split, placement, test)
    return images, record | {"data/class_count": len(info.classes)}


def describe_splits(settings: DatasetSettings, data_dir: Path) -> tuple[DataInfo, dict[str, str]]:
    """The info that `load_splits` gives, and the digest of each split that it reads. No image is decoded."""
    return _describe(settings, _find_capped(settings, data_dir))


def digest_of_test(settings: DatasetSettings, data_dir: Path, info: DataInfo) -> str:
    """Return the digest of the images that `load_test` reads."""
    test, origin, _ = find_test(settings, data_dir, info)
    return _as_tested(test, origin, settings, info)[1]


def _as_tested(
    test: DatasetSource, origin: str, settings: DatasetSettings, info: DataInfo
) -> tuple[DatasetSource, str]:
    """Return the images to test and their digest. dataset.limit applies only to the run's own."""
    capped = test if origin == WHOLE_FOLDER else _capped(test, settings)
    digest = _digest(capped, info.classes)
    if capped is test or same_content(digest, info.fingerprint.partition("-")[2]):
        return capped, digest
    return test, _digest(test, info.classes)


def _find_capped(settings: DatasetSettings, data_dir: Path) -> Found:
    found = find_images(settings, data_dir)
    return found._replace(splits={name: _capped(each, settings) for name, each in found.splits.items()})


def _describe(settings: DatasetSettings, found: Found) -> tuple[DataInfo, dict[str, str]]:
    assert settings.size and settings.channels and settings.mean and settings.std
    assert settings.resize and settings.interpolation
    digests = {name: _digest(each, found.classes) for name, each in found.splits.items()}
    if (groups := groups_of(found.splits["train"])) is not None:  # They decide the validation images.
        digests["train"] = short_digest(digests["train"], np.unique(groups, return_inverse=True)[1])
    info = DataInfo(
        name=settings.name,
        classes=found.classes,
        channels=settings.channels,
        size=settings.size,
        mean=tuple(settings.mean),
        std=tuple(settings.std),
        crop_fraction=settings.test_crop_fraction(),
        fingerprint=f"{digests['train']}-{digests['test']}",
        held_out=found.test_split == HELD_OUT,
        resize=settings.resize,
        interpolation=settings.interpolation,
        all_classes=() if found.classes == found.all_classes.names else found.all_classes.names,
    )
    return info, digests


def _by_group(source: Source) -> str:
    return "" if groups_of(source) is None else " by group"


def _capped(source: DatasetSource, settings: DatasetSettings) -> DatasetSource:
    return cap(source, settings.limit, settings.split_seed)


def _placement(
    settings: DatasetSettings, image_format: ImageFormat, device: torch.device | str, *sources: Source
) -> Placement:
    streamed = (
        registry.get("dataset", settings.name).traits["streamed"]
        or any(each.takes("picture") for each in settings.augmentations())
        or too_big_for_device(image_format, *sources)
    )
    return Placement(image_format, torch.device(device), streamed, settings.workers)


def _digest(source: DatasetSource, classes: tuple[str, ...]) -> str:
    return short_digest(source.digest(), *classes)


def _record(
    settings: DatasetSettings, source: str, fingerprint: str, split: str, placement: Placement, test: Source
) -> Record:
    if split == HELD_OUT:
        split = f"{settings.test_fraction:g} held out{_by_group(test)}, split_seed {settings.split_seed}"
    return {
        "data/source": source,
        "data/fingerprint": fingerprint,
        "data/storage": "streamed" if placement.streamed else "device",
        "data/test_split": split,
        "data/test_count": len(test.labels),
    }
