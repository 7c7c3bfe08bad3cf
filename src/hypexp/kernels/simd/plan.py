"""How a batch is cut into tiles and chunks, and the buffers and arguments that follow from that."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from hypexp.kernels.simd import tiles
from hypexp.kernels.simd.launch import ELEMENTS, Bound, Buffer, Pipeline, bind

# A chunk of this many pixels stays in a core's cache between kernels, and repays the calls.
CHUNK_PIXELS = 512
# Fewer chunks would leave threads idle. No size depends on their count, so neither does any result.
MIN_CHUNKS = 16
# In numbers: it aligns each part of an arena, and keeps planes that are padded with it in different sets.
CACHE_LINE = 16


def ceil_div(count: int, size: int) -> int:
    return (count + size - 1) // size


def tile_lanes(dtype: torch.dtype) -> int:
    return tiles.tile_lanes(ELEMENTS[dtype])


def images_and_pixels(shape: Sequence[int], channels_last: bool) -> tuple[int, int, int]:
    """Return a feature map's shape as the kernels count it: images, channels, and pixels in an image."""
    batch, channels, pixels = shape[0], shape[1], math.prod(shape[2:])
    return (1, channels, batch * pixels) if channels_last else (batch, channels, pixels)


class Arena:
    """Many small arrays in one tensor, so that a call allocates once."""

    def __init__(self, name: str, dtype: torch.dtype) -> None:
        self.name, self.dtype, self.size = name, dtype, 0

    def take(self, size: int) -> Buffer:
        start, self.size = self.size, self.size + ceil_div(size, CACHE_LINE) * CACHE_LINE
        return Buffer(self.name, self.dtype, start)

    def empty(self) -> Tensor:
        return torch.empty(self.size, dtype=self.dtype, device="cpu")


class ChunkPlan:
    """Cuts feature maps of one `shape` into chunks, of `images_per_chunk` whole images if that is given.

    In `channels_last` maps the whole batch counts as one image, so that small images fill the lanes.
    """

    def __init__(
        self,
        shape: Sequence[int],
        work: Arena,
        threads: int,
        images_per_chunk: int = 0,
        channels_last: bool = False,
    ) -> None:
        self.batch, self.channels, self.pixels = images_and_pixels(shape, channels_last)
        self.channels_last = channels_last
        self.work, self.dtype, self.lanes = work, work.dtype, tile_lanes(work.dtype)
        self.tiles_per_image, self.images_per_chunk = ceil_div(self.pixels, self.lanes), images_per_chunk
        count = self.batch * self.tiles_per_image
        per_chunk = images_per_chunk * self.tiles_per_image
        per_chunk = per_chunk or max(min(CHUNK_PIXELS // self.lanes, count // MIN_CHUNKS), 1)
        self.tiles_per_chunk, self.chunks = per_chunk, ceil_div(count, per_chunk)
        self.threads, self.workers = threads, min(threads, self.chunks)
        self.tiles = bind(
            tiles.Tiles,
            channels=self.channels,
            pixels=self.pixels,
            per_image=self.tiles_per_image,
            per_chunk=per_chunk,
            count=count,
            scratch=self.scratch(tiles.SCRATCH_VECTORS * self.channels * self.lanes),
        )

    def job(self, *kernels: Bound) -> Pipeline:
        return Pipeline(kernels, self.dtype, self.chunks, self.workers)

    def scratch(self, size: int) -> Bound:
        """Return a pointer to this many numbers of each thread's own."""
        return bind(tiles.worker_part, start=self.work.take(self.workers * size), size=size)

    def buffer(self, name: str) -> Buffer:
        return Buffer(name, self.dtype)

    def planes(self, start: str | Buffer, channels: int | None = None, pixels: int | None = None) -> Bound:
        """Return a contiguous tensor (batch, channels, pixels), by default of the plan's shape."""
        channels, pixels = channels or self.channels, pixels or self.pixels
        start = self.buffer(start) if isinstance(start, str) else start
        return _planes(start, channels * pixels, self.lanes, pixels, False)

    def feature_map(self, name: str, dtype: torch.dtype | None = None) -> Bound:
        """Return a tensor of the plan's shape and layout, and by default of its dtype."""
        start = Buffer(name, dtype or self.dtype)
        if self.channels_last:
            return bind(tiles.ChannelsLast, start=start, channels=self.channels)
        return self.planes(start)

    def chunk_planes(self, channels: int) -> Bound:
        """Return padded planes of each thread's own, through which the kernels of one job pass a chunk."""
        tile_stride, channel_stride = channels * self.lanes, self.lanes
        image_stride, size = self.tiles_per_image * tile_stride, self.tiles_per_chunk * tile_stride
        if self.images_per_chunk:
            # A convolution needs each channel of an image in one piece.
            tile_stride, channel_stride = self.lanes, self.tiles_per_image * self.lanes + CACHE_LINE
            image_stride = channels * channel_stride
            size = self.images_per_chunk * image_stride
        return bind(
            tiles.ChunkPlanes,
            start=bind(tiles.chunk_origin, start=self.scratch(size), size=size),
            image_stride=image_stride,
            tile_stride=tile_stride,
            channel_stride=channel_stride,
            padded=True,
        )

    def tiled_shape(self, channels: int) -> tuple[int, int, int, int]:
        return self.batch, self.tiles_per_image, channels, self.lanes

    def tiled_planes(self, name: str, channels: int) -> Bound:
        """Return a tensor of the `tiled_shape`, which a kernel reads as one stream."""
        start, tile = self.buffer(name), channels * self.lanes
        return _planes(start, self.tiles_per_image * tile, tile, self.lanes, True)

    def next_chunk(self, start: Buffer, channels: int) -> Bound:
        """Return planes for prefetching, which lie as far ahead as this thread's next chunk probably does.

        The buffer holds each tile in one piece, as tiled planes and channels-last maps do.
        """
        tile = channels * self.lanes
        ahead = (self.tiles_per_chunk * self.workers - 1) * tile
        return _planes(start.at(ahead), self.tiles_per_image * tile, tile, self.lanes, True)

    def totals(self, sums: Arena, rows: int, exact: bool = False) -> Bound:
        """Return rows of sums over the batch. The arena is float64."""
        running = self.scratch(rows * tiles.register_lanes(ELEMENTS[self.dtype]))
        start = sums.take(self.chunks * rows)
        return bind(tiles.Totals, start=start, rows=rows, chunks=self.chunks, running=running, exact=exact)


def _planes(start: Buffer, image: int, tile: int, channel: int, padded: bool) -> Bound:
    return bind(
        tiles.Planes, start=start, image_stride=image, tile_stride=tile, channel_stride=channel, padded=padded
    )
