"""Images to be labelled: those below a folder, those that a table names, or one file.

Unlike a data set's, they are not checked here, so a broken one fails alone, when it is decoded.
"""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np

from hypexp.console import say
from hypexp.data.cache import read_once
from hypexp.data.file_source import FileSource
from hypexp.data.image_files import is_image
from hypexp.data.listing import entries, first_few
from hypexp.identity import digest_of
from hypexp.settings.checks import require


@read_once
def find_images(path: Path) -> FileSource:
    require(path.exists(), f"There is nothing at {path}. Point images= at a folder, a table or one image.")
    root, names = (path, _images_below(path)) if path.is_dir() else (path.parent, [os.fsencode(path.name)])
    return FileSource(root, Path(), "", np.array(names), None, np.zeros(len(names), np.int64))


def digest_of_images(source: FileSource) -> str:
    """By each file's name, size and time, since reading them all is the job itself."""
    facts = np.zeros((len(source.labels), 2), np.int64)
    for index, row in enumerate(facts):
        with suppress(OSError):
            stat = source.path(index).stat()
            row[:] = stat.st_size, stat.st_mtime_ns
    return digest_of(source.names, facts)[:10]


def _images_below(root: Path) -> list[bytes]:
    images, others = list[bytes](), list[bytes]()
    for path in _files(root):
        (images if is_image(str(root / path)) else others).append(os.fsencode(path))
    if others:
        say(f"Leaving out what is not an image in {root}: {first_few(others)}")
    require(bool(images), f"There are no images in {root}. Put them there, or in folders inside it.")
    return images


def _files(root: Path, folder: Path = Path(), above: tuple[Path, ...] = ()) -> Iterator[Path]:
    """At any depth, from `root`, with broken links."""
    place = (root / folder).resolve()
    if any(outer.is_relative_to(place) for outer in above):  # a link back up the tree
        return
    for entry in entries(root / folder):
        if (root / folder / entry.name).is_dir():
            yield from _files(root, folder / entry.name, (*above, place))
        elif entry.is_file() or entry.is_symlink():
            yield folder / entry.name
