import pytest
import torch
from torch.nn import functional as F

from hypexp.kernels.poincare.arguments import Options
from hypexp.kernels.poincare.linear import convolution_gradients


@pytest.mark.parametrize("channels", [(2, 3), (3, 3), (4, 8), (8, 16), (9, 5)])
@pytest.mark.parametrize("side", [6, 32])
def test_a_strided_pointwise_convolution_of_few_channels_last(channels, side):
    """On AVX2, oneDNN corrupts the heap at these sizes. Float64 does not go through it."""
    shapes = [(3, channels[1], side // 2, side // 2), (3, channels[0], side, side), (*channels[::-1], 1, 1)]
    grad, inputs, filters = (torch.randn(shape).to(memory_format=torch.channels_last) for shape in shapes)
    options = Options([2, 2], [0, 0], [1, 1], torch.float32, "given", 0.0, False, False, 6.0)
    leaves = [tensor.double().requires_grad_() for tensor in (inputs, filters)]
    expected = torch.autograd.grad(F.conv2d(*leaves, stride=2), leaves, grad.double())
    actual = convolution_gradients(grad, inputs, filters, options, True, True)
    torch.testing.assert_close(actual, expected, check_dtype=False, rtol=1e-4, atol=1e-4)
