"""What the benchmarks that list their images in text files have in common."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from hypexp.checks import require
from hypexp.config.table import TableFile
from hypexp.data.readers.file_lookup import find_files
from hypexp.data.readers.file_source import FileSource
from hypexp.data.readers.listing import encoded, first_few
from hypexp.data.readers.tables.columns import ColumnChoice
from hypexp.data.readers.tables.label_table import read_table
from hypexp.errors import UserError

UNPACK_AGAIN = "Unpack the published archive again."


def published_root(path: str | None, data_dir: Path, section: str, folder: str, marker: str) -> Path:
    """Return the folder that holds the marker file: the given one, or the one that the archive unpacks to."""
    start = Path(path or data_dir)
    for root in (start, start / folder, start / folder / folder):
        if (root / marker).is_file():
            return root
    other_remedy = ", or say where it is with dataset.path=FOLDER" if section == "dataset" else ""
    raise UserError(
        f"{start} has no {folder}/{marker}, and hypexp does not download it. Unpack the published archive in "
        f"{data_dir}{other_remedy}."
    )


def read_pairs(path: Path, separator: str) -> pd.Series:
    """Return a list's second column, indexed by its first."""
    require(path.is_file(), f"{path} is missing. {UNPACK_AGAIN}")
    table = read_table(
        TableFile(str(path), "dataset.", header=False, separator=separator),
        {"key": ColumnChoice("0", ()), "value": ColumnChoice("1", ())},
    )
    pairs = table["value"].set_axis(table["key"])
    require(
        pairs.index.is_unique and bool((pairs != "").all()),
        f"{path} has a repeated or an incomplete row. {UNPACK_AGAIN}",
    )
    return pairs


def listed_files(root: Path, names: Sequence[str], data_dir: Path) -> FileSource:
    found = find_files(root, names) if root.is_dir() else [()] * len(names)
    if missing := [name for name, paths in zip(names, found, strict=True) if len(paths) != 1]:
        raise UserError(f"{root} lacks {len(missing):,} of its images: {first_few(missing)}. {UNPACK_AGAIN}")
    return FileSource.listed(root, encoded(paths[0] for paths in found), data_dir, names[0])
