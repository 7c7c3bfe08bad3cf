"""A set that is a table of images and their labels."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated

import pandas as pd

from hypexp import register
from hypexp.checks import require
from hypexp.config.table import TABLE_SUFFIXES, LabelTableOptions
from hypexp.console import log_once
from hypexp.data.readers.folders import SPLIT_WORDS
from hypexp.data.readers.image_tables import ImageRows, read_rows
from hypexp.data.readers.layout import Layout
from hypexp.data.readers.listing import SHOWN_NAMES, first_few
from hypexp.data.readers.named_classes import ImagesAndClasses, named_layout
from hypexp.data.readers.tables.columns import ColumnChoice
from hypexp.registry.component import Example

LABEL_HEADINGS = (r"labels?", r"(label|class|category)(name)?", r"(label|class|category)id|target|y")
SPLIT_HEADINGS = (r"split", r"(sub|data)?set|partition")


@register.dataset("table", size=64, channels=3, augment="crop_flip", files=TABLE_SUFFIXES)
def table(
    path: Annotated[str, Example("FILE, a table with a row for each image")],
    data_dir: Path,
    section: str,
    options: LabelTableOptions,
) -> Layout:
    columns = {"split": ColumnChoice(options.split, SPLIT_HEADINGS, optional=True)}
    if section != "ood":
        columns = {
            "label": ColumnChoice(options.label, LABEL_HEADINGS),
            **columns,
            "group": ColumnChoice(options.group, (), optional=True),
        }
    root = Path(options.root) if options.root else None
    listed = read_rows(options.file(path, f"{section}."), options.image, root, columns)
    rows = listed.rows.assign(split=_splits(listed, chosen=bool(options.split)))
    if "label" in rows:  # Text that is pasted from a page brings its no-break spaces along.
        rows["label"] = rows["label"].str.replace("\xa0", " ")
    rows = _without_unlabelled_splits(rows, path)
    rows = _without_bad_rows(rows, listed, section, bool(options.skip_bad_rows))

    def read(split: str, taken: pd.DataFrame) -> ImagesAndClasses:
        groups = taken["group"].to_numpy(str) if "group" in taken else None
        source = replace(listed.source(taken, data_dir, split), groups=groups)
        return ImagesAndClasses(source, taken["label" if "label" in taken else "split"].to_numpy(object))

    splits = {name: partial(read, name, taken) for name, taken in rows.groupby("split")}
    return named_layout("table", Path(path), section, splits, listed.class_order)


def _splits(listed: ImageRows, chosen: bool) -> pd.Series | str:
    """Return each row's split, or "" where its cell names none."""
    if "split" not in listed.rows:
        return "all"
    splits = listed.rows["split"].str.lower().map(SPLIT_WORDS).fillna("")
    if (splits != "").any():
        return splits
    values = first_few(set(listed.rows["split"]))
    cause = f"The split column of {listed.path} holds {values}, not train, val or test"
    require(not chosen, f"{cause}. Write those words in it, or choose another column.")
    log_once(f"{cause}, so it is not used.")
    return "all"


def _without_unlabelled_splits(rows: pd.DataFrame, path: str) -> pd.DataFrame:
    """Drop a split without labels. A competition leaves them empty, or writes -1."""
    if "label" not in rows:
        return rows
    withheld = [""] if (rows["label"][rows["split"] == "train"] == "-1").any() else ["", "-1"]
    for split in ("val", "test"):
        inside = rows["split"] == split
        if inside.any() and not inside.all() and rows["label"][inside].isin(withheld).all():
            log_once(f"Leaving out the {inside.sum():,} {split} images of {path}, since none has a label.")
            rows = rows[~inside]
    return rows


def _without_bad_rows(rows: pd.DataFrame, listed: ImageRows, section: str, skip: bool) -> pd.DataFrame:
    faults = {
        f"no such file in {listed.root}": rows["matches"] == 0,
        "a name that fits several files": rows["matches"] > 1,
        "a split other than train, val or test": rows["split"] == "",
    }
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
            f"Correct them, {or_root}or leave them out with {section}.skip_bad_rows=true.",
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
