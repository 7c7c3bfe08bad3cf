"""Vectors over channels, whose count is known only at run time.

A `Vector` is a formula for its elements. It is evaluated, in a loop over channels, when a result needs it.
"""

import operator
from collections.abc import Callable
from functools import cache

from hypexp.kernels.simd.functions import at_least
from hypexp.kernels.simd.tracing import Number, Pointer, Value, Variable, loop, real_type, zeros


class Channel:
    """One turn of a loop over channels, in which each vector is evaluated once."""

    def __init__(self, index: Value) -> None:
        self.index = index
        self._values: dict[Vector, Value] = {}

    def of(self, vector: "Vector") -> Value:
        if vector not in self._values:
            self._values[vector] = vector.formula(self)
        return self._values[vector]


class Vector:
    def __init__(self, formula: Callable[[Channel], Value]) -> None:
        self.formula = formula

    def __add__(self, other: "Operand") -> "Vector":
        return elementwise(operator.add, self, other)

    def __sub__(self, other: "Operand") -> "Vector":
        return elementwise(operator.sub, self, other)

    def __mul__(self, other: "Operand") -> "Vector":
        return elementwise(operator.mul, self, other)


Operand = Vector | Number


def elementwise(function: Callable[..., Value], *operands: Operand) -> Vector:
    return Vector(lambda at: function(*(at.of(x) if isinstance(x, Vector) else x for x in operands)))


def elementwise_pair(
    function: Callable[[Value], tuple[Value, Value]], vector: Vector
) -> tuple[Vector, Vector]:
    """Return the two results of a function, which a loop that needs both evaluates once."""
    results = cache(function)
    return elementwise(lambda x: results(x)[0], vector), elementwise(lambda x: results(x)[1], vector)


def per_channel(numbers: Pointer) -> Vector:
    """Return the vector that is the same for every pixel."""
    return Vector(lambda at: numbers[at.index].to(real_type()))


def stored(numbers: Pointer, vector: Vector) -> Vector:
    """Return the same vector, of one lane, which is stored when it is evaluated."""

    def formula(at: Channel) -> Value:
        numbers[at.index] = at.of(vector)
        return at.of(vector)

    return Vector(formula)


class Channels:
    """Loops over this many `channels`, for vectors whose elements have these `lanes`."""

    def __init__(self, channels: Value, lanes: int = 1) -> None:
        self.channels, self.lanes = channels, lanes

    def evaluate(self, *vectors: Vector) -> None:
        self.sums(also=vectors)

    def sums(self, *vectors: Vector, also: tuple[Vector, ...] = ()) -> list[Value]:
        """Each pixel's sum over channels of each vector, in one loop that evaluates those in `also` too."""
        totals = [Variable(zeros(self.lanes)) for _ in vectors]
        for at in map(Channel, loop(self.channels)):
            for total, vector in zip(totals, vectors, strict=True):
                total.add(at.of(vector))
            for vector in also:
                at.of(vector)
        return [total.get() for total in totals]

    def dot(self, left: Vector, right: Vector) -> Value:
        return self.sums(left * right)[0]

    def largest(self, sizes: Vector) -> Value:
        largest = Variable(zeros(self.lanes))
        for at in map(Channel, loop(self.channels)):
            largest.set(at_least(largest.get(), at.of(sizes)))
        return largest.get()
