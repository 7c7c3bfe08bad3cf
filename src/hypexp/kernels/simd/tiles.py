"""Feature maps as a kernel sees them: a tile of neighbouring pixels at a time, one pixel to a lane.

A `Value` is then one number a pixel, and a `Vector` is one number a pixel and channel.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from hypexp.kernels.simd.compiler import processor
from hypexp.kernels.simd.functions import at_most, fold, transpose
from hypexp.kernels.simd.tracing import (
    BITS,
    CHUNK,
    INDEX,
    WORKER,
    Pointer,
    Value,
    Variable,
    constant,
    integers,
    loop,
    real_type,
    when,
    where,
    zeros,
)
from hypexp.kernels.simd.vectors import Channel, Channels, Vector

# The vectors that one tile can keep.
SCRATCH_VECTORS = 10
CACHE_LINE_BITS = 512


def register_lanes(element: str) -> int:
    return processor().register_bytes * 8 // BITS[element]


def tile_lanes(element: str) -> int:
    """Return the lanes of several registers side by side, whose arithmetic hides each other's latency."""
    return register_lanes(element) * processor().register_count // 8


def worker_part(start: Pointer, size: Value) -> Pointer:
    """Return this thread's part of a buffer."""
    return start + WORKER * size


def chunk_origin(start: Pointer, size: Value) -> Pointer:
    """Return where a batch would begin if this chunk's `size` numbers lay at `start`."""
    return start + (0 - CHUNK * size)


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


class ChunkPlanes(Planes):
    """Planes that hold only the present chunk, and so never leave the cache."""

    def prefetch_next(self, tile: Tile, channel: Value) -> None:
        pass


def from_channel(planes: Planes, first: Value) -> Planes:
    """Return the planes from their `first` channel on."""
    return replace(planes, start=planes.start + planes.channel_stride * first)


