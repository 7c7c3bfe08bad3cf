"""Finds the wanted columns in a table's cells, and leaves out the header, a title and comments."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd

from hypexp.checks import require
from hypexp.config.table import TableFile
from hypexp.console import log
from hypexp.data.readers.tables.cells import (
    check_file,
    is_parquet,
    naming,
    read_cells,
    tidied,
    with_one_spelling,
)
from hypexp.errors import UserError

TITLE_ROWS = 10
SHOWN_CELLS = 8
MAX_NAME_LENGTH = 500


@dataclass(frozen=True)
class ColumnChoice:
    chosen: str | None  # by the user: a heading, or a position from 0; "" is as None
    # Patterns for a `plain_heading`. The first that matches any heading decides.
    known: tuple[str, ...]
    optional: bool = False
    is_value: Callable[[str], bool] | None = None  # where a value can be told from a heading

    @property
    def holds_names(self) -> bool:
        """Tell whether the column is a required one of names, such as classes or nodes."""
        return not self.optional and self.is_value is None


@dataclass(frozen=True)
class LabelTable:
    """A table in which `table[role]` is a column of text, indexed by the rows' numbers in the file."""

    rows: pd.DataFrame  # every column, by position
    headings: pd.Series  # by position; empty if there is no header
    places: dict[str, int]  # each role's position

    def __getitem__(self, role: str) -> pd.Series:
        return self.rows[self.places[role]]

    def __contains__(self, role: str) -> bool:
        return role in self.places


def read_table(file: TableFile, columns: Mapping[str, ColumnChoice]) -> LabelTable:
    """Read a table and find its `columns`. Each role, after the file's prefix, names its setting."""
    check_file(file)
    with naming(file.path):
        cells = read_cells(file)
        header = _header(cells, file, columns)
        headings = pd.Series(dtype=object) if header is None else cells.loc[header]
        headings = headings[headings != ""]
        rows = _without_comments(cells if header is None else cells[cells.index > header], file, columns)
        if header is None:
            rows = rows.loc[:, (rows != "").any()]
        table = LabelTable(rows, headings, _places(rows, headings, file, columns))
        table = table if header is None else _checked_against_header(table)
        for role in table.places:
            _require_names(table[role])
        # Together, since a tree's parents refer to its children.
        names = [table.places[role] for role in table.places if columns[role].holds_names]
        table.rows[names] = with_one_spelling(table.rows[names])
        return table


def _header(cells: pd.DataFrame, file: TableFile, columns: Mapping[str, ColumnChoice]) -> int | None:
    """Return the number of the row that holds the headings."""
    if is_parquet(Path(file.path)):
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
        if all(_known(row, column) for column in needed):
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
            other_remedy = ", or leave its value empty" if column.optional else ""
            raise UserError(
                f"no header has {absent.pop()!r}: row {first} holds {listed(row, positions=True)}. "
                f"Correct {file.prefix}{role}{other_remedy}."
            )
    if file.header:
        return first
    if len(cells) == 1 or (row != "").sum() < len(needed):
        return None
    compared = cells.loc[:, cells.columns.astype(str).isin(chosen)] if len(chosen) >= len(needed) else cells
    if compared.empty or _is_data(first, compared, columns):
        return None
    if any(column.is_value and _known(row, column) for column in needed):
        return first
    raise UserError(
        f"row {first} ({listed(row)}) may be a header: no other row has those names. "
        f"Add {file.prefix}header=true if it is, or {file.prefix}header=false."
    )


def plain_heading(heading: str) -> str:
    return re.sub(r"[\W_]", "", heading).lower()


def _known(headings: pd.Series, column: ColumnChoice) -> list[int]:
    plain = {place: plain_heading(heading) for place, heading in headings.items()}
    matches = ([place for place in plain if re.fullmatch(pattern, plain[place])] for pattern in column.known)
    return next(filter(None, matches), [])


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


