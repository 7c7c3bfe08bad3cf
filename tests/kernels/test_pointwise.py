import pytest
import torch
from torch.nn import functional as F

from hypexp.kernels.pointwise import SafeConv2d


@pytest.mark.parametrize("size", [1, 3])
@pytest.mark.parametrize("stride", [1, 2, (1, 3)])
@pytest.mark.parametrize("padding", [0, (1, 2), "valid"])
def test_skipping_pixels_gives_the_strided_convolution(size, stride, padding):
    layer = SafeConv2d(3, 4, size, stride, padding).double()
    maps = torch.randn(2, 3, 7, 8, dtype=torch.float64)
    torch.testing.assert_close(layer(maps), F.conv2d(maps, layer.weight, layer.bias, stride, padding))
