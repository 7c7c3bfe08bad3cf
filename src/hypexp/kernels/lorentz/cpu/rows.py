"""Channels-last feature maps as a kernel sees them: a tile of neighbouring pixels at a time.

A `Value` is one number for each pixel, with a pixel to a lane. A `Vector` is one number for each pixel and
channel, and is evaluated with a channel to a lane. `sums` and `combine` lead from one to the other.
"""

import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import reduce
from typing import cast

from hypexp.kernels.simd.functions import at_most, fold, lane_sums
from hypexp.kernels.simd.tiles import Tile, register_lanes, tile_lanes, worker_part
from hypexp.kernels.simd.tracing import (
    CHUNK,
    INDEX,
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
from hypexp.kernels.simd.vectors import Channel, Vector

# The numbers that each thread can keep for a tile.
SCRATCH_SIZE = 4096
# A kernel can sum this many numbers over an image's pixels, and as many vectors.
SUMS = 3


class _Group(Channel):
    """A register's worth of one `pixel`'s channels, from `index` on. The `mask` marks those that exist."""

    def __init__(self, pixel: Value, index: Value, mask: Value | None) -> None:
        super().__init__(index)
        self.pixel, self.mask = pixel, mask


def _vector(formula: Callable[[_Group], Value]) -> Vector:
    """Return a vector that only the loops of a `RowTile` can evaluate."""
    return Vector(cast(Callable[[Channel], Value], formula))


@dataclass
class Image:
    """This chunk's one image, whose tiles can be iterated over.

    Each image has sums of its own, in float64, so the number of threads changes no result.
    """

    pixels: Value
    channels: Value
    number_sums: Pointer  # (batch, SUMS)
    vector_sums: Pointer  # (batch, SUMS, channels)
    scratch: Pointer

    def __iter__(self) -> Iterator["RowTile"]:
        lanes = tile_lanes(real_type())
        for first in loop(self.pixels, step=lanes):
            yield RowTile(self, first // lanes)


class RowTile(Tile):
    """A tile with its channels. Its methods run the loops over them."""

    def __init__(self, image: Image, index: Value) -> None:
        super().__init__(CHUNK, index, image.pixels)
        self.channels, self._width = image.channels, register_lanes(real_type())
        self._first_pixel = CHUNK * image.pixels + index * self.lanes
        self._number_sums = image.number_sums + CHUNK * SUMS
        self._vector_sums = image.vector_sums + CHUNK * SUMS * image.channels
        self._scratch, self._used = worker_part(image.scratch, constant(INDEX, SCRATCH_SIZE)), 0

    def read(self, rows: Pointer) -> Vector:
        """Return this tile of a tensor (batch, pixels, channels)."""
        return _vector(lambda at: self._address(rows, at).load(self._width, at.mask))

    def per_channel(self, numbers: Pointer) -> Vector:
        """Return the vector that is the same for every pixel."""
        return _vector(lambda at: (numbers + at.index).load(self._width, at.mask))

    def combine(self, *terms: tuple[Value, Vector]) -> Vector:
        """Return the sum of the vectors, each times a number for each pixel."""
        return reduce(operator.add, [vector * self._per_pixel(share) for share, vector in terms])

    def written(self, rows: Pointer, vector: Vector) -> Vector:
        """Return the same vector, which is written to the rows when it is evaluated."""

        def formula(at: _Group) -> Value:
            self._address(rows, at).store(at.of(vector), at.mask)
            return at.of(vector)

        return _vector(formula)

    def store(self, numbers: Pointer, value: Value) -> None:
        """Write the pixels' numbers into a tensor (batch, pixels)."""
        (numbers + self._first_pixel).store(value, self.live())

    def added(self, which: int, vector: Vector) -> Vector:
        """Return the same vector, which is added to one of the image's sums when it is evaluated."""

        def formula(at: _Group) -> Value:
            address = self._vector_sums + (self.channels * which + at.index)
            address.store(address.load(self._width, at.mask) + at.of(vector).to("double"), at.mask)
            return at.of(vector)

        return _vector(formula)

    def add(self, which: int, value: Value) -> None:
        """Add the pixels' numbers to one of the image's sums."""
        self._number_sums[which] += fold(where(self.live(), value, 0.0).to("double"), 1)

    def evaluate(self, *vectors: Vector) -> None:
        for pixel in loop(self.live_count):
            for at in self._groups(pixel):
                for vector in vectors:
                    at.of(vector)

    def sums(self, *vectors: Vector) -> list[Value]:
        """Return each pixel's sum over the channels of each vector."""
        width = self._width
        results = [self._take(self.lanes) for _ in vectors]
        # A pixel's sum is first a whole register. As many registers as it has lanes are then folded at once.
        squares = [self._take(width * width) for _ in vectors]
        for first in loop(self.live_count, step=width):
            for pixel in loop(at_most(first + width, self.live_count), first):
                totals = [Variable(zeros(width)) for _ in vectors]
                for at in self._groups(pixel):
                    for total, vector in zip(totals, vectors, strict=True):
                        total.add(at.of(vector))
                for square, total in zip(squares, totals, strict=True):
                    (square + (pixel - first) * width).store(total.get())
            for result, square in zip(results, squares, strict=True):
                registers = [(square + row * width).load(width) for row in range(width)]
                (result + first).store(lane_sums(registers)[0])
        return [where(self.live(), result.load(self.lanes), 0.0) for result in results]

    def _groups(self, pixel: Value) -> Iterator[_Group]:
        whole = self.channels // self._width * self._width
        for index in loop(whole, step=self._width):
            yield _Group(pixel, index, None)
        # Masks are slow on some processors, so only the last group uses one.
        with when(whole < self.channels):
            mask = integers(range(self._width)) < (self.channels - whole).cast("trunc", "i32")
            yield _Group(pixel, whole, mask)

    def _address(self, rows: Pointer, at: _Group) -> Pointer:
        address = rows + ((self._first_pixel + at.pixel) * self.channels + at.index)
        # The next tile's memory then arrives during this tile's arithmetic.
        (address + self.channels * self.lanes).prefetch()
        return address

    def _per_pixel(self, value: Value) -> Vector:
        numbers = self._take(self.lanes)
        numbers.store(value)
        return _vector(lambda at: numbers[at.pixel])

    def _take(self, size: int) -> Pointer:
        start, self._used = self._used, self._used + size
        assert self._used <= SCRATCH_SIZE
        return self._scratch + start
