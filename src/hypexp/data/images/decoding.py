"""Decodes pictures to batches of uint8 pixels, in worker processes."""

import gc
import math
import os
import signal
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.utils.data import DataLoader, Dataset, get_worker_info

from hypexp.console import progress_bar
from hypexp.data.images.bit_depth import at_bit_depth, exact_pixels
from hypexp.data.images.pixels import ImageFormat
from hypexp.data.images.sources import UNREAD, Source, pixel_hash
from hypexp.errors import UserError

MAX_DEFAULT_WORKERS = 8
DECODED_AT_ONCE = 128


class Decoded(NamedTuple):
    images: Tensor
    # By index. If a worker raised them, the DataLoader would bury the message in its traceback.
    failures: dict[int, str]


@dataclass(frozen=True)
class Decoder(Dataset):
    """Maps a batch of indices to its images, or to None if a worker has no shared memory for them."""

    source: Source
    image_format: ImageFormat
    augment: Callable[[Image.Image, int], Image.Image] | None = None  # of a picture and its index

    def __getitem__(self, indices: np.ndarray) -> Decoded | None:
        batch = Decoded(torch.empty((len(indices), *self.image_format.shape), dtype=torch.uint8), {})
        if get_worker_info() is not None:
            try:
                # Left to the worker's queue, a failure would lose the batch and hang the job.
                batch.images.share_memory_()
            except RuntimeError:
                return None
        for row, index in zip(batch.images.numpy(), indices.tolist(), strict=True):
            try:
                row[:] = self._pixels(index)
            except UserError as error:
                batch.failures[index] = str(error)
        return batch

    def _pixels(self, index: int) -> np.ndarray:
        picture = self.source.picture(index)
        if self.augment is None:
            return self.image_format.centre(picture)
        picture = at_bit_depth(picture, self.image_format.bit_depth)
        return replace(self.image_format, crop_fraction=1.0).centre(self.augment(picture, index))


def decode_batches(
    decoder: Decoder, index_batches: Sequence[np.ndarray], workers: int | None, pin_memory: bool = False
) -> Iterator[Decoded]:
    for batch in _loader(decoder, index_batches, workers, pin_memory):
        if batch is None:
            raise UserError(
                "The processes that decode images ran out of shared memory. Lower dataset.workers (0 needs "
                "none) or batch_size, or enlarge /dev/shm (in Docker, with --shm-size)."
            )
        yield batch


def pixel_hashes(
    source: Source, workers: int | None, image_format: ImageFormat | None = None
) -> tuple[np.ndarray, np.ndarray | None]:
    """Decode every picture, and return the hash of its pixels and, given a format, the pixels in that format.

    There are no pixels if a picture cannot be read. It is named when it is loaded.
    """
    batches = batches_of(len(source.labels), DECODED_AT_ONCE)
    hashes, pixels = [], bytearray()
    with progress_bar() as bar:
        loader = _loader(_Hasher(source, image_format), batches, workers)
        for batch in bar.track(loader, len(batches), description="Reading images"):
            for digest, picture in batch:
                hashes.append(digest)
                pixels += picture
    if image_format is None or len(pixels) < len(hashes) * math.prod(image_format.shape):
        return np.array(hashes, np.int64), None
    return np.array(hashes, np.int64), np.frombuffer(pixels, np.uint8).reshape(-1, *image_format.shape)


def batches_of(count: int, size: int) -> list[np.ndarray]:
    return np.split(np.arange(count), range(size, count, size))


@dataclass(frozen=True)
class _Hasher(Dataset):
    source: Source
    image_format: ImageFormat | None

    def __getitem__(self, indices: np.ndarray) -> list[tuple[int, bytes]]:
        found = []
        for index in indices.tolist():
            digest, pixels = UNREAD, b""
            with suppress(UserError):
                picture = self.source.picture(index)
                digest = pixel_hash(exact_pixels(picture))
                if self.image_format:
                    pixels = self.image_format.centre(picture).tobytes()
            found.append((digest, pixels))
        return found


def _loader(
    dataset: Dataset, index_batches: Sequence[np.ndarray], workers: int | None, pin_memory: bool = False
) -> DataLoader:
    workers = _default_workers() if workers is None else workers
    workers = min(workers, len(index_batches)) if len(index_batches) > 1 else 0
    return DataLoader(
        dataset,
        batch_size=None,
        sampler=index_batches,
        num_workers=workers,
        pin_memory=pin_memory,
        # Forked workers share the file index, and joblib's own start method cannot run a DataLoader.
        multiprocessing_context="fork" if workers else None,
        worker_init_fn=_start_worker,
        generator=torch.Generator(),  # Otherwise each pass would move the global generator.
    )


def _default_workers() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(MAX_DEFAULT_WORKERS, max(1, cores // int(os.environ.get("LOCAL_WORLD_SIZE", 1))))


def _start_worker(worker: int) -> None:
    gc.freeze()  # A full collection would write to every inherited object, and so copy the job's heap.
    # A scheduler signals the workers too. Their deaths would turn the job's interruption into a failure.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
