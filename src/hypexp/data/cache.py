"""What is made once: files under data_dir that several jobs may want, and what one job reads twice."""

import glob
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import wraps
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

import numpy as np
from filelock import FileLock, Timeout

from hypexp.console import log
from hypexp.errors import UserError
from hypexp.files import PARTIAL_SUFFIX, atomic_write

Arrays = dict[str, np.ndarray]
P = ParamSpec("P")
T = TypeVar("T")

_read_ahead: ContextVar[dict[str, Any] | None] = ContextVar("read_ahead", default=None)


@contextmanager
def write_lock(path: Path) -> Iterator[None]:
    """Hold the sole right to make `path`. The system releases it if the job is killed."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        lock = FileLock(path.with_name(f".{path.name}.lock"))
        try:
            lock.acquire(timeout=1)
        except Timeout:
            log(f"Waiting for another job to finish {path}")
            lock.acquire()
        try:
            for leftover in path.parent.glob(f".{glob.escape(path.name)}.????????{PARTIAL_SUFFIX}"):
                leftover.unlink()
            yield
        finally:
            lock.release()
    except OSError as error:
        raise UserError(
            f"Cannot write {path}: {error.strerror or error}. "
            "Free some space, or set data_dir to a folder that you can write to."
        ) from error


def make_once(path: Path, make: Callable[[], T], find: Callable[[], T | None]) -> T:
    """Return what `find` finds at `path`. If it finds nothing, one job calls `make` while the others wait."""
    if (found := find()) is not None:
        return found
    with write_lock(path):
        found = find()
        return make() if found is None else found


def make_if_missing(path: Path, make: Callable[[], object]) -> Path:
    """Return `path`, which `make` creates if it does not exist."""
    make_once(path, make, find=lambda: path if path.exists() else None)
    return path


def cached(
    path: Path, make: Callable[[], Arrays], is_current: Callable[[Arrays], bool] = lambda arrays: True
) -> Arrays:
    """Return the arrays at `path`, which one job makes if they are missing, damaged or not `is_current`."""

    def read() -> Arrays | None:
        arrays = read_arrays(path)
        return arrays if arrays is not None and is_current(arrays) else None

    def write() -> Arrays:
        arrays = make()
        write_arrays(path, arrays)
        return arrays

    return make_once(path, write, read)


def read_arrays(path: Path, without: Collection[str] = ()) -> Arrays | None:
    """Return the arrays in a file, or None if it is absent or damaged, since a cache can be made again."""
    try:
        with path.open("rb") as file, np.load(file) as archive:
            arrays = {name: archive[name] for name in archive if name not in without}
            # The archive's directory has no CRC, and damage there can hide whole arrays.
            return arrays if arrays.pop("_count") == len(archive) - 1 else None
    except Exception:  # What zipfile and NumPy raise depends on which byte is wrong.
        return None


def write_arrays(path: Path, arrays: Arrays) -> None:
    with atomic_write(path) as file:
        np.savez(file, _count=len(arrays), **arrays)  # type: ignore[arg-type]


@contextmanager
def reading_once() -> Iterator[None]:
    """Let a job digest its data and then load it, within this block, for the price of one reading."""
    token = _read_ahead.set({})
    try:
        yield
    finally:
        _read_ahead.reset(token)


def read_once(read: Callable[P, T]) -> Callable[P, T]:
    """Under `reading_once`, hand a call's result to the next call with equal arguments, and then free it."""

    @wraps(read)
    def reader(*args: P.args, **kwargs: P.kwargs) -> T:
        kept, key = _read_ahead.get(), repr((read, args, kwargs))
        if kept is None:
            return read(*args, **kwargs)
        if key in kept:
            return kept.pop(key)
        kept[key] = read(*args, **kwargs)
        return kept[key]

    return reader
