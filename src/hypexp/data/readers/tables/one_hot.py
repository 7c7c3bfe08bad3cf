"""Labels that are written as one column of 0 and 1 for each class."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from hypexp.data.readers.tables.cells import SAMPLE_ROWS

SEVERAL_LABELS = "\0several"  # No cell holds a NUL.
_ONES = ["1", "1.0", "True", "TRUE", "true"]
_FLAGS = {*_ONES, "0", "0.0", "False", "FALSE", "false", ""}


def flag_columns(rows: pd.DataFrame, places: Iterable[int]) -> list[int]:
    """Return the positions of the columns that hold only 0 and 1."""
    top = rows.head(SAMPLE_ROWS)
    return [place for place in places if set(top[place]) <= _FLAGS and set(rows[place].unique()) <= _FLAGS]


def one_hot_share(flags: pd.DataFrame) -> float:
    """Return the share of the rows that have exactly one 1."""
    return float((flags.isin(_ONES).sum(axis=1) == 1).mean())


def one_hot_range(rows: pd.DataFrame, flags: list[int]) -> list[int]:
    """Return the ends of the adjacent 0/1 columns that most often hold exactly one 1, if most rows do."""
    top = rows.head(SAMPLE_ROWS)
    adjacent = [place for count, place in enumerate(flags) if place == flags[0] + count]
    shares = {end: one_hot_share(top[adjacent[:end]]) for end in range(len(adjacent), 1, -1)}
    if max(shares.values(), default=0) <= 0.5:
        return []
    return [adjacent[0], adjacent[max(shares, key=shares.__getitem__) - 1]]


def labels_of_flags(flags: pd.DataFrame, classes: list[str]) -> pd.Series:
    """Return each row's class. A row of zeros gives "", and one with more than one 1 gives SEVERAL_LABELS."""
    ones = flags.isin(_ONES).to_numpy()
    counts = ones.sum(axis=1)
    labels = np.array(classes, object)[ones.argmax(axis=1)]
    labels[counts == 0] = ""
    labels[counts > 1] = SEVERAL_LABELS
    return pd.Series(labels, flags.index, object)
