"""Kernels for an ordinary convolution of few channels, with a box filter over one more channel beside it.

`stencil` explains the unfolded planes. With the transposed stencil, the same kernels give the inputs'
gradient, one phase of the stride at a time.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from hypexp.kernels.simd.compiler import processor
from hypexp.kernels.simd.functions import at_most, lane_sums
from hypexp.kernels.simd.tiles import (
    CACHE_LINE_BITS,
    Planes,
    Tile,
    Tiles,
    chunk_range,
    register_lanes,
    tile_lanes,
)
from hypexp.kernels.simd.tracing import (
    BITS,
    CHUNK,
    INDEX,
    Pointer,
    Value,
    Variable,
    constant,
    integers,
    loop,
    real_type,
    zeros,
)

# A block of this many filters accumulates in registers.
BLOCK_ROWS = 4


def block_columns() -> int:
    """Return the columns in a block of `correlate`, which fills half the registers."""
    return processor().register_count // (2 * BLOCK_ROWS)


@dataclass
class Unfolded:
    """The planes of a chunk's images, in this thread's own memory."""

    start: Pointer
    image_stride: Value
    channel_stride: Value
    images_per_chunk: Value
    batch: Value

    def __iter__(self) -> Iterator[tuple[Value, Pointer]]:
        for image in chunk_range(self.images_per_chunk, self.batch):
            yield image, self.of(image)

    def of(self, image: Value | int) -> Pointer:
        return self.start + (image - CHUNK * self.images_per_chunk) * self.image_stride


@dataclass
class Upcoming:
    """The inputs, `size` numbers a chunk, of the chunk that this thread will probably take next.

    `convolve` fetches them during its arithmetic, since `unfold` would only wait for them.
    """

    start: Pointer
    size: Value
    workers: Value

    def prefetch(self, share: Value, shares: Value) -> None:
        """Start to fetch one of several equal shares."""
        length = self.size // shares
        first = self.start + ((CHUNK + self.workers) * self.size + share * length)
        for place in loop(length, step=CACHE_LINE_BITS // BITS[self.start.element]):
            (first + place).prefetch()


def planes_at(unfolded: Unfolded, offset: Value) -> Planes:
    """Return one plane of each channel, as a feature map."""
    tile_stride = constant(INDEX, tile_lanes(real_type()))
    return Planes(unfolded.of(0) + offset, unfolded.image_stride, tile_stride, unfolded.channel_stride, True)


def _block(first: Value, size: int, count: Value) -> list[Value]:
    """Return a block's members. A last block that is not full repeats its last member."""
    return [at_most(first + member, count - 1) for member in range(size)]


def unfold(
    source: Planes,
    channels: Value,
    places: Pointer,
    starts: Pointer,
    wanted: Pointer,
    runs: Value,
    into: Unfolded,
    first_channel: Value,
    whole_tiles: bool,
    strided: bool,
) -> None:
    """Copy the `source` into planes, by the tables of `stencil.Runs`. `strided` takes every other pixel."""
    lanes = tile_lanes(real_type()) if whole_tiles else register_lanes(real_type())
    stride = 2 if strided else 1
    stretch = lanes * stride
    for image, planes in into:
        for channel in loop(channels):
            pixels = source.start + (image * source.image_stride + channel * source.channel_stride)
            plane = planes + (first_channel + channel) * into.channel_stride
            for run in loop(runs):
                values = (pixels + starts[run]).load(stretch, (wanted + run * stretch).load(stretch) < 0)
                (plane + places[run]).store(values.shuffle(range(0, stretch, stride)))


