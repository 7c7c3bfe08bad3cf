"""Distances between all pairs of two sets of points, with no tensor of rows × columns × coordinates.

‖x‖² − 2⟨x, y⟩ + ‖y‖² is one matrix product, taken in float64. It cancels for a near pair, so those pairs
are measured by their difference. Both passes work through the result a part at a time.
"""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from hypexp import checks
from hypexp.geometry.elementary import boundary_gap, dot
from hypexp.geometry.measures import dist, dist_from_euclidean

VALUES_AT_ONCE = 2**21
# A pair is near if ‖x − y‖² is less than this share of ‖x‖² + ‖y‖². The product's error is 1e-16 over it.
NEAR = {torch.float32: 1e-6, torch.float64: 1e-3}


def cdist(x: Tensor, y: Tensor, c: Tensor) -> Tensor:
    """Return the distances (…, rows, columns) between x (…, rows, n) and y (…, columns, n)."""
    checks.float64_on(x.device.type, "cdist")
    batch = torch.broadcast_shapes(x.shape[:-2], y.shape[:-2])
    return _Pairwise.apply(x.expand(*batch, -1, -1), y.expand(*batch, -1, -1), c)


def _parts(x: Tensor, y: Tensor, c: Tensor) -> Iterator[tuple[tuple[Any, ...], Tensor]]:
    """Yield indices into the result, and their values: a block of rows, and then its near pairs."""
    exact_y = y.double()
    y_squares, y_gaps = dot(exact_y, exact_y).mT, boundary_gap(y, c).mT
    count = max(1, VALUES_AT_ONCE // max(1, y.shape[:-1].numel()))
    for first in range(0, x.shape[-2], count):
        block = x[..., first : first + count, :]
        exact = block.double()
        sizes = dot(exact, exact) + y_squares
        squares = sizes - 2 * exact @ exact_y.mT
        near = squares <= NEAR[x.dtype] * sizes
        euclidean = squares.masked_fill(near, 1).sqrt().to(x.dtype)
        far = dist_from_euclidean(euclidean, boundary_gap(block, c) * y_gaps, c).masked_fill(near, 0)
        yield (..., slice(first, first + count), slice(None)), far
        for pairs in near.nonzero().split(max(1, VALUES_AT_ONCE // x.shape[-1])):
            *batch, rows, columns = pairs.unbind(1)
            yield (*batch, first + rows, columns), dist(block[*batch, rows], y[*batch, columns], c)


class _Pairwise(torch.autograd.Function):
    """All distances, with a backward pass that builds each block again for autograd to differentiate."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, y: Tensor, c: Tensor) -> Tensor:
        ctx.save_for_backward(x, y, c)
        result = x.new_empty(*x.shape[:-1], y.shape[-2])
        for index, values in _parts(x, y, c):
            result[index] = values
        return result

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, ...]:
        second_order = torch.is_grad_enabled()
        with torch.enable_grad():
            # Views, so that each gets its own gradient even if x is y, or was computed from c.
            inputs = [tensor.view_as(tensor).requires_grad_() for tensor in ctx.saved_tensors]
            totals = [torch.zeros_like(tensor) for tensor in inputs]
            for index, values in _parts(*inputs):
                shares = torch.autograd.grad(
                    values, inputs, grad[index], retain_graph=True, create_graph=second_order
                )
                totals = [total + share for total, share in zip(totals, shares, strict=True)]
        return tuple(totals)
