"""The Poincaré layer as its formulas, under autograd: the oracle for the fast backends.

It runs on any device, has second derivatives and can be exported. Inside, channels are the last axis, and
points lie on the unit hyperboloid.
"""

import torch
from torch import Tensor
from torch.nn import functional as F

from hypexp.geometry import hyperboloid
from hypexp.geometry.hyperboloid import MAX_EXPONENT, expmap0, logmap0, mobius_add
from hypexp.kernels.poincare.arguments import (
    FRECHET_STEPS,
    MIN_FILTER_NORM,
    MIN_GAMMA,
    Operands,
    Options,
    concatenation_scale,
    tangent_unit,
)
from hypexp.kernels.pointwise import without_pointwise_stride
from hypexp.kernels.ranks import SumOverRanks


def forward(operands: Operands, options: Options) -> tuple[Tensor, Tensor]:
    """Return the output, and the norm's statistics."""
    c, max_theta, statistics = operands.c, options.max_theta, operands.c.new_empty(0)
    if operands.weight is None:
        points = expmap0(operands.inputs.movedim(1, -1), c, max_theta)
    else:
        points = _convolve(operands, options)
    if options.tangent_norm:
        assert operands.gamma is not None and operands.bias is not None
        tangents, statistics = normalise_tangents(
            logmap0(points, c, max_theta).movedim(-1, 1),
            operands.gamma,
            operands.bias,
            operands.mean,
            operands.variance,
            options.eps,
            options.synchronise,
        )
        if operands.shortcut is None:
            return _finish(tangents, options), statistics
        points = expmap0(tangents.movedim(1, -1), c, max_theta)
    elif operands.gamma is not None:
        points, statistics = _normalise(points, operands, options)
    if operands.shortcut is not None:
        points = mobius_add(points, expmap0(operands.shortcut.movedim(1, -1), c, max_theta))
    return _finish(logmap0(points, c, max_theta).movedim(-1, 1), options), statistics.detach()


def normalise_tangents(
    tangents: Tensor,
    gamma: Tensor,
    bias: Tensor,
    mean: Tensor | None,
    variance: Tensor | None,
    eps: float,
    synchronise: bool,
) -> tuple[Tensor, Tensor]:
    """Return the tangent norm of (batch, channels, height, width), and its statistics.

    Without a `mean` and a `variance`, it uses the batch's.
    """
    unit = tangent_unit(tangents.shape[1])
    gamma, bias = unit * gamma, unit * bias
    if mean is not None and variance is not None:
        output = F.batch_norm(tangents, mean, variance, gamma, bias, eps=eps)
        return output, torch.stack([mean, variance, variance])

    def total(values: Tensor) -> Tensor:
        sums = values.sum((0, 2, 3))
        return SumOverRanks.apply(sums) if synchronise else sums

    count = total(torch.ones_like(tangents[:, :1]))
    mean = total(tangents) / count
    centred = tangents - mean[:, None, None]
    squares = total(centred.square())
    variance = squares / count
    output = centred * (gamma * (variance + eps).rsqrt())[:, None, None] + bias[:, None, None]
    return output, torch.stack([mean, variance, squares / (count - 1).clamp_min(1)]).detach()


def _finish(tangents: Tensor, options: Options) -> Tensor:
    output = tangents.contiguous()
    return output.relu() if options.relu else output


def _convolve(operands: Operands, options: Options) -> Tensor:
    """Return the points X, for a patch p lifted to (P₀, P), a filter z and φ = 2√c times its offset:

    X = sinh(2‖z‖·asinh(⟨P, z⟩/‖z‖·cosh φ − P₀·sinh φ))
    """
    inputs, weight, c = operands.inputs, operands.weight, operands.c
    assert weight is not None
    norm = weight.flatten(1).square().sum(1).clamp_min(MIN_FILTER_NORM**2).sqrt()
    phi = torch.zeros_like(norm) if operands.offset is None else 2 * c.sqrt() * operands.offset
    directions = (weight / norm.view(-1, 1, 1, 1)).to(options.convolution_dtype)
    products = _over_patches(inputs.to(directions.dtype), directions, options).to(inputs.dtype)
    squares = _over_patches(inputs.square().sum(1, keepdim=True), torch.ones_like(weight[:1, :1]), options)
    gain = hyperboloid.expmap0_gain(squares, c * concatenation_scale(weight) ** 2, options.max_theta)
    time = (1 + gain.square() * squares).sqrt()
    a = gain * products * phi.cosh() - time * phi.sinh()
    return hyperboloid.capped_sinh(2 * norm * a.asinh(), options.max_theta)


def _over_patches(maps: Tensor, filters: Tensor, options: Options) -> Tensor:
    maps, stride, padding = without_pointwise_stride(maps, filters, options.stride, options.padding)
    with torch.autocast(maps.device.type, enabled=False):
        return F.conv2d(maps, filters, None, stride, padding, options.dilation).movedim(1, -1)


def _normalise(points: Tensor, operands: Operands, options: Options) -> tuple[Tensor, Tensor]:
    """β ⊕ exp₀(t·transport(log₀(−μ ⊕ X))), with t² = γ/(σ² + eps); and log₀ μ with σ²."""
    c, mean, variance = operands.c, operands.mean, operands.variance
    assert operands.gamma is not None and operands.bias is not None

    def total(values: Tensor) -> Tensor:
        sums = values.sum((0, 1, 2))
        return SumOverRanks.apply(sums) if options.synchronise else sums

    if mean is None:
        mu = hyperboloid.midpoint(points, None, total)
        for _ in range(FRECHET_STEPS[points.dtype] if options.statistics == "frechet" else 0):
            mu = hyperboloid.midpoint(points, hyperboloid.distance_ratio(points, mu), total)
        mean = logmap0(mu, c)
    else:
        mu = expmap0(mean, c, options.max_theta)
    tangents = logmap0(mobius_add(-mu, points), c)
    if variance is None:
        # A tangent vector reaches twice its length.
        squares = 4 * tangents.square().sum(-1)
        variance = total(squares) / total(torch.ones_like(squares))
    t = (operands.gamma.abs().clamp_min(MIN_GAMMA) / (variance + options.eps)).sqrt()
    beta = expmap0(operands.bias, c, options.max_theta)
    moved = mobius_add(beta, expmap0(t * hyperboloid.transport(tangents, mu, beta), c, MAX_EXPONENT))
    return hyperboloid.cap(moved, options.max_theta), torch.cat([mean, variance[None]])
