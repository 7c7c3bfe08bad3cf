"""The head's Triton kernels: everything on either side of its matrix products.

A program holds whole rows, so a row's scalars are (ROWS, 1) tensors. With t = 2√c, a feature vector v and
a class with normal W, offset b and scale S:

    θ = min(t·min(‖v‖, clip), cap),   a = ⟨v, W⟩·sinh θ/‖v‖ − b·cosh θ,   logit = S·asinh a
"""

# Triton reads annotations as instructions, so only compile-time constants carry one.
# mypy: allow-untyped-defs, allow-incomplete-defs

import triton
import triton.language as tl

from hypexp.geometry import elementary
from hypexp.kernels.head import plain
from hypexp.kernels.triton_math import asinh, at_least, at_most, cosh, sinh

MAX_THETA = tl.constexpr(plain.MAX_THETA)
MIN_NORM = tl.constexpr(elementary.MIN_NORM)


@triton.jit
def _rows(count, ROWS: tl.constexpr):
    row = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    return row, row < count


@triton.jit
def _cells(row, row_exists, start, WIDTH: tl.constexpr, BLOCK: tl.constexpr):
    column = start + tl.arange(0, BLOCK)[None, :]
    return column, row * WIDTH + column, row_exists & (column < WIDTH)


@triton.jit
def _dot(x, y):
    return tl.sum(x * y, axis=1)[:, None]


@triton.jit
def _polar(x):
    """The direction, the floored norm, and whether that norm depends on x."""
    norm = tl.sqrt(_dot(x, x))
    floored = at_least(norm, MIN_NORM)
    return x / floored, floored, norm >= MIN_NORM


@triton.jit
def _polar_backward(grad_unit, grad_norm, unit, norm, norm_varies):
    radial = tl.where(norm_varies, grad_norm - _dot(grad_unit, unit) / norm, 0.0)
    return grad_unit / norm + radial * unit


@triton.jit
def planes_kernel(
    weight, position, c, normals, offsets, scales,
    CLASSES: tl.constexpr, FEATURES: tl.constexpr, THROUGH_POINT: tl.constexpr,
    ROWS: tl.constexpr, BLOCK_FEATURES: tl.constexpr,
):  # fmt: skip
    """Turn each class's parameters into its W, b and S."""
    row, row_exists = _rows(CLASSES, ROWS)
    _, cell, exists = _cells(row, row_exists, 0, FEATURES, BLOCK_FEATURES)
    two_s = 2.0 * tl.sqrt(tl.load(c))
    unit, weight_norm, _varies = _polar(tl.load(weight + cell, exists, 0.0))
    if THROUGH_POINT:
        direction, length, _length_varies = _polar(tl.load(position + cell, exists, 0.0))
        theta = at_most(two_s * length, MAX_THETA)
        cosine = _dot(direction, unit)
        half = sinh(0.5 * theta)
        normal = unit + direction * (2.0 * half * half * cosine)
        offset = sinh(theta) * cosine
    else:
        theta = two_s * tl.load(position + row, row_exists, 0.0)
        normal = unit * cosh(theta)
        offset = sinh(theta)
    tl.store(normals + cell, normal, exists)
    tl.store(offsets + row, offset, row_exists)
    tl.store(scales + row, 4.0 * weight_norm / two_s, row_exists)


@triton.jit
def planes_backward_kernel(
    weight, position, c, grad_normals, grad_offsets, grad_scales, grad_weight, grad_position, c_terms,
    CLASSES: tl.constexpr, FEATURES: tl.constexpr, THROUGH_POINT: tl.constexpr,
    ROWS: tl.constexpr, BLOCK_FEATURES: tl.constexpr,
):  # fmt: skip
    """Turn the gradients of W, b and S into those of the parameters, and each class's share of c's."""
    row, row_exists = _rows(CLASSES, ROWS)
    _, cell, exists = _cells(row, row_exists, 0, FEATURES, BLOCK_FEATURES)
    two_s = 2.0 * tl.sqrt(tl.load(c))
    unit, weight_norm, norm_varies = _polar(tl.load(weight + cell, exists, 0.0))
    grad_normal = tl.load(grad_normals + cell, exists, 0.0)
    grad_offset = tl.load(grad_offsets + row, row_exists, 0.0)
    grad_norm = 4.0 * tl.load(grad_scales + row, row_exists, 0.0) / two_s
    if THROUGH_POINT:
        direction, length, length_varies = _polar(tl.load(position + cell, exists, 0.0))
        theta = at_most(two_s * length, MAX_THETA)
        cosine = _dot(direction, unit)
        along = _dot(direction, grad_normal)
        sinh_theta = sinh(theta)
        half = sinh(0.5 * theta)
        cosh_less_one = 2.0 * half * half
        grad_cosine = grad_offset * sinh_theta + along * cosh_less_one
        grad_unit = grad_normal + grad_cosine * direction
        grad_direction = grad_normal * (cosh_less_one * cosine) + grad_cosine * unit
        grad_theta = cosine * (grad_offset * (1.0 + cosh_less_one) + along * sinh_theta)
        grad_theta = tl.where(two_s * length > MAX_THETA, 0.0, grad_theta)
        grad_point = _polar_backward(grad_direction, grad_theta * two_s, direction, length, length_varies)
        tl.store(grad_position + cell, grad_point, exists)
    else:
        length = tl.load(position + row, row_exists, 0.0)
        cosh_theta = cosh(two_s * length)
        grad_unit = grad_normal * cosh_theta
        grad_theta = _dot(grad_normal, unit) * sinh(two_s * length) + grad_offset * cosh_theta
        tl.store(grad_position + row, grad_theta * two_s, row_exists)
    tl.store(
        grad_weight + cell, _polar_backward(grad_unit, grad_norm, unit, weight_norm, norm_varies), exists
    )
    grad_two_s = grad_theta * length - grad_norm * weight_norm / two_s
    tl.store(c_terms + row, 2.0 * grad_two_s / two_s, row_exists)


