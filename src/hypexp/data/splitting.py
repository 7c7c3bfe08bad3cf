"""Decides the split of each image in a manifest: for a new job, and again for a saved run's test images."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from hypexp import registry
from hypexp.checks import require
from hypexp.config.data import DatasetSettings
from hypexp.config.identity import digest_of, same_content, short_digest
from hypexp.console import log_once
from hypexp.data.cache import read_once
from hypexp.data.draws import fold_numbers, held_out_mask, limit_mask, shots_mask
from hypexp.data.interface import NO_HASHES, DataInfo, History
from hypexp.data.leaks import clusters_of, independent_groups, is_among, with_their_clusters, without_leaks
from hypexp.data.manifest import Manifest
from hypexp.data.readers.advice import offering_other_readers
from hypexp.data.readers.classes import Classes, absent_classes
from hypexp.data.readers.layout import Layout, layout_for_testing, layout_of
from hypexp.data.readers.listing import first_few
from hypexp.errors import UserError

HELD_OUT, WHOLE_FOLDER = "held out", "whole folder"
_ALLOW = "or accept results that are too good with dataset.allow_leaks=true"


@dataclass(frozen=True)
class Partition:
    """A manifest whose splits are final, and how they came about."""

    manifest: Manifest
    digests: dict[str, str]  # of each split that is read; the training images' is from before any draw
    source: str  # for results.json, as is `test_origin`
    test_origin: str
    all_classes: Classes  # of which dataset.classes may have chosen some
    published: bool  # whether the test split is a published one, which stays as it is

    @cached_property
    def test_groups(self) -> np.ndarray | None:
        """Each test image's group, or None if they are independent of each other."""
        test = self.manifest.only("test")
        return independent_groups(test, copies=not self.published) if test else None


@read_once
def partition(settings: DatasetSettings, data_dir: Path, seen: np.ndarray = NO_HASHES) -> Partition:
    """Return a job's splits. `seen` has the hashes of the images that its starting weights trained on."""
    with offering_other_readers(settings):
        layout = layout_of(settings, data_dir)
        training, classes = layout.training_split(), layout.classes()
        chosen = classes.chosen(settings.classes, settings.split_seed)
        # The small splits first: their mistakes should not wait for the training set's index.
        given = {"test": layout.splits.get("test"), "validation": layout.splits.get("val"), "train": training}
        if settings.val_fraction:
            del given["validation"]
        sources = {name: split.read(classes) for name, split in given.items() if split}
    manifest = Manifest.of(sources, classes.names, settings.group_pattern)
    seen = NO_HASHES if settings.allow_leaks else seen
    if given["test"]:
        require(not settings.folds, f"{layout.place} has a test split of its own. Leave dataset.folds out.")
    elif settings.test_fraction or settings.folds:
        # From all the classes, so that a class has the same test images in any choice of them.
        manifest = _hold_out("test", manifest.with_hashes(settings.workers), settings, seen)
    manifest = manifest.of_classes(chosen)
    if classes.published and settings.path:
        _require_every_class(manifest, layout, classes)
    manifest = _limited(manifest, settings).with_hashes(settings.workers)

    published = _is_published(settings, layout)
    if not settings.allow_leaks:
        manifest = without_leaks(manifest, seen, published)
        _require_some_left(manifest)
    digests = _digests(manifest)
    if settings.val_fraction:
        pool = manifest.only("train")
        manifest = _hold_out("validation", manifest, settings, seen)
        held = manifest.only("train", "validation").is_in("validation")
        if not np.array_equal(held, _draw("validation", pool, settings, copies=False)):
            digests["validation"] = digest_of(held)[:10]  # The settings alone do not say which they are.
    if settings.shots:
        train = manifest.only("train")
        unused = ~shots_mask(train.labels, settings.shots, settings.split_seed)
        manifest = manifest.moved("unused", train.rows.index[unused])
    if not given["test"] and (count := manifest.is_in("test").sum()):
        log_once(f"{layout.place} has no test split, so {count:,} of its images are held out as one.")
    origin = given["test"].origin if given["test"] else HELD_OUT
    return Partition(manifest, digests, layout.source, origin, classes, published)


@read_once
def partition_of_run(
    settings: DatasetSettings, data_dir: Path, info: DataInfo, history: History | None
) -> Partition:
    """Return a saved run's own test images or, where the data is another, those that the run has not seen."""
    layout, classes, listed = _read_for_testing(settings, data_dir, info)
    given, published = layout.splits.get("test"), _is_published(settings, layout)
    origin = given.origin if given else WHOLE_FOLDER

    def tested(manifest: Manifest, origin: str, leaks: np.ndarray) -> Partition:
        manifest = manifest.moved("test leak", manifest.rows.index[leaks])
        return Partition(manifest, _digests(manifest), layout.source, origin, classes, published)

    own = listed if given else _redrawn(listed, settings, info, history)
    if np.isin(own.labels, [classes.names.index(name) for name in info.classes]).any():
        own = _limited(own.of_classes(info.classes), settings).with_hashes(settings.workers)
        left_out = is_among(own, history.left_out if history else NO_HASHES)
        found = tested(own, origin if given else HELD_OUT, left_out)
        if same_content(found.digests["test"], info.fingerprint.partition("-")[2]):
            return found

    require(
        bool(given) or history is not None or not info.held_out,
        f"The run's test images were held out of its data, and {settings.path} does not hold the same "
        "images, so a new split could test on training images.\nPoint dataset.path at an unchanged copy, "
        "at a folder whose test/ holds the class folders, or at a table whose split column says test.",
    )
    others = listed.of_classes(info.classes).with_hashes(settings.workers)
    known = NO_HASHES
    if history:
        known = history.left_out if published else np.concatenate(history)
    leaks = with_their_clusters(is_among(others, known), clusters_of(others))
    require(
        not leaks.all(),
        f"The run was trained or validated on every image in {layout.place}, or on a copy of it.\n"
        f"Name other images with dataset.path, {_ALLOW}",
    )
    if not given:
        log_once(f"{layout.place} has no splits, so all its {len(others):,} images are taken as test images.")
    return tested(others, origin, leaks)


