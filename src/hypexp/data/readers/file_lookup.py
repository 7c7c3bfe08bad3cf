"""The files that a list of names stands for."""

import os
import posixpath
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

from hypexp.data.images.image_files import EXTENSIONS
from hypexp.data.readers.listing import as_text, subfolders

# Tuples, since the garbage collector would walk a million lists again and again.
Paths = tuple[str, ...]


def find_files(root: Path, names: Sequence[str], likeliest: str = "") -> list[Paths]:
    """Return the paths from `root` that each name could mean, which should be one.

    A name may lack its extension, and be written as on Windows. If none is in `root`, they are looked for in
    its folders, since a table often lies beside its images. The `likeliest` of those wins a tie.
    """
    if any(found := _find(root, [""], names)):
        return found
    found = _find(root, [folder.name for folder in subfolders(root)], names)
    for row, paths in enumerate(found):
        if len(paths) > 1:
            found[row] = tuple(path for path in paths if path.startswith(f"{likeliest}/")) or paths
    return found


def _find(root: Path, starts: list[str], names: Sequence[str]) -> list[Paths]:
    # Each folder is listed once: on a cluster, that costs far less than asking for each file.
    @cache
    def by_name(folder: str) -> dict[str, Paths]:
        return _listing(root, sorted({posixpath.normpath(posixpath.join(start, folder)) for start in starts}))

    @cache
    def by_any_spelling(folder: str) -> dict[str, Paths]:
        listing: dict[str, Paths] = {}
        for file, paths in by_name(folder).items():
            for spelling in _spellings(file.casefold()):
                listing[spelling] = listing.get(spelling, ()) + paths
        return listing

    found = []
    for name in names:
        folder, slash, file = name.replace("\\", "/").rpartition("/")
        paths = by_name(folder + slash).get(file)
        if paths is None:
            paths = by_any_spelling(folder + slash).get(file.casefold(), ())
            if len(paths) > 1:
                paths = tuple(path for path in paths if file in _spellings(path.rpartition("/")[2])) or paths
        found.append(paths)
    return found


def _listing(root: Path, folders: list[str]) -> dict[str, Paths]:
    listing: dict[str, Paths] = {}
    for folder in folders:
        prefix = "" if folder == "." else posixpath.join(folder, "")
        # The files of a folder that cannot be listed are reported as missing.
        with suppress(OSError, ValueError), os.scandir(root / folder) as entries:
            for file in [entry.name for entry in entries if entry.is_file()]:
                listing[file] = (*listing.get(file, ()), prefix + file)
    return listing


def _spellings(file: str) -> tuple[str, ...]:
    name = file if file.isascii() else as_text(file)
    return (name, name.rpartition(".")[0]) if name.lower().endswith(EXTENSIONS) else (name,)
