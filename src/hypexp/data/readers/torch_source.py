"""A user's `torch.utils.data.Dataset` of (image, label) pairs."""

import math
import operator
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from hypexp.checks import require
from hypexp.config.identity import WHOLE, digest_of
from hypexp.console import progress_bar
from hypexp.data.images.bit_depth import exact_pixels
from hypexp.data.images.image_files import as_8_bit, as_picture
from hypexp.data.images.pixels import ImageFormat
from hypexp.data.images.sources import UNREAD, hash_table, pixel_hash, take_rows
from hypexp.data.manifest import Manifest
from hypexp.data.readers.classes import Classes
from hypexp.data.readers.contents import content_hashes
from hypexp.data.readers.file_source import READ_WHOLE_BYTES, cache_for
from hypexp.data.readers.index import evenly_spaced
from hypexp.errors import UserError

# Resizing a tensor can overshoot [0, 1] by a rounding error.
_ROUNDING = 1e-5


@runtime_checkable
class Indexable(Protocol):
    def __len__(self) -> int: ...

    def __getitem__(self, index: int, /) -> Any: ...


@dataclass(frozen=True)
class TorchSource:
    """A data set to train on: its images become 8-bit pictures, like every other set's."""

    dataset: Indexable
    what: str  # for messages
    indices: np.ndarray
    labels: np.ndarray
    digests: np.ndarray  # of each image; empty for those that a large set's sample left out
    pixel_hashes: np.ndarray  # likewise
    # Of a sampled set: returns the `hashes` of the images at some of the Dataset's indices.
    hash_all: Callable[[np.ndarray], np.ndarray] | None = None

    @classmethod
    def of(cls, dataset: Indexable, what: str, data_dir: Path | None = None) -> "TorchSource":
        """Read a Dataset's labels and digests. `data_dir` keeps the hashes of a large set's files."""
        count = len(dataset)
        first = picture_and_label(dataset, 0, what)[0].tobytes()
        require(
            all(picture_and_label(dataset, 0, what)[0].tobytes() == first for _ in range(8)),
            f"The first image of {what} changes from one reading to the next. "
            "Take the random transforms out of the Dataset, and choose dataset.augment instead.",
        )
        targets = getattr(dataset, "targets", None)
        large = count * len(first) > READ_WHOLE_BYTES and targets is not None and len(targets) == count
        if large and (sampled := cls._read(dataset, what, evenly_spaced(count), np.array(targets))):
            return replace(sampled, hash_all=_file_hasher(dataset, data_dir) or _image_hasher(dataset, what))
        source = cls._read(dataset, what, np.arange(count), None)
        assert source
        return source

    @classmethod
    def _read(
        cls, dataset: Indexable, what: str, indices: np.ndarray, targets: np.ndarray | None
    ) -> "TorchSource | None":
        """Read the images at `indices`. Return None if `targets` are not the labels, as under a transform."""
        labels, digests = np.zeros(len(dataset), np.int64), np.zeros(len(dataset), "S16")
        hashes = np.full(len(dataset), UNREAD, np.int64)
        with progress_bar() as bar:
            for index in bar.track(indices.tolist(), description="Reading labels"):
                picture, labels[index] = picture_and_label(dataset, index, what)
                pixels = np.asarray(picture)
                digests[index], hashes[index] = digest_of(str(picture.size), pixels)[:16], pixel_hash(pixels)
        if targets is not None and not np.array_equal(targets[indices], labels[indices]):
            return None
        labels = labels if targets is None else targets.astype(np.int64)
        return cls(dataset, what, np.arange(len(dataset)), labels, digests, hashes)

    def manifest(self, classes: Classes | None) -> Manifest:
        """List the images. A Dataset that names no classes has the given ones, or else numbered ones."""
        numbered = classes.names if classes else range(self.labels.max() + 1)
        names = tuple(map(str, getattr(self.dataset, "classes", numbered)))
        require(
            self.labels.max() < len(names),
            f"The label {self.labels.max()} in {self.what} is beyond its {len(names)} classes. "
            "Number the classes from 0.",
        )
        if (groups := getattr(self.dataset, "groups", None)) is not None:
            require(
                len(groups) == len(self.dataset), f"The groups of {self.what} are not one for each image."
            )
            groups = np.asarray(groups).astype(str)
        return Manifest.of(self, names, groups)

    def picture(self, index: int) -> Image.Image:
        return picture_and_label(self.dataset, int(self.indices[index]), self.what)[0]

    def take(self, indices: np.ndarray) -> "TorchSource":
        return take_rows(self, indices, "indices", "labels", "digests", "pixel_hashes")

    def digest(self) -> str:
        digest = digest_of(self.digests, self.labels)
        return f"{digest}{WHOLE}{digest_of(self.hash_all(self.indices))}" if self.hash_all else digest

    def hashes(self, workers: int | None = None, image_format: ImageFormat | None = None) -> np.ndarray:
        if self.hash_all is None:
            return hash_table(len(self.labels), of_pixels=self.pixel_hashes)
        return self.hash_all(self.indices)


