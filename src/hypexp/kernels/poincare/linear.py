"""The backward pass of the ordinary convolution that gives ⟨p, z⟩, for the fast backends."""

import torch
from torch import Tensor

from hypexp.kernels.poincare.arguments import Options
from hypexp.kernels.pointwise import is_strided_pointwise


def convolution_gradients(
    grad: Tensor, inputs: Tensor, filters: Tensor, options: Options, for_inputs: bool, for_filters: bool
) -> tuple[Tensor, Tensor]:
    tensors = [grad, inputs, filters]
    if grad.is_cpu and is_strided_pointwise(filters, options.stride):
        # Only the channels-last layout writes out of bounds here.
        tensors = [tensor.clone(memory_format=torch.contiguous_format) for tensor in tensors]
    geometry = (options.stride, options.padding, options.dilation)
    wanted = [for_inputs, for_filters, False]
    return torch.ops.aten.convolution_backward(*tensors, None, *geometry, False, [0, 0], 1, wanted)[:2]
