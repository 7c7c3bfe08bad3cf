"""The kernels of the fused activation, on channels-last maps, with one channel to a lane.

With x̂ = (x − mean)·inverse_deviation and z = weight·x̂ + bias, the output is gain·GELU(z). Each chunk is a few
whole images, and has sums of its own, so the number of threads changes no result.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from hypexp.kernels.activation.plain import CUBIC, LINEAR
from hypexp.kernels.simd.functions import logistic
from hypexp.kernels.simd.tiles import chunk_range, register_lanes
from hypexp.kernels.simd.tracing import (
    CHUNK,
    Pointer,
    Type,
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

_WINDOW = ((0, 0), (0, 1), (1, 0), (1, 1))


def block_lanes(element: str) -> int:
    """Return the channels of one block. Two registers hide each other's latency."""
    return 2 * register_lanes(element)


class Block(NamedTuple):
    """A run of channels. The `mask` leaves out the lanes past the last channel."""

    first: Value
    channels: Value
    mask: Value | None

    def load(self, rows: Pointer, row: Value | int) -> Value:
        return self._address(rows, row).load(block_lanes(real_type()), self.mask)

    def store(self, rows: Pointer, row: Value | int, value: Value) -> None:
        self._address(rows, row).store(value, self.mask)

    def prefetch(self, rows: Pointer, row: Value) -> None:
        self._address(rows, row).prefetch()

    def _address(self, rows: Pointer, row: Value | int) -> Pointer:
        return rows + (self.channels * row + self.first)


