"""Tables with a row for each image, which names its file or holds its bytes."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path, PureWindowsPath

import numpy as np
import pandas as pd

from hypexp.checks import require
from hypexp.config.table import ImageTableOptions, TableFile
from hypexp.console import log_once
from hypexp.data.images.image_files import EXTENSIONS
from hypexp.data.readers import parquet
from hypexp.data.readers.file_lookup import Paths, find_files
from hypexp.data.readers.file_source import FileSource
from hypexp.data.readers.folders import require_folder
from hypexp.data.readers.listing import encoded, first_few
from hypexp.data.readers.split_names import SPLIT_WORDS, splits_of_values
from hypexp.data.readers.table_folders import split_tables
from hypexp.data.readers.tables.cells import is_list, is_parquet
from hypexp.data.readers.tables.columns import ColumnChoice, plain_heading
from hypexp.data.readers.tables.label_table import LabelTable, read_table
from hypexp.data.readers.wanted import Wanted
from hypexp.errors import UserError

IMAGE_HEADINGS = (
    r"image|img",
    r"(image|img)?(file(name|path)?|path)s?|(image|img)(s|name)|fname|photo|picture",
    r"(image|img|file)(id|index)",
    r"id|name",
)


_LIST_PLACES = {"image": 0, "label": 1}


@dataclass(frozen=True)
class ImageRows:
    """A table's rows, indexed by table and row, with the text of each role and two more columns.

    "name" is the image's path from `root`, or as it was typed; "matches" is how many files that could mean.
    """

    path: Path
    root: Path
    rows: pd.DataFrame
    class_order: list[str]
    image_columns: dict[str, int]  # the position in each table, if the images are inside
    split_column: str  # the heading or position of the column that gives the splits, if one does

    def source(self, rows: pd.DataFrame, data_dir: Path, split: str = "") -> FileSource:
        """Return the images of some of the rows, unlabelled."""
        names = encoded(rows["name"].tolist())
        if self.image_columns:
            shards = [
                (Path(table), self.image_columns[table], each.index.get_level_values("row").to_numpy() - 1)
                for table, each in rows.groupby(level="table", sort=False)
            ]
            return parquet.images_in_rows(self.root, shards, names, data_dir)
        return FileSource.listed(self.root, names, data_dir, f"{self.path} {split}")


def read_images(file: TableFile, data_dir: Path, options: ImageTableOptions | None = None) -> FileSource:
    """Return an unlabelled image for each row. A missing file is refused only when it is asked for."""
    listed = read_rows(file, options or ImageTableOptions(), {}, Wanted("images"))
    rows, found = listed.rows, listed.rows["matches"] == 1
    source = listed.source(rows[found], data_dir)
    return source if found.all() else source.among(encoded(rows["name"].tolist()))


def read_rows(
    file: TableFile, options: ImageTableOptions, others: Mapping[str, ColumnChoice], wanted: Wanted
) -> ImageRows:
    """Read a table's rows and find their images. `file` may be a folder with a table for each split."""
    path, root = Path(file.path), Path(options.root) if options.root else None
    splits = {path: ""}
    if path.is_dir():
        splits = split_tables(path, wanted, bool(options.allow_missing_shards))
    columns = {"image": ColumnChoice(options.image, IMAGE_HEADINGS, is_value=_is_image_name), **others}
    if is_list(next(iter(splits))) or file.separator == "space":
        columns |= {
            role: replace(columns[role], place=place)
            for role, place in _LIST_PLACES.items()
            if role in columns
        }
    frames: dict[str, pd.DataFrame] = {}
    is_chosen = "split" in columns and bool(columns["split"].chosen)
    order, inside, split_column = list[str](), {}, ""
    for each, split in splits.items():
        table = read_table(replace(file, path=str(each)), columns)
        if not frames:
            _announce(table, path)
            columns, order = _headed_as_in(table, columns), [*table.classes]
            if "split" in table and not split:
                split_column = table.headings.get(table.places["split"], str(table.places["split"]))
        frames[str(each)] = frame = pd.DataFrame({role: table[role] for role in table.places})
        if split:
            divides = split == "train" and "split" in table and not file.literal
            frame["split"] = _splits_of_training_rows(table, is_chosen) if divides else split
        if is_parquet(each) and parquet.holds_images(each, table.places["image"]):
            inside[str(each)] = table.places["image"]
        if is_parquet(each) and "label" in table and not table.classes:
            names = parquet.class_names(each, table.places["label"])
            frame["label"], order = [names.get(cell, cell) for cell in frame["label"]], [*names.values()]
    rows = pd.concat(frames, names=["table", "row"]).fillna("")
    require(len(rows) > 0, f"{path} has no rows below its header. Give it one for each image.")
    if inside:
        require(len(inside) == len(frames), f"Only some tables in {path} hold images. Move the others away.")
        rows = rows.assign(name=_names_inside(rows, path), matches=1)
        return ImageRows(path, path, rows, order, inside, split_column)
    home = root or Path(os.path.commonpath([each.parent for each in splits]))
    require_folder(home, f"{file.prefix}root")
    found = _files(rows["image"], home)
    if root and not any(found):
        found = _files(_from_shared_folder(rows["image"]), root)
    return ImageRows(path, home, _with_files(rows, found, path, home, file.prefix), order, {}, split_column)


