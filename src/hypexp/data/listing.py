"""What a folder holds, without what operating systems and tools leave in it."""

import os
import unicodedata
from collections.abc import Collection
from pathlib import Path

from hypexp.data.image_files import EXTENSIONS, is_image, unreadable
from hypexp.errors import UserError

SHOWN_NAMES = 5
_CLUTTER = {"__MACOSX", "__pycache__", "@eaDir", "$RECYCLE.BIN", "Thumbs.db", "desktop.ini", "Icon\r"}
_RUNS = "outputs"


def entries(folder: Path) -> list[os.DirEntry[str]]:
    """Without hidden files and clutter, and in the same order on every system."""
    try:
        # A job started among its images writes its runs there, and their figures are no class.
        clutter = _CLUTTER | {_RUNS} if folder.samefile(".") else _CLUTTER
        with os.scandir(folder) as found:
            kept = [entry for entry in found if not entry.name.startswith(".") and entry.name not in clutter]
    except OSError as error:
        raise UserError(
            f"Cannot list {folder}: {error.strerror}. Check the path and its permissions."
        ) from error
    return sorted(kept, key=lambda entry: (_composed(entry.name), entry.name))


def subfolders(folder: Path) -> list[Path]:
    return [Path(entry.path) for entry in entries(folder) if entry.is_dir()]


def images_in(folder: Path) -> list[str]:
    """The names of the images that lie in the folder itself."""
    return [entry.name for entry in entries(folder) if is_image_entry(entry)]


def is_image_entry(entry: os.DirEntry[str]) -> bool:
    if entry.is_file():
        return is_image(entry.path)
    if entry.name.lower().endswith(EXTENSIONS) and not Path(entry.path).exists():
        raise unreadable(Path(entry.path), "it is a link to a file that is not there")
    return False


def as_text(name: str | bytes) -> str:
    """A file's name as text that JSON and a terminal accept, even if it is in an old encoding."""
    return _composed(os.fsencode(name).decode(errors="backslashreplace"))


def first_few(names: Collection[str] | Collection[bytes]) -> str:
    """The first few names, for a message."""
    shown = ", ".join(sorted(as_text(name) for name in names)[:SHOWN_NAMES])
    return shown if len(names) <= SHOWN_NAMES else f"{shown} and {len(names) - SHOWN_NAMES:,} more"


def _composed(name: str) -> str:
    """macOS writes an accent as a character of its own, and other systems do not."""
    return unicodedata.normalize("NFC", name)
