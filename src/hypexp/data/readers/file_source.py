"""Pictures that are files on disk."""

import hashlib
import os
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

from hypexp.config.identity import WHOLE, digest_of
from hypexp.data.cache import Arrays, cached
from hypexp.data.images.decoding import pixel_hashes
from hypexp.data.images.image_files import open_image, unreadable
from hypexp.data.images.pixels import ImageFormat
from hypexp.data.images.sources import hash_table, take_rows
from hypexp.data.readers.contents import content_hashes, sizes_and_times
from hypexp.data.readers.index import CACHED_ABOVE, evenly_spaced, index_images

READ_WHOLE_BYTES = 256 * 2**20
_CACHE_FORMAT = "2"  # Raise it whenever the index changes its arrays, or a file would decode to other pixels.
_WHOLE_TREE = ["."]


def cache_for(root: Path, data_dir: Path, *which: str) -> Path:
    return data_dir / "cache" / digest_of(_CACHE_FORMAT, str(root.resolve()), *which)[:16]


@dataclass(frozen=True)
class FileSource:
    root: Path
    cache: Path  # the folder for what is derived from `root`
    state: str  # changes whenever a file of the set does, in this subset or not
    # Arrays, not lists: a forked worker would copy a list's pages as it touched their reference counts.
    names: np.ndarray
    sizes: np.ndarray | None  # left out of a very long list, which is known by its names
    labels: np.ndarray
    # The names and pixels that hashing has decoded. Every subset shares them, so none is decoded twice.
    decoded: dict[ImageFormat, tuple[np.ndarray, np.ndarray]] = field(default_factory=dict, repr=False)

    @classmethod
    def below(cls, root: Path, data_dir: Path, folders: list[str] = _WHOLE_TREE) -> "FileSource":
        """List the images at any depth below each of `folders`, labelled by its place in the list."""
        cache = cache_for(root, data_dir, str(folders == _WHOLE_TREE))
        index = index_images(root, folders, cache / "index.npz")
        state, long = digest_of(index["names"], index["sizes"], index["times"])[:16], "classes" in index
        return cls(root, cache, state, index["names"], None if long else index["sizes"], index["labels"])

    @classmethod
    def listed(cls, root: Path, names: np.ndarray, data_dir: Path, which: str) -> "FileSource":
        """Return those files, unlabelled. `which` tells their cache from other lists' with the same root."""
        long = len(names) > CACHED_ABOVE
        sizes, times = sizes_and_times(root, names)
        cache, state = cache_for(root, data_dir, which), digest_of(names, sizes, times)[:16]
        return cls(root, cache, state, names, None if long else sizes, np.zeros(len(names), np.int64))

    def among(self, names: np.ndarray) -> "FileSource":
        """Return a longer list that includes missing files, which are refused when they are asked for."""
        return replace(self, names=names, sizes=None, labels=np.zeros(len(names), np.int64))

    def path(self, index: int) -> Path:
        return self.root / os.fsdecode(self.names[index])

    def picture(self, index: int) -> Image.Image:
        return open_image(self.path(index))

    def take(self, indices: np.ndarray) -> "FileSource":
        return take_rows(self, indices, "names", "sizes", "labels")

    def affordable(self) -> "FileSource":
        """Return the files that are cheap to read before a run: all of them or, in a big set, a sample."""
        if self.sizes is not None and self.sizes.sum() <= READ_WHOLE_BYTES:
            return self
        return self.take(evenly_spaced(len(self.labels)))

    def derived(self, kind: str, make: Callable[[], Arrays], options: str = "") -> Arrays:
        """Return what `make` computes from these files, kept until the folder changes."""

        def replace_outdated() -> Arrays:
            for path in self.cache.glob("*-*.npz"):
                if not path.name.startswith(self.state):
                    path.unlink(missing_ok=True)
            return make()

        key = digest_of(options, self.names)[:16]
        return cached(self.cache / f"{self.state}-{kind}-{key}.npz", replace_outdated)

    def digest(self) -> str:
        """Digest the labels, the sizes or names and the affordable files' bytes, and then all other bytes."""
        read, marks = self.affordable(), self.names if self.sizes is None else self.sizes
        digest = digest_of(read.derived("digest", read._hash_files)["digest"], marks, self.labels)
        if len(read.labels) == len(self.labels):
            return digest
        whole = self.derived("whole", lambda: {"digest": np.array(digest_of(self._content_hashes()))})
        return f"{digest}{WHOLE}{whole['digest']}"

    def hashes(self, workers: int | None = None, image_format: ImageFormat | None = None) -> np.ndarray:
        """Hash each file's bytes, and its pixels if the set is small enough to be decoded whole anyway."""

        def compute() -> Arrays:
            if self.affordable() is not self:
                return {"hashes": hash_table(len(self.labels), self._content_hashes())}
            hashes, pixels = pixel_hashes(self, workers, image_format)
            if image_format and pixels is not None:
                self.decoded[image_format] = self.names, pixels
            return {"hashes": hash_table(len(self.labels), self._content_hashes(), hashes)}

        return self.derived("hashes", compute, "bytes and pixels")["hashes"]

    def kept_pixels(self, image_format: ImageFormat) -> np.ndarray | None:
        """Return these pictures in a format, if hashing has left them all in it."""
        if image_format not in self.decoded:
            return None
        names, pixels = self.decoded[image_format]
        if np.array_equal(names, self.names):
            return pixels
        rows = pd.Index(names.tolist()).get_indexer(pd.Index(self.names.tolist()))
        return pixels[rows] if rows.min() >= 0 else None

    def _content_hashes(self) -> np.ndarray:
        return content_hashes(self.root, self.names, self.cache)

    def _hash_files(self) -> Arrays:
        digest = hashlib.sha256()
        for index in range(len(self.labels)):
            digest.update(self._content(index))
        return {"digest": np.frombuffer(digest.digest(), np.uint8)}

    def _content(self, index: int) -> bytes:
        try:
            return self.path(index).read_bytes()
        except OSError as error:
            raise unreadable(self.path(index), str(error.strerror)) from error
