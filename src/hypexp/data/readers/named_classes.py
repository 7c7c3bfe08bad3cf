"""The layout of a set that gives each image its class by name."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from hypexp.checks import require
from hypexp.data.images.sources import DatasetSource
from hypexp.data.readers.classes import Classes, loose_name
from hypexp.data.readers.layout import Layout, Split
from hypexp.data.readers.listing import first_few
from hypexp.errors import UserError


class ImagesAndClasses(NamedTuple):
    source: Any  # a DatasetSource, whose own labels are not read
    classes: np.ndarray  # each image's, as text


class _NamedLayout(Layout):
    def training_split(self) -> Split:
        require(
            bool({"train", "all"} & {*self.splits}),
            f"{self.place} has no training images. Give some the split train, or give none a split.",
        )
        return super().training_split()


def named_layout(
    name: str,
    path: Path,
    section: str,
    splits: Mapping[str, Callable[[], ImagesAndClasses]],
    order: Sequence[str] = (),
) -> Layout:
    """Return the layout of `splits`, which are read on demand.

    Classes are labelled in `order`, or else in the order of their numbers or names.
    """
    readers = {split: cache(read) for split, read in splits.items()}

    def read(split: str, classes: Classes) -> DatasetSource:
        source, names = readers[split]()
        if section == "ood":
            return replace(source, labels=np.zeros(len(names), np.int64))
        places, found = pd.factorize(names)
        return replace(source, labels=classes.labels_of([*found], f"the {split} images of {path}")[places])

    def classes() -> Classes:
        if section == "ood":
            return Classes(("",), str(path))
        return _classes(readers["train" if "train" in readers else "all"]().classes, path, order)

    found = {split: Split(split, partial(read, split)) for split in readers}
    return _NamedLayout(f"{name} at {path}", path, found, classes)


def are_withheld(labels: pd.Series | np.ndarray, training: pd.Series | np.ndarray) -> bool:
    """Tell whether a split has no labels. A competition leaves them empty, or writes -1."""
    marks = {"", "-1", "-1.0"} - ({*pd.unique(training)} - {""})
    return {*pd.unique(labels)} <= marks


def _classes(names: np.ndarray, path: Path, order: Sequence[str]) -> Classes:
    counts = pd.Series(names).value_counts()
    if len(counts) == 1:
        raise UserError(
            f"Every training image of {path} has the label {names[0]!r}, and a classifier needs two or more. "
            "Add others, or choose other labels with dataset.label."
        )
    places = {name: place for place, name in enumerate(order)}
    numbered = all(name.isdecimal() for name in counts.index)
    found = sorted(counts.index, key=lambda name: (places.get(name, 0), int(name) if numbered else 0, name))
    return Classes(tuple(found), "its training images", doubt=_doubt(counts, path))


def _doubt(counts: pd.Series, path: Path) -> str:
    if counts.median() == 1:
        return (
            f"Most labels in {path} belong to one image only, so they may not be classes: "
            f"{first_few(list(counts.index))}. dataset.label chooses others."
        )
    spellings = counts.groupby(loose_name).groups.values()
    if alike := [" and ".join(map(repr, sorted(names))) for names in spellings if len(names) > 1]:
        return f"These labels in {path} are separate classes, though they look alike: {first_few(alike)}."
    return ""