@dataclass
class Maps:
    """The shape of the inputs. A pixel is one row of `channels` numbers."""

    images: Value
    per_chunk: Value
    channels: Value
    height: Value
    width: Value
    pool: bool
    ragged: bool  # whether the last block of channels is not full

    def blocks(self) -> Iterator[tuple[Value, Block]]:
        """Yield each image of this chunk with each block of its channels."""
        lanes = block_lanes(real_type())
        for image in chunk_range(self.per_chunk, self.images):
            for first in loop(self.channels, step=lanes):
                live = integers(range(lanes)) < (self.channels - first).cast("trunc", "i32")
                yield image, Block(first, self.channels, live if self.ragged else None)

    def output_sides(self) -> tuple[Value, Value]:
        return (self.height // 2, self.width // 2) if self.pool else (self.height, self.width)

    def output_pixels(self) -> Value:
        height, width = self.output_sides()
        return height * width

    def pixels(self, image: Value) -> Iterator[Value]:
        """Yield the rows of an image's output."""
        return loop((image + 1) * self.output_pixels(), image * self.output_pixels())

    def windows(self, image: Value) -> Iterator[tuple[Value, list[Value]]]:
        """Yield each row of an image's output, with the rows of the input that it is the largest of."""
        if not self.pool:
            for row in self.pixels(image):
                yield row, [row]
            return
        height, width = self.output_sides()
        for y in loop(height):
            for x in loop(width):
                corner = (image * self.height + y * 2) * self.width + x * 2
                window = [corner + self.width * down + right for down, right in _WINDOW]
                yield (image * height + y) * width + x, window


class _Sums:
    """Two sums for each channel of a block, over one image, which `add_to` adds to the chunk's."""

    def __init__(self, element: str) -> None:
        self.element = element
        self.totals = [Variable(zeros(block_lanes(real_type()), element)) for _ in range(2)]

    def add(self, value: Value, factor: Value) -> None:
        value = value.to(self.element)
        self.totals[0].add(value)
        self.totals[1].add(value * factor.to(self.element))

    def add_to(self, sums: Pointer, block: Block) -> None:
        for number, total in enumerate(self.totals):
            row = CHUNK * 2 + number
            block.store(sums, row, block.load(sums, row) + total.get().to("double"))


def _position(number: int) -> Value:
    return constant(Type("i8", block_lanes(real_type())), number)


def pool_and_sum(
    maps: Maps, inputs: Pointer, pooled: Pointer | None, positions: Pointer | None, sums: Pointer
) -> None:
    """Pool if asked, with each maximum's position in its window, and sum the values and their squares."""
    for image, block in maps.blocks():
        # A variance is a difference of these sums, which float32 would lose under a large mean.
        totals = _Sums("double")
        for row, window in maps.windows(image):
            values = [block.load(inputs, each) for each in window]
            for each in window:
                block.prefetch(inputs, each + maps.height * maps.width)
            largest, position = values[0], _position(0)
            for number, value in enumerate(values[1:], 1):
                position = where(value > largest, _position(number), position)
                # A NaN fails every comparison. It must come through, as in PyTorch.
                largest = where(value <= largest, largest, where(value > largest, value, value + largest))
            if pooled and positions:
                block.store(pooled, row, largest)
                block.store(positions, row, position)
            totals.add(largest, largest)
        totals.add_to(sums, block)


def _gate(z: Value) -> Value:
    return logistic(z * (z * z * CUBIC + LINEAR))


def activate(maps: Maps, pooled: Pointer, table: Pointer, gain: Value, outputs: Pointer) -> None:
    """The rows of the `table` are the mean, the inverse deviation, the weight and the bias."""
    for image, block in maps.blocks():
        mean, inverse_deviation, weight, bias = (block.load(table, row) for row in range(4))
        scale = inverse_deviation * weight
        for row in maps.pixels(image):
            block.prefetch(pooled, row + maps.output_pixels())
            z = (block.load(pooled, row) - mean) * scale + bias
            block.store(outputs, row, z * gain * _gate(z))


def activate_backward(
    maps: Maps,
    pooled: Pointer,
    table: Pointer,
    gain: Value,
    grad_outputs: Pointer,
    grad_z: Pointer,
    sums: Pointer,
) -> None:
    """Write z's gradient, and sum the gradients of the bias and of the weight."""
    for image, block in maps.blocks():
        mean, inverse_deviation, weight, bias = (block.load(table, row) for row in range(4))
        totals = _Sums(real_type())
        for row in maps.pixels(image):
            block.prefetch(pooled, row + maps.output_pixels())
            block.prefetch(grad_outputs, row + maps.output_pixels())
            standard = (block.load(pooled, row) - mean) * inverse_deviation
            z = standard * weight + bias
            gate = _gate(z)
            slope = gate + gate * (1 - gate) * z * (z * z * (3 * CUBIC) + LINEAR)
            grad = block.load(grad_outputs, row) * gain * slope
            block.store(grad_z, row, grad)
            totals.add(grad, standard)
        totals.add_to(sums, block)


def pool_backward(
    maps: Maps,
    pooled: Pointer,
    positions: Pointer | None,
    table: Pointer,
    shares: Pointer,
    grad_z: Pointer,
    grad_inputs: Pointer,
) -> None:
    """Take z's gradient back through the norm and the pool.

    The rows of `shares` are the two sums of `activate_backward` for each pixel, or 0 for given statistics.
    """
    for image, block in maps.blocks():
        mean, inverse_deviation, weight = (block.load(table, row) for row in range(3))
        mean_share, variance_share = block.load(shares, 0), block.load(shares, 1)
        for row, window in maps.windows(image):
            block.prefetch(pooled, row + maps.output_pixels())
            block.prefetch(grad_z, row + maps.output_pixels())
            standard = (block.load(pooled, row) - mean) * inverse_deviation
            grad = block.load(grad_z, row) - mean_share - standard * variance_share
            grad = grad * (inverse_deviation * weight)
            if positions is None:
                block.store(grad_inputs, row, grad)
            else:
                position = block.load(positions, row)
                for number, each in enumerate(window):
                    is_largest = position.bitwise("xor", number) < 1
                    block.store(grad_inputs, each, where(is_largest, grad, 0.0))
        if maps.pool:
            _clear_unpooled_edges(maps, image, block, grad_inputs)


def _clear_unpooled_edges(maps: Maps, image: Value, block: Block, grad_inputs: Pointer) -> None:
    """Give the last row and column of an odd side, which lie in no window, the gradient 0."""
    height, width = maps.output_sides()
    nothing, top = zeros(block_lanes(real_type())), image * maps.height
    with when(width * 2 < maps.width):
        for y in loop(maps.height):
            block.store(grad_inputs, (top + y + 1) * maps.width - 1, nothing)
    with when(height * 2 < maps.height):
        for x in loop(maps.width):
            block.store(grad_inputs, (top + height * 2) * maps.width + x, nothing)
