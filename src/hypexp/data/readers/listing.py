"""What a folder holds, without what operating systems and tools leave in it."""

import os
import sys
import unicodedata
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from stat import S_ISDIR
from typing import NamedTuple

import numpy as np

from hypexp.console import printable
from hypexp.data.images.image_files import is_image
from hypexp.errors import UserError

SHOWN_NAMES = 5
_CLUTTER = {"__MACOSX", "__pycache__", "@eaDir", "$RECYCLE.BIN", "Thumbs.db", "desktop.ini", "Icon\r"}


class Listing(NamedTuple):
    folder: Path
    subfolders: list[Path]  # `walk` enters only those that its caller leaves in this list
    files: list[os.DirEntry[str]]  # broken links included


def walk(folder: Path, above: tuple[Path, ...] = ()) -> Iterator[Listing]:
    """Yield the listing of a folder and then those below it, following links that do not lead back up."""
    above, listing = (*above, folder.resolve()), Listing(folder, [], [])
    for entry in entries(folder):
        is_folder = os.path.isdir(entry) if entry.is_symlink() else entry.is_dir()  # noqa: PTH112 (never raises)
        if not is_folder:
            listing.files.append(entry)
            continue
        place = Path(entry).resolve()
        if not any(outer.is_relative_to(place) for outer in above):
            listing.subfolders.append(Path(entry))
    yield listing
    for inner in listing.subfolders:
        yield from walk(inner, above)


def entries(folder: Path, only_folders: bool = False) -> list[os.DirEntry[str]]:
    """List a folder without hidden files and clutter, in the same order on every system."""
    try:
        with os.scandir(folder) as found:
            # The quick test first, since a class folder may hold many thousands of files.
            wanted = (entry for entry in found if not (only_folders and entry.is_file(follow_symlinks=False)))
            kept = [entry for entry in wanted if not _is_clutter(entry)]
    except OSError as error:
        raise UserError(
            f"Cannot list {folder}: {error.strerror}. Check the path and its permissions."
        ) from error
    return sorted(kept, key=lambda entry: (_composed(entry.name), entry.name))


def subfolders(folder: Path) -> list[Path]:
    return [Path(entry.path) for entry in entries(folder, only_folders=True) if is_folder_entry(entry)]


def images_in(folder: Path) -> list[str]:
    """Return the names of the images that lie in the folder itself."""
    return [entry.name for entry in entries(folder) if is_image_entry(entry)]


def is_image_entry(entry: os.DirEntry[str]) -> bool:
    return not is_folder_entry(entry) and entry.is_file() and is_image(entry.path)


def is_folder_entry(entry: os.DirEntry[str]) -> bool:
    """Tell whether an entry is a folder. A broken link is refused: it may have been a class or an image."""
    try:
        return S_ISDIR(entry.stat().st_mode) if entry.is_symlink() else entry.is_dir()
    except OSError as error:
        raise UserError(
            f"{entry.path} is a link to {Path(entry.path).readlink()}, which cannot be reached: "
            f"{error.strerror}. Mount or restore that, or remove the link."
        ) from error


def holds_images(folder: Path) -> bool:
    return any(path.is_file() and is_image(str(path)) for path in folder.rglob("[!.]*"))


def encoded(names: Iterable[str], prefix: bytes = b"") -> np.ndarray:
    """Return paths as an array of bytes. This is os.fsencode, which is slow for a million."""
    encoding = sys.getfilesystemencoding()
    return np.array([prefix + name.encode(encoding, "surrogateescape") for name in names], np.bytes_)


def as_text(name: str | bytes) -> str:
    """Return a file's name as text that JSON and a terminal accept, even if it is in an old encoding."""
    return _composed(os.fsencode(name).decode(errors="backslashreplace"))


def first_few(names: Collection[str] | Collection[bytes]) -> str:
    """Return the first few names, for a message."""
    shown = printable(", ".join(sorted(as_text(name) for name in names)[:SHOWN_NAMES]))
    return shown if len(names) <= SHOWN_NAMES else f"{shown} and {len(names) - SHOWN_NAMES:,} more"


def _is_clutter(entry: os.DirEntry[str]) -> bool:
    if entry.name == "outputs" and entry.is_dir():
        # A job started among its images writes its runs there, and their figures are no class.
        folder = Path(entry.path)
        return any(folder.rglob("run.json")) or not holds_images(folder)
    return entry.name.startswith(".") or entry.name in _CLUTTER


def _composed(name: str) -> str:
    """Return the name with each accent joined to its letter, since macOS writes them apart."""
    return unicodedata.normalize("NFC", name)
