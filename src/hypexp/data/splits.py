"""Loads a run's training, validation and test images, as its settings describe them."""

from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from hypexp.config.data import DatasetSettings
from hypexp.console import log
from hypexp.data.images.augment import Augmentation
from hypexp.data.images.pixels import ImageFormat
from hypexp.data.images.sources import Source, joined
from hypexp.data.interface import NO_HASHES, DataInfo, History, Images, Pool, Splits
from hypexp.data.leaks import history_of
from hypexp.data.loading.dark_images import refuse_dark_images
from hypexp.data.loading.placement import Placement, image_format_of, is_streamed
from hypexp.data.overview import show_leaks, show_overview
from hypexp.data.readers.classes import absent_classes
from hypexp.data.readers.listing import first_few
from hypexp.data.splitting import HELD_OUT, Partition, partition, partition_of_run, without_new_groups

Record = dict[str, str | int]


def load_splits(
    settings: DatasetSettings,
    data_dir: Path,
    device: torch.device | str,
    with_test: bool = True,
    lazily: bool = False,
    overview: bool = False,
    seen: np.ndarray = NO_HASHES,
) -> Splits:
    """Load a run's images. `lazily` streams a set of any size, for a job that may need none of its pixels.

    `seen` has the hashes of the images and groups that the starting weights trained on. None is held out.
    """
    found = partition(settings, data_dir, seen, lazily)
    manifest, info = found.manifest, _describe(settings, found)
    if overview:
        show_overview(found, settings.folds)
    # The pool is decoded and cached as one, so that jobs with other draws from it share that work.
    in_pool = (manifest.rows["origin"] == "train").to_numpy()
    pool = manifest.take(in_pool if settings.folds else in_pool & ~manifest.is_in("test", "test leak"))
    rows = {split: np.flatnonzero(pool.is_in(split)) for split in ("train", "validation", "test")}
    apart = {split: manifest.only(split) for split in ("validation", "test") if not len(rows[split])}
    sources = {name: part.source() for name, part in ({"pool": pool} | apart).items() if part}
    if settings.bit_depth is None:
        refuse_dark_images(sources["pool"], sources.values())
    placement = _placement(settings, info.image_format, device, *sources.values())
    placement = replace(placement, streamed=placement.streamed or lazily)
    if not with_test:
        sources.pop("test", None)
        rows["test"] = rows["test"][:0]
    prepared = dict(zip(sources, placement.prepare(*sources.values()), strict=True))
    for split, own in rows.items():
        if len(own):
            prepared[split] = prepared["pool"] if len(own) == len(pool) else prepared["pool"].take(own)

    training, added = prepared["train"], None
    validation = placement.place(prepared["validation"]) if "validation" in prepared else None
    if validation and settings.train_on_val:
        training, added, validation = joined(training, prepared["validation"]), validation, None
    drawn_from = None
    if placement.streamed:
        drawn_from = Pool(placement.place(prepared["pool"]), pool.digest(), **rows, added=added)
    return Splits(
        info,
        placement.place(training, Augmentation(settings, len(info.classes))),
        validation,
        _place_test(placement, prepared["test"], found, settings) if "test" in prepared else None,
        _test_record(settings, found, info.fingerprint, placement) | _training_record(settings, found),
        found.digests,
        history_of(manifest, without_new_groups(seen, manifest, settings), settings.train_on_val),
        drawn_from,
    )


def load_test(
    settings: DatasetSettings,
    data_dir: Path,
    device: torch.device | str,
    info: DataInfo,
    history: History | None = None,
) -> tuple[Images, Record]:
    """Load a saved run's test images, from its own data or from other data."""
    found = partition_of_run(settings, data_dir, info, history)
    test = found.manifest.only("test").source()
    show_leaks(found.manifest)
    if absent := absent_classes(test.labels, info.classes):
        log(f"There is no test image of {first_few(absent)}. The model still chooses among all its classes.")
    placement = _placement(settings, info.image_format, device, test)
    fingerprint = f"{info.fingerprint.partition('-')[0]}-{found.digests['test']}"
    images = _place_test(placement, placement.prepare(test)[0], found, settings)
    return images, _test_record(settings, found, fingerprint, placement)


def describe_splits(
    settings: DatasetSettings, data_dir: Path, seen: np.ndarray = NO_HASHES, lazily: bool = False
) -> tuple[DataInfo, dict[str, str]]:
    """Return the info that `load_splits` gives, and the digest of each split that it reads."""
    found = partition(settings, data_dir, seen, lazily)
    return _describe(settings, found), found.digests


def _describe(settings: DatasetSettings, found: Partition) -> DataInfo:
    assert settings.mean and settings.std
    classes = found.manifest.classes
    return DataInfo(
        name=settings.name,
        classes=classes,
        mean=tuple(settings.mean),
        std=tuple(settings.std),
        fingerprint=f"{found.digests['train']}-{found.digests['test']}",
        held_out=found.test_origin == HELD_OUT,
        all_classes=() if classes == found.all_classes else found.all_classes,
        **asdict(image_format_of(settings)),
    )


def _placement(
    settings: DatasetSettings, image_format: ImageFormat, device: torch.device | str, *sources: Source
) -> Placement:
    streamed = is_streamed(settings, image_format, sum(len(source.labels) for source in sources))
    return Placement(image_format, torch.device(device), streamed, settings.workers)


def _place_test(
    placement: Placement, prepared: Source, found: Partition, settings: DatasetSettings
) -> Images:
    images: Any = placement.place(prepared)
    images.groups = found.test_groups
    if settings.folds and found.test_origin == HELD_OUT:
        images.rows = found.manifest.only("test").rows["row"].to_numpy()
    return images


def _test_record(
    settings: DatasetSettings, found: Partition, fingerprint: str, placement: Placement
) -> Record:
    test, origin = found.manifest.only("test"), found.test_origin
    if not test:
        origin = "none"
    elif origin == HELD_OUT:
        share = (
            f"fold {settings.fold} of {settings.folds}" if settings.folds else f"{settings.test_fraction:g}"
        )
        by_group = " by group" if test.has_groups else ""
        origin = f"{share} held out{by_group}, split_seed {settings.seed_of('test')}"
    record: Record = {
        "data/source": found.manifest.description,
        "data/fingerprint": fingerprint,
        "data/storage": "streamed" if placement.streamed else "device",
        "data/class_count": len(test.classes),
        "data/test_split": origin,
        "data/test_count": len(test),
        "data/test_left_out": found.manifest.count("test leak"),
    }
    if found.test_groups is not None:
        record["data/test_groups"] = len(np.unique(found.test_groups))
    return record


def _training_record(settings: DatasetSettings, found: Partition) -> Record:
    validation, origin = found.manifest.only("validation"), "none"
    added = len(validation) if settings.train_on_val else 0
    if settings.train_on_val:
        origin = "trained on"
    elif settings.val_fraction:
        by_group = " by group" if validation.has_groups else ""
        origin = f"{settings.val_fraction:g} of train{by_group}, split_seed {settings.seed_of('validation')}"
    elif validation:
        origin = f"own folder, {found.digests['validation']}"
    return {
        "data/train_count": found.manifest.count("train") + added,
        "data/val_split": origin,
        "data/val_count": len(validation) - added,
        "data/val_left_out": found.manifest.count("validation leak"),
    }