# A short last batch should not wait for a compilation of its own.
@triton.jit(do_not_specialize=["batch"])
def logits_kernel(
    features, c, dots, offsets, scales, logits, batch,
    CLIP: tl.constexpr, CLASSES: tl.constexpr, FEATURES: tl.constexpr,
    ROWS: tl.constexpr, BLOCK_FEATURES: tl.constexpr, BLOCK_CLASSES: tl.constexpr,
):  # fmt: skip
    """Turn ⟨v, W⟩ into logits."""
    row, row_exists = _rows(batch, ROWS)
    _, cell, exists = _cells(row, row_exists, 0, FEATURES, BLOCK_FEATURES)
    _unit, norm, _varies = _polar(tl.load(features + cell, exists, 0.0))
    length = norm if CLIP is None else at_most(norm, CLIP)
    theta = at_most(2.0 * tl.sqrt(tl.load(c)) * length, MAX_THETA)
    gain = sinh(theta) / norm
    cosh_theta = cosh(theta)
    for start in range(0, CLASSES, BLOCK_CLASSES):
        column, entry, present = _cells(row, row_exists, start, CLASSES, BLOCK_CLASSES)
        offset = tl.load(offsets + column, column < CLASSES, 0.0)
        scale = tl.load(scales + column, column < CLASSES, 0.0)
        a = tl.load(dots + entry, present, 0.0) * gain - offset * cosh_theta
        tl.store(logits + entry, scale * asinh(a), present)


# `scale_terms` follows `offset_terms` in one buffer, so its alignment depends on the batch too.
@triton.jit(do_not_specialize=["batch"], do_not_specialize_on_alignment=["scale_terms"])
def logits_backward_kernel(
    features, c, dots, offsets, scales, grad_logits,
    grad_dots, grad_features, inverse_metric, offset_terms, scale_terms, c_terms, batch,
    CLIP: tl.constexpr, CLASSES: tl.constexpr, FEATURES: tl.constexpr,
    ROWS: tl.constexpr, BLOCK_FEATURES: tl.constexpr, BLOCK_CLASSES: tl.constexpr,
):  # fmt: skip
    """Turn the logits' gradient into that of ⟨v, W⟩, the part of v's that comes through ‖v‖, and 1/λ².

    Unless the `_terms` are None, also each row's share of the gradients of b, S and c.
    """
    row, row_exists = _rows(batch, ROWS)
    _, cell, exists = _cells(row, row_exists, 0, FEATURES, BLOCK_FEATURES)
    two_s = 2.0 * tl.sqrt(tl.load(c))
    unit, norm, norm_varies = _polar(tl.load(features + cell, exists, 0.0))
    length = norm if CLIP is None else at_most(norm, CLIP)
    theta = at_most(two_s * length, MAX_THETA)
    sinh_theta = sinh(theta)
    cosh_theta = cosh(theta)
    gain = sinh_theta / norm
    grad_gain = tl.zeros_like(norm)
    grad_cosh = tl.zeros_like(norm)
    for start in range(0, CLASSES, BLOCK_CLASSES):
        column, entry, present = _cells(row, row_exists, start, CLASSES, BLOCK_CLASSES)
        offset = tl.load(offsets + column, column < CLASSES, 0.0)
        scale = tl.load(scales + column, column < CLASSES, 0.0)
        dot = tl.load(dots + entry, present, 0.0)
        grad_logit = tl.load(grad_logits + entry, present, 0.0)
        a = dot * gain - offset * cosh_theta
        grad_a = grad_logit * scale / tl.sqrt(1.0 + a * a)
        grad_gain += _dot(grad_a, dot)
        grad_cosh -= _dot(grad_a, offset)
        tl.store(grad_dots + entry, grad_a * gain, present)
        if c_terms is not None:
            tl.store(offset_terms + entry, -grad_a * cosh_theta, present)
            tl.store(scale_terms + entry, grad_logit * asinh(a), present)
    grad_theta = grad_gain * cosh_theta / norm + grad_cosh * sinh_theta
    grad_theta = tl.where(two_s * length > MAX_THETA, 0.0, grad_theta)
    grad_norm = tl.where(length < norm, 0.0, grad_theta * two_s) - grad_gain * gain / norm
    tl.store(grad_features + cell, tl.where(norm_varies, grad_norm, 0.0) * unit, exists)
    tl.store(inverse_metric + row, 1.0 / ((1.0 + cosh_theta) * (1.0 + cosh_theta)), row_exists)
    if c_terms is not None:
        tl.store(c_terms + row, 2.0 * grad_theta * length / two_s, row_exists)