def other_classes(settings: DatasetSettings, data_dir: Path, info: DataInfo) -> Manifest:
    """Return the test images of the classes that a run was not trained on."""
    require(bool(info.all_classes), "No class is left out. Choose only some with dataset.classes.")
    layout, _, listed = _read_for_testing(settings, data_dir, info)
    if info.held_out and "test" not in layout.splits:
        listed = _redrawn(listed, settings, info, None)
    return listed.of_classes([name for name in info.all_classes if name not in info.classes])


def _read_for_testing(
    settings: DatasetSettings, data_dir: Path, info: DataInfo
) -> tuple[Layout, Classes, Manifest]:
    """List the test split, or all the images if there is none, with the labels of a run's classes."""
    layout = layout_for_testing(settings, data_dir)
    published = bool(registry.get("dataset", settings.name).traits["classes"])
    classes = Classes(info.all_classes or info.classes, settings.name if published else "the run", published)
    require(
        "test" in layout.splits or "train" not in layout.splits or info.held_out,
        f"{layout.place} has no test or val split. Point dataset.path at a copy that has one.",
    )
    source = (layout.splits.get("test") or layout.training_split()).read(classes)
    return layout, classes, Manifest.of({"test": source}, classes.names, settings.group_pattern)


def _redrawn(
    listed: Manifest, settings: DatasetSettings, info: DataInfo, history: History | None
) -> Manifest:
    """Draw a run's test images again, if it drew any.

    Barring all that it trained on gives the same draw as barring only what its ancestors did.
    """
    if not (info.held_out and (settings.test_fraction or settings.folds)):
        return listed.take(np.zeros(len(listed), bool))
    listed = listed.with_hashes(settings.workers)
    seen = history.trained if history and not settings.allow_leaks else NO_HASHES
    return listed.take(_draw("test", listed, settings, not settings.allow_leaks, is_among(listed, seen)))


def _hold_out(split: str, manifest: Manifest, settings: DatasetSettings, seen: np.ndarray) -> Manifest:
    """Move a draw of the training images to another split."""
    pool, copies = manifest.only("train"), not settings.allow_leaks
    held = wanted = _draw(split, pool, settings, copies)
    units = "groups of its own" if pool.has_groups else "different images"
    require(
        bool(wanted.any()),
        f"No class has two {units} to train on, so none can be held out for {split}. "
        "Add images, or raise dataset.limit if it is set.",
    )
    if (barred := is_among(pool, seen)).any():
        held = _draw(split, pool, settings, copies, barred)
        key = "test_path" if split == "test" else "val_path"
        require(
            2 * held.sum() >= wanted.sum(),
            f"The starting weights were trained on so many of these images that only {held.sum():,} can be "
            f"held out for {split}, where {wanted.sum():,} are wanted.\n"
            f"Add new images, name some with dataset.{key}, {_ALLOW}",
        )
    return manifest.moved(split, pool.rows.index[held])


def _draw(
    split: str, pool: Manifest, settings: DatasetSettings, copies: bool, barred: np.ndarray | None = None
) -> np.ndarray:
    """Mark the images for a split. `copies` keeps an image's copies together, as a group's images are."""
    clusters = clusters_of(pool, copies)
    if split == "test" and settings.folds:
        held = fold_numbers(pool.labels, clusters, settings.folds, settings.split_seed) == settings.fold
        return held if barred is None else held & ~with_their_clusters(barred, clusters)
    fraction = settings.test_fraction if split == "test" else settings.val_fraction
    return held_out_mask(pool.labels, clusters, fraction, settings.split_seed, barred)


def _limited(manifest: Manifest, settings: DatasetSettings) -> Manifest:
    """Keep at most dataset.limit images of each split."""
    if not settings.limit:
        return manifest
    kept = np.zeros(len(manifest), bool)
    for split in manifest.rows["split"].unique():
        inside = manifest.is_in(split)
        kept[inside] = limit_mask(manifest.labels[inside], settings.limit, settings.split_seed)
    return manifest.take(kept)


def _digests(manifest: Manifest) -> dict[str, str]:
    digests = {"test": ""}
    for split in ("train", "validation", "test"):
        if images := manifest.only(split):
            digests[split] = images.digest()
            if split == "train" and images.has_groups:  # They decide the validation images.
                digests[split] = short_digest(digests[split], clusters_of(images, copies=False))
    return digests


def _is_published(settings: DatasetSettings, layout: Layout) -> bool:
    is_benchmark = registry.get("dataset", settings.name).module.startswith("hypexp.data.datasets.")
    return is_benchmark and "test" in layout.splits and not (settings.test_path or settings.val_path)


def _require_every_class(manifest: Manifest, layout: Layout, classes: Classes) -> None:
    if absent := absent_classes(manifest.only("train").labels, manifest.classes):
        raise UserError(
            f"The training images in {layout.place} lack classes of {classes.owner}: {first_few(absent)}. "
            "Add those, or name the others in dataset.classes."
        )


def _require_some_left(manifest: Manifest) -> None:
    for split in ("test", "validation"):
        require(
            bool(manifest.only(split)) or not manifest.only(f"{split} leak"),
            f"Every {split} image is a copy of one that is used elsewhere, shares a group with one, or was "
            f"seen by the starting weights.\nName other images for that split, {_ALLOW}",
        )
