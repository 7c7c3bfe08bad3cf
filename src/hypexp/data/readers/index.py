"""The list of image files below a folder, as flat arrays, kept in the cache when it is long."""

import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from hypexp.console import log, log_once
from hypexp.data.cache import Arrays, cached, read_arrays
from hypexp.data.images.image_files import unreadable
from hypexp.data.readers.contents import sizes_and_times
from hypexp.data.readers.listing import SHOWN_NAMES, Listing, encoded, first_few, is_image_entry, walk
from hypexp.errors import UserError

CACHED_ABOVE = 100_000  # files; a shorter list is made afresh
SAMPLE_FILES = 500


def index_images(root: Path, folders: list[str], path: Path) -> Arrays:
    """List the images below each of `folders`: names (from `root`) and labels (the folder's place).

    Each file's `sizes` and `times` are read afresh. A long list also has `classes`, and is kept at `path`.
    """
    index = read_arrays(path)
    if index is None or not _is_current(index, root, folders):
        index = _build(path, root, folders)
    if count := int(index["other_counts"].sum()):
        examples = first_few(index["others"][:SHOWN_NAMES].tolist())
        log_once(f"Leaving out what is not an image in {root} ({count:,} in all), such as {examples}")
    return _with_sizes(index, root)


def evenly_spaced(count: int) -> np.ndarray:
    """Return the places of a sample that reaches across a list of `count` files."""
    taken = min(SAMPLE_FILES, count)
    return np.arange(taken) * count // taken


def _build(path: Path, root: Path, folders: list[str]) -> Arrays:
    chunks: list[Arrays] = []
    scan, count = _scan(root, folders), 0

    def finish() -> Arrays:
        log(f"Indexing {root}, once")
        return _joined([*chunks, *scan]) | {"classes": encoded(folders)}

    for chunk in scan:
        chunks.append(chunk)
        count += len(chunk["names"])
        if count > CACHED_ABOVE:
            return cached(path, finish, lambda index: _is_current(index, root, folders))
    return _joined(chunks)


def _is_current(index: Arrays, root: Path, folders: list[str]) -> bool:
    """Tell whether the index is of these folders, and their times show no file added, removed or renamed."""
    if not np.array_equal(index["classes"], encoded(folders)):
        return False
    try:
        _, times = sizes_and_times(root, index["folders"])
    except UserError:
        return False
    return np.array_equal(times, index["folder_times"])


def _scan(root: Path, folders: list[str]) -> Iterator[Arrays]:
    """Yield a chunk of the index for each folder, so that few files at a time are Python objects."""
    tops = [root / folder for folder in folders]
    # A chunk holds the times of the subfolders, which are thus read before those are listed.
    yield _chunk(root, Listing(root, tops, []), label=0)
    for label, top in enumerate(tops):
        for listing in walk(top):
            yield _chunk(root, listing, label)


def _chunk(root: Path, listing: Listing, label: int) -> Arrays:
    prefix = b"" if listing.folder == root else os.fsencode(listing.folder.relative_to(root)) + b"/"
    images, others = list[str](), list[str]()
    for entry in listing.files:
        names = images if is_image_entry(entry) else others
        names.append(entry.name)
    inner = encoded([str(folder.relative_to(root)) for folder in listing.subfolders])
    return {
        "names": encoded(images, prefix),
        "labels": np.full(len(images), label, np.int64),
        "folders": inner,
        "folder_times": sizes_and_times(root, inner)[1],
        "others": encoded(others[:SHOWN_NAMES], prefix),
        "other_counts": np.array([len(others)]),
    }


def _joined(chunks: list[Arrays]) -> Arrays:
    return {key: np.concatenate([chunk.pop(key) for chunk in chunks]) for key in list(chunks[0])}


def _with_sizes(index: Arrays, root: Path) -> Arrays:
    index["sizes"], index["times"] = sizes_and_times(root, index["names"])
    if empty := index["names"][index["sizes"] == 0].tolist():
        error = unreadable(root / os.fsdecode(empty[0]), "the file is empty")
        if len(empty) > 1:
            raise UserError(f"{error}\nThese are empty too: {first_few(empty[1:])}")
        raise error
    return index
