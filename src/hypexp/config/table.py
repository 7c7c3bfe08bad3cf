"""The options for reading a user's table, which every command and section shares."""

from dataclasses import dataclass, field, fields
from typing import ClassVar

from hypexp.checks import one_of, require
from hypexp.config.conditions import only_with
from hypexp.config.setting import setting
from hypexp.config.values import AbsolutePath, absolute
from hypexp.errors import UserError
from hypexp.registry.component import SettingGroup

SEPARATORS = {"tab": "\t", "comma": ",", "semicolon": ";", "pipe": "|", "space": " "}
ENCODING = "utf-8-sig"
PARQUET_SUFFIXES = (".parquet", ".pq")
JSON_LINES_SUFFIXES = (".jsonl", ".ndjson")
LIST_SUFFIX = ".txt"
TABLE_SUFFIXES = (
    ".csv",
    ".tsv",
    ".xlsx",
    ".xls",
    ".ods",
    LIST_SUFFIX,
    *JSON_LINES_SUFFIXES,
    *PARQUET_SUFFIXES,
)


@dataclass(kw_only=True)
class TableOptions(SettingGroup):
    """How any table is read."""

    header: bool | None = setting(
        None, "Whether the table's first row holds headings. null lets its first rows decide."
    )
    separator: str | None = setting(
        None,
        "What separates the columns of a text table: tab, comma, semicolon, pipe or space. null means "
        "whichever of the first four splits most rows.",
    )
    encoding: str | None = setting(
        ENCODING, "The encoding of a text table, such as cp1252 or utf-16. It is never guessed."
    )
    sheet: str | None = setting(
        None, "The name of the sheet to read in a spreadsheet. null means the only one that is not empty."
    )
    literal: bool | None = setting(
        False,
        "Take the table's cells as they stand: 1 and 1.0 are two names, a label in a list is one word, only "
        "train, val and test name a split, and a row that begins with # is a comment unless it shares a "
        "name with another row.",
    )

    def file(self, path: str, prefix: str) -> "TableFile":
        """Return the table at `path`, to be read with these options."""
        options = {item.name: getattr(self, item.name) for item in fields(TableOptions)}
        return TableFile(path, prefix, **options)


@dataclass(kw_only=True)
class ImageTableOptions(TableOptions):
    """How a table that lists images is read."""

    image: str | None = setting(
        None,
        "The table's column of images, by heading or by position from 0, or the key of the images in an .npz "
        "file. null looks for a usual name, such as file, id or x.",
    )
    root: AbsolutePath | None = setting(
        None,
        "The folder that the table's image paths are relative to. If the paths come from another machine, it "
        "replaces the folder that they have in common. null means the table's own folder.",
    )
    allow_missing_shards: bool | None = setting(
        False, "Read a folder of Parquet shards even if some of a split's shards are missing."
    )


@dataclass(kw_only=True)
class LabelTableOptions(ImageTableOptions):
    """How a table of images and their labels is read."""

    label: str | None = setting(
        None,
        "The table's column of labels, by heading or by position from 0, or the key of the labels in an .npz "
        "file. FIRST:LAST names a range of 0/1 columns, one for each class. null looks for a usual name, "
        "such as label, class or y.",
    )
    split: str | None = setting(
        None,
        "The table's column that says train, val or test for each image. null looks for such values, "
        "or for a usual heading, such as split.",
    )
    find_split: bool | None = setting(
        True,
        "Find the table's split column by its values, whatever its heading. With false, only a column that "
        "is named, or has a usual heading such as split, gives the splits.",
    )
    group: str | None = setting(
        None,
        "The table's column, or the array, that names each image's group, such as its patient. Groups are "
        "held out whole. null means no groups.",
    )
    skip_bad_rows: bool | None = setting(
        False,
        "Leave out the table's rows with a missing file, an empty label or an image that has two labels. "
        "Otherwise they stop the job.",
    )


@dataclass
class TableFile(TableOptions):
    """A table, with the options for reading it."""

    path: str
    prefix: str  # of the settings that a message may advise, such as "hierarchy."
    encoding: str = field(default=ENCODING, kw_only=True)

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
class LinkSettings(TableOptions):
    """A section that names a built-in tree or, with the name "file", a table of child, parent rows."""

    prefix: ClassVar[str]  # its name in the config

    name: str = "file"
    path: str | None = setting(
        None,
        "The table that holds the tree, for the choice file. For WordNet it is the folder of its files, "
        "and null looks under data_dir, then for the system's package, and then downloads it.",
        switch=only_with("taxonomy.name", "file", "wordnet"),
    )
    child: str | None = setting(
        None,
        "The table's column of children, by heading or by position from 0. null means the one with a usual "
        "heading, such as child or hyponym, or else the first.",
    )
    parent: str | None = setting(
        None, "The table's column of parents. It is given together with the column of children."
    )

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
        return self.file(str(self.path), f"{self.prefix}.")
