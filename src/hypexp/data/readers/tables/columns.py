"""Finds the wanted columns in a table's cells, and leaves out the header, a title and comments."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd

from hypexp.checks import require
from hypexp.config.table import TableFile
from hypexp.console import log
from hypexp.data.readers.tables.cells import (
    SAMPLE_ROWS,
    check_file,
    has_own_headings,
    is_list,
    is_spaced_list,
    naming,
    read_cells,
    tidied,
    whole_number,
    with_one_spelling,
)
from hypexp.data.readers.tables.one_hot import flag_columns, labels_of_flags, one_hot_share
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
    # Knows the column by its heading and its values. It goes before `known`.
    recognise: Callable[[str, pd.Series], bool] | None = None
    place: int | None = None  # its position in a table without a header, unless one is chosen
    is_label: bool = False  # if so, it may be a 0/1 column for each class, or the rest of a line
    one_hot: bool = False  # if so, each column that is found is a class
    last: str | None = None  # the end of a range of columns that begins with `chosen`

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
    classes: tuple[str, ...] = ()  # the headings of the 0/1 columns that the labels come from

    def __getitem__(self, role: str) -> pd.Series:
        return self.rows[self.places[role]]

    def __contains__(self, role: str) -> bool:
        return role in self.places


def read_table(file: TableFile, columns: Mapping[str, ColumnChoice]) -> LabelTable:
    """Read a table and find its `columns`. Each role, after the file's prefix, names its setting."""
    check_file(file)
    with naming(file.path):
        file = _with_list_separator(file, columns)
        cells = read_cells(file)
        columns = {role: _with_range(column, cells) for role, column in columns.items()}
        header = _header(cells, file, columns)
        headings = pd.Series(dtype=object) if header is None else cells.loc[header]
        headings = headings[headings != ""]
        rows = _without_comments(cells if header is None else cells[cells.index > header], file, columns)
        if header is None:
            rows = _with_whole_labels(rows.loc[:, (rows != "").any()], file, columns)
        elif len(headings) > 1:
            rows = _checked_against_header(rows, headings)
        found = _places(rows, headings, file, columns)
        if len(headings) == 1:  # Too few columns is the likelier mistake, so it is named first.
            rows = _checked_against_header(rows, headings)
        table = _label_table(rows, headings, found)
        for role in table.places:
            _require_names(table[role])
        # Together, since a tree's parents refer to its children.
        names = [table.places[role] for role in table.places if columns[role].holds_names]
        table.rows[names] = with_one_spelling(table.rows[names])
        return table


def _with_list_separator(file: TableFile, columns: Mapping[str, ColumnChoice]) -> TableFile:
    """Let spaces separate the columns of a .txt list of files, if nothing else does."""
    is_file = next((column.is_value for column in columns.values() if column.is_value), None)
    if is_file and not file.separator and is_list(Path(file.path)) and is_spaced_list(file, is_file):
        return replace(file, separator="space")
    return file


def _with_range(column: ColumnChoice, cells: pd.DataFrame) -> ColumnChoice:
    """Read FIRST:LAST as a range of columns, unless it is a heading."""
    first, _, last = (column.chosen or "").partition(":")
    if column.is_label and last and column.chosen not in cells.head(TITLE_ROWS).to_numpy():
        return replace(column, chosen=first, last=last, one_hot=True)
    return column


def _with_whole_labels(
    rows: pd.DataFrame, file: TableFile, columns: Mapping[str, ColumnChoice]
) -> pd.DataFrame:
    """Join the words of a label that is the rest of its line, as in "0034309 Cessna 172"."""
    label = next((column for column in columns.values() if column.is_label), None)
    if label is None or file.separator != "space" or len(rows.columns) < 3:
        return rows
    place = int(label.chosen) if label.chosen and label.chosen.isdecimal() else rows.columns[1]
    later = rows.columns[rows.columns > place]
    chosen = {column.chosen for column in columns.values()}
    if place not in rows or later.empty or chosen & set(later.astype(str)):
        return rows
    is_ragged = (rows[later] == "").to_numpy().any()
    is_numbered = all(whole_number(cell).lstrip("-").isdecimal() for cell in rows[place].unique())
    is_followed = any(each.recognise("", rows[later[-1]]) for each in columns.values() if each.recognise)
    if not is_ragged and (label.chosen or is_numbered or is_followed):
        return rows
    rows = rows.copy()
    rows[place] = rows[place].str.cat(rows[later], sep=" ").str.rstrip()
    return rows.drop(columns=later)


def _label_table(rows: pd.DataFrame, headings: pd.Series, found: Mapping[str, list[int]]) -> LabelTable:
    """Return the table, with a new column of labels if they are spread over a 0/1 column for each class."""
    places, classes = {}, []
    for role, each in found.items():
        places[role] = each[0]
        if len(each) > 1:
            classes = [headings.get(place, str(place)) for place in each]
            places[role] = rows.columns.max() + 1
            rows[places[role]] = labels_of_flags(rows[each], classes)
    return LabelTable(rows, headings, places, tuple(classes))


def _header(cells: pd.DataFrame, file: TableFile, columns: Mapping[str, ColumnChoice]) -> int | None:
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
        if all(_known(row, column) for column in needed) or _heads_values(number, top, needed):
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
    if any(column.place is not None for column in needed):  # A list has no header, as a rule.
        return None
    raise UserError(
        f"row {first} ({listed(row)}) may be a header: no other row has those names. "
        f"Add {file.prefix}header=true if it is, or {file.prefix}header=false."
    )


