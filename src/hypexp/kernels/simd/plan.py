"""How a batch is cut into tiles and chunks, and the buffers and arguments that follow from that."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from hypexp.kernels.simd import tiles
from hypexp.kernels.simd.launch import ELEMENTS, Bound, bind, run

# A chunk of this many pixels stays in a core's cache between kernels, and repays the calls.
CHUNK_PIXELS = 512
# Fewer chunks would leave threads idle. No size depends on their count, so neither does any result.
MIN_CHUNKS = 16


def ceil_div(count: int, size: int) -> int:
    return (count + size - 1) // size


def tile_lanes(dtype: torch.dtype) -> int:
    return tiles.tile_lanes(ELEMENTS[dtype])


def planes(tensor: Tensor, padded: bool = False) -> Bound:
    """(batch, channels, …), with each channel's pixels in a row."""
    image, channel, *_ = tensor.stride()
    return _planes(tensor, image, tile_lanes(tensor.dtype), channel, padded)


def tiled_planes(tensor: Tensor) -> Bound:
    """(batch, tiles, channels, lanes), which a kernel reads and writes in one stream."""
    image, tile, channel, _ = tensor.stride()
    return _planes(tensor, image, tile, channel, True)


def _planes(start: Tensor, image: int, tile: int, channel: int, padded: bool) -> Bound:
    return bind(
        tiles.Planes, start=start, image_stride=image, tile_stride=tile, channel_stride=channel, padded=padded
    )


class Sums:
    """Rows of sums over the batch, for kernels to add to."""

    def __init__(self, chunks: int, rows: int) -> None:
        self._parts = np.zeros((chunks, rows, tiles.SUM_LANES))
        self.argument = bind(tiles.Totals, start=self._parts, rows=rows)

    def result(self) -> np.ndarray:
        return self._parts.sum(0).sum(1)


class Plan:
    """For feature maps of one `shape`. With `image_pixels`, a chunk is whole images of about that size."""

    def __init__(self, shape: Sequence[int], dtype: torch.dtype, image_pixels: int | None = None) -> None:
        self.batch, self.channels, self.pixels = shape[0], shape[1], math.prod(shape[2:])
        self.dtype, self.lanes = dtype, tile_lanes(dtype)
        self.tiles_per_image = ceil_div(self.pixels, self.lanes)
        count = self.batch * self.tiles_per_image
        if image_pixels is None:
            per_chunk = max(min(CHUNK_PIXELS // self.lanes, count // MIN_CHUNKS), 1)
        else:
            fitting = CHUNK_PIXELS // max(image_pixels, self.lanes)
            self.images_per_chunk = max(min(fitting, self.batch // MIN_CHUNKS), 1)
            per_chunk = self.images_per_chunk * self.tiles_per_image
        self.chunks = ceil_div(count, per_chunk)
        self.workers = min(torch.get_num_threads(), self.chunks)
        self.tiles = bind(
            tiles.Tiles,
            channels=self.channels,
            pixels=self.pixels,
            per_image=self.tiles_per_image,
            per_chunk=per_chunk,
            count=count,
            scratch=self.scratch(tiles.SCRATCH_VECTORS * self.channels * self.lanes),
        )

    def run(self, *kernels: Bound) -> None:
        run(kernels, self.dtype, self.chunks, self.workers)

    def scratch(self, size: int) -> Bound:
        """A pointer to this many numbers of each thread's own."""
        return bind(tiles.worker_part, start=torch.empty(self.workers * size, dtype=self.dtype), size=size)

    def padded(self, channels: int) -> Tensor:
        """Room for `planes` of whole tiles. An extra cache line keeps the channels in different sets."""
        return torch.empty(self.batch, channels, self.tiles_per_image * self.lanes + 16, dtype=self.dtype)

    def sums(self, rows: int) -> Sums:
        return Sums(self.chunks, rows)
