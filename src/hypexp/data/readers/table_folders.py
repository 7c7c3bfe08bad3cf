"""A folder of tables that are named after their splits, as Kaggle and Hugging Face ship them."""

import re
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from hypexp.checks import require
from hypexp.config.table import PARQUET_SUFFIXES, TABLE_SUFFIXES
from hypexp.console import log_once
from hypexp.data.readers.folders import SPLIT_WORDS
from hypexp.data.readers.listing import first_few

# As in train.csv, train-00000-of-00004.parquet and train/0000.parquet.
_NAME = re.compile(r"(?P<split>[a-z]+)(/\d+|-\d+-of-(?P<shards>\d+)(-\w+)?)?\.\w+")


class _Shard(NamedTuple):
    file: Path
    split: str  # "" if it is named after none
    siblings: str  # a pattern for the tables that belong with it
    total: int  # of the shards in its split, if its name says so


def holds_split_tables(folder: Path) -> bool:
    return any(shard.split for shard in _shards(folder))


def split_tables(folder: Path, prefix: str) -> dict[Path, str]:
    """Return each table's split, with the training tables first."""
    shards = _shards(folder)
    named = sorted((each for each in shards if each.split), key=lambda each: each.split != "train")
    require(
        bool(named),
        f"{folder} has no tables named after splits, as train.csv and train-00000-of-00002.parquet are. "
        f"Point {prefix}path at the table itself.",
    )
    sets = {each.siblings for each in named}
    require(
        len(sets) == 1,
        f"{folder} has several sets of tables: {first_few(sets)}. Point {prefix}path at just one.",
    )
    if others := [
        each.file.name for each in shards if not each.split and each.file.suffix in PARQUET_SUFFIXES
    ]:
        log_once(f"Leaving out the tables in {folder} that are not named like a split: {first_few(others)}")
    present = Counter(each.split for each in named)
    for split, total in {each.split: each.total for each in named}.items():
        if present[split] < total:
            log_once(f"{folder} has only {present[split]} of the {total} shards of its {split} split.")
    return {each.file: each.split for each in named}


def _shards(folder: Path) -> list[_Shard]:
    """Find the tables in a folder, and those that Hugging Face keeps one or two folders down."""
    found = []
    for file in sorted([*folder.glob("*"), *folder.glob("*/*.parquet"), *folder.glob("*/*/*.parquet")]):
        home = file.parent.parent if file.stem.isdecimal() else file.parent
        match = _NAME.fullmatch(file.relative_to(home).as_posix().lower())
        if match and file.suffix.lower() in TABLE_SUFFIXES:
            split = SPLIT_WORDS.get(match["split"], "")
            found.append(_Shard(file, split, f"{home}/*{file.suffix}", int(match["shards"] or 0)))
    return found
