"""Images that are compressed inside one file, unpacked once so that they can be read in any order."""

import shutil
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO

from hypexp.checks import require
from hypexp.config.identity import digest_of
from hypexp.console import log
from hypexp.data.cache import make_if_missing
from hypexp.files import atomic_write


def unpacked(file: Path, member: str, size: int, data_dir: Path, write: Callable[[BinaryIO], object]) -> Path:
    """Return the file into which `write` has unpacked about `size` bytes. Its name changes with `file`."""
    stat = file.stat()
    state = digest_of(str((stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)))[:16]
    path = data_dir / "cache" / digest_of(str(file.resolve()), member)[:16] / f"{state}.unpacked"

    def unpack() -> None:
        for outdated in path.parent.glob("[!.]*"):
            outdated.unlink()
        require(
            size < shutil.disk_usage(path.parent).free,
            f"{file} unpacks to {size / 2**30:,.1f} GiB, for which {data_dir} has no room. "
            "Free some space, or set data_dir to a folder on another disk.",
        )
        log(f"Unpacking the images in {file}, once")
        with atomic_write(path) as copy:
            write(copy)

    return make_if_missing(path, unpack)
