"""Decides the split of each image in a manifest: for a new job, and again for a saved run's test images."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from hypexp import registry
from hypexp.checks import require
from hypexp.config.data import DatasetSettings
from hypexp.config.identity import digest_of, same_content, short_digest
from hypexp.console import log_once
from hypexp.data.cache import read_once
from hypexp.data.division import divide
from hypexp.data.doubts import is_disputed, refuse_many_disputed, refuse_odd_labels
from hypexp.data.draws import fold_numbers, held_out_mask, limit_mask, shots_mask
from hypexp.data.interface import NO_HASHES, DataInfo, History
from hypexp.data.leaks import clusters_of, independent_groups, is_among, with_their_clusters, without_leaks
from hypexp.data.loading.placement import image_format_of, is_streamed
from hypexp.data.manifest import Manifest
from hypexp.data.readers.classes import ALLOW_DOUBTS, Classes, absent_classes
from hypexp.data.readers.listing import first_few
from hypexp.data.readers.reading import OWN_READERS, read_for_testing, read_for_training
from hypexp.errors import UserError

HELD_OUT, WHOLE_FOLDER = "held out", "whole folder"
_VALIDATES = "validates"  # the manifest's column under dataset.val_first
_PATH_KEYS = {"test": "test_path", "validation": "val_path"}


@dataclass(frozen=True)
class Partition:
    """A manifest whose splits are final, and how they came about."""

    manifest: Manifest
    digests: dict[str, str]  # of each split that is read; the training images' is from before any draw
    test_origin: str  # for results.json
    all_classes: tuple[str, ...]  # of which dataset.classes may have chosen some
    published: bool  # whether the test split is a published one, which stays as it is

    @cached_property
    def test_groups(self) -> np.ndarray | None:
        """Each test image's group, or None if they are independent of each other."""
        test = self.manifest.only("test")
        return independent_groups(test, copies=not self.published) if test else None


@read_once
def partition(settings: DatasetSettings, data_dir: Path, seen: np.ndarray, lazily: bool) -> Partition:
    """Return a job's splits. `seen` and `lazily` are as in `load_splits`."""
    manifest, classes = read_for_training(settings, data_dir)
    chosen = divide(classes, settings).train
    has_test = "test" in manifest.sources
    published = has_test and _is_published(settings)
    checks_labels = not (published or settings.allow_doubtful_labels)
    if checks_labels and settings.name in OWN_READERS:
        refuse_odd_labels(manifest)
    seen = NO_HASHES if settings.allow_leaks else without_new_groups(seen, manifest, settings)
    if has_test:
        require(
            not settings.folds,
            f"{manifest.place} has a test split of its own. Add dataset.folds=0 dataset.fold=0",
        )
    elif settings.test_fraction or settings.folds:
        manifest = _to_divide(manifest, settings, chosen)
        # From all the classes, so that a class has the same test images in any choice of them.
        manifest = hashed(manifest, settings, lazily or bool(settings.limit))
        manifest = _hold_out("test", _with_first_validation(manifest, settings), settings, seen)
    manifest = of_classes(manifest, chosen)
    if classes.published and settings.path:
        _require_every_class(manifest, classes)
    manifest = hashed(limited(manifest, settings), settings, lazily)

    disputed = np.zeros(len(manifest), bool)
    if checks_labels:
        disputed = is_disputed(manifest)
        refuse_many_disputed(manifest, disputed)
    if not settings.allow_leaks:
        manifest = without_leaks(manifest, seen, published)
        _require_some_left(manifest, seen)
    manifest = _without_disputed(manifest, disputed)
    digests = _digests(manifest)
    if settings.val_fraction and not settings.train_on_val:
        is_pooled, pool = manifest.is_in("train"), manifest.only("train")
        manifest = _without_disputed(_hold_out("validation", manifest, settings, seen), disputed)
        held = manifest.is_in("validation")[is_pooled]
        if not np.array_equal(held, _draw("validation", pool, settings, copies=False)):
            digests["validation"] = digest_of(held)[:10]  # The settings alone do not say which they are.
    if settings.shots:
        train = manifest.only("train")
        unused = ~shots_mask(train.labels, settings.shots, settings.split_seed)
        manifest = manifest.moved("unused", train.rows.index[unused])
    return Partition(manifest, digests, manifest.title or HELD_OUT, classes.names, published)


