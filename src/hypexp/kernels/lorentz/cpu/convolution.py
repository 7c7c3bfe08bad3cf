"""The convolution, whose geometry adds to the feature maps in place and writes none of its own.

The backward passes are PyTorch's own operations, so they can be differentiated again.
"""

from functools import lru_cache
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from hypexp.kernels.lorentz.cpu.launcher import Launcher, channels_last
from hypexp.kernels.lorentz.cpu.rows import Image
from hypexp.kernels.lorentz.plain import Filters, Windows, as_rows
from hypexp.kernels.simd.tracing import Pointer


def convolve(inputs: Tensor, c: Tensor, filters: Filters, windows: Windows) -> Tensor:
    down, across = _window_matrices(inputs.shape[2:], filters.weight.shape[2:], windows, inputs.dtype)
    inputs, patch_squares = _PatchSquares.apply(channels_last(inputs), down, across)
    times = (patch_squares + 1 / c).sqrt()
    bias = filters.bias
    linear = filters._replace(bias=None if bias is None else bias.detach()).space_term(inputs, windows)
    return _AddTimes.apply(linear, times, filters.time_weight, bias)


@lru_cache(256)
@torch.inference_mode(False)  # Training may use them later.
def _window_matrices(
    sides: torch.Size, kernel_size: torch.Size, windows: Windows, dtype: torch.dtype
) -> list[Tensor]:
    """Return a matrix (inputs, outputs) for each axis, with a 1 where an output's window holds an input."""
    stride, padding, dilation = windows
    matrices = []
    for axis, side in enumerate(sides):
        impulses = torch.eye(side, dtype=dtype, device="cpu")[:, None]
        box = impulses.new_ones(1, 1, kernel_size[axis])
        margin = padding if isinstance(padding, str) else padding[axis]
        matrices.append(F.conv1d(impulses, box, None, stride[axis], margin, dilation[axis])[:, 0])
    return matrices


def _square_pixels(image: Image, maps: Pointer, squares: Pointer) -> None:
    """Write each pixel's squared norm. This is a kernel, since PyTorch is slow to sum short rows."""
    for tile in image:
        pixels = tile.read(maps)
        tile.store(squares, tile.sums(pixels * pixels)[0])


class _PatchSquares(torch.autograd.Function):
    """Hands the maps on, with each patch's squared norm. Its share of their gradient is then added in place.

    Two matrix products sum the patches ten times as fast as a convolution of one channel does.
    """

    @staticmethod
    def forward(ctx: Any, maps: Tensor, down: Tensor, across: Tensor) -> tuple[Tensor, Tensor]:
        ctx.save_for_backward(maps, down, across)
        squares = maps.new_empty(len(maps), 1, *maps.shape[2:])
        Launcher(maps).run(_square_pixels, maps=maps, squares=squares)
        return maps, down.T @ (squares @ across)

    @staticmethod
    def backward(ctx: Any, grad_maps: Tensor, grad: Tensor) -> tuple[Tensor, None, None]:
        maps, down, across = ctx.saved_tensors
        return grad_maps.addcmul_(maps, down @ (grad @ across.T), value=2), None, None


class _AddTimes(torch.autograd.Function):
    """Adds `times`·`weight` to the maps in place. Autograd's own backward pass would write two more maps.

    The maps already hold the `bias`. Its gradient is found here, in the same pass as the weight's.
    """

    @staticmethod
    def forward(ctx: Any, maps: Tensor, times: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(times, weight)
        ctx.mark_dirty(maps)
        return maps.addcmul_(times, weight[:, None, None])

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        times, weight = ctx.saved_tensors
        rows, (for_weight, for_bias) = as_rows(grad), ctx.needs_input_grad[2:]
        grad_weight = grad_bias = None
        if for_weight or for_bias:
            grad_weight, grad_bias = torch.stack([times, torch.ones_like(times)]).flatten(1) @ rows
        return grad, (rows @ weight).view_as(times), grad_weight, grad_bias if for_bias else None