def interleave(
    unfolded: Unfolded,
    channels: Value,
    places: Pointer,
    height: Value,
    width: Value,
    into: Planes,
    strided: bool,
) -> None:
    """Undo an `unfold` that only dealt the pixels out. Each row's phases begin at these `places`."""
    lanes, stride = register_lanes(real_type()), 2 if strided else 1
    zipped = [phase * lanes + lane for lane in range(lanes) for phase in range(stride)]
    for image, planes in unfolded:
        for channel in loop(channels):
            pixels = into.start + (image * into.image_stride + channel * into.channel_stride)
            plane = planes + channel * unfolded.channel_stride
            for row in loop(height):
                for column in loop(width, step=len(zipped)):
                    phases = [
                        plane + (places[row * stride + phase] + column // stride) for phase in range(stride)
                    ]
                    values = phases[0].load(lanes).shuffle(zipped, phases[-1].load(lanes))
                    live = integers(range(len(zipped))) < (width - column).cast("trunc", "i32")
                    (pixels + (row * width + column)).store(values, live)


def convolve(
    unfolded: Unfolded,
    offsets: Pointer,
    filters: Pointer,
    row_stride: Value,
    places: Pointer,
    rows: Value,
    depth: Value,
    taps: Value,
    pixels: Value,
    into: Planes,
    boxed_times: Planes | None,
    upcoming: Upcoming,
) -> None:
    """Apply `rows` filters, whose `depth` weights lie at these `places`, and sum the extra channel's `taps`.

    That sum is written as one more channel or, given `boxed_times`, multiplied by those and added.
    """
    lanes = tile_lanes(real_type())
    blocks = (
        unfolded.images_per_chunk * ((pixels + lanes - 1) // lanes) * ((rows + BLOCK_ROWS - 1) // BLOCK_ROWS)
    )
    done = Variable(constant(INDEX, 0))
    for image, planes in unfolded:
        for place in loop(pixels, step=lanes):
            tile, patches, box = Tile(image, place // lanes, pixels), planes + place, Variable(zeros(lanes))
            for tap in loop(depth + taps, depth):
                box.add((patches + offsets[tap]).load(lanes))
            if boxed_times is None:
                into.store(tile, rows, box.get())
            for first in loop(rows, step=BLOCK_ROWS):
                upcoming.prefetch(done.get(), blocks)
                done.add(1)
                block = [
                    (row, filters + row * row_stride, Variable(zeros(lanes)))
                    for row in _block(first, BLOCK_ROWS, rows)
                ]
                for tap in loop(depth):
                    values = (patches + offsets[tap]).load(lanes)
                    for _, weights, total in block:
                        total.add(values * weights[places[tap]])
                # All are read before any is written, since `into` may be `boxed_times` and a row may repeat.
                if boxed_times is not None:
                    for row, _, total in block:
                        total.add(box.get() * boxed_times.load(tile, row))
                for row, _, total in block:
                    into.store(tile, row, total.get())


def correlate(
    left: Unfolded,
    left_offsets: Pointer,
    rows: Value,
    right: Unfolded,
    right_offsets: Pointer,
    columns: Value,
    pixels: Value,
    into: Pointer,
    size: Value,
) -> None:
    """Sum over the chunk's pixels the product of each of the `left` taps with each of the `right` ones.

    The chunks' parts lie `size` apart. Each is (column blocks, row blocks, BLOCK_ROWS, block_columns()).
    """
    lanes, width = register_lanes(real_type()), block_columns()
    written = Variable(CHUNK * size)
    for first_column in loop(columns, step=width):
        across = [right_offsets[column] for column in _block(first_column, width, columns)]
        for first_row in loop(rows, step=BLOCK_ROWS):
            down = [left_offsets[row] for row in _block(first_row, BLOCK_ROWS, rows)]
            totals = [[Variable(zeros(lanes)) for _ in across] for _ in down]
            for image, planes in left:
                left_taps = [planes + offset for offset in down]
                right_taps = [right.of(image) + offset for offset in across]
                for place in loop(pixels, step=lanes):
                    factors = [(tap + place).load(lanes) for tap in right_taps]
                    for tap, row_totals in zip(left_taps, totals, strict=True):
                        value = (tap + place).load(lanes)
                        for factor, total in zip(factors, row_totals, strict=True):
                            total.add(value * factor)
            for sums in lane_sums([total.get() for row_totals in totals for total in row_totals]):
                (into + written.get()).store(sums)
                written.add(sums.type.lanes)


def sum_parts(tiles: Tiles, parts: Planes) -> None:
    """Add the chunks' parts, which are the channels, into the first."""
    for tile in tiles:
        parts.store(tile, 0, tile.sums(tile.read_once(parts))[0])


def gather_weights(filters: Tiles, products: Pointer, places: Pointer, into: Planes) -> None:
    """Put `correlate`'s products, which lie at these `places`, in the filters' order."""
    for tile in filters:
        first = places + (tile.image * filters.pixels + tile.index * tile.lanes)
        into.store(tile, 0, (products + first.load(tile.lanes, tile.live())).load(tile.lanes, tile.live()))
