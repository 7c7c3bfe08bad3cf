"""The manifest: a table with a row for each image of a data set, whichever reader listed it."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from hypexp.checks import require
from hypexp.config.identity import short_digest
from hypexp.data.images.sources import HASH_KINDS, UNREAD, DatasetSource
from hypexp.data.readers.listing import as_text, first_few
from hypexp.errors import UserError

# "unused" images are beyond dataset.shots. The last two were left out of an evaluation, as leaks.
SPLITS = pd.CategoricalDtype(["train", "validation", "test", "unused", "validation leak", "test leak"])


@dataclass(frozen=True)
class Manifest:
    """Says of each image where its pixels are, and gives its label, its split and its group.

    An image is picture `row` of `sources[origin]`, where the origin is the split that it was listed in. Its
    `group` is missing if it has none. `with_hashes` adds the columns in HASH_KINDS.
    """

    sources: Mapping[str, DatasetSource]
    classes: tuple[str, ...]
    rows: pd.DataFrame

    @classmethod
    def of(
        cls, sources: Mapping[str, DatasetSource], classes: tuple[str, ...], group_pattern: str | None = None
    ) -> "Manifest":
        """List the images of each split's source."""
        tables = []
        for split, source in sources.items():
            table = pd.DataFrame({"row": np.arange(len(source.labels)), "label": source.labels})
            table["origin"] = table["split"] = pd.Series(split, table.index, SPLITS)
            if (groups := _groups(source, group_pattern)) is not None:
                table["group"] = groups
            tables.append(table)
        rows = pd.concat(tables, ignore_index=True)
        if "group" in rows:
            rows["group"] = rows["group"].astype("category")
        return cls(sources, classes, rows)

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def labels(self) -> np.ndarray:
        return self.rows["label"].to_numpy(copy=True)

    @property
    def has_groups(self) -> bool:
        return "group" in self.rows and bool(self.rows["group"].notna().any())

    def is_in(self, *splits: str) -> np.ndarray:
        return self.rows["split"].isin(splits).to_numpy()

    def only(self, *splits: str) -> "Manifest":
        return self.take(self.is_in(*splits))

    def take(self, which: np.ndarray) -> "Manifest":
        """Return the images that a mask marks, or those at some positions."""
        return replace(self, rows=self.rows.iloc[which])

    def moved(self, split: str, which: Any) -> "Manifest":
        """Return the manifest in which the images with these labels of the index have another split."""
        splits = self.rows["split"].copy()
        splits.loc[which] = split
        return replace(self, rows=self.rows.assign(split=splits))

    def of_classes(self, chosen: Sequence[str]) -> "Manifest":
        """Return the images of some classes, labelled in that order."""
        if tuple(chosen) == self.classes:
            return self
        labels = pd.Index(chosen).get_indexer(pd.Index(self.classes))[self.labels]
        kept = Manifest(self.sources, tuple(chosen), self.rows.assign(label=labels)[labels >= 0])
        for split in self.rows["split"].unique():
            require(
                bool(kept.is_in(split).any()),
                f"The {split} split has no image of {first_few(chosen)}. Add some, or choose other classes.",
            )
        return kept

    def with_hashes(self, workers: int | None) -> "Manifest":
        """Add the hashes of each image's file and of its pixels, unless they are there."""
        if HASH_KINDS[0] in self.rows:
            return self
        hashes = np.full((len(self), len(HASH_KINDS)), UNREAD, np.int64)
        for origin in self.rows["origin"].unique():
            listed = (self.rows["origin"] == origin).to_numpy()
            hashes[listed] = self.take(listed).source().hashes(workers)
        return replace(self, rows=self.rows.assign(**dict(zip(HASH_KINDS, hashes.T, strict=True))))

    def source(self) -> DatasetSource:
        """Return the pictures with their labels. They must have one origin, as those of one split have."""
        (origin,) = self.rows["origin"].unique()
        source: Any = self.sources[origin]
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
        return f"image {row}" if names is None else as_text(names[row])


def _groups(source: Any, pattern: str | None) -> np.ndarray | None:
    """Return the groups that a reader gave, or else what the pattern's parentheses match in each name.

    Only a pattern with a slash sees the folders: (.+)_ must not give a patient one group in each class.
    """
    given = getattr(source, "groups", None)
    if not pattern:
        return given
    require(given is None, "This data set names its groups already. Leave dataset.group_pattern out.")
    require(
        getattr(source, "names", None) is not None,
        "This data set has no file names to search. Do without groups with dataset.group_pattern=''",
    )
    search, paths = re.compile(pattern).search, map(as_text, source.names.tolist())
    names = [path if "/" in pattern else path.rpartition("/")[2] for path in paths]
    groups = [_matched(search(name)) for name in names]
    if unmatched := [name for name, group in zip(names, groups, strict=True) if not group]:
        raise UserError(
            f"dataset.group_pattern={pattern} finds no group in {first_few(unmatched)}. Only a pattern that "
            "holds a / is searched for in the folders' names too.\n"
            "Change it or those names, or do without groups with dataset.group_pattern=''"
        )
    return np.array(groups)


def _matched(match: re.Match[str] | None) -> str:
    return " ".join(filter(None, match.groups() or [match[0]])) if match else ""