@read_once
def partition_of_run(
    settings: DatasetSettings, data_dir: Path, info: DataInfo, history: History | None
) -> Partition:
    """Return a saved run's own test images or, where the data is another, those that the run has not seen."""
    listed, has_test = read_for_testing(settings, data_dir, info)
    published = has_test and _is_published(settings)

    def tested(manifest: Manifest, origin: str) -> Partition:
        origin = listed.title if has_test else origin
        return Partition(manifest, _digests(manifest), origin, listed.classes, published)

    own = listed if has_test else _redrawn(listed, settings, info, history)
    if np.isin(own.labels, [listed.classes.index(name) for name in info.classes]).any():
        own = hashed(limited(of_classes(own, info.classes), settings), settings)
        left_out = is_among(own, history.left_out if history else NO_HASHES)
        found = tested(own.moved("test leak", left_out), HELD_OUT)
        if same_content(found.digests["test"], info.fingerprint.partition("-")[2]):
            return found

    require(
        has_test or history is not None or not info.held_out,
        f"The run's test images were held out of its data, and {settings.path} does not hold the same "
        "images, so a new split could test on training images.\nPoint dataset.path at an unchanged copy, "
        "or name images that the run has never seen with dataset.test_path=PATH",
    )
    others = hashed(of_classes(listed, info.classes), settings)
    known = NO_HASHES
    if history:
        known = history.left_out if published else np.concatenate(history)
    known = without_new_groups(known, others, settings)
    leaks = with_their_clusters(is_among(others, known), clusters_of(others))
    require(
        not leaks.all(),
        f"The run was trained or validated on every image in {listed.place}, on a copy of it or on its group."
        + _remedies("test_path" if settings.test_path else "path", others, known),
    )
    others = others.moved("test leak", leaks)
    if not (published or settings.allow_doubtful_labels):
        others = _without_disputed(others, is_disputed(others))
    if not has_test:
        log_once(f"{listed.place} has no splits, so all its {len(others):,} images are taken as test images.")
    return tested(others, WHOLE_FOLDER)


def other_classes(settings: DatasetSettings, data_dir: Path, info: DataInfo) -> Manifest:
    """Return the test images of the classes that a run was not trained on."""
    require(bool(info.all_classes), "No class is left out. Choose only some with dataset.classes.")
    listed, has_test = read_for_testing(settings, data_dir, info)
    if info.held_out and not has_test:
        listed = _redrawn(listed, replace(settings, limit=0) if settings.folds else settings, info, None)
    return of_classes(listed, [name for name in info.all_classes if name not in info.classes])


def without_new_groups(seen: np.ndarray, manifest: Manifest, settings: DatasetSettings) -> np.ndarray:
    """Return the hashes, less those of this manifest's groups if the settings say that its groups are new."""
    if settings.new_groups and manifest.has_groups:
        return seen[~np.isin(seen, manifest.rows["group_hash"])]
    return seen


def hashed(manifest: Manifest, settings: DatasetSettings, lazily: bool = False) -> Manifest:
    """Add the hashes. A picture that is decoded for that is also prepared as loading it will need."""
    image_format = image_format_of(settings)
    if lazily or is_streamed(settings, image_format, len(manifest)):
        image_format = image_format.smallest()
    return manifest.with_hashes(settings.workers, image_format)


def of_classes(manifest: Manifest, chosen: Sequence[str]) -> Manifest:
    """Return the images of some classes, labelled in that order."""
    if tuple(chosen) == manifest.classes:
        return manifest
    kept = manifest.relabelled(chosen, pd.Index(chosen).get_indexer(pd.Index(manifest.classes)))
    for split in manifest.rows["split"].unique():
        require(
            kept.count(split) > 0,
            f"The {split} split has no image of {first_few(chosen)}. Add some, or choose other classes.",
        )
    return kept


def _redrawn(
    listed: Manifest, settings: DatasetSettings, info: DataInfo, history: History | None
) -> Manifest:
    """Draw a run's test images again, if it drew any.

    Barring all that it trained on gives the same draw as barring only what its ancestors did.
    """
    if not (info.held_out and (settings.test_fraction or settings.folds)):
        return listed.take(np.zeros(len(listed), bool))
    listed = hashed(_to_divide(listed, settings, info.classes), settings, lazily=True)
    listed = _with_first_validation(listed, settings)
    seen = history.trained if history and not settings.allow_leaks else NO_HASHES
    return listed.take(_draw("test", listed, settings, not settings.allow_leaks, is_among(listed, seen)))


def _to_divide(manifest: Manifest, settings: DatasetSettings, classes: Sequence[str]) -> Manifest:
    """Return the images from which test images are drawn. Under a limit, all folds share the same ones."""
    if settings.folds and settings.limit:
        return limited(of_classes(manifest, classes), settings)
    return manifest


def _with_first_validation(manifest: Manifest, settings: DatasetSettings) -> Manifest:
    """Mark the validation images, if they are to be the same whichever fold is tested."""
    if not settings.val_first:
        return manifest
    drawn = _draw("validation", manifest, settings, copies=not settings.allow_leaks)
    return replace(manifest, rows=manifest.rows.assign(**{_VALIDATES: drawn}))


