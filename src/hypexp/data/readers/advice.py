"""What to tell a user whose folder is not laid out as classes."""

import re
import shlex
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from hypexp.config.data import DatasetSettings, reader_of
from hypexp.config.table import TableFile
from hypexp.data.images.image_files import is_image
from hypexp.data.readers.file_lookup import find_files
from hypexp.data.readers.listing import SHOWN_NAMES, entries, first_few, subfolders, walk
from hypexp.data.readers.masks import images_and_masks
from hypexp.data.readers.split_names import SPLIT_WORDS
from hypexp.data.readers.table_folders import settings_for, table_families
from hypexp.data.readers.tables.cells import check_file, is_parquet, naming, read_cells
from hypexp.errors import UserError

# A file that gives a published layout away, and the set that reads it.
_MARKERS = {"wnids.txt": "tiny_imagenet", "image_class_labels.txt": "cub"}
# What people call a folder of one kind of file, or a piece of a download.
_NO_CLASS = re.compile(
    r"(jpeg)?images|imgs?|data|annotations|labels|masks|segmentations|.*(images|part|batch|fold)[ _-]*\d+",
    re.IGNORECASE,
)
_FOLDERS_SEARCHED, _DEPTH_SEARCHED, _TABLES_TRIED, _ROWS_TRIED = 20, 2, 20, 20


class LayoutError(UserError):
    def __init__(self, cause: str, remedy: str) -> None:
        super().__init__(cause, remedy)
        self.cause, self.remedy = cause, remedy

    def __str__(self) -> str:
        return f"{self.cause} {self.remedy}"


@contextmanager
def offering_other_readers(settings: DatasetSettings) -> Iterator[None]:
    """Replace the advice to rearrange a folder, if another reader can take it as it is."""
    try:
        yield
    except LayoutError as error:
        if settings.path and (advice := _other_reader(Path(settings.path), settings.name)):
            raise UserError(f"{error.cause}\n{advice}") from error
        raise


def refuse_masks(split: Path) -> None:
    """Refuse a folder of masks beside one of images, among the classes or inside the first few of them."""
    classes = subfolders(split)
    for folder in [split, *classes[:_FOLDERS_SEARCHED]]:
        if pair := images_and_masks(folder):
            remedy = "If they are images to classify, add dataset.masks=keep"
            if folder != split or len(classes) > 2:
                remedy = f"To leave them out, add dataset.masks=skip\n{remedy}"
            elif advice := _other_reader(split, "folder"):
                remedy = f"{remedy}\n{advice}"
            raise UserError(f"{pair[1]} seems to hold masks for the images in {pair[0].name}. {remedy}")


def doubt_about(split: Path, folders: list[str]) -> str:
    """Point out the class folders that are not named like a class, or hold several folders."""
    misnamed = [*filter(_NO_CLASS.fullmatch, folders)]
    nested = [name for name in folders[:_FOLDERS_SEARCHED] if len(subfolders(split / name)) > 1]
    if not (misnamed or nested):
        return ""
    inside = []
    for name in sorted({*misnamed, *nested})[:SHOWN_NAMES]:
        contents = [f"{each.name}/" if each.is_dir() else each.name for each in entries(split / name)]
        inside.append(f"{name} holds {first_few(contents)}")
    other = _other_reader(split, "folder") if misnamed else ""
    if not other and split.name.lower() in SPLIT_WORDS and any(split.parent.glob(f"{split.name}.*")):
        other = _other_reader(split.parent, "folder")
    advice = other or (
        "Every image below one of them gets its name as a label. If the classes lie deeper, point "
        "dataset.path at their folder, or add dataset.leaves=true. Splits are called train and test."
    )
    return f"The folders in {split} may not be classes: {'; '.join(inside)}.\n{advice}"


def _other_reader(path: Path, tried: str) -> str:
    """Return advice on how to read what lies at `path`, or "" if there is no reader besides `tried`."""
    files = [*_shallow_files(path)] if path.is_dir() else [path]
    if marker := next((each for each in files if each.name in _MARKERS), None):
        name, file, words = _MARKERS[marker.name], marker, shlex.quote(f"dataset.path={marker.parent}")
    elif found := next(_readable(path, files), None):
        name, file, words = found
    else:
        return ""
    return "" if name == tried else f"To read it by {file.name}, use dataset={name} {words}"


def _readable(path: Path, files: list[Path]) -> Iterator[tuple[str, Path, str]]:
    """Yield a reader, a file that it can read and the settings for that, with the likeliest first."""
    readers = {each: reader.name for each in files if (reader := reader_of(each))}
    if path.is_dir() and readers:
        homes = dict.fromkeys(
            [path, *(home for each in readers for home in (each.parent.parent, each.parent))]
        )
        for home in (each for each in homes if each.is_relative_to(path)):
            for family in table_families(home)[:1]:
                if (root := _root_setting(family[0].file, path)) is not None:
                    yield "table", family[0].file, settings_for(family, "dataset.") + root
    # Of Kaggle's tables, train.csv has the labels, and sample_submission.csv has made-up ones.
    likeliest = sorted(
        readers,
        key=lambda each: [word not in str(each.relative_to(path)).lower() for word in ("train", "label")],
    )
    for file in likeliest[:_TABLES_TRIED]:
        root = _root_setting(file, path) if readers[file] == "table" and file != path else ""
        if root is not None:
            yield readers[file], file, shlex.quote(f"dataset.path={file}") + root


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
