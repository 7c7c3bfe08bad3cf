"""Which images make up each split, before any is decoded."""

from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from hypexp import registry
from hypexp.checks import require
from hypexp.config.data import DatasetSettings
from hypexp.console import log_once
from hypexp.data.cache import read_once
from hypexp.data.groups import grouped_by_name, groups_of
from hypexp.data.images.sources import DatasetSource, Source
from hypexp.data.interface import DataInfo
from hypexp.data.readers.advice import offering_other_readers
from hypexp.data.readers.classes import Classes, absent_classes
from hypexp.data.readers.layout import layout_of
from hypexp.data.readers.listing import first_few
from hypexp.data.subsets import held_out_mask, split_by_mask
from hypexp.errors import UserError

HELD_OUT, WHOLE_FOLDER = "held out", "whole folder"


class Found(NamedTuple):
    source: str
    all_classes: Classes
    classes: tuple[str, ...]  # those of dataset.classes, by which the images are labelled
    splits: dict[str, DatasetSource]  # "train", "test" and perhaps "validation"
    test_split: str  # where the test images came from


@read_once
def find_images(settings: DatasetSettings, data_dir: Path) -> Found:
    with offering_other_readers(settings):
        layout = layout_of(settings, data_dir)
        training, classes = layout.training_split(), layout.classes()
        chosen = classes.chosen(settings.classes, settings.split_seed)
        # The small splits first: their mistakes should not wait for the training set's index.
        own = {"test": layout.splits.get("test"), "validation": layout.splits.get("val"), "train": training}
        if settings.val_fraction:
            del own["validation"]
        splits = {
            name: grouped_by_name(split.read(classes), settings.group_pattern)
            for name, split in own.items()
            if split
        }
    if "test" not in splits:
        splits["train"], splits["test"] = _with_test_split(splits["train"], settings)
    splits = {
        name: _of_classes(each, classes.names, chosen, f"{name} split") for name, each in splits.items()
    }
    is_copy = classes.published and settings.path
    if is_copy and (absent := absent_classes(splits["train"].labels, chosen)):
        raise UserError(
            f"The training images in {layout.place} lack classes of {classes.owner}: {first_few(absent)}. "
            "Add those, or name the others in dataset.classes."
        )
    if not own["test"]:
        count = len(splits["test"].labels)
        log_once(f"{layout.place} has no test split, so {count:,} of its images are held out as one.")
    return Found(layout.source, classes, chosen, splits, own["test"].origin if own["test"] else HELD_OUT)


def find_test(settings: DatasetSettings, data_dir: Path, info: DataInfo) -> tuple[DatasetSource, str, str]:
    """Return a saved run's test images, their split and their source."""
    test, origin, source = _test_of_all_classes(settings, data_dir, info)
    return _of_classes(test, info.all_classes or info.classes, info.classes, "test split"), origin, source


def find_other_classes(settings: DatasetSettings, data_dir: Path, info: DataInfo) -> DatasetSource:
    """Return the test images of the classes that the run was not trained on."""
    require(bool(info.all_classes), "No class is left out. Choose only some with dataset.classes.")
    others = tuple(name for name in info.all_classes if name not in info.classes)
    test, _, _ = _test_of_all_classes(settings, data_dir, info)
    return _of_classes(test, info.all_classes, others, "test split")


def mask_for_split(split: str, source: Source, fraction: float, seed: int) -> np.ndarray:
    held = held_out_mask(source, fraction, seed)
    unit = "images" if groups_of(source) is None else "groups of its own"
    require(
        bool(held.any()),
        f"No class has two {unit} to train on, so none can be held out for {split}. "
        "Add images, or raise dataset.limit if it is set.",
    )
    return held


@read_once
def _test_of_all_classes(
    settings: DatasetSettings, data_dir: Path, info: DataInfo
) -> tuple[DatasetSource, str, str]:
    layout = layout_of(settings, data_dir)
    published = bool(registry.get("dataset", settings.name).traits["classes"])
    classes = Classes(info.all_classes or info.classes, settings.name if published else "the run", published)
    if test := layout.splits.get("test"):
        return test.read(classes), test.origin, layout.source
    if "train" in layout.splits and not info.held_out:
        raise UserError(
            f"{layout.place} has no test or val split. Point dataset.path at a copy that has one."
        )
    source = layout.training_split().read(classes)
    if info.held_out:
        _, held = _with_test_split(grouped_by_name(source, settings.group_pattern), settings)
        return held, HELD_OUT, layout.source
    log_once(
        f"{layout.place} has no splits, so all its {len(source.labels):,} images are taken as test images."
    )
    return source, WHOLE_FOLDER, layout.source


def _with_test_split(source: DatasetSource, settings: DatasetSettings) -> tuple[DatasetSource, DatasetSource]:
    """Hold out a test split from all the classes, so that a class has the same test images in any subset."""
    return split_by_mask(source, mask_for_split("test", source, settings.test_fraction, settings.split_seed))


def _of_classes(source: Any, names: tuple[str, ...], chosen: tuple[str, ...], what: str) -> DatasetSource:
    """Keep the images of `chosen`, and relabel them from the order of `names` to that of `chosen`."""
    if chosen == names:
        return source
    places = {name: label for label, name in enumerate(chosen)}
    labels = np.array([places.get(name, -1) for name in names])[source.labels]
    rows = np.flatnonzero(labels >= 0)
    require(
        len(rows) > 0, f"The {what} has no image of {first_few(chosen)}. Add some, or choose other classes."
    )
    return replace(source.take(rows), labels=labels[rows])
