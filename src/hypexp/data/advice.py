"""What to tell a user whose folder is not laid out as classes."""

import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from hypexp.data.listing import SHOWN_NAMES, entries, first_few, subfolders
from hypexp.errors import UserError
from hypexp.settings.data import reader_of

# A file that gives a published layout away, and the set that reads it.
_MARKERS = {"wnids.txt": "tiny_imagenet", "image_class_labels.txt": "cub"}
# What people call a folder of one kind of file.
_KINDS_OF_FILE = {
    "images",
    "imgs",
    "img",
    "jpegimages",
    "data",
    "annotations",
    "labels",
    "masks",
    "segmentations",
}
_FOLDERS_SEARCHED = 20


class LayoutError(UserError):
    def __init__(self, cause: str, remedy: str) -> None:
        super().__init__(cause, remedy)
        self.cause, self.remedy = cause, remedy

    def __str__(self) -> str:
        return f"{self.cause} {self.remedy}"


@contextmanager
def offering_other_readers(path: str | None) -> Iterator[None]:
    """Nobody should be told to rearrange images that another data set reads as they are."""
    try:
        yield
    except LayoutError as error:
        if path and (advice := _other_reader(Path(path))):
            raise UserError(f"{error.cause}\n{advice}") from error
        raise


def doubt_about(split: Path, folders: list[str]) -> str:
    """Point out the class folders that are named after a kind of file, or hold several folders."""
    doubted = [name for name in folders if name.lower() in _KINDS_OF_FILE]
    doubted += [name for name in folders[:_FOLDERS_SEARCHED] if len(subfolders(split / name)) > 1]
    if not doubted:
        return ""
    inside = (
        f"{name} holds {first_few([each.name + '/' * each.is_dir() for each in entries(split / name)])}"
        for name in sorted({*doubted})[:SHOWN_NAMES]
    )
    advice = _other_reader(split) or (
        "Every image below one of them gets its name as a label. If the classes lie deeper, point "
        "dataset.path at their folder, or add dataset.leaves=true. Splits are called train and test."
    )
    return f"The folders in {split} may not be classes: {'; '.join(inside)}.\n{advice}"


def _other_reader(path: Path) -> str:
    folders = [path, *subfolders(path)[:_FOLDERS_SEARCHED]] if path.is_dir() else []
    files = [Path(each.path) for folder in folders for each in entries(folder)] or [path]
    if marker := next((file for file in files if file.name in _MARKERS), None):
        return f"{marker.name} marks a published layout. Use {_typed(_MARKERS[marker.name], marker.parent)}"
    readers = {file: part.name for file in files if (part := reader_of(file))}
    if not readers:
        return ""
    # Of Kaggle's tables, train.csv has the labels, and sample_submission.csv has made-up ones.
    file = min(readers, key=lambda each: [word not in each.name.lower() for word in ("train", "label")])
    is_shard = file.suffix == ".parquet" and sum(each.suffix == ".parquet" for each in readers) > 1
    return f"If {file.name} holds the labels, use {_typed(readers[file], file.parent if is_shard else file)}"


def _typed(name: str, path: Path) -> str:
    return shlex.join([f"dataset={name}", f"dataset.path={path}"])
