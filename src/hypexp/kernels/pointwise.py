"""Avoids strided 1 × 1 convolutions, whose backward pass crashes in oneDNN when there are few channels."""

from collections.abc import Sequence

from torch import Tensor, nn
from torch.nn import functional as F

Padding = Sequence[int] | str


def is_strided_pointwise(filters: Tensor, stride: Sequence[int]) -> bool:
    return max(stride) > 1 and filters.shape[2:] == (1, 1)


def without_pointwise_stride(
    maps: Tensor, filters: Tensor, stride: Sequence[int], padding: Padding
) -> tuple[Tensor, Sequence[int], Padding]:
    """Return maps, a stride and a padding that convolve alike. For 1 × 1 filters, pixels are skipped."""
    if not is_strided_pointwise(filters, stride):
        return maps, stride, padding
    if not isinstance(padding, str) and any(padding):
        rows, columns = padding
        maps = F.pad(maps, (columns, columns, rows, rows))
    return maps[..., :: stride[0], :: stride[1]], (1, 1), (0, 0)


class SafeConv2d(nn.Conv2d):
    """A zero-padded `nn.Conv2d` that may be a strided 1 × 1 convolution."""

    def forward(self, input: Tensor) -> Tensor:
        input, stride, padding = without_pointwise_stride(input, self.weight, self.stride, self.padding)
        return F.conv2d(input, self.weight, self.bias, stride, padding, self.dilation, self.groups)
