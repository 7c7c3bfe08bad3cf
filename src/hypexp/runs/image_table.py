"""A run's tables of its test images and of its classes."""

import csv
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from hypexp.errors import UserError
from hypexp.files import write_text
from hypexp.text import spelt_out

IMAGE_TABLE = "test_images.csv"
CLASS_TABLE = "test_classes.csv"
_TEXT = ("file", "label", "prediction", "class", "group", "family")
# A spreadsheet would run text that starts like a formula, and would respell 0007, 1e5 or 1-2 as a number or
# a date. An apostrophe in front keeps either text. A short whole number looks the same without one.
_NEEDS_APOSTROPHE = re.compile(r"['=+\-@\s]|(?!(0|[1-9]\d{0,10})$)[$(.]?\d[\d.,:/%eE+\-) ]*$")


def write_image_table(
    folder: Path,
    files: Sequence[str],
    classes: Sequence[str],
    columns: Mapping[str, np.ndarray],
    groups: np.ndarray | None = None,
) -> None:
    """Write a row for each test image and, if there are predictions, a table of the classes."""
    table = pd.DataFrame({"index": range(len(files)), "file": text_cells(files)})
    if groups is not None:
        table["group"] = text_cells(groups.tolist())
    if "label_index" in columns:
        names, labels = text_cells(classes), columns["label_index"]
        table["label"], table["prediction"] = names[labels], names[columns["prediction_index"]]
        images = np.bincount(labels, minlength=len(names))
        top1 = 100 * pd.Series(np.bincount(labels, columns["correct"], len(names))) / images
        _write(folder / CLASS_TABLE, pd.DataFrame({"class": names, "images": images, "top1": top1}))
    numbers = {
        name: values.astype(int) if values.dtype == bool else values for name, values in columns.items()
    }
    _write(folder / IMAGE_TABLE, table.assign(**numbers))


def read_image_table(folder: Path) -> pd.DataFrame:
    """Return a row for each test image, in the set's own order."""
    return _read(folder / IMAGE_TABLE)


def read_class_table(folder: Path) -> pd.DataFrame:
    """Return a row for each class, in the order of the logits. One with no test image has no `top1`."""
    return _read(folder / CLASS_TABLE)


def write_unseen_table(folder: Path, evaluation: str, table: pd.DataFrame) -> None:
    """Write a row for each class that few-shot learning or retrieval was measured on."""
    names = {name: text_cells(table[name].tolist()) for name in ("class", "family")}
    _write(folder / f"{evaluation}_classes.csv", table.assign(**names))


def read_unseen_table(folder: Path, evaluation: str) -> pd.DataFrame | None:
    path = folder / f"{evaluation}_classes.csv"
    return _read(path) if path.exists() else None


def text_cells(names: Sequence[str]) -> np.ndarray:
    """Return the names as cells that a spreadsheet keeps as text. Bytes that are not UTF-8 are spelt out."""
    spelt = map(spelt_out, names)
    return np.array([f"'{name}" if _NEEDS_APOSTROPHE.match(name) else name for name in spelt], object)


def as_csv(table: pd.DataFrame, header: bool = True) -> str:
    return table.to_csv(index=False, header=header, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")


def _write(path: Path, table: pd.DataFrame) -> None:
    write_text(path, as_csv(table))


def _read(path: Path) -> pd.DataFrame:
    text: dict[Any, Any] = dict.fromkeys(_TEXT, lambda cell: cell.removeprefix("'"))
    try:
        # Only a number can be missing: a class may well be called NA.
        blanks = {name: [""] for name in pd.read_csv(path, nrows=0) if name not in _TEXT}
        return pd.read_csv(path, converters=text, keep_default_na=False, na_values=blanks)
    except FileNotFoundError:
        raise UserError(f"{path.parent} has no {path.name}. Run `hypexp eval` on it to get one.") from None
    except ValueError as error:
        raise UserError(f"{path} is damaged ({str(error).splitlines()[0]}). Copy the run again.") from error
