"""Where a user's table lies, and what cannot be told from the file."""

from dataclasses import dataclass
from typing import ClassVar

from hypexp.checks import one_of, require
from hypexp.config.values import absolute
from hypexp.errors import UserError

SEPARATORS = {"tab": "\t", "comma": ",", "semicolon": ";", "pipe": "|", "space": " "}
ENCODING = "utf-8-sig"
PARQUET_SUFFIXES = (".parquet", ".pq")
TABLE_SUFFIXES = (".csv", ".tsv", ".xlsx", ".xls", ".ods", *PARQUET_SUFFIXES)


@dataclass(frozen=True)
class TableFile:
    path: str
    prefix: str  # of the settings that a message may advise, such as "hierarchy."
    header: bool | None = None  # None: the first rows decide
    separator: str | None = None  # None: the one that splits most rows
    encoding: str = ENCODING
    sheet: str | None = None  # None: the only one that holds anything

    def __post_init__(self) -> None:
        if self.separator is not None:
            one_of(f"{self.prefix}separator", self.separator, SEPARATORS)
        try:
            "a".encode(self.encoding)
        except LookupError:
            raise UserError(
                f"{self.prefix}encoding={self.encoding} is unknown. Try cp1252 or utf-16."
            ) from None


@dataclass
class LinkSettings:
    """A section that names a built-in tree or, with the name "file", a table of child, parent rows."""

    prefix: ClassVar[str]  # its name in the config

    name: str = "file"
    path: str | None = None
    child: str | None = None  # the table's columns, by heading or by position from 0
    parent: str | None = None
    header: bool | None = None
    separator: str | None = None
    encoding: str = ENCODING
    sheet: str | None = None

    def __post_init__(self) -> None:
        key = self.prefix
        if self.path:
            self.path = absolute(self.path)
        if self.name != "file":
            require(
                (self.child, self.parent, self.header, self.separator, self.sheet) == (None,) * 5,
                f"{key}={self.name} is not a table, so it has no columns to set. Add {key}=file.",
            )
            return
        require(bool(self.path), f"{key}=file needs a table of child, parent rows. Add {key}.path=FILE.")
        require(
            (self.child is None) == (self.parent is None)
            and (self.child is None or self.child != self.parent),
            f"{key}.child and {key}.parent go together, and name two different columns.",
        )
        self.table()

    def table(self) -> TableFile:
        return TableFile(
            str(self.path), f"{self.prefix}.", self.header, self.separator, self.encoding, self.sheet
        )