@dataclass(frozen=True)
class TorchImages:
    """A data set to evaluate on: its images reach the model as they are, with no rounding or resizing."""

    dataset: Indexable
    what: str
    like: Tensor  # has the model's device and dtype
    labelled: bool = True
    num_classes: float = math.inf

    def __len__(self) -> int:
        return len(self.dataset)

    def batches(self, batch_size: int, indices: Tensor | None = None) -> Iterator[tuple[Tensor, Tensor]]:
        shape = _item(self.dataset, 0, self.what, self.labelled)[0].shape
        for batch in (torch.arange(len(self)) if indices is None else indices).split(batch_size):
            items = [_item(self.dataset, index, self.what, self.labelled) for index in batch.tolist()]
            for pixels, _ in items:
                require(
                    pixels.shape == shape,
                    f"The images of {self.what} have the shapes {tuple(shape)} and {tuple(pixels.shape)}. "
                    "Give the Dataset a transform that makes them alike.",
                )
            images, labels = zip(*items, strict=True)
            # On CUDA, such a label would crash the process with no useful message.
            require(
                max(labels) < self.num_classes,
                f"{self.what} has the label {max(labels)}, and the model {self.num_classes} classes. "
                "Number the labels from 0, in the order of the logits.",
            )
            yield torch.stack(images).to(self.like), torch.tensor(labels, device=self.like.device)


def picture_and_label(dataset: Indexable, index: int, what: str) -> tuple[Image.Image, int]:
    image, label = _pair(dataset[index], what, labelled=True)
    if isinstance(image, Image.Image):
        return as_picture(image), label
    pixels = (_as_pixels(image, what) * 255).round().byte().permute(1, 2, 0).squeeze(2)
    require(
        pixels.dim() == 2 or pixels.shape[2] == 3,
        f"An image of {what} has {pixels.shape[-1]} channels. Return (1 or 3, height, width).",
    )
    return Image.fromarray(pixels.numpy()), label


def _file_hasher(dataset: Indexable, data_dir: Path | None) -> Callable[[np.ndarray], np.ndarray] | None:
    """Hash the files of a set that lists (path, label) pairs in `samples`, as torchvision's do."""
    try:
        paths = [os.fsencode(path) for path, _ in getattr(dataset, "samples", ())]
    except (TypeError, ValueError):
        return None
    if data_dir is None or len(paths) != len(dataset) or not Path(os.fsdecode(paths[0])).is_file():
        return None
    root, names = Path.cwd(), np.array(paths)
    cache = cache_for(root / os.fsdecode(paths[0]), data_dir)
    return lambda indices: hash_table(len(indices), of_bytes=content_hashes(root, names[indices], cache))


def _image_hasher(dataset: Indexable, what: str) -> Callable[[np.ndarray], np.ndarray]:
    """Read each image that is asked for once, since nothing else tells whether it has changed."""
    hashes = np.full(len(dataset), UNREAD, np.int64)

    def hash_images(indices: np.ndarray) -> np.ndarray:
        with progress_bar() as bar:
            for index in bar.track(indices[hashes[indices] == UNREAD].tolist(), description="Reading images"):
                hashes[index] = pixel_hash(exact_pixels(picture_and_label(dataset, index, what)[0]))
        return hash_table(len(indices), of_pixels=hashes[indices])

    return hash_images


def _item(dataset: Indexable, index: int, what: str, labelled: bool) -> tuple[Tensor, int]:
    image, label = _pair(dataset[index], what, labelled)
    return _as_pixels(np.array(as_8_bit(image)) if isinstance(image, Image.Image) else image, what), label


def _pair(item: Any, what: str, labelled: bool) -> tuple[Any, int]:
    if not labelled:
        return item[0] if isinstance(item, tuple | list) else item, 0
    require(
        isinstance(item, tuple | list) and len(item) == 2,
        f"An item of {what} is not an (image, label) pair, but a {type(item).__name__}. Return those two.",
    )
    try:
        label = operator.index(item[1].item() if hasattr(item[1], "item") else item[1])
    except (TypeError, ValueError, RuntimeError):
        label = -1
    if label < 0:
        shown = " ".join(repr(item[1]).split())[:40]
        raise UserError(f"A label of {what} is {shown}. Return a whole number from 0 up for each image.")
    return item[0], label


def _as_pixels(image: Any, what: str) -> Tensor:
    """Return (channels, height, width) in [0, 1]. Only an array may come with its channels last."""
    if not isinstance(image, Tensor | np.ndarray) or image.ndim not in (2, 3):
        given = f"is a {type(image).__name__}"
        if hasattr(image, "shape"):
            given = f"has the shape {tuple(image.shape)}"
        raise UserError(
            f"An image of {what} {given}. Return a PIL image, or a (channels, height, width) tensor."
        )
    pixels = image.detach().cpu() if isinstance(image, Tensor) else torch.from_numpy(image.copy())
    if pixels.dim() == 2:
        pixels = pixels[None]
    elif isinstance(image, np.ndarray) and pixels.shape[2] in (1, 3) and len(pixels) not in (1, 3):
        pixels = pixels.permute(2, 0, 1)
    if pixels.dtype == torch.uint8:
        return pixels / 255
    low, high = float(pixels.min()), float(pixels.max())
    require(
        low >= -_ROUNDING and high <= 1 + _ROUNDING,
        f"An image of {what} has pixels from {low:.3g} to {high:.3g}. "
        "Return them in [0, 1] or as uint8: normalising belongs in the model.",
    )
    return (pixels if pixels.is_floating_point() else pixels.float()).clamp(0, 1)
