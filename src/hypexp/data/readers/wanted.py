"""What a job wants of a reader, and the manifest's rows with which a reader answers."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from hypexp.checks import require
from hypexp.data.manifest import Manifest
from hypexp.data.readers.classes import Classes, LayoutError

# What a reader returns: the rows of "train", "val" or "test", or of "all" if the set is undivided.
RowsBySplit = dict[str, Manifest]


@dataclass(frozen=True)
class Wanted:
    """The splits to read. A reader opens no others, since a training split may be large, or gone."""

    key: str  # the setting that names the path, for advice
    splits: tuple[str, ...] = ("test",)
    classes: Classes | None = (
        None  # if they are known: a saved run's, a published set's or the training images'
    )

    @property
    def section(self) -> str:
        """The section that holds the reader's settings."""
        return "ood" if self.key.startswith("ood.") else "dataset"

    @property
    def is_labelled(self) -> bool:
        return self.section != "ood"

    def read(self, place: Path | str, given: Collection[str], read: Callable[[str], Manifest]) -> RowsBySplit:
        """Call `read` for each of the `given` splits that is wanted or, if none is, for the only one."""
        names = {name: name for name in given}
        if "test" in self.splits and "test" not in names and "val" in names:
            names["test"] = names.pop("val")
        if "train" in self.splits and "train" not in names:
            if "all" not in names:
                raise LayoutError(
                    f"{place} has no training images, only the split {' and '.join(given)}.",
                    "Add a split called train.",
                )
            names["train"] = names.pop("all")
        chosen = {split: names[split] for split in self.splits if split in names}
        require(
            bool(chosen) or len(names) == 1,
            f"{place} has several splits, and none is called {self.splits[0]}. "
            f"Point {self.key} at one of them.",
        )
        found = {}
        for split, name in (chosen or names).items():
            rows = read(name)
            found[split] = replace(rows, place=place, title=rows.title or name)
        return found

    def labelled(self, source: Any, labels: Any, groups: Any = None, order: Sequence[str] = ()) -> Manifest:
        """List images whose labels are text. The classes follow `order`, or else their numbers or names."""
        if not self.is_labelled:
            return Manifest.of(replace(source, labels=np.zeros(len(source.labels), np.int64)), [""])
        codes, found = pd.factorize(labels)
        names, places = found.tolist(), {name: place for place, name in enumerate(order)}
        numbered = all(name.isdecimal() for name in names)
        classes = sorted(names, key=lambda name: (places.get(name, 0), int(name) if numbered else 0, name))
        labels = pd.Index(classes).get_indexer(pd.Index(names))[codes]
        return Manifest.of(replace(source, labels=labels), classes, groups)


def are_withheld(labels: pd.Series | np.ndarray, training: pd.Series | np.ndarray) -> bool:
    """Tell whether a split has no labels. A competition leaves them empty, or writes -1."""
    marks = {"", "-1", "-1.0"} - ({*pd.unique(training)} - {""})
    return {*pd.unique(labels)} <= marks
