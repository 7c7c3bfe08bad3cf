"""What to tell a user whose images another reader could take as they are."""

import shlex
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from hypexp.config.data import reader_of
from hypexp.config.table import TableFile
from hypexp.data.images.image_files import is_image
from hypexp.data.readers.file_lookup import find_files
from hypexp.data.readers.listing import walk
from hypexp.data.readers.table_folders import settings_for, table_families
from hypexp.data.readers.tables.cells import check_file, is_parquet, naming, read_cells
from hypexp.data.readers.wanted import Wanted
from hypexp.errors import UserError

# A file that gives a published layout away, and the set that reads it.
_MARKERS = {"wnids.txt": "tiny_imagenet", "image_class_labels.txt": "cub"}
_FOLDERS_SEARCHED, _DEPTH_SEARCHED, _TABLES_TRIED, _ROWS_TRIED = 20, 2, 20, 20


def other_reader(path: Path, tried: str, wanted: Wanted) -> str:
    """Return advice on how to read what lies at `path`, or "" if there is no way but the one `tried`."""
    name, file, words = next(_readable(path, wanted), ("", path, ""))
    was_read = name == tried and (path.is_file() or table_families(path))
    if not name or was_read:
        return ""
    if "train" in wanted.splits:  # Any other path gets its reader by its suffix.
        words = f"dataset={name} {words}"
    return f"To read it by {file.name}, use {words}"


def _readable(path: Path, wanted: Wanted) -> Iterator[tuple[str, Path, str]]:
    """Yield a reader, a file that it can read and the settings for that, with the likeliest first."""
    files = [*_shallow_files(path)] if path.is_dir() else [path]
    for file in files:
        if file.name in _MARKERS and "train" in wanted.splits:
            yield _MARKERS[file.name], file, shlex.quote(f"dataset.path={file.parent}")
    readers = {each: reader.name for each in files if (reader := reader_of(each))}
    if path.is_dir() and readers:
        homes = dict.fromkeys(
            [path, *(home for each in readers for home in (each.parent.parent, each.parent))]
        )
        for home in (each for each in homes if each.is_relative_to(path)):
            for family in table_families(home)[:1]:
                if (root := _root_setting(family[0].file, path)) is not None:
                    yield "table", family[0].file, settings_for(family, wanted) + root
    # Of Kaggle's tables, train.csv has the labels, and sample_submission.csv has made-up ones.
    likeliest = sorted(
        readers,
        key=lambda each: [
            word not in str(each.relative_to(path)).lower() for word in (wanted.splits[-1], "label")
        ],
    )
    for file in likeliest[:_TABLES_TRIED]:
        root = _root_setting(file, path) if readers[file] == "table" and file != path else ""
        if root is not None:
            yield readers[file], file, shlex.quote(f"{wanted.key}={file}") + root


def _root_setting(table: Path, top: Path) -> str | None:
    """Return what must be added to find a table's images in or below `top`, or None if it lists none."""
    if is_parquet(table):
        return ""
    with suppress(UserError), naming(table):
        file = TableFile(str(table), "dataset.")
        check_file(file)
        cells = {*read_cells(file).head(_ROWS_TRIED).to_numpy().ravel()} - {""}
        names = [*cells, *(cell.split()[0] for cell in cells)]
        for root in (table.parent, table.parent.parent, top):
            if not root.is_relative_to(top):
                continue
            found = (path for paths in find_files(root, names) for path in paths)
            if any(is_image(str(root / path)) for path in found):
                return "" if root == table.parent else " " + shlex.quote(f"dataset.root={root}")
    return None


def _shallow_files(root: Path) -> Iterator[Path]:
    """Yield the files in the first few folders near `root`, the outermost first."""
    for folder, inner, files in walk(root):
        yield from (Path(file) for file in files if file.is_file())
        is_deepest = len(folder.relative_to(root).parts) == _DEPTH_SEARCHED
        inner[:] = [] if is_deepest else inner[:_FOLDERS_SEARCHED]
