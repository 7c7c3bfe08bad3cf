"""Labelled pictures on the host, before they get a run's size and channels."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from hashlib import sha256
from typing import Any, Protocol, Self

import numpy as np
from PIL import Image

from hypexp.config.identity import digest_of
from hypexp.data.images.pixels import ImageFormat

# An image is recognised by its file's bytes and by its pixels. A source may know only one of them.
HASH_KINDS = ("bytes", "pixels")
UNREAD = 0  # in the place of a hash


class Source(Protocol):
    @property
    def labels(self) -> np.ndarray: ...

    def picture(self, index: int) -> Image.Image:
        """Return one picture at its own size, in mode L or RGB."""

    def take(self, indices: np.ndarray) -> Self: ...


class DatasetSource(Source, Protocol):
    """A source that is a frozen dataclass, and may have each picture's file name and size."""

    def digest(self) -> str:
        """Identify the pictures and their labels, wherever they are kept."""

    def hashes(self, workers: int | None = None, image_format: ImageFormat | None = None) -> np.ndarray:
        """Return a row of HASH_KINDS for each picture.

        If files must be decoded for that, `workers` do it, and their pixels are kept in `image_format`.
        """


def hashes_of(contents: Iterable[bytes]) -> np.ndarray:
    return np.frombuffer(b"".join(sha256(each).digest()[:8] for each in contents), np.int64)


def pixel_hash(pixels: np.ndarray) -> int:
    """Hash a uint8 picture of shape (height, width) or (height, width, channels), at its own size."""
    if pixels.ndim == 3:
        middle = pixels[len(pixels) // 2].tobytes()  # It tells most colour pictures from grey ones at once.
        if pixels.shape[2] == 1 or (middle[::3] == middle[1::3] and (pixels == pixels[..., :1]).all()):
            pixels = pixels[..., 0]
    digest = sha256(b"%d %d" % pixels.shape[:2])
    digest.update(np.ascontiguousarray(pixels).data)
    return int.from_bytes(digest.digest()[:8], "little", signed=True)


def hash_table(count: int, of_bytes: Any = UNREAD, of_pixels: Any = UNREAD) -> np.ndarray:
    """Return what a source's `hashes` does, from the kinds that it knows."""
    table = np.empty((count, len(HASH_KINDS)), np.int64)
    table[:, 0], table[:, 1] = of_bytes, of_pixels
    return table


def take_rows(source: Any, indices: np.ndarray, *fields: str) -> Any:
    """Return a dataclass with only some rows of those fields, of which any may be None."""
    arrays = {name: getattr(source, name) for name in fields}
    return replace(source, **{name: each[indices] for name, each in arrays.items() if each is not None})


@dataclass(frozen=True)
class ArraySource:
    images: np.ndarray  # uint8, (count, channels, height, width)
    labels: np.ndarray
    names: np.ndarray | None = None  # of the files that they were read from

    def picture(self, index: int) -> Image.Image:
        pixels = self.images[index]
        return Image.fromarray(pixels[0] if len(pixels) == 1 else pixels.transpose(1, 2, 0))

    def take(self, indices: np.ndarray) -> "ArraySource":
        return take_rows(self, indices, "images", "labels", "names")

    def digest(self) -> str:
        return digest_of(self.images, self.labels)

    def hashes(self, workers: int | None = None, image_format: ImageFormat | None = None) -> np.ndarray:
        pictures = self.images.transpose(0, 2, 3, 1)
        return hash_table(len(pictures), of_pixels=[pixel_hash(picture) for picture in pictures])

    def fits(self, image_format: ImageFormat) -> bool:
        return self.images.shape[1:] == image_format.shape and image_format.crop_fraction == 1


@dataclass(frozen=True)
class JoinedSource:
    """Pictures from two sources, which are numbered through the first and then the second."""

    first: Source
    second: Source
    numbers: np.ndarray

    @property
    def labels(self) -> np.ndarray:
        return np.concatenate([self.first.labels, self.second.labels])[self.numbers]

    def picture(self, index: int) -> Image.Image:
        number, in_first = int(self.numbers[index]), len(self.first.labels)
        return self.first.picture(number) if number < in_first else self.second.picture(number - in_first)

    def take(self, indices: np.ndarray) -> "JoinedSource":
        return take_rows(self, indices, "numbers")


def joined(first: Source, second: Source) -> Source:
    """Return the pictures of one source followed by those of another."""
    labels = np.concatenate([first.labels, second.labels])
    match first, second:
        case ArraySource(ours), ArraySource(theirs) if ours.shape[1:] == theirs.shape[1:]:
            return ArraySource(np.concatenate([ours, theirs]), labels)
    return JoinedSource(first, second, np.arange(len(labels)))


@dataclass(frozen=True)
class DrawnSource:
    """Pictures made on demand, each from the seed and its own number."""

    draw: Callable[[np.random.Generator], Image.Image]
    seed: int
    numbers: np.ndarray

    @property
    def labels(self) -> np.ndarray:
        return np.zeros(len(self.numbers), np.int64)

    def picture(self, index: int) -> Image.Image:
        return self.draw(np.random.default_rng([self.seed, self.numbers[index]]))

    def take(self, indices: np.ndarray) -> "DrawnSource":
        return DrawnSource(self.draw, self.seed, self.numbers[indices])
