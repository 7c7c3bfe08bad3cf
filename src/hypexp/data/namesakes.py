"""Finds the images that may be changed copies of a comparison's, since they have the same names.

No hash can tell a blurred copy from a new image, and a model is too good on a copy of a training image.
"""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import numpy as np
import pandas as pd

from hypexp.data.manifest import Manifest
from hypexp.errors import UserError
from hypexp.files import atomic_write
from hypexp.text import spelt_out

NAMES = "images.parquet"


@dataclass(frozen=True)
class Namesakes:
    """A comparison's images and some others, each with the key by which they are matched."""

    ours: pd.DataFrame  # with the columns of `_listed`, and `key`
    theirs: np.ndarray

    @classmethod
    def of(cls, comparison: Path, others: Manifest) -> "Namesakes":
        try:
            ours, theirs = pd.read_parquet(comparison / NAMES), _listed(others)
        except (OSError, ValueError) as error:
            raise UserError(
                f"{comparison / NAMES} is missing or damaged. Copy the whole comparison again."
            ) from error
        if (ours["file"] == "").all() or (theirs["file"] == "").all():
            # Arrays have no names. A copy of the whole set is known by the order of its labels.
            ours = ours[ours["origin"] == "train"]
            our_keys, their_keys = (each["row"].astype(str) + " " + each["label"] for each in (ours, theirs))
            if not our_keys.isin(their_keys).all():
                ours, our_keys = ours[:0], our_keys[:0]
        else:
            our_keys, their_keys = (each["file"].map(_without_suffix) for each in (ours, theirs))
            if not their_keys.isin(our_keys).any():  # They may lie in other folders, or be listed in a table.
                our_keys, their_keys = (
                    each["label"] + "/" + each["file"].map(lambda file: PurePosixPath(file).stem)
                    for each in (ours, theirs)
                )
        return cls(ours.assign(key=our_keys), their_keys.to_numpy(str))

    @property
    def count(self) -> int:
        return int(np.isin(self.theirs, self.ours["key"]).sum())

    def tested_by(self, fold_rows: np.ndarray | None) -> np.ndarray:
        """Mark which of the comparison's images a run tested: those of its fold, or else the test split."""
        if fold_rows is None:
            return (self.ours["split"] == "test").to_numpy()
        return (self.ours["row"].isin(fold_rows) & (self.ours["origin"] == "train")).to_numpy()

    def barred(self, tested: np.ndarray) -> np.ndarray:
        """Mark the other images that are named after one that a run used, and after none that it `tested`."""
        keys = self.ours["key"].to_numpy(str)
        return np.isin(self.theirs, keys[~tested]) & ~np.isin(self.theirs, keys[tested])

    def groups(self) -> np.ndarray | None:
        """Return the group of each other image's namesake, or None if none has one."""
        grouped = self.ours[self.ours["group"] != ""].sort_values("split", key=lambda split: split == "test")
        found = pd.Series(self.theirs).map(dict(zip(grouped["key"], grouped["group"], strict=True)))
        return (
            found.fillna("image " + found.index.to_series().astype(str)).to_numpy(str)
            if found.count()
            else None
        )


def save_names(manifest: Manifest, comparison: Path) -> None:
    with atomic_write(comparison / NAMES) as file:
        _listed(manifest).to_parquet(file, index=False)


def _listed(manifest: Manifest) -> pd.DataFrame:
    rows, files = manifest.rows, np.full(len(manifest), "", object)
    for origin, source in manifest.sources.items():
        if (names := getattr(source, "names", None)) is not None:
            inside = (rows["origin"] == origin).to_numpy()
            files[inside] = _spelt(map(os.fsdecode, names[rows["row"].to_numpy()[inside]]))
    columns = {name: rows[name].to_numpy() for name in ("row", "origin", "split")}
    groups = _spelt(rows["group"].astype(object).fillna("")) if "group" in rows else ""
    return pd.DataFrame(
        columns
        | {"file": files, "label": np.array(_spelt(manifest.classes))[manifest.labels], "group": groups}
    )


def _spelt(names: Iterable[object]) -> list[str]:
    return [spelt_out(str(name)) for name in names]


def _without_suffix(file: str) -> str:
    return file.removesuffix(PurePosixPath(file).suffix)
