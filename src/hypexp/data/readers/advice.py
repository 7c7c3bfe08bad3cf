"""What to tell a user whose folder is not laid out as classes."""

import re
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from hypexp.config.data import DatasetSettings, reader_of
from hypexp.data.readers.listing import SHOWN_NAMES, entries, first_few, subfolders, walk
from hypexp.errors import UserError

# A file that gives a published layout away, and the set that reads it.
_MARKERS = {"wnids.txt": "tiny_imagenet", "image_class_labels.txt": "cub"}
# What people call a folder of one kind of file, or a piece of a download.
_NO_CLASS = re.compile(
    r"(jpeg)?images|imgs?|data|annotations|labels|masks|segmentations|.*(images|part|batch|fold)[ _-]*\d+",
    re.IGNORECASE,
)
_FOLDERS_SEARCHED, _DEPTH_SEARCHED = 20, 2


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
    advice = (misnamed and _other_reader(split, "folder")) or (
        "Every image below one of them gets its name as a label. If the classes lie deeper, point "
        "dataset.path at their folder, or add dataset.leaves=true. Splits are called train and test."
    )
    return f"The folders in {split} may not be classes: {'; '.join(inside)}.\n{advice}"


def _other_reader(path: Path, tried: str) -> str:
    """Return advice on how to read what lies at `path`, or "" if there is no reader besides `tried`."""
    files = [*_shallow_files(path)] if path.is_dir() else [path]
    if file := next((each for each in files if each.name in _MARKERS), None):
        name, place = _MARKERS[file.name], file.parent
    elif readers := {each: reader.name for each in files if (reader := reader_of(each))}:
        # Of Kaggle's tables, train.csv has the labels, and sample_submission.csv has made-up ones.
        file = min(
            readers,
            key=lambda each: [word not in str(each.relative_to(path)).lower() for word in ("train", "label")],
        )
        shard = re.fullmatch(r"(.*)/train(/\d+|-\d+-of-[\w-]+)?\.parquet", file.as_posix())
        name, place = readers[file], Path(shard[1]) if shard else file
    else:
        return ""
    words = shlex.join([f"dataset={name}", f"dataset.path={place}"])
    return "" if name == tried else f"To read it by {file.name}, use {words}"


def _shallow_files(root: Path) -> Iterator[Path]:
    """Yield the files in the first few folders near `root`, the outermost first."""
    for folder, inner, files in walk(root):
        yield from (Path(file) for file in files if file.is_file())
        is_deepest = len(folder.relative_to(root).parts) == _DEPTH_SEARCHED
        inner[:] = [] if is_deepest else inner[:_FOLDERS_SEARCHED]
