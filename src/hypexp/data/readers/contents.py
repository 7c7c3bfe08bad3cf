"""When files last changed, and hashes of their content, which is read once for each change."""

import os
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from hashlib import sha256
from pathlib import Path

import numpy as np

from hypexp.console import log, progress_bar
from hypexp.data.cache import read_arrays, write_arrays, write_lock
from hypexp.data.images.sources import hashes_of
from hypexp.errors import UserError

_THREADS = 16
_FILES_AT_ONCE = 128
# Files that take longer than this wait for a disk or a network. Threads would only slow quicker ones down.
_SLOW_SECONDS_A_FILE = 1e-4
_FILES_BETWEEN_SAVES = 100_000


def sizes_and_times(root: Path, names: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each file's size, and a time that changes whenever the file is written."""
    facts = _for_each_file(_size_and_times, root, names, "Checking files")
    sizes, changed, modified = np.concatenate([np.empty((0, 3), np.int64), *facts]).T
    # Copying and unpacking can keep a file's old modification time, but not its change time.
    # A later modification time counts too: some file systems give the time of creation as the change time.
    return sizes.copy(), np.where(modified <= changed, changed, changed + modified)


def content_hashes(root: Path, names: np.ndarray, cache: Path) -> np.ndarray:
    """Return a hash of each file's bytes. The folder `cache` keeps them, so only changed files are read."""
    sizes, times = sizes_and_times(root, names)
    stamps = hashes_of(b"%s %d %d" % facts for facts in zip(names, sizes, times, strict=True))
    path = cache / "contents.npz"
    with write_lock(path):
        known = read_arrays(path) or dict.fromkeys(("stamps", "hashes"), np.empty(0, np.int64))
        new = np.flatnonzero(~np.isin(stamps, known["stamps"]))
        if len(new) > _FILES_AT_ONCE:
            log(f"Reading {len(new):,} files ({sizes[new].sum() / 2**30:,.1f} GiB) for their hashes, once")
        for start in range(0, len(new), _FILES_BETWEEN_SAVES):
            rows = new[start : start + _FILES_BETWEEN_SAVES]
            description = f"Reading files {start + 1:,} to {start + len(rows):,} of {len(new):,}"
            hashes = _for_each_file(_hash, root, names[rows], description)
            known["hashes"] = np.concatenate([known["hashes"], *hashes])
            known["stamps"] = np.concatenate([known["stamps"], stamps[rows]])
            write_arrays(path, known)
    order = np.argsort(known["stamps"])
    return known["hashes"][order[np.searchsorted(known["stamps"], stamps, sorter=order)]]


def _size_and_times(name: bytes, folder: int) -> tuple[int, int, int]:
    stat = os.stat(name, dir_fd=folder)
    return stat.st_size, stat.st_ctime_ns, stat.st_mtime_ns


def _hash(name: bytes, folder: int) -> int:
    digest, file = sha256(), os.open(name, os.O_RDONLY, dir_fd=folder)
    try:
        while chunk := os.read(file, 2**16):
            digest.update(chunk)
    finally:
        os.close(file)
    return int.from_bytes(digest.digest()[:8], "little", signed=True)


def _for_each_file(
    read: Callable[[bytes, int], object], root: Path, names: np.ndarray, description: str
) -> list[np.ndarray]:
    """Return the integers that `read` gives for each file, in pieces. It gets the root as a descriptor."""

    def read_piece(piece: np.ndarray) -> np.ndarray:
        try:
            folder = os.open(root, getattr(os, "O_PATH", os.O_RDONLY))
            try:
                return np.array([read(name, folder) for name in piece.tolist()], np.int64)
            finally:
                os.close(folder)
        except OSError as error:
            path = root / os.fsdecode(error.filename or "")
            raise UserError(f"Cannot read {path}: {error.strerror}. Check its permissions.") from error

    pieces = [names[start : start + _FILES_AT_ONCE] for start in range(0, len(names), _FILES_AT_ONCE)]
    if len(pieces) <= _THREADS:
        return [read_piece(piece) for piece in pieces]
    results = []
    with progress_bar() as bar:
        task = bar.add_task(description, total=len(names))
        for result in _in_threads_if_slow(read_piece, pieces):
            results.append(result)
            bar.advance(task, len(result))
    return results


def _in_threads_if_slow(
    read_piece: Callable[[np.ndarray], np.ndarray], pieces: list[np.ndarray]
) -> Iterator[np.ndarray]:
    start, done = time.perf_counter(), 0
    while done < len(pieces):
        yield read_piece(pieces[done])
        done += 1
        if time.perf_counter() - start > max(done, _THREADS) * _FILES_AT_ONCE * _SLOW_SECONDS_A_FILE:
            break
    with ThreadPoolExecutor(_THREADS) as pool:
        yield from pool.map(read_piece, pieces[done:])