def _heads_values(number: int, top: pd.DataFrame, columns: list[ColumnChoice]) -> bool:
    """Tell whether a row has a known heading above a value of its kind, as filename is above 1.jpg."""
    row, below = top.loc[number], top[top.index > number].head(1)
    return any(
        column.is_value(cell)
        for column in columns
        if column.is_value and (row != "").sum() >= len(columns)
        for cell in below[_known(row, column)].to_numpy().ravel()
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
    if hashed.empty or has_own_headings(Path(file.path)):
        return rows
    is_spaced = hashed.iloc[:, 0].str.fullmatch(r"#+( .*)?")
    widths = (rows.drop(hashed.index).head(SAMPLE_ROWS) != "").sum(axis=1)
    fits = (hashed != "").sum(axis=1).isin(widths.mode()) & ~is_spaced
    shares_names = _are_data(hashed, rows, columns)
    data = shares_names | fits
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


def _places(
    rows: pd.DataFrame, headings: pd.Series, file: TableFile, columns: Mapping[str, ColumnChoice]
) -> dict[str, list[int]]:
    """Return the position of each role that is found. A one-hot label has one for each class."""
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

    def named(role: str, chosen: str) -> list[int]:
        (name,) = tidied([chosen])
        places = list(headings.index[headings == name]) or [each for each in rows if str(each) == name]
        require(bool(places), f"{file.prefix}{role}={name} is none of its columns: {shown}.")
        return places

    def untaken() -> list[int]:
        taken = {place for each in found.values() for place in each}
        return [place for place in present if place not in taken]

    found: dict[str, list[int]] = {}
    for role, column in columns.items():
        if column.chosen and column.last:
            first, last = named(role, column.chosen)[0], named(role, column.last)[0]
            found[role] = [place for place in present if first <= place <= last]
            require(
                len(found[role]) > 1 and flag_columns(rows, found[role]) == found[role],
                f"{file.prefix}{role}={column.chosen}:{column.last} must span two columns or more, which "
                f"hold only 0 and 1, but {shown}.",
            )
        elif column.chosen:
            found[role] = named(role, column.chosen)
    for role, column in columns.items():
        if role not in found and headings.empty and column.place in untaken():
            found[role] = [column.place]
    label = next((role for role in columns if columns[role].is_label and role not in found), None)
    flags = flag_columns(rows, untaken()) if label and len(headings) else []
    # A class may be called Y or train, which would otherwise pass for a heading that is known.
    classes = flags if len(flags) > 2 and one_hot_share(rows[flags]) == 1 else []
    free = [place for place in untaken() if place not in classes]
    rest = headings[headings.index.isin(free)]
    known = {
        role: _known(headings if column.one_hot else rest, column)
        for role, column in columns.items()
        if role not in found
    }
    free = [place for place in free if not any(place in known[role] for role in needed if role in known)]
    for role in known:
        if recognise := columns[role].recognise:
            fitting = [place for place in free if recognise(headings.get(place, ""), rows[place])]
            known[role] = [place for place in known[role] if place in fitting] or fitting or known[role]
    # One known word, such as "name", says too little of a column whose values could be anything.
    understood = all(known[role] for role in needed if role in known)
    for role, places in known.items():
        found[role] = places if understood or columns[role].is_value or columns[role].optional else []
    missing = [role for role in needed if not found[role]]
    spare = untaken()
    one_hot = {role for role, column in columns.items() if column.one_hot}
    flags = [place for place in flags if place in spare]
    is_one_hot = label in missing and len(flags) > 1 and one_hot_share(rows[flags]) > 0.5
    if len(missing) == len(spare):
        found |= {role: [place] for role, place in zip(missing, spare, strict=True)}
    elif is_one_hot and missing == [label] and flags == spare:
        found[missing[0]] = flags
        one_hot.update(missing)
    elif missing:
        add = "Add" if len(headings) else "Quote names that hold the separator, or add"
        question = f"{shown}. Which is the {' and the '.join(missing)}? {add} {choose(*missing)}."
        if label in missing and (span := _one_hot_range(rows, headings, flags)):
            question += f"\nIf each class has a column of 0 and 1, add {file.prefix}{label}={span}"
        raise UserError(question)
    for role, each in found.items():
        if len(each) > 1 and role not in one_hot:
            examples = headings[each] if len(headings) else rows.iloc[0][each]
            raise UserError(
                f"the {role} could be {listed(examples, positions=True)}. "
                f"Add {choose(*(needed if role in needed else [role]))}."
            )
    for one, other in combinations(found, 2):
        require(
            set(found[one]).isdisjoint(found[other]),
            f"{file.prefix}{one} and {file.prefix}{other} are one column. Choose two: {shown}.",
        )
    return {role: each for role, each in found.items() if each}


def _one_hot_range(rows: pd.DataFrame, headings: pd.Series, flags: list[int]) -> str:
    """Return as FIRST:LAST the adjacent 0/1 columns that most often hold exactly one 1, if most rows do."""
    top = rows.head(SAMPLE_ROWS)
    adjacent = [place for count, place in enumerate(flags) if place == flags[0] + count]
    shares = {end: one_hot_share(top[adjacent[:end]]) for end in range(len(adjacent), 1, -1)}
    if max(shares.values(), default=0) <= 0.5:
        return ""
    ends = [adjacent[0], adjacent[max(shares, key=shares.__getitem__) - 1]]
    names = headings[ends].tolist()
    can_be_typed = all(re.fullmatch(r"\w+", name, re.ASCII) for name in names)
    return ":".join(names if can_be_typed else map(str, ends))


def _checked_against_header(rows: pd.DataFrame, headings: pd.Series) -> pd.DataFrame:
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
