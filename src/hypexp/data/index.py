"""The list of image files below a folder, as flat arrays, kept in the cache when it is long."""

import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from hypexp.console import log, log_once
from hypexp.data.cache import Arrays, read_arrays, write_arrays, write_lock
from hypexp.data.contents import sizes_and_times
from hypexp.data.image_files import unreadable
from hypexp.data.listing import SHOWN_NAMES, entries, first_few, is_image_entry
from hypexp.errors import UserError

CACHED_ABOVE = 100_000  # files; a shorter list is made afresh
SAMPLE_FILES = 500


def index_images(root: Path, folders: list[str], path: Path) -> Arrays:
    """List the images below each of `folders`: names (from `root`) and labels (the folder's place).

    Each file's `sizes` and `times` are read afresh. A long list also has `classes`, and is kept at `path`.
    """
    if (index := _current(path, root, folders)) is None:
        index = _build(path, root, folders)
    if count := int(index["other_counts"].sum()):
        examples = first_few(index["others"][:SHOWN_NAMES].tolist())
        log_once(f"Leaving out what is not an image in {root} ({count:,} in all), such as {examples}")
    return _with_sizes(index, root)


def evenly_spaced(count: int) -> np.ndarray:
    """The places of a sample that reaches across a list of `count` files."""
    taken = min(SAMPLE_FILES, count)
    return np.arange(taken) * count // taken


def _build(path: Path, root: Path, folders: list[str]) -> Arrays:
    parts: list[Arrays] = []
    scan, count = _scan(root, folders), 0
    for part in scan:
        parts.append(part)
        count += len(part["names"])
        if count > CACHED_ABOVE:
            break
    else:
        return _joined(parts)
    with write_lock(path):
        if (index := _current(path, root, folders)) is None:
            log(f"Indexing {root}, once")
            parts.extend(scan)
            index = _joined(parts) | {"classes": _encoded(folders)}
            write_arrays(path, index)
    return index


def _current(path: Path, root: Path, folders: list[str]) -> Arrays | None:
    """The cached index, unless a folder's time shows that files were added, removed or renamed."""
    index = read_arrays(path)
    if index is None or not np.array_equal(index["classes"], _encoded(folders)):
        return None
    try:
        _, times = sizes_and_times(root, index["folders"])
    except UserError:
        return None
    return index if np.array_equal(times, index["folder_times"]) else None


def _scan(root: Path, folders: list[str]) -> Iterator[Arrays]:
    for label, folder in enumerate(folders):
        yield from _scan_folder(root, Path(folder), label, above=())


def _scan_folder(root: Path, folder: Path, label: int, above: tuple[Path, ...]) -> Iterator[Arrays]:
    """One part a folder, so that Python objects never exist for more than one folder's files."""
    place = (root / folder).resolve()
    if any(outer.is_relative_to(place) for outer in above):  # a link back up the tree
        return
    _, changed = sizes_and_times(root, _encoded([str(folder)]))
    prefix = os.fsencode(folder) + b"/" if folder.name else b""
    images, others, inner = [], [], []
    for entry in entries(root / folder):
        if is_image_entry(entry):
            images.append(entry.name)
        elif entry.is_dir():
            inner.append(folder / entry.name)
        else:
            others.append(entry.name)
    yield {
        "names": _encoded(images, prefix),
        "labels": np.full(len(images), label, np.int64),
        "folders": _encoded([str(folder)]),
        "folder_times": changed,
        "others": _encoded(others[:SHOWN_NAMES], prefix),
        "other_counts": np.array([len(others)]),
    }
    for subfolder in inner:
        yield from _scan_folder(root, subfolder, label, (*above, place))


def _encoded(names: list[str], prefix: bytes = b"") -> np.ndarray:
    return np.array([prefix + os.fsencode(name) for name in names], np.bytes_)


def _joined(parts: list[Arrays]) -> Arrays:
    return {key: np.concatenate([part.pop(key) for part in parts]) for key in list(parts[0])}


def _with_sizes(index: Arrays, root: Path) -> Arrays:
    index["sizes"], index["times"] = sizes_and_times(root, index["names"])
    if empty := index["names"][index["sizes"] == 0].tolist():
        error = unreadable(root / os.fsdecode(empty[0]), "the file is empty")
        raise UserError(f"{error}\nThese are empty too: {first_few(empty[1:])}") if empty[1:] else error
    return index
