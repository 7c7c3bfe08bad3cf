"""Writes that leave either the old file or the whole new one."""

import errno
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

PARTIAL_SUFFIX = ".partial"


@contextmanager
def atomic_write(path: Path) -> Iterator[BinaryIO]:
    """Yield a binary file that replaces `path` once it is complete and on disk."""
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}{PARTIAL_SUFFIX}")
    try:
        unnamed = _open_unnamed(path.parent)
        with unnamed or partial.open("wb") as file:
            yield file
            _flush(file)
            if unnamed:
                _give_name(unnamed, partial)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with atomic_write(path) as file:
        file.write(text.encode())


def is_full_disk(error: BaseException | None) -> bool:
    """Tell whether the error, or one that caused it, is a lack of space or of quota."""
    while error is not None:
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            return True
        error = error.__cause__
    return False


def _open_unnamed(folder: Path) -> BinaryIO | None:
    """Return a file that vanishes with the process, even on SIGKILL. macOS and NFS have no such files."""
    if hasattr(os, "O_TMPFILE"):
        with suppress(OSError):
            return os.fdopen(os.open(folder, os.O_TMPFILE | os.O_RDWR, 0o666), "w+b")
    return None


def _give_name(file: BinaryIO, path: Path) -> None:
    try:
        # Without a descriptor among its arguments, os.link would not follow the link in /proc.
        os.link(f"/proc/self/fd/{file.fileno()}", path, src_dir_fd=file.fileno())
    except OSError:  # A sandbox may hide /proc, or forbid links.
        file.seek(0)
        with path.open("wb") as copy:
            shutil.copyfileobj(file, copy)
            _flush(copy)


def _flush(file: BinaryIO) -> None:
    file.flush()
    os.fsync(file.fileno())
