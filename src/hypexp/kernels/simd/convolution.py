"""Kernels for an ordinary convolution of few channels, with a box filter over one more channel beside it.

`stencil` explains the unfolded planes. With the transposed stencil, the same kernels give the gradients.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from hypexp.kernels.simd.compiler import processor
from hypexp.kernels.simd.functions import at_most, lane_sums
from hypexp.kernels.simd.tiles import Planes, Tile, Tiles, chunk_range, register_lanes, tile_lanes
from hypexp.kernels.simd.tracing import CHUNK, Pointer, Value, Variable, loop, real_type, zeros

# A block of this many filters accumulates in registers.
BLOCK_ROWS = 4


def block_columns() -> int:
    """Of a block of `correlate`, which fills half the registers."""
    return processor().register_count // (2 * BLOCK_ROWS)


@dataclass
class Unfolded:
    """The planes of a chunk's images, in this thread's own memory."""

    start: Pointer
    image_stride: Value
    channel_stride: Value
    offsets: Pointer
    images_per_chunk: Value
    batch: Value

    def __iter__(self) -> Iterator[tuple[Value, Pointer]]:
        for image in chunk_range(self.images_per_chunk, self.batch):
            yield image, self.of(image)

    def of(self, image: Value) -> Pointer:
        return self.start + (image - CHUNK * self.images_per_chunk) * self.image_stride


def _block(first: Value, size: int, count: Value) -> list[Value]:
    """A last block that is not full repeats its last member."""
    return [at_most(first + member, count - 1) for member in range(size)]


def unfold(
    source: Planes,
    channels: Value,
    indices: Pointer,
    starts: Pointer | None,
    length: Value,
    into: Unfolded,
    with_squares: bool,
) -> None:
    """Copy the `source` into planes. `with_squares` adds a channel of each pixel's squared norm."""
    lanes = tile_lanes(real_type())
    for image, planes in into:
        for place in loop(length, step=lanes):
            pixels, squares = (indices + place).load(lanes), Variable(zeros(lanes))
            met, position = pixels > -1, pixels if starts is None else starts[place // lanes]
            for channel in loop(channels):
                plane = source.start + (image * source.image_stride + channel * source.channel_stride)
                value = (plane + position).load(lanes, met)
                (planes + (channel * into.channel_stride + place)).store(value)
                if with_squares:
                    squares.add(value * value)
            if with_squares:
                (planes + (channels * into.channel_stride + place)).store(squares.get())


def convolve(
    unfolded: Unfolded,
    filters: Pointer,
    row_stride: Value,
    places: Pointer,
    rows: Value,
    depth: Value,
    taps: Value,
    pixels: Value,
    into: Planes,
    boxed_times: Planes | None,
) -> None:
    """Apply `rows` filters, whose `depth` weights lie at these `places`, and sum the extra channel's `taps`.

    That sum is written as one more channel or, given `boxed_times`, multiplied by those and added.
    """
    lanes = tile_lanes(real_type())
    for image, planes in unfolded:
        for place in loop(pixels, step=lanes):
            tile, patches, box = Tile(image, place // lanes, pixels), planes + place, Variable(zeros(lanes))
            for tap in loop(depth + taps, depth):
                box.add((patches + unfolded.offsets[tap]).load(lanes))
            if boxed_times is None:
                into.store(tile, rows, box.get())
            for first in loop(rows, step=BLOCK_ROWS):
                block = [
                    (row, filters + row * row_stride, Variable(zeros(lanes)))
                    for row in _block(first, BLOCK_ROWS, rows)
                ]
                for tap in loop(depth):
                    values = (patches + unfolded.offsets[tap]).load(lanes)
                    for _, weights, total in block:
                        total.add(values * weights[places[tap]])
                for row, _, total in block:
                    if boxed_times is not None:
                        total.add(box.get() * boxed_times.load(tile, row))
                    into.store(tile, row, total.get())


def correlate(
    left: Unfolded, rows: Value, right: Unfolded, columns: Value, pixels: Value, into: Pointer, size: Value
) -> None:
    """Sum over the chunk's pixels the product of each of the `left` taps with each of the `right` ones.

    Each chunk writes its own `size` numbers: (column blocks, row blocks, BLOCK_ROWS, block_columns()).
    """
    lanes, width = register_lanes(real_type()), block_columns()
    written = Variable(CHUNK * size)
    for first_column in loop(columns, step=width):
        across = [right.offsets[column] for column in _block(first_column, width, columns)]
        for first_row in loop(rows, step=BLOCK_ROWS):
            down = [left.offsets[row] for row in _block(first_row, BLOCK_ROWS, rows)]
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


def gather_products(
    filters: Tiles, parts: Pointer, count: Value, size: Value, places: Pointer, into: Planes
) -> None:
    """Add up the `count` parts that `correlate` wrote, where each filter's weights lie at these `places`."""
    for tile in filters:
        indices = (places + (tile.image * filters.pixels + tile.index * tile.lanes)).load(
            tile.lanes, tile.live()
        )
        total = Variable(zeros(tile.lanes))
        for part in loop(count):
            total.add((parts + part * size + indices).load(tile.lanes, tile.live()))
        into.store(tile, 0, total.get())
