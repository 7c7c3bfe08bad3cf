"""Checksummed downloads and archives. What appears under data_dir is complete.

Neither pooch nor torchvision can hold a download or an archive to a size limit.
"""

import hashlib
import http.client
import shutil
import tarfile
import urllib.request
import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from hypexp.console import log, progress_bar
from hypexp.data.cache import make_if_missing
from hypexp.errors import UserError
from hypexp.files import PARTIAL_SUFFIX, atomic_write

MAX_DOWNLOAD_BYTES = 2 * 2**30
MAX_UNPACKED_BYTES = 4 * 2**30
MAX_MEMBERS = 100_000
TIMEOUT_SECONDS = 20


@dataclass(frozen=True)
class Download:
    url: str
    md5: str

    @property
    def filename(self) -> str:
        return self.url.rsplit("/", 1)[-1]


def fetch(download: Download, folder: Path) -> Path:
    """Return the download's file in `folder`, fetched unless it is there."""
    path = folder / download.filename
    return make_if_missing(path, lambda: _save(download, path))


def fetch_folder(download: Download, target: Path) -> Path:
    """Return the folder `target`, unpacked if need be from an archive that holds a folder of its name."""
    return make_if_missing(target, lambda: unpack(_checked_archive(download, target.parent), target))


def unpack(archive: Path, target: Path) -> None:
    staging = target.with_name(f".{target.name}{PARTIAL_SUFFIX}")
    shutil.rmtree(staging, ignore_errors=True)
    try:
        # Not extractall: before Python 3.11.4, tarfile's has no filter, and would set owners and modes.
        for name, content in _plain_files(archive):
            (staging / name).parent.mkdir(parents=True, exist_ok=True)
            with (staging / name).open("wb") as file:
                shutil.copyfileobj(content, file)
        if not (staging / target.name).is_dir():
            raise UserError(f"{archive} holds no folder {target.name}. Put the set's files in {target}.")
        (staging / target.name).rename(target)
    except (tarfile.TarError, zipfile.BadZipFile, EOFError, zlib.error) as error:
        raise UserError(f"Cannot unpack {archive}: {error}. Delete it and run again.") from error
    finally:
        shutil.rmtree(staging, ignore_errors=True)


def _members(archive: Path) -> Iterator[tuple[str, int, IO[bytes] | None]]:
    """Yield the name, size and content of each member. A folder has no content."""
    if archive.suffix == ".zip":
        with zipfile.ZipFile(archive) as zipped:
            for entry in zipped.infolist():
                yield entry.filename, entry.file_size, None if entry.is_dir() else zipped.open(entry)
        return
    with tarfile.open(archive) as tar:
        for member in tar:
            if not (member.isfile() or member.isdir()):
                raise tarfile.TarError(f"{member.name!r} is a link or a device")
            yield member.name, member.size, tar.extractfile(member)


def _plain_files(archive: Path) -> Iterator[tuple[str, IO[bytes]]]:
    total = 0
    for count, (name, size, content) in enumerate(_members(archive), 1):
        total += size
        if total > MAX_UNPACKED_BYTES or count > MAX_MEMBERS:
            raise UserError(
                f"{archive} holds more than the limit of {MAX_UNPACKED_BYTES / 2**30:g} GiB or "
                f"{MAX_MEMBERS:,} files. If you trust it, unpack it there yourself."
            )
        if Path(name).anchor or ".." in Path(name).parts:
            raise tarfile.TarError(f"{name!r} would be written outside the set's folder")
        if content:
            yield name, content


def _checked_archive(download: Download, folder: Path) -> Path:
    """Fetch the archive and check its MD5, since the user may have put it there."""
    archive = fetch(download, folder)
    if archive.stat().st_size <= MAX_DOWNLOAD_BYTES:
        with archive.open("rb") as file:
            checksum = hashlib.file_digest(file, lambda: hashlib.md5(usedforsecurity=False))
        if checksum.hexdigest() == download.md5:
            return archive
    raise UserError(
        f"{archive} is incomplete or is another file: its MD5 should be {download.md5}. "
        f"Delete it, or replace it with {download.url}."
    )


def _save(download: Download, path: Path) -> None:
    log(f"Downloading {download.url}")
    checksum = hashlib.md5(usedforsecurity=False)
    with atomic_write(path) as file:
        for chunk in _chunks(download, path):
            checksum.update(chunk)
            file.write(chunk)
        if checksum.hexdigest() != download.md5:
            raise _failed(download, path, f"what arrived does not have the MD5 {download.md5}")


def _chunks(download: Download, path: Path) -> Iterator[bytes]:
    """Yield the response. This is apart from writing, so that a full disk is not blamed on the network."""
    try:
        with urllib.request.urlopen(download.url, timeout=TIMEOUT_SECONDS) as response, progress_bar() as bar:
            announced, received = response.length or 0, 0
            task = bar.add_task(f"{path.name}, KiB", total=announced // 1024 or None)
            while max(announced, received) <= MAX_DOWNLOAD_BYTES and (chunk := response.read(2**18)):
                received += len(chunk)
                bar.update(task, completed=received // 1024)
                yield chunk
    except (OSError, http.client.HTTPException) as error:
        raise _failed(download, path, str(getattr(error, "reason", error))) from error
    if max(announced, received) > MAX_DOWNLOAD_BYTES:
        raise _failed(download, path, f"it is over the limit of {MAX_DOWNLOAD_BYTES / 2**30:g} GiB")
    if received < announced:
        raise _failed(download, path, "the connection closed early")


def _failed(download: Download, path: Path, reason: str) -> UserError:
    return UserError(
        f"{path.name} is missing and its download failed: {reason}. "
        f"Try again, or get {download.url} another way and save it as {path}."
    )


def damaged(path: Path) -> UserError:
    return UserError(f"{path} is incomplete or damaged. Delete it, and the next run will fetch it again.")
