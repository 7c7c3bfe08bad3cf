"""A folder with a table for each split, as Kaggle, Roboflow and Hugging Face ship them."""

import re
import shlex
from collections import Counter, defaultdict
from enum import IntEnum
from pathlib import Path
from typing import NamedTuple

from hypexp.checks import require
from hypexp.config.table import JSON_LINES_SUFFIXES, LIST_SUFFIX, PARQUET_SUFFIXES, TABLE_SUFFIXES
from hypexp.console import log_once
from hypexp.data.readers.classes import LayoutError
from hypexp.data.readers.listing import first_few, images_in, subfolders
from hypexp.data.readers.split_names import SPLIT_WORDS
from hypexp.data.readers.wanted import Wanted
from hypexp.errors import UserError

# As in train-00000-of-00004 and train/0000.
_SHARD_NUMBER = re.compile(r"(/\d+|-\d+-of-(?P<total>\d+)(-\w+)?)$")
_SPLIT_WORD = re.compile(rf"(?<![a-z])({'|'.join(SPLIT_WORDS)})(?![a-z])", re.IGNORECASE)
# The names of a table that describes the images of its own folder.
_INNER_NAMES = ("metadata", "_classes", "labels")


class _Rank(IntEnum):
    """Which set of tables is read if a folder has several: the lowest."""

    WHOLE_NAME = 0  # train.csv
    INSIDE = 1  # train/metadata.csv
    LINES = 2  # train.txt
    PART_OF_NAME = 3  # train_extra.csv


class SplitTable(NamedTuple):
    file: Path
    split: str  # "" if it is named after none
    family: str  # a pattern for the tables that belong with it
    home: Path  # the folder of that pattern
    rank: _Rank
    total: int = 0  # of the shards in its split, if its name says so


def split_tables(folder: Path, wanted: Wanted, allow_missing_shards: bool) -> dict[Path, str]:
    """Return each table's split, with the training tables first."""
    families = table_families(folder)
    if not families:
        raise LayoutError(
            f"{folder} has no tables named after splits, as train.csv and train-00000-of-00002.parquet are.",
            f"Point {wanted.key} at the table itself.",
        )
    if len(families) > 1:
        raise UserError(
            f"{folder} has several sets of tables: {first_few([each[0].family for each in families])}. "
            f"Choose one, as in {settings_for(families[0], wanted)}"
        )
    splits = {each.file: each.split for each in families[0]}
    if others := [file.name for file in _parquet_files(folder) if file not in splits]:
        log_once(f"Leaving out the tables in {folder} that are not named like a split: {first_few(others)}")
    present = Counter(splits.values())
    for split, total in {each.split: each.total for each in families[0]}.items():
        if present[split] < total:
            cause = f"{folder} has only {present[split]} of the {total} shards of its {split} split."
            require(
                allow_missing_shards,
                f"{cause} Fetch the others, or go on without them with "
                f"{wanted.section}.allow_missing_shards=true",
            )
            log_once(cause)
    return splits


def table_families(folder: Path) -> list[list[SplitTable]]:
    """Return the sets of tables that could be the folder's splits. Each begins with its training tables."""
    by_pattern = defaultdict(list)
    for table in [*_named_after_splits(folder), *_inside_splits(folder)]:
        by_pattern[table.family].append(table)
    families = [sorted(each, key=lambda table: table.split != "train") for each in by_pattern.values()]
    families = [each for each in families if _is_complete(each)]
    if not families:
        beside = [file for file in _inner_tables(folder) if images_in(folder)]
        return [[SplitTable(file, "", str(file), folder, _Rank.INSIDE)] for file in beside]
    best = min(each[0].rank for each in families)
    # The largest first, since a list without labels is the smallest.
    families.sort(key=lambda each: -each[0].file.stat().st_size)
    return [each for each in families if each[0].rank == best]


def settings_for(family: list[SplitTable], wanted: Wanted) -> str:
    """Return the settings that choose one of a folder's sets of tables."""
    home = family[0].home
    if len(table_families(home)) == 1:
        return shlex.quote(f"{wanted.key}={home}")
    files = {each.split: each.file for each in family}
    if "train" not in wanted.splits or "train" not in files:
        return shlex.quote(f"{wanted.key}={files.get(wanted.splits[0]) or files.get('val', family[0].file)}")
    keys = {"train": "path", "val": "val_path", "test": "test_path"}
    if "test" not in files:
        keys["val"] = "test_path"
    return shlex.join(f"dataset.{keys[split]}={file}" for split, file in files.items())


def _is_complete(family: list[SplitTable]) -> bool:
    """Tell whether tables are a set of splits. A lone training_log.txt is none."""
    first = family[0]
    if first.rank != _Rank.PART_OF_NAME or first.file.suffix in PARQUET_SUFFIXES:
        return True
    return first.split == "train" and family[-1].split != "train"


def _named_after_splits(folder: Path) -> list[SplitTable]:
    """Find the tables with a split's word in their name, and those that Hugging Face keeps further down."""
    found = []
    for file in sorted({*filter(_is_table, folder.iterdir()), *_parquet_files(folder)}):
        home = file.parent.parent if file.stem.isdecimal() else file.parent
        name = file.relative_to(home).with_suffix("").as_posix()
        shard = _SHARD_NUMBER.search(name)
        name = _SHARD_NUMBER.sub("", name)
        words = _SPLIT_WORD.findall(name)
        if len(words) != 1:
            continue
        if name != words[0]:
            rank = _Rank.PART_OF_NAME
        elif file.suffix.lower() in (LIST_SUFFIX, *JSON_LINES_SUFFIXES):
            rank = _Rank.LINES
        else:
            rank = _Rank.WHOLE_NAME
        family = f"{home}/{_SPLIT_WORD.sub('*', name)}{file.suffix}"
        total = int(shard["total"] or 0) if shard else 0
        found.append(SplitTable(file, SPLIT_WORDS[words[0].lower()], family, home, rank, total))
    return found


def _inside_splits(folder: Path) -> list[SplitTable]:
    """Find the tables that lie among the images of each split, as train/metadata.csv does."""
    return [
        SplitTable(file, SPLIT_WORDS[inner.name.lower()], f"{home}/*/{file.name}", home, _Rank.INSIDE)
        for home in (folder, folder / "data")
        if home.is_dir()
        for inner in subfolders(home)
        if inner.name.lower() in SPLIT_WORDS
        for file in _inner_tables(inner)
    ]


def _inner_tables(folder: Path) -> list[Path]:
    files = (folder / f"{name}{suffix}" for name in _INNER_NAMES for suffix in (".csv", ".jsonl", ".parquet"))
    return [file for file in files if file.is_file()]


def _parquet_files(folder: Path) -> list[Path]:
    files = (file for depth in range(3) for file in folder.glob("*/" * depth + "*.parquet"))
    return [file for file in files if not file.name.startswith(".")]


def _is_table(file: Path) -> bool:
    return file.suffix.lower() in TABLE_SUFFIXES and not file.name.startswith((".", "~$"))
