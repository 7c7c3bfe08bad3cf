"""Elementary functions on traced values. All keep their relative accuracy near 0, and all keep a NaN."""

import math
from collections.abc import Sequence

from hypexp.kernels.simd.tracing import BITS, Number, Value, intrinsic, real_type, where

_MANTISSA_BITS = {"float": 23, "double": 52}
# ln 2 in two parts, of which the first times any exponent is exact in float32.
_LN2_HIGH, _LN2_LOW = 0.693359375, -2.121944400546905827679e-4


def epsilon() -> float:
    return 2.0 ** -_MANTISSA_BITS[real_type()]


def sqrt(x: Value) -> Value:
    return intrinsic("sqrt", x)


def copysign(size: Value, sign: Value) -> Value:
    return intrinsic("copysign", size, sign)


def at_most(x: Value, bound: Number) -> Value:
    return where(x > bound, bound, x)


def at_least(x: Value, bound: Number) -> Value:
    return where(x < bound, bound, x)


def _polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    total = x * coefficients[-1] + coefficients[-2]
    for coefficient in reversed(coefficients[:-2]):
        total = total * x + coefficient
    return total


def _bits(x: Value) -> Value:
    return x.cast("bitcast", f"i{BITS[x.type.element]}")


def _expm1(x: Value) -> Value:
    """eˣ − 1 = 2ⁿ·(eʳ − 1) + (2ⁿ − 1), for x = n·ln 2 + r from 0 to 80."""
    real = x.type.element
    mantissa, bias, degree = _MANTISSA_BITS[real], *((127, 7) if real == "float" else (1023, 13))
    # Adding this rounds to an integer, and leaves the exponent field of 2ⁿ in the lowest bits.
    rounder = 1.5 * 2**mantissa + bias
    rounded = x * math.log2(math.e) + rounder
    n, power = rounded - rounder, _bits(rounded).bitwise("shl", mantissa).cast("bitcast", real)
    r = x - n * _LN2_HIGH - n * _LN2_LOW
    series = r + r * r * _polynomial(r, [1 / math.factorial(k) for k in range(2, degree + 1)])
    return power * series + (power - 1)


def logistic(x: Value) -> Value:
    """Return 1/(1 + e⁻ˣ) for any x. Past ±60 it stays as it is there."""
    growth = _expm1(at_most(abs(x), 60.0))
    return where(x < 0, 1.0, growth + 1) / (growth + 2)


def sinh_and_versine(x: Value) -> tuple[Value, Value]:
    """sinh x and cosh x − 1, for x from 0 to 80."""
    growth = _expm1(x)
    half_decay = growth / (growth * 2 + 2)
    return growth * 0.5 + half_decay, growth * half_decay


def sinh_and_cosh(x: Value) -> tuple[Value, Value]:
    """Return sinh x and cosh x for any x. Past ±80 they stay as they are there."""
    sinh, versine = sinh_and_versine(at_most(abs(x), 80.0))
    return copysign(sinh, x), versine + 1


def hyperbolic_angle(sinh: Value, cosh: Value) -> Value:
    """Return the x ≥ 0 of this sinh and cosh: n·ln 2 + 2 artanh s, with s = (eˣ − 2ⁿ)/(eˣ + 2ⁿ) small."""
    real, growth = sinh.type.element, sinh + cosh
    mantissa, bias, terms = _MANTISSA_BITS[real], *((127, 5) if real == "float" else (1023, 11))
    exponent = _bits(growth * math.sqrt(2)).bitwise("lshr", mantissa)
    power = exponent.bitwise("shl", mantissa).cast("bitcast", real)
    n = exponent.cast("trunc", "i32").cast("sitofp", real) - bias
    # For n = 0, s is tanh(x/2), which has a form that does not cancel.
    small = n < 1
    s = where(small, sinh, growth - power) / (where(small, cosh, growth) + power)
    return n * math.log(2) + s * _polynomial(s * s, [2 / (2 * k + 1) for k in range(terms)])


def fold(vector: Value, lanes: int) -> Value:
    """Add the halves of a vector until these `lanes` are left."""
    while (count := vector.type.lanes) > lanes:
        vector = vector.shuffle(range(count // 2)) + vector.shuffle(range(count // 2, count))
    return vector


def lane_sums(vectors: Sequence[Value]) -> list[Value]:
    """Each vector's sum over its lanes, in order, packed into few vectors. Their count is a power of two."""
    lanes = unsummed = vectors[0].type.lanes
    while unsummed > 1:
        if len(vectors) == 1:
            vectors = [vectors[0].shuffle(range(0, lanes, 2)) + vectors[0].shuffle(range(1, lanes, 2))]
            lanes //= 2
        else:
            even, odd = range(0, 2 * lanes, 2), range(1, 2 * lanes, 2)
            pairs = zip(vectors[::2], vectors[1::2], strict=True)
            vectors = [left.shuffle(even, right) + left.shuffle(odd, right) for left, right in pairs]
        unsummed //= 2
    return list(vectors)
