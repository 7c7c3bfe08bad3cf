"""What the rest of the package sees of a data set."""

import math
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from hypexp.data.images.augment import RawBatch
from hypexp.data.images.bit_depth import FULL_DEPTH
from hypexp.data.images.pixels import ImageFormat

NO_HASHES = np.empty(0, np.int64)


@dataclass(frozen=True)
class DataInfo:
    """What a model must know about its data. A checkpoint keeps it."""

    name: str
    classes: tuple[str, ...]
    channels: int
    size: int
    mean: tuple[float, ...]
    std: tuple[float, ...]
    crop_fraction: float = 1.0  # the share of a test image's shorter side that is kept
    fingerprint: str = ""  # "<training images' digest>-<test images' digest>"
    held_out: bool = False  # whether the test images were set aside from a folder with no test split
    resize: str = "crop"
    interpolation: str = "bilinear"
    all_classes: tuple[str, ...] = ()  # the set's, if dataset.classes chose only some
    lineages: tuple[tuple[str, ...], ...] = ()  # of the classes, if they have a taxonomy
    bit_depth: int = FULL_DEPTH  # that its 16-bit images use
    earlier_classes: tuple[str, ...] = ()  # that the runs behind init= were trained on

    @property
    def image_format(self) -> ImageFormat:
        return ImageFormat(
            self.size, self.channels, self.crop_fraction, self.resize, self.interpolation, self.bit_depth
        )


class Images(Protocol):
    def __len__(self) -> int: ...

    def batches(self, batch_size: int, indices: Tensor | None = None) -> Iterator[tuple[Tensor, Tensor]]:
        """Yield float32 pixels in [0, 1] and int64 labels on the device, in the order of `indices`."""


class TrainingImages(Images, Protocol):
    @property
    def labels(self) -> Tensor: ...

    def take(self, indices: np.ndarray) -> "TrainingImages":
        """Return those images as a set, in which each repeat of an image has random choices of its own."""

    def training_batches(self, index_batches: Sequence[Tensor], seed: int, epoch: int) -> Iterator[RawBatch]:
        """Yield a batch for each index tensor. An image's randomness depends only on seed, epoch, index."""

    @property
    def augment(self) -> Callable[[RawBatch], tuple[Tensor, Tensor]]:
        """Turns a raw batch into pixels in [0, 1] and labels. It never waits, so a CUDA graph can hold it."""


def file_names(images: Images) -> list[str]:
    """Return each image's path below its split's folder, or "" where the images are not files."""
    names = getattr(images, "names", None)
    return [""] * len(images) if names is None else [os.fsdecode(name) for name in names]


def groups_of(images: Images) -> np.ndarray | None:
    """Return the name of each image's group, or None if the images are independent of each other."""
    return getattr(images, "groups", None)


def rows_of(images: Images) -> np.ndarray | None:
    """Return a fold's images' places in the whole set, or None if the images are no fold."""
    return getattr(images, "rows", None)


def shuffled_order(images: int, count: int, seed: int, full_batches_of: int | None = None) -> Tensor:
    """The first `count` of a seeded shuffle. For batch statistics, further images fill the last batch."""
    order = torch.randperm(images, generator=torch.Generator().manual_seed(seed))
    size = min(full_batches_of or 1, images)
    return order.repeat(2)[: math.ceil(count / size) * size]


class History(NamedTuple):
    """The hashes of the images that a run has used, and of their groups' names. Its checkpoint keeps them."""

    trained: np.ndarray  # by the run, or by any run that its weights came from
    validated: np.ndarray
    left_out: np.ndarray  # of its test split; only images


class Pool(NamedTuple):
    """The images from which those for training were drawn, and the positions of each draw."""

    images: Images
    digest: str
    train: np.ndarray
    validation: np.ndarray  # empty unless they were drawn too
    test: np.ndarray  # empty unless they are a fold
    added: Images | None  # validation images that lie apart, and that the job trains on too


@dataclass(frozen=True)
class Splits:
    info: DataInfo
    train: TrainingImages
    validation: Images | None
    test: Images | None
    record: dict[str, str | int]  # for results.json: data/source, data/fingerprint, data/train_count, ...
    digests: dict[str, str]  # of each split's content
    history: History | None = None  # None if the starting weights' is unknown
    pool: Pool | None = None  # of a streamed set