def _without_comments(
    rows: pd.DataFrame, file: TableFile, columns: Mapping[str, ColumnChoice]
) -> pd.DataFrame:
    """Drop the rows that are # comments. A name may begin with # too, so either reading is logged."""
    hashed = rows[_is_hashed(rows)]
    if hashed.empty or is_parquet(Path(file.path)):
        return rows
    data = _are_data(hashed, rows, columns)
    for which, what in (
        (hashed[~data], "are left out as comments"),
        (hashed[data & hashed.iloc[:, 0].str.startswith("# ")], "look like data, and are read as such"),
    ):
        if len(which):
            log(
                f"{file.path}: rows that begin with # {what} ({len(which):,} in all), "
                f"such as row {which.index[0]}: {listed(which.iloc[0])}."
            )
    return rows.drop(hashed.index[~data])


def _places(
    rows: pd.DataFrame, headings: pd.Series, file: TableFile, columns: Mapping[str, ColumnChoice]
) -> dict[str, int]:
    needed = [role for role, column in columns.items() if not column.optional]
    present = list(headings.index if len(headings) else rows.columns)
    if len(headings):
        shown = f"its header holds {listed(headings, positions=True)}"
    else:
        require(not rows.empty, "it has only comments. Fill it in, or name another file.")
        widest = (rows != "").sum(axis=1).idxmax()
        shown = f"row {widest} holds {listed(rows.loc[widest], positions=True)}"
    require(
        len(present) >= len(needed),
        f"it needs columns for the {' and the '.join(needed)}, but {shown}. "
        f"Add what is missing or, if spaces separate the columns, {file.prefix}separator=space.",
    )

    def choose(*roles: str) -> str:
        return " ".join(f"{file.prefix}{role}=COLUMN" for role in roles) + ", by heading or by position"

    found: dict[str, list[int]] = {}
    for role, column in columns.items():
        if column.chosen:
            (name,) = tidied([column.chosen])
            by_position = [place for place in rows.columns if str(place) == name]
            found[role] = list(headings.index[headings == name]) or by_position
            require(bool(found[role]), f"{file.prefix}{role}={name} is none of its columns: {shown}.")
    rest = headings.drop([place for each in found.values() for place in each], errors="ignore")
    known = {role: _known(rest, column) for role, column in columns.items() if role not in found}
    # One known word, such as "name", says too little of a column whose values could be anything.
    understood = all(known[role] for role in needed if role in known)
    for role, places in known.items():
        found[role] = places if understood or columns[role].is_value or columns[role].optional else []
    missing = [role for role in needed if not found[role]]
    spare = [place for place in present if not any(place in each for each in found.values())]
    if len(missing) == len(spare):
        found |= {role: [place] for role, place in zip(missing, spare, strict=True)}
    elif missing:
        add = "Add" if len(headings) else "Quote names that hold the separator, or add"
        raise UserError(f"{shown}. Which is the {' and the '.join(missing)}? {add} {choose(*missing)}.")
    for role, each in found.items():
        if len(each) > 1:
            raise UserError(
                f"the {role} could be {listed(headings[each], positions=True)}. "
                f"Add {choose(*(needed if role in needed else [role]))}."
            )
    for one, other in combinations(found, 2):
        require(
            not found[one] or found[one] != found[other],
            f"{file.prefix}{one} and {file.prefix}{other} are one column. Choose two: {shown}.",
        )
    return {role: each[0] for role, each in found.items() if each}


def _checked_against_header(table: LabelTable) -> LabelTable:
    """Drop the repeats of the header that joined files have, and refuse rows that do not fit it."""
    rows, headings = table.rows, table.headings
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
    return LabelTable(rows, headings, table.places)


def _require_names(column: pd.Series) -> None:
    """Refuse a cell that is too long for a name, as when an open quote swallows the rows below it."""
    for place, cell in enumerate(column.tolist()):
        if "\n" in cell or len(cell) > MAX_NAME_LENGTH:
            raise UserError(
                f"row {column.index[place]}: the name {cell[:40]!r} runs over several lines or "
                f"{MAX_NAME_LENGTH} characters. Close any open quote, or shorten it."
            )


def listed(cells: pd.Series, positions: bool = False) -> str:
    filled = [(place, repr(cell[:40])) for place, cell in cells.items() if cell]
    names = [f"{name} ({place})" if positions else name for place, name in filled]
    if len(names) > SHOWN_CELLS:
        names[SHOWN_CELLS:] = ["..."]
    return ", ".join(names)
