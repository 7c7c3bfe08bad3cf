"""The manifest: a table with a row for each image of a data set, whichever reader listed it."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from hypexp.config.identity import short_digest
from hypexp.data.images.pixels import ImageFormat
from hypexp.data.images.sources import HASH_KINDS, UNREAD, DatasetSource, hashes_of

# "unused" images are beyond dataset.shots. The last two are left out of an evaluation.
SPLITS = pd.CategoricalDtype(["train", "validation", "test", "unused", "validation leak", "test leak"])


@dataclass(frozen=True)
class Manifest:
    """Says of each image where its pixels are, and gives its label, its split and its group.

    An image is picture `row` of `sources[origin]`, where the origin is the split that it was listed in. Its
    `group` is missing if it has none. `joined` adds a `group_hash`, and `with_hashes` the HASH_KINDS.
    """

    sources: Mapping[str, DatasetSource]
    classes: tuple[str, ...]
    rows: pd.DataFrame
    title: str = ""  # what the data set calls the split, such as "val/". If joined, its test split.
    place: Path | str = ""  # for messages
    description: str = ""  # of the data set, for results.json

    @classmethod
    def of(
        cls, source: DatasetSource, classes: Sequence[str], groups: Any = None, title: str = ""
    ) -> "Manifest":
        """List the images of one split. They count as training images until they are `joined`."""
        rows = pd.DataFrame({"row": np.arange(len(source.labels)), "label": source.labels})
        if groups is not None:
            rows["group"] = groups
        return cls({"train": source}, tuple(classes), _in_split(rows, "train"), title)

    @classmethod
    def joined(cls, splits: Mapping[str, "Manifest"]) -> "Manifest":
        """Join the rows of several splits that have the same classes. The last one names the data set."""
        rows = pd.concat([_in_split(each.rows, split) for split, each in splits.items()], ignore_index=True)
        if "group" in rows:
            rows["group"] = groups = rows["group"].astype("category")
            hashes = hashes_of(f"group {name!a}".encode() for name in map(str, groups.cat.categories))
            rows["group_hash"] = np.append(hashes, UNREAD)[groups.cat.codes]  # A missing group's code is -1.
        sources = {split: each.sources["train"] for split, each in splits.items()}
        title = splits["test"].title if "test" in splits else ""
        return replace([*splits.values()][-1], sources=sources, rows=rows, title=title)

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def labels(self) -> np.ndarray:
        return self.rows["label"].to_numpy(copy=True)

    @property
    def has_groups(self) -> bool:
        return "group" in self.rows and bool(self.rows["group"].notna().any())

    def is_in(self, *splits: str) -> np.ndarray:
        codes = self.rows["split"].cat.codes.to_numpy()
        return np.any([codes == SPLITS.categories.get_loc(split) for split in splits], axis=0)

    def count(self, split: str) -> int:
        return int(self.is_in(split).sum())

    def only(self, *splits: str) -> "Manifest":
        return self.take(self.is_in(*splits))

    def take(self, mask: np.ndarray) -> "Manifest":
        return self if mask.all() else replace(self, rows=self.rows[mask])

    def moved(self, split: str, which: Any) -> "Manifest":
        """Return the manifest in which the images that a mask or an index picks have another split."""
        splits = self.rows["split"].copy()
        splits.loc[which] = split
        return replace(self, rows=self.rows.assign(split=splits))

    def relabelled(self, classes: Sequence[str], labels: np.ndarray) -> "Manifest":
        """Give each class its label among other `classes`, and drop the images of those that get -1."""
        new = labels[self.labels]
        return replace(self, classes=tuple(classes), rows=self.rows.assign(label=new)).take(new >= 0)

    def with_hashes(self, workers: int | None, image_format: ImageFormat | None = None) -> "Manifest":
        """Add the hashes of each image's file and of its pixels, unless they are there."""
        if HASH_KINDS[0] in self.rows:
            return self
        hashes = np.full((len(self), len(HASH_KINDS)), UNREAD, np.int64)
        for origin in self.rows["origin"].unique():
            listed = (self.rows["origin"] == origin).to_numpy()
            hashes[listed] = self.take(listed).source().hashes(workers, image_format)
        return replace(self, rows=self.rows.assign(**dict(zip(HASH_KINDS, hashes.T, strict=True))))

    def source(self) -> DatasetSource:
        """Return the pictures with their labels. They must have one origin, as those of one split have."""
        source: Any = self.sources[self.rows["origin"].iloc[0]]
        if len(self) < len(source.labels):
            source = source.take(self.rows["row"].to_numpy())
        return replace(source, labels=self.labels)

    def digest(self) -> str:
        """Identify the pictures, their labels and the classes' names, wherever they are kept."""
        return short_digest(self.source().digest(), *self.classes)

    def name_of(self, index: Any) -> str:
        """Return an image's file name, or else its number, for a message."""
        origin, row = self.rows.loc[index, "origin"], self.rows.loc[index, "row"]
        names = getattr(self.sources[str(origin)], "names", None)
        return f"image {row}" if names is None else os.fsdecode(names[row])


def _in_split(rows: pd.DataFrame, split: str) -> pd.DataFrame:
    column = pd.Series(split, rows.index, SPLITS)
    return rows.assign(origin=column, split=column)
