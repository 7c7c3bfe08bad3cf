"""Tells a table's rows of data from its header, a title and comments."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pandas as pd

from hypexp.checks import require
from hypexp.config.table import TableFile
from hypexp.console import log
from hypexp.data.readers.tables.cells import SAMPLE_ROWS, has_own_headings, tidied
from hypexp.data.readers.tables.columns import ColumnChoice, listed
from hypexp.errors import UserError

TITLE_ROWS = 10


def find_header(cells: pd.DataFrame, file: TableFile, columns: Mapping[str, ColumnChoice]) -> int | None:
    """Return the number of the row that holds the headings."""
    if has_own_headings(Path(file.path)):
        return 0
    if file.header is False:
        return None
    needed = [column for column in columns.values() if not column.optional]
    chosen = tidied(column.chosen for column in columns.values() if column.chosen)
    named = [name for name in chosen if not name.isdecimal()]
    top = cells.head(TITLE_ROWS)
    for number, row in top.iterrows():
        if named:
            if set(named) <= set(row):
                return number
            continue
        if all(column.known_in(row) for column in needed) or _heads_values(number, top, needed):
            return number
        # pandas heads its columns 0, 1, …, but rows of ids hold such numbers too.
        if chosen and set(chosen) <= set(row) and not _is_data(number, cells.loc[:, row.isin(chosen)], {}):
            return number
        # Below a row of data, known words are more likely to be data too.
        if (row != "").sum() > 1 and _is_data(number, cells, columns):
            break
    # A title, or a comment, seldom fills as many cells as there are columns to read.
    top = top[~_is_hashed(top) | _is_hashed(top).all()]
    first = (top != "").sum(axis=1).ge(len(needed)).idxmax()
    row = cells.loc[first]
    for role, column in columns.items():
        if absent := set(tidied([column.chosen])) & set(named) - set(row):
            other_remedy = f", or do without it with {file.prefix}{role}=''" if column.optional else "."
            raise UserError(
                f"no header has {absent.pop()!r}: row {first} holds {listed(row, positions=True)}. "
                f"Correct {file.prefix}{role}{other_remedy}"
            )
    if file.header:
        return first
    if len(cells) == 1 or (row != "").sum() < len(needed):
        return None
    compared = cells.loc[:, cells.columns.astype(str).isin(chosen)] if len(chosen) >= len(needed) else cells
    if compared.empty or _is_data(first, compared, columns):
        return None
    if any(column.is_value and column.known_in(row) for column in needed):
        return first
    if any(column.place is not None for column in needed):  # A list has no header, as a rule.
        return None
    raise UserError(
        f"row {first} ({listed(row)}) may be a header: no other row has those names. "
        f"Add {file.prefix}header=true if it is, or {file.prefix}header=false if it is not."
    )


def _heads_values(number: int, top: pd.DataFrame, columns: list[ColumnChoice]) -> bool:
    """Tell whether a row has a known heading above a value of its kind, as filename is above 1.jpg."""
    row, below = top.loc[number], top[top.index > number].head(1)
    return any(
        column.is_value(cell)
        for column in columns
        if column.is_value and (row != "").sum() >= len(columns)
        for cell in below[column.known_in(row)].to_numpy().ravel()
    )


def _is_data(number: int, cells: pd.DataFrame, columns: Mapping[str, ColumnChoice]) -> bool:
    return bool(_are_data(cells.loc[[number]], cells, columns).item())


def _are_data(rows: pd.DataFrame, cells: pd.DataFrame, columns: Mapping[str, ColumnChoice]) -> pd.Series:
    """Tell which rows are data. Unlike a header or a comment, data nearly always shares a name with a row."""
    names = list(set(rows.to_numpy().ravel()) - {""})
    sharing = cells[cells.isin(names).any(axis=1)].drop_duplicates()
    counts = pd.Series([name for row in sharing.to_numpy() for name in set(row) if name]).value_counts()
    found = rows.isin(list(counts.index[counts > 1]))
    for column in columns.values():
        if column.is_value:
            found |= rows.map(column.is_value)
    return found.any(axis=1)


def _is_hashed(rows: pd.DataFrame) -> np.ndarray:
    return np.array([cell.startswith("#") for cell in rows.iloc[:, 0].tolist()], bool)


def without_comments(
    rows: pd.DataFrame, file: TableFile, columns: Mapping[str, ColumnChoice]
) -> pd.DataFrame:
    """Drop the rows that are # comments. A name may begin with # too, so either reading is logged."""
    hashed = rows[_is_hashed(rows)]
    if hashed.empty or has_own_headings(Path(file.path)):
        return rows
    is_spaced = hashed.iloc[:, 0].str.fullmatch(r"#+( .*)?")
    widths = (rows.drop(hashed.index).head(SAMPLE_ROWS) != "").sum(axis=1)
    fits = (hashed != "").sum(axis=1).isin(widths.mode()) & ~is_spaced
    shares_names = _are_data(hashed, rows, columns)
    data = shares_names if file.literal else shares_names | fits
    for which, what in (
        (hashed[~data], "are left out as comments"),
        (hashed[data & (is_spaced | ~shares_names)], "look like data, and are read as such"),
    ):
        if len(which):
            log(
                f"{file.path}: rows that begin with # {what} ({len(which):,} in all), "
                f"such as row {which.index[0]}: {listed(which.iloc[0])}."
            )
    return rows.drop(hashed.index[~data])


def checked_against_header(rows: pd.DataFrame, headings: pd.Series) -> pd.DataFrame:
    """Drop the repeats of the header that joined files have, and refuse rows that do not fit it."""
    words = [heading.casefold() for heading in headings]
    suspects = rows[rows[headings.index[0]].str.casefold().isin(words)][headings.index].map(str.casefold)
    repeats = (suspects == words).all(axis=1)
    rows = rows.drop(suspects.index[repeats])
    if len(set(words)) > 1 and not all(word.isdecimal() for word in words):
        for number, *row in suspects[~repeats].itertuples():
            require(
                sorted(row) != sorted(words),
                f"row {number} repeats the header in another order. Give all rows one order.",
            )
    spilled = (rows.loc[:, rows.columns > headings.index[-1]] != "").any(axis=1)
    if spilled.any():
        raise UserError(
            f"row {spilled.idxmax()} has more cells than the header: {listed(rows.loc[spilled.idxmax()])}. "
            "Quote names that hold the separator."
        )
    return rows
