"""Feature maps as a kernel sees them: a tile of neighbouring pixels at a time, one pixel to a lane.

A `Value` is then one number a pixel, and a `Vector` is one number a pixel and channel.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from hypexp.kernels.simd.compiler import processor
from hypexp.kernels.simd.functions import at_most, fold
from hypexp.kernels.simd.tracing import (
    BITS,
    CHUNK,
    WORKER,
    Pointer,
    Value,
    Variable,
    integers,
    loop,
    real_type,
    when,
    where,
    zeros,
)
from hypexp.kernels.simd.vectors import Channel, Channels, Vector

# The vectors that one tile can keep.
SCRATCH_VECTORS = 8
# A sum over pixels is carried in this many float64 lanes.
SUM_LANES = 4
CACHE_LINE_BITS = 512


def register_lanes(element: str) -> int:
    return processor().register_bytes * 8 // BITS[element]


def tile_lanes(element: str) -> int:
    """Return the lanes of several registers side by side, whose arithmetic hides each other's latency."""
    return register_lanes(element) * processor().register_count // 8


def worker_part(start: Pointer, size: Value) -> Pointer:
    """Return this thread's part of a buffer."""
    return start + WORKER * size


def chunk_range(per_chunk: Value, count: Value) -> Iterator[Value]:
    first = CHUNK * per_chunk
    return loop(at_most(first + per_chunk, count), first)


class Tile:
    """The `index`th run of pixels in an `image`. Lanes past the image's last pixel are dead."""

    def __init__(self, image: Value, index: Value, pixels: Value) -> None:
        self.image, self.index, self.lanes = image, index, tile_lanes(real_type())
        remaining = pixels - index * self.lanes
        self.live_count, self.is_last = at_most(remaining, self.lanes), remaining <= self.lanes

    def live(self) -> Value:
        return integers(range(self.lanes)) < self.live_count.cast("trunc", "i32")


@dataclass
class Planes:
    """A feature map. Unless it is `padded` to whole tiles, dead lanes read as 0 and are not written."""

    start: Pointer
    image_stride: Value
    tile_stride: Value
    channel_stride: Value
    padded: bool

    def address(self, tile: Tile, channel: Value | int) -> Pointer:
        first = self.start + (tile.image * self.image_stride + tile.index * self.tile_stride)
        return first + self.channel_stride * channel

    def prefetch_next(self, tile: Tile, channel: Value) -> None:
        """Start to fetch the next tile's memory, so that it arrives during this tile's arithmetic."""
        step = where(tile.is_last, self.image_stride - tile.index * self.tile_stride, self.tile_stride)
        following = self.address(tile, channel) + step
        for lane in range(0, tile.lanes, CACHE_LINE_BITS // BITS[self.start.element]):
            (following + lane).prefetch()

    def load(self, tile: Tile, channel: Value | int) -> Value:
        address = self.address(tile, channel)
        if self.padded:
            return address.load(tile.lanes)
        # Masks are slow on some processors, so only an image's last tile uses one.
        value = Variable(zeros(tile.lanes))
        with when(tile.live_count > tile.lanes - 1):
            value.set(address.load(tile.lanes))
        with when(tile.live_count < tile.lanes):
            value.set(address.load(tile.lanes, tile.live()))
        return value.get()

    def store(self, tile: Tile, channel: Value | int, value: Value) -> None:
        address = self.address(tile, channel)
        if self.padded:
            address.store(value)
            return
        with when(tile.live_count > tile.lanes - 1):
            address.store(value)
        with when(tile.live_count < tile.lanes):
            address.store(value, tile.live())


class Pixels(Tile, Channels):
    """A tile with its channels, and room to keep vectors between loops over them."""

    def __init__(self, image: Value, index: Value, pixels: Value, channels: Value, scratch: Pointer) -> None:
        Tile.__init__(self, image, index, pixels)
        Channels.__init__(self, channels, self.lanes)
        self._scratch, self._kept = scratch, 0

    def keep(self, vector: Vector) -> Vector:
        """Return the same vector, which the first loop that needs it stores for the later ones."""
        assert self._kept < SCRATCH_VECTORS
        slot, stored = self._scratch + self.channels * (self._kept * self.lanes), False
        self._kept += 1

        def formula(at: Channel) -> Value:
            nonlocal stored
            address = slot + at.index * self.lanes
            if stored:
                return address.load(self.lanes)
            address.store(at.of(vector))
            stored = True
            return at.of(vector)

        return Vector(formula)

    def read_once(self, planes: Planes) -> Vector:
        first = True

        def formula(at: Channel) -> Value:
            nonlocal first
            if first:
                planes.prefetch_next(self, at.index)
            first = False
            return planes.load(self, at.index)

        return Vector(formula)

    def read(self, planes: Planes) -> Vector:
        # Planes of a power of two in size all fall into one set of the cache, so they are copied.
        return self.read_once(planes) if planes.padded else self.keep(self.read_once(planes))

    def written(self, planes: Planes, vector: Vector) -> Vector:
        """Return the same vector, which is written to the planes when it is evaluated."""

        def formula(at: Channel) -> Value:
            planes.prefetch_next(self, at.index)
            planes.store(self, at.index, at.of(vector))
            return at.of(vector)

        return Vector(formula)


@dataclass
class Tiles:
    """The tiles of this thread's chunk, to iterate over."""

    channels: Value
    pixels: Value
    per_image: Value
    per_chunk: Value
    count: Value
    scratch: Pointer

    def lanes(self) -> int:
        return tile_lanes(real_type())

    def __iter__(self) -> Iterator[Pixels]:
        for position in chunk_range(self.per_chunk, self.count):
            image = position // self.per_image
            yield Pixels(image, position - image * self.per_image, self.pixels, self.channels, self.scratch)


@dataclass
class Totals:
    """Float64 sums over live pixels. Each chunk has its own, so the threads cannot change their order."""

    start: Pointer
    rows: Value
    chunks: Value

    def take(self, row: Value) -> Value:
        """Return a row's sum over the chunks, which start again from 0."""
        total = Variable(zeros(SUM_LANES, "double"))
        for chunk in loop(self.chunks):
            address = self.start + (chunk * self.rows + row) * SUM_LANES
            total.add(address.load(SUM_LANES))
            address.store(zeros(SUM_LANES, "double"))
        return fold(total.get(), 1)

    def add(self, tile: Tile, row: Value | int, value: Value) -> None:
        address = self.start + (CHUNK * self.rows + row) * SUM_LANES
        live = value * where(tile.live(), 1.0, 0.0)
        total = fold(live, SUM_LANES).to("double")
        address.store(address.load(total.type.lanes) + total)

    def added(self, tile: Tile, first_row: Value | int, vector: Vector) -> Vector:
        """Return the same vector, whose channels are added to these rows when it is evaluated."""

        def formula(at: Channel) -> Value:
            self.add(tile, at.index + first_row, at.of(vector))
            return at.of(vector)

        return Vector(formula)


def gather_totals(totals: Totals, into: Pointer) -> None:
    for row in loop(totals.rows):
        into[row] = totals.take(row)
