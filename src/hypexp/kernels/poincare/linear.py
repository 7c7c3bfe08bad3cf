"""The backward pass of the ordinary convolution that gives ⟨p, z⟩, for the fast backends."""

import torch
from torch import Tensor
from torch.nn import functional as F

from hypexp.kernels.poincare.arguments import Options
from hypexp.kernels.pointwise import without_pointwise_stride


def convolution_gradients(
    grad: Tensor, inputs: Tensor, filters: Tensor, options: Options, for_inputs: bool, for_filters: bool
) -> tuple[Tensor, Tensor]:
    """Return the gradients of the inputs and of the filters. One that is not asked for may be None."""
    maps, stride, padding = inputs, options.stride, options.padding
    if grad.is_cpu:
        maps, stride, padding = without_pointwise_stride(inputs, filters, stride, padding)  # type: ignore[assignment]
    wanted = [for_inputs, for_filters, False]
    grad_maps, grad_filters, _ = torch.ops.aten.convolution_backward(
        grad, maps, filters, None, stride, padding, options.dilation, False, [0, 0], 1, wanted
    )
    if maps is inputs or not for_inputs:
        return grad_maps, grad_filters
    # The pixels that the stride skipped have no gradient.
    rows, columns = options.padding
    padded = torch.zeros_like(F.pad(inputs, (columns, columns, rows, rows)) if rows or columns else inputs)
    padded[..., :: options.stride[0], :: options.stride[1]] = grad_maps
    height, width = inputs.shape[2:]
    return padded[..., rows : rows + height, columns : columns + width], grad_filters
