"""Reads a table, and gives the columns that were asked for by their roles."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd

from hypexp.config.table import TableFile
from hypexp.data.readers.tables.cells import (
    check_file,
    is_list,
    is_spaced_list,
    naming,
    read_cells,
    whole_number,
    with_one_spelling,
)
from hypexp.data.readers.tables.columns import ColumnChoice, ColumnFinder
from hypexp.data.readers.tables.header import (
    TITLE_ROWS,
    checked_against_header,
    find_header,
    without_comments,
)
from hypexp.data.readers.tables.one_hot import labels_of_flags
from hypexp.errors import UserError

MAX_NAME_LENGTH = 500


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
        header = find_header(cells, file, columns)
        headings = pd.Series(dtype=object) if header is None else cells.loc[header]
        headings = headings[headings != ""]
        rows = without_comments(cells if header is None else cells[cells.index > header], file, columns)
        if header is None:
            rows = _with_whole_labels(rows.loc[:, (rows != "").any()], file, columns)
        elif len(headings) > 1:
            rows = checked_against_header(rows, headings)
        found = ColumnFinder(rows, headings, file, columns).find()
        if len(headings) == 1:  # Too few columns is the likelier mistake, so it is named first.
            rows = checked_against_header(rows, headings)
        table = _label_table(rows, headings, found)
        for role in table.places:
            _require_names(table[role])
        if not file.literal:  # Together, since a tree's parents refer to its children.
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
    if label is None or file.literal or file.separator != "space" or len(rows.columns) < 3:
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


def _require_names(column: pd.Series) -> None:
    """Refuse a cell that is too long for a name, as when an open quote swallows the rows below it."""
    for place, cell in enumerate(column.tolist()):
        if "\n" in cell or len(cell) > MAX_NAME_LENGTH:
            raise UserError(
                f"row {column.index[place]}: the name {cell[:40]!r} runs over several lines or "
                f"{MAX_NAME_LENGTH} characters. Close any open quote, or shorten it."
            )