@dataclass
class ChannelsLast:
    """A feature map (pixels, channels), whose whole batch counts as one image.

    A tile of it is transposed on its way to and from the cache, so that one kernel serves both layouts. The
    tile's dead lanes read as copies of the last pixel.
    """

    start: Pointer
    channels: Value

    def prefetch_next(self, tile: Tile, channel: Value) -> None:
        """Start to fetch one channel's share of the next tile's memory."""
        following = self.start + ((tile.index + 1) * self.channels + channel) * tile.lanes
        for lane in range(0, tile.lanes, CACHE_LINE_BITS // BITS[self.start.element]):
            (following + lane).prefetch()

    def pixel(self, index: Value) -> Pointer:
        return self.start + index * self.channels

    def copy_to(self, tile: Tile, scratch: Pointer) -> None:
        """Copy a tile to `scratch`, as (channels, lanes)."""
        for pixels, channels in self._blocks(tile, scratch, constant(INDEX, tile.lanes)):
            columns = transpose([pixel.load(len(pixels)) for pixel in pixels])
            for channel, column in zip(channels, columns, strict=True):
                channel.store(column)

    def copy_from(self, tile: Tile, scratch: Pointer) -> None:
        """Undo `copy_to`."""
        for pixels, channels in self._blocks(tile, scratch, tile.live_count):
            rows = transpose([channel.load(len(channels)) for channel in channels])
            # Backwards, so that the last pixel is written after the dead lanes that share its address.
            for pixel, row in reversed(list(zip(pixels, rows, strict=True))):
                pixel.store(row)

    def _blocks(
        self, tile: Tile, scratch: Pointer, lanes: Value
    ) -> Iterator[tuple[list[Pointer], list[Pointer]]]:
        """Cover the tile's first `lanes` with square blocks, and yield their rows here and in `scratch`.

        The last block of channels overlaps the one before. With fewer channels than a register has lanes,
        each block is one number.
        """
        start, register = self.pixel(tile.index * tile.lanes), register_lanes(real_type())
        for size, applies in ((register, self.channels > register - 1), (1, self.channels < register)):
            with when(applies):
                for lane in loop(lanes, step=size):
                    pixels = [
                        start + at_most(lane + n, tile.live_count - 1) * self.channels for n in range(size)
                    ]
                    for block in loop(self.channels, step=size):
                        channel = at_most(block, self.channels - size)
                        corner = scratch + (channel * tile.lanes + lane)
                        yield (
                            [pixel + channel for pixel in pixels],
                            [corner + n * tile.lanes for n in range(size)],
                        )


FeatureMap = Planes | ChannelsLast


class Pixels(Tile, Channels):
    """A tile with its channels, and room to keep vectors between loops over them."""

    def __init__(self, image: Value, index: Value, pixels: Value, channels: Value, scratch: Pointer) -> None:
        Tile.__init__(self, image, index, pixels)
        Channels.__init__(self, channels, self.lanes)
        self._scratch, self._kept = scratch, 0
        self._after_loop: list[Callable[[], None]] = []

    def sums(self, *vectors: Vector, also: tuple[Vector, ...] = ()) -> list[Value]:
        sums = super().sums(*vectors, also=also)
        while self._after_loop:
            self._after_loop.pop()()
        return sums

    def _take_slot(self) -> Pointer:
        """Return room for one more vector."""
        assert self._kept < SCRATCH_VECTORS
        self._kept += 1
        return self._scratch + self.channels * ((self._kept - 1) * self.lanes)

    def keep(self, vector: Vector) -> Vector:
        """Return the same vector, which the first loop that needs it stores for the later ones."""
        slot, stored = self._take_slot(), False

        def formula(at: Channel) -> Value:
            nonlocal stored
            address = slot + at.index * self.lanes
            if stored:
                return address.load(self.lanes)
            address.store(at.of(vector))
            stored = True
            return at.of(vector)

        return Vector(formula)

    def prefetching(self, planes: Planes) -> Vector:
        """Return a vector of no meaning, whose evaluation starts to fetch the next tile of these planes."""

        def formula(at: Channel) -> Value:
            planes.prefetch_next(self, at.index)
            return at.index

        return Vector(formula)

    def read_once(self, maps: FeatureMap) -> Vector:
        first = True
        if isinstance(maps, ChannelsLast):
            slot = self._take_slot()
            maps.copy_to(self, slot)

        def formula(at: Channel) -> Value:
            nonlocal first
            if first:
                maps.prefetch_next(self, at.index)
            first = False
            if isinstance(maps, ChannelsLast):
                return (slot + at.index * self.lanes).load(self.lanes)
            return maps.load(self, at.index)

        return Vector(formula)

    def read(self, maps: FeatureMap) -> Vector:
        # Planes of a power of two in size all fall into one set of the cache, so they are copied.
        copied = isinstance(maps, Planes) and not maps.padded
        return self.keep(self.read_once(maps)) if copied else self.read_once(maps)

    def written(self, maps: FeatureMap, vector: Vector) -> Vector:
        """Return the same vector, which is written to the feature map when it is evaluated."""
        if isinstance(maps, ChannelsLast):
            slot = self._take_slot()

        def formula(at: Channel) -> Value:
            maps.prefetch_next(self, at.index)
            if isinstance(maps, ChannelsLast):
                (slot + at.index * self.lanes).store(at.of(vector))
                self._after_loop.append(lambda: maps.copy_from(self, slot))
            else:
                maps.store(self, at.index, at.of(vector))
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

    def pixel_indices(self) -> Iterator[Value]:
        """Yield the chunk's pixels one by one, for a batch that counts as one image."""
        return chunk_range(self.per_chunk * self.lanes(), self.pixels)

    def channel_runs(self) -> Iterator[tuple[Value, Value | None]]:
        """Yield the first channel of each register's worth, with a mask if that is a partial last one."""
        lanes = register_lanes(real_type())
        whole = self.channels // lanes * lanes
        for first in loop(whole, step=lanes):
            yield first, None
        with when(whole < self.channels):
            yield whole, integers(range(lanes)) < (self.channels - whole).cast("trunc", "i32")

    def __iter__(self) -> Iterator[Pixels]:
        for position in chunk_range(self.per_chunk, self.count):
            image = position // self.per_image
            yield Pixels(image, position - image * self.per_image, self.pixels, self.channels, self.scratch)


@dataclass
class Totals:
    """Sums over live pixels. Each chunk has its own, so the threads cannot change their order.

    Within a chunk, a row is added up in one `running` register's worth of memory: in float64 if the sums are
    to be `exact`, and otherwise in the kernel's precision. The chunks' sums are float64.
    """

    start: Pointer
    rows: Value
    chunks: Value
    running: Pointer
    exact: bool

    def __post_init__(self) -> None:
        self.element = "double" if self.exact else real_type()
        self.lanes = register_lanes(self.element)

    def running_sum(self, row: Value | int) -> Pointer:
        return Pointer(self.element, self.running.address) + row * self.lanes

    def take(self, row: Value) -> Value:
        """Return a row's sum over the chunks."""
        total = Variable(zeros(1, "double"))
        for chunk in loop(self.chunks):
            total.add(self.start[chunk * self.rows + row])
        return total.get()

    def add(self, tile: Tile, row: Value | int, value: Value) -> None:
        """Add a tile's values to a row. The tile must come from `summing`."""
        live, address = where(tile.live(), value, 0.0).to(self.element), self.running_sum(row)
        address.store(address.load(self.lanes) + fold(live, self.lanes))

    def added(self, tile: Tile, first_row: Value | int, vector: Vector) -> Vector:
        """Return the same vector, whose channels are added to these rows when it is evaluated."""

        def formula(at: Channel) -> Value:
            self.add(tile, at.index + first_row, at.of(vector))
            return at.of(vector)

        return Vector(formula)


def summing(tiles: Tiles, totals: Totals | None) -> Iterator[Pixels]:
    """Yield the tiles, to a kernel that adds to these `totals`."""
    if totals is None:
        yield from tiles
        return
    for row in loop(totals.rows):
        totals.running_sum(row).store(zeros(totals.lanes, totals.element))
    yield from tiles
    for row in loop(totals.rows):
        running = totals.running_sum(row).load(totals.lanes)
        totals.start[CHUNK * totals.rows + row] = fold(running.to("double"), 1)


def gather_totals(totals: Totals, into: Pointer) -> None:
    for row in loop(totals.rows):
        into[row] = totals.take(row)