def _splits_of_training_rows(table: LabelTable, is_chosen: bool) -> pd.Series | str:
    """Return the splits into which a column divides a table called train, if it plainly does."""
    meanings = splits_of_values(table.headings.get(table.places["split"], ""), table["split"])
    is_plain = all(value.lower() in SPLIT_WORDS for value in meanings)
    return table["split"].map(meanings) if is_plain or is_chosen else "train"


def _is_image_name(cell: str) -> bool:
    return cell.lower().endswith(EXTENSIONS)


def _headed_as_in(first: LabelTable, columns: dict[str, ColumnChoice]) -> dict[str, ColumnChoice]:
    """Return column choices that hold a folder's other tables to the headings of its first.

    Kaggle's test.csv has no labels, and no other column may pass for them.
    """
    changed = dict(columns)
    for role, place in first.places.items():
        column = replace(columns[role], chosen=None, optional=role != "image")
        if role == "label" and first.classes:
            known = "|".join(re.escape(plain_heading(name)) for name in first.classes)
            changed[role] = replace(column, known=(known,), one_hot=True)
        elif place in first.headings:
            changed[role] = replace(column, known=(plain_heading(first.headings[place]),))
        else:
            changed[role] = replace(columns[role], chosen=None, place=place, optional=role != "image")
    return changed


def _names_inside(rows: pd.DataFrame, path: Path) -> pd.Series | list[str]:
    """Return the paths that were stored with the images or, if those do not tell them apart, their places."""
    if rows["image"].is_unique:
        return rows["image"]
    home = path if path.is_dir() else path.parent
    shards = {table: Path(table).relative_to(home) for table in rows.index.unique("table")}
    return [f"{shards[table]}/row {row}" for table, row in rows.index]


def _files(images: pd.Series, root: Path) -> list[Paths]:
    """Find the files of each name. Where train/ and test/ both have it, train.csv means the first."""
    found = []
    for table, rows in images.groupby(level="table", sort=False):
        file, names = Path(table), rows.tolist()
        found += _beside(file, names, root) or find_files(root, names, _likeliest_folder(file))
    return found


def _beside(table: Path, names: list[str], root: Path) -> list[Paths]:
    """Find the files of a table that lies in a split's folder below `root`. Empty if it has none there."""
    folder = table.parent
    if folder.parent != root or folder.name.lower() not in SPLIT_WORDS:
        return []
    found = find_files(folder, names)
    return [tuple(f"{folder.name}/{path}" for path in paths) for paths in found] if any(found) else []


def _likeliest_folder(table: Path) -> str:
    """Return the split's word in a table's name, such as the train of train_labels.csv."""
    words = re.split(r"[\W_]", table.stem)
    return next((word for word in words if word.lower() in SPLIT_WORDS), table.stem)


def _from_shared_folder(images: pd.Series) -> pd.Series:
    """Strip from absolute paths, which may be another machine's, the folder that they share."""
    shared = os.path.commonprefix(images.tolist()).replace("\\", "/")  # noqa: RUF071 (cut at a slash below)
    return images.str[shared.rfind("/") + 1 :] if PureWindowsPath(shared).root else images


def _with_files(rows: pd.DataFrame, found: list[Paths], path: Path, root: Path, prefix: str) -> pd.DataFrame:
    typed, matches = rows["image"].tolist(), np.fromiter(map(len, found), np.int64, len(found))
    if not (matches == 1).any():
        if found[0]:
            raise UserError(
                f"{typed[0]!r} in {path} could be {first_few(found[0])}. "
                f"Name the images' folder with {prefix}root=FOLDER, or give the names their extensions."
            )
        raise UserError(
            f"No image that {path} names, such as {typed[0]!r}, is in {root}. "
            f"Name their folder with {prefix}root=FOLDER, or another column with {prefix}image=COLUMN."
        )
    names = [paths[0] if len(paths) == 1 else name for paths, name in zip(found, typed, strict=True)]
    return rows.assign(name=pd.Series(names, rows.index, object), matches=matches)


def _announce(table: LabelTable, path: Path) -> None:
    names = {
        role: repr(table.headings[place]) if place in table.headings else f"column {place}"
        for role, place in table.places.items()
    }
    if table.classes:
        names["label"] = (
            f"the one of the columns from {table.classes[0]!r} to {table.classes[-1]!r} that holds 1"
        )
    columns = (f"the {role} is {name}" for role, name in names.items())
    log_once(f"In {path}, {', '.join(columns)}.")
