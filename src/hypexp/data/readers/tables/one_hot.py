"""Labels that are written as one column of 0 and 1 for each class."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from hypexp.data.readers.tables.cells import SAMPLE_ROWS

NOT_ONE_HOT = "\0not one-hot"  # No cell holds a NUL.
_WORDS = {"true": "1", "false": "0", "": "0"}
# A few other cells, such as N/A, make bad rows. They must not make their class vanish.
_LEAST_SHARE = 0.8


def flag_columns(rows: pd.DataFrame, places: Iterable[int]) -> list[int]:
    """Return the positions of the columns that hold 0 and 1."""

    def holds_flags(column: pd.Series) -> bool:
        return bool(np.isin(_numbers(column), (0, 1)).mean() >= _LEAST_SHARE) if len(column) else False

    return [
        place for place in places if holds_flags(rows[place].head(SAMPLE_ROWS)) and holds_flags(rows[place])
    ]


def one_hot_share(flags: pd.DataFrame) -> float:
    """Return the share of the rows that have exactly one 1."""
    return float(np.mean(sum(_numbers(flags[place]) == 1 for place in flags) == 1))


def one_hot_range(rows: pd.DataFrame, flags: list[int]) -> list[int]:
    """Return the ends of the adjacent 0/1 columns that most often hold exactly one 1, if most rows do."""
    top = rows.head(SAMPLE_ROWS)
    adjacent = [place for count, place in enumerate(flags) if place == flags[0] + count]
    shares = {end: one_hot_share(top[adjacent[:end]]) for end in range(len(adjacent), 1, -1)}
    if max(shares.values(), default=0) <= 0.5:
        return []
    return [adjacent[0], adjacent[max(shares, key=shares.__getitem__) - 1]]


def labels_of_flags(flags: pd.DataFrame, classes: list[str]) -> pd.Series:
    """Return each row's class, or "" for a row of zeros, or else NOT_ONE_HOT."""
    labels = np.full(len(flags), "", object)
    for place, name in zip(flags, classes, strict=True):
        numbers = _numbers(flags[place])
        is_first_one = (numbers == 1) & (labels == "")
        labels[numbers != 0] = NOT_ONE_HOT
        labels[is_first_one] = name
    return pd.Series(labels, flags.index, object)


def _numbers(column: pd.Series) -> np.ndarray:
    """Return the cells as numbers, however they are spelt, and NaN for any other text."""
    codes, cells = pd.factorize(column)
    return pd.to_numeric(
        np.array([_WORDS.get(cell.lower(), cell) for cell in cells], object), errors="coerce"
    )[codes]
