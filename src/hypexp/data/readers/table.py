"""A set that is a table of images and their labels."""

import re
from pathlib import Path
from typing import Annotated

import pandas as pd

from hypexp import register
from hypexp.checks import require
from hypexp.config.table import TABLE_SUFFIXES, LabelTableOptions
from hypexp.console import log_once
from hypexp.data.manifest import Manifest
from hypexp.data.readers.image_tables import ImageRows, read_rows
from hypexp.data.readers.listing import SHOWN_NAMES, first_few
from hypexp.data.readers.split_names import SPLIT_WORDS, splits_of_values, tells_split
from hypexp.data.readers.tables.cells import with_one_spelling
from hypexp.data.readers.tables.columns import ColumnChoice, plain_heading, typed
from hypexp.data.readers.tables.one_hot import NOT_ONE_HOT
from hypexp.data.readers.wanted import RowsBySplit, Wanted, are_withheld
from hypexp.errors import UserError
from hypexp.registry.component import Example

LABEL_HEADINGS = (r"labels?", r"(label|class|category)(name)?", r"(label|class|category)id|target|y")
SPLIT_HEADINGS = (r"split", r"(sub|data)?set|partition")


@register.dataset("table", size=64, channels=3, augment="crop_flip", files=TABLE_SUFFIXES)
def table(
    path: Annotated[str, Example("FILE, a table with a row for each image")],
    data_dir: Path,
    wanted: Wanted,
    options: LabelTableOptions,
) -> RowsBySplit:
    recognise = tells_split if options.find_split else None
    columns = {"split": ColumnChoice(options.split, SPLIT_HEADINGS, optional=True, recognise=recognise)}
    if wanted.is_labelled:
        columns = {
            "label": ColumnChoice(options.label, LABEL_HEADINGS, is_label=True),
            **columns,
            "group": ColumnChoice(options.group, (), optional=True),
        }
    listed = read_rows(options.file(path, f"{wanted.section}."), options, columns, wanted)
    rows = listed.rows.assign(split=_splits(listed, wanted.section, options))
    if not options.literal:
        for role in {"label", "group"} & {*rows}:  # Each of a folder's tables may have its own spelling.
            rows[[role]] = with_one_spelling(rows[[role]])
    if wanted.is_labelled:  # Text that is pasted from a page brings its no-break spaces along.
        rows["label"] = rows["label"].str.replace("\xa0", " ")
        rows = _without_unlabelled_splits(rows, path)
    rows = _without_bad_rows(rows, listed, wanted.section, bool(options.skip_bad_rows))

    def read(split: str) -> Manifest:
        taken = rows[rows["split"] == split]
        groups = taken["group"].to_numpy() if "group" in taken else None
        return wanted.labelled(
            listed.source(taken, data_dir, split), taken.get("label"), groups, listed.class_order
        )

    return wanted.read(Path(path), rows["split"].unique().tolist(), read)


def _splits(listed: ImageRows, section: str, options: LabelTableOptions) -> pd.Series | str:
    """Return each row's split, or "" where its cell names none."""
    if "split" not in listed.rows:
        return "all"
    heading, column = listed.split_column, listed.rows["split"]
    plain = {value: SPLIT_WORDS.get(value.lower(), "") for value in column.unique()}
    meanings = plain if options.literal else splits_of_values(heading, column)
    cause = f"The column {heading!r} of {listed.path} holds {first_few(meanings)}"
    ignore = f"If it does not, add {section}.find_split=false"
    if any(meanings.values()):
        is_usual = any(re.fullmatch(pattern, plain_heading(heading)) for pattern in SPLIT_HEADINGS)
        # is_valid could as well mark the rows that are fit for use.
        if heading and not (options.split or is_usual or all(plain.values())):
            setting = typed(f"{section}.split", heading)
            raise UserError(f"{cause}, so it may give the splits. If it does, add {setting}\n{ignore}")
        return column.map(meanings)
    cause += ", not train, val or test"
    require(not options.split, f"{cause}. Write those words in it, or choose another column.")
    # A column called dataset or subset often says where an image comes from.
    is_doubtful = plain_heading(heading) in ("split", "partition") and len(meanings) > 1
    require(
        not (is_doubtful and options.find_split),
        f"{cause}. If it gives the splits, write those words in it.\n{ignore}",
    )
    log_once(f"{cause}, so it is not used.")
    return "all"


def _without_unlabelled_splits(rows: pd.DataFrame, path: str) -> pd.DataFrame:
    """Drop a split without labels."""
    training = rows["label"][rows["split"] == "train"]
    for split in ("val", "test"):
        inside = rows["split"] == split
        if inside.any() and not inside.all() and are_withheld(rows["label"][inside], training):
            log_once(f"Leaving out the {inside.sum():,} {split} images of {path}, since none has a label.")
            rows = rows[~inside]
    return rows


def _without_bad_rows(rows: pd.DataFrame, listed: ImageRows, section: str, skip: bool) -> pd.DataFrame:
    faults = {
        f"no such file in {listed.root}": rows["matches"] == 0,
        "a name that fits several files": rows["matches"] > 1,
        "a split other than train, val or test": rows["split"] == "",
    }
    if "label" in rows:
        faults["more than one 1, or a value besides 0 and 1"] = rows["label"] == NOT_ONE_HOT
    repeats = rows["name"].duplicated(keep=False) & (rows["matches"] == 1)
    for role in (role for role in ("label", "group") if role in rows):
        faults[f"no {role}"] = rows[role] == ""
        repeated = rows[repeats & (rows[role] != "")]
        disputed = repeated["name"][repeated.groupby("name")[role].transform("nunique") > 1]
        faults[f"an image that has two {role}s"] = rows["name"].isin(disputed)
    bad = pd.DataFrame(faults).any(axis=1)
    if bad.any():
        found = "; ".join(_counted(rows[which], fault) for fault, which in faults.items() if which.any())
        require(
            not bad.all(),
            f"No row of {listed.path} can be used: {found}.\nCorrect them, or choose other columns.",
        )
        or_root = f"name the images' folder with {section}.root=FOLDER, " if rows["matches"].max() > 1 else ""
        require(
            skip,
            f"{listed.path} has {found}.\n"
            f"Correct them, {or_root}or leave them out with {section}.skip_bad_rows=true",
        )
        log_once(f"Leaving out of {listed.path} {found}.")
    again = rows[repeats & ~bad].duplicated(["name", "split"]).reindex(rows.index, fill_value=False)
    if again.any():
        log_once(f"Leaving out of {listed.path} {_counted(rows[again], 'the image of an earlier row')}.")
    return rows[~(bad | again)]


def _counted(rows: pd.DataFrame, fault: str) -> str:
    shown = [
        f"{Path(table).name}:{row} {image[:80]!r}"
        for (table, row), image in rows["image"][:SHOWN_NAMES].items()
    ]
    if len(rows) > len(shown):
        shown.append("...")
    noun = "row" if len(rows) == 1 else "rows"
    return f"{len(rows):,} {noun} with {fault} ({', '.join(shown)})"