def _hold_out(split: str, manifest: Manifest, settings: DatasetSettings, seen: np.ndarray) -> Manifest:
    """Move a draw of the training images to another split."""
    pool, copies = manifest.only("train"), not settings.allow_leaks
    held = wanted = _draw(split, pool, settings, copies)
    units = "groups of its own" if pool.has_groups else "different images"
    if split == "validation":
        remedy = "dataset.limit=0" if settings.limit else "dataset.val_fraction=0"
    else:
        remedy = "dataset.folds=0 dataset.fold=0" if settings.folds else "dataset.test_fraction=0"
    require(
        0 < wanted.sum() < len(pool),
        f"No class has enough {units}, so none can be held out for {split}. Add more images, or {remedy}",
    )
    if (barred := is_among(pool, seen)).any():
        held = _draw(split, pool, settings, copies, barred)
        require(
            2 * held.sum() >= wanted.sum(),
            f"The starting weights were trained on so many of these images or their groups that only "
            f"{held.sum():,} can be held out for {split}, where {wanted.sum():,} are wanted."
            + _remedies(_PATH_KEYS[split], pool, seen),
        )
    return manifest.moved(split, pool.rows.index[held])


def _draw(
    split: str, pool: Manifest, settings: DatasetSettings, copies: bool, barred: np.ndarray | None = None
) -> np.ndarray:
    """Mark the images for a split. `copies` keeps an image's copies together, as a group's images are."""
    clusters, seed = clusters_of(pool, copies), settings.seed_of(split)
    validates = pool.rows[_VALIDATES].to_numpy() if _VALIDATES in pool.rows else np.zeros(len(pool), bool)
    if split == "test" and settings.folds:
        held = (fold_numbers(pool.labels, clusters, settings.folds, seed) == settings.fold) & ~validates
    elif validates.any():
        held = validates
    else:
        fraction = settings.test_fraction if split == "test" else settings.val_fraction
        return held_out_mask(pool.labels, clusters, fraction, seed, barred)
    return held if barred is None else held & ~with_their_clusters(barred, clusters)


def limited(manifest: Manifest, settings: DatasetSettings) -> Manifest:
    """Keep at most dataset.limit images of each split."""
    if not settings.limit:
        return manifest
    kept = np.zeros(len(manifest), bool)
    for split in manifest.rows["split"].unique():
        inside = manifest.is_in(split)
        kept[inside] = limit_mask(manifest.labels[inside], settings.limit, settings.split_seed)
    return manifest.take(kept)


def _without_disputed(manifest: Manifest, disputed: np.ndarray) -> Manifest:
    """Leave out of each evaluation the images that have two labels, and so no right answer."""
    for split in _PATH_KEYS:
        inside = manifest.is_in(split)
        if (inside & disputed).any():
            require(
                not disputed[inside].all(),
                f"Every {split} image has a copy with another label.\n"
                f"Give each image one class, or take the labels as they are with {ALLOW_DOUBTS}",
            )
            manifest = manifest.moved(f"{split} leak", inside & disputed)
    return manifest


def _digests(manifest: Manifest) -> dict[str, str]:
    digests = {"test": ""}
    for split in ("train", "validation", "test"):
        if images := manifest.only(split):
            digests[split] = images.digest()
            if split == "train" and images.has_groups:  # They decide the validation images.
                digests[split] = short_digest(digests[split], clusters_of(images, copies=False))
    return digests


def _is_published(settings: DatasetSettings) -> bool:
    is_benchmark = registry.get("dataset", settings.name).module.startswith("hypexp.data.datasets.")
    return is_benchmark and not (settings.test_path or settings.val_path)


def _require_every_class(manifest: Manifest, classes: Classes) -> None:
    if absent := absent_classes(manifest.only("train").labels, manifest.classes):
        present = ",".join(name for name in manifest.classes if name not in absent)
        raise UserError(
            f"The training images in {manifest.place} lack classes of {classes.owner}: {first_few(absent)}. "
            f"Add those, or train on the others with 'dataset.classes=[{present}]'"
        )


def _require_some_left(manifest: Manifest, seen: np.ndarray) -> None:
    for split, key in _PATH_KEYS.items():
        if manifest.count(f"{split} leak") and not manifest.count(split):
            raise UserError(
                f"Every {split} image is a copy of one that is used elsewhere, shares a group with one, or "
                f"was seen by the starting weights.{_remedies(key, manifest.only(f'{split} leak'), seen)}"
            )


def _remedies(key: str, barred: Manifest, seen: np.ndarray) -> str:
    """Return a line with the ways to go on when too many images are barred from an evaluation."""
    others = f"Name other images with dataset.{key}=PATH"
    if key == "val_path":
        others += " dataset.val_fraction=0"
    remedy = f"{others}, or accept results that are too good with dataset.allow_leaks=true"
    if barred.has_groups and not is_among(barred, seen, groups=False).any() and is_among(barred, seen).any():
        remedy = (
            f"If these groups only have the same names as the run's, add dataset.new_groups=true. {remedy}"
        )
    return f"\n{remedy}"
