"""Finds the position of each wanted column in a table."""

import json
import re
import shlex
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from itertools import combinations

import pandas as pd

from hypexp.checks import require
from hypexp.config.table import TableFile
from hypexp.data.readers.tables.cells import tidied
from hypexp.data.readers.tables.one_hot import flag_columns, one_hot_range, one_hot_share
from hypexp.errors import UserError

SHOWN_CELLS = 8


class UnknownColumnsError(UserError):
    """The table has more columns than are wanted, and nothing says which is which."""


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

    def known_in(self, headings: pd.Series) -> list[int]:
        """Return the positions of the headings that this column is known by."""
        plain = {place: plain_heading(heading) for place, heading in headings.items()}
        matches = ([place for place in plain if re.fullmatch(each, plain[place])] for each in self.known)
        return next(filter(None, matches), [])


@dataclass
class ColumnFinder:
    """Takes the columns that the user chose, then those that it recognises, and then those that are left."""

    rows: pd.DataFrame
    headings: pd.Series  # empty if there is no header
    file: TableFile
    columns: Mapping[str, ColumnChoice]
    found: dict[str, list[int]] = field(default_factory=dict)

    def find(self) -> dict[str, list[int]]:
        """Return the position of each role that is found. A one-hot label has one for each class."""
        prefix, needed = self.file.prefix, [role for role, each in self.columns.items() if not each.optional]
        require(
            len(self.headings) > 0 or not self.rows.empty,
            "it has only comments. Fill it in, or name another file.",
        )
        if len(self._untaken()) < len(needed):
            raise UserError(
                f"it needs columns for the {' and the '.join(needed)}, but {self._shown()}. "
                f"Add what is missing or, if spaces separate the columns, {prefix}separator=space"
            )
        self._take_chosen()
        label = next(
            (role for role, each in self.columns.items() if each.is_label and role not in self.found), None
        )
        may_be_one_hot = label and len(self.headings) and not self.file.literal
        flags = flag_columns(self.rows, self._untaken()) if may_be_one_hot else []
        self._take_recognised(needed, flags)
        for role, places in self.found.items():
            if len(places) > 1 and not self.columns[role].one_hot:
                examples = self.headings[places] if len(self.headings) else self.rows.iloc[0][places]
                raise UserError(
                    f"the {role} could be {listed(examples, positions=True)}. "
                    f"Add {self._choosing(needed if role in needed else [role])}."
                )
        self._take_the_rest([role for role in needed if not self.found[role]], label, flags)
        for one, other in combinations(self.found, 2):
            if not set(self.found[one]).isdisjoint(self.found[other]):
                raise UserError(
                    f"{prefix}{one} and {prefix}{other} are one column. Choose two: {self._shown()}."
                )
        return {role: places for role, places in self.found.items() if places}

    def _take_chosen(self) -> None:
        present = self._untaken()
        for role, column in self.columns.items():
            if column.chosen:
                self.found[role] = self._named(role, column.chosen)
            if column.last:
                first, last = self.found[role][0], self._named(role, column.last)[0]
                self.found[role] = span = [place for place in present if first <= place <= last]
                require(
                    len(span) > 1 and flag_columns(self.rows, span) == span,
                    f"{self.file.prefix}{role}={column.chosen}:{column.last} must span two columns or more, "
                    f"which hold only 0 and 1, but {self._shown()}.",
                )
        for role, column in self.columns.items():
            if role not in self.found and self.headings.empty and column.place in self._untaken():
                self.found[role] = [column.place]

    def _take_recognised(self, needed: list[str], flags: list[int]) -> None:
        rows, headings, free = self.rows, self.headings, self._untaken()
        # A class may be called Y or train, which would otherwise pass for a heading that is known.
        if len(flags) > 2 and one_hot_share(rows[flags]) == 1:
            free = [place for place in free if place not in flags]
        rest = headings[headings.index.isin(free)]
        unchosen = {role: column for role, column in self.columns.items() if role not in self.found}
        known = {
            role: column.known_in(headings if column.one_hot else rest) for role, column in unchosen.items()
        }
        free = [place for place in free if not any(place in known.get(role, ()) for role in needed)]
        # One known word, such as "name", says too little of a column whose values could be anything.
        understood = all(known[role] for role in needed if role in known)
        for role, column in unchosen.items():
            places = known[role]
            if column.recognise:
                fitting = [place for place in free if column.recognise(headings.get(place, ""), rows[place])]
                places = [place for place in places if place in fitting] or fitting or places
            self.found[role] = places if understood or column.is_value or column.optional else []

    def _take_the_rest(self, missing: list[str], label: str | None, flags: list[int]) -> None:
        spare = self._untaken()
        flags = [place for place in flags if place in spare]
        if len(missing) == len(spare):
            self.found |= {role: [place] for role, place in zip(missing, spare, strict=True)}
        elif (
            missing == [label] and flags == spare and len(flags) > 1 and one_hot_share(self.rows[flags]) > 0.5
        ):
            self.found[missing[0]] = flags
        elif missing:
            add = "Add" if len(self.headings) else "Quote names that hold the separator, or add"
            question = (
                f"{self._shown()}. Which is the {' and the '.join(missing)}? {add} {self._choosing(missing)}."
            )
            if label in missing and (ends := one_hot_range(self.rows, flags)):
                names = self.headings[ends].tolist()
                span = ":".join(names if all(map(str.isidentifier, names)) else map(str, ends))
                setting = typed(f"{self.file.prefix}{label}", span)
                question += f"\nIf each class has a column of 0 and 1, add {setting}"
            raise UnknownColumnsError(question)

    def _named(self, role: str, chosen: str) -> list[int]:
        (name,) = tidied([chosen])
        by_position = [place for place in self.rows if str(place) == name]
        if places := list(self.headings.index[self.headings == name]) or by_position:
            return places
        raise UserError(f"{self.file.prefix}{role}={name} is none of its columns: {self._shown()}.")

    def _untaken(self) -> list[int]:
        taken = {place for places in self.found.values() for place in places}
        present = self.headings.index if len(self.headings) else self.rows.columns
        return [place for place in present if place not in taken]

    def _shown(self) -> str:
        if len(self.headings):
            return f"its header holds {listed(self.headings, positions=True)}"
        widest = (self.rows != "").sum(axis=1).idxmax()
        return f"row {widest} holds {listed(self.rows.loc[widest], positions=True)}"

    def _choosing(self, roles: list[str]) -> str:
        return " ".join(f"{self.file.prefix}{role}=COLUMN" for role in roles) + ", by heading or by position"


def plain_heading(heading: str) -> str:
    return re.sub(r"[\W_]", "", heading).lower()


def typed(key: str, value: object) -> str:
    """Return a setting that names columns, quoted as Hydra and a shell need it."""
    if not re.fullmatch(r"[\w:]+", str(value), re.ASCII):
        value = json.dumps(value, ensure_ascii=False, separators=(",", ":"))
    return shlex.quote(f"{key}={value}")


def listed(cells: pd.Series, positions: bool = False) -> str:
    filled = [(place, repr(cell[:40])) for place, cell in cells.items() if cell]
    names = [f"{name} ({place})" if positions else name for place, name in filled]
    if len(names) > SHOWN_CELLS:
        names[SHOWN_CELLS:] = ["..."]
    return ", ".join(names)
