"""Jordan's airbench network (2024), flat and on the Poincaré ball."""

from collections.abc import Callable, Sequence
from typing import Annotated

import torch
from torch import Tensor, nn

from hypexp import register
from hypexp.checks import require
from hypexp.kernels.activation import plain
from hypexp.kernels.activation.operation import pool_norm_gelu
from hypexp.models.backbones.backbone import Backbone
from hypexp.models.whitening import WhiteningStem
from hypexp.nn.convolution import PoincareConv2d
from hypexp.nn.curvature import Curvature

WIDTHS = (64, 128, 256)
# A map that is smaller than this is not pooled.
SMALLEST_POOLED_SIDE = 4
# The weights change quickly, so the running statistics must follow quickly.
NORM_MOMENTUM = 0.4
FEATURE_GAIN = 4.0


def _check_widths(key: str, widths: list[int]) -> None:
    require(
        len(widths) >= 1 and min(widths) >= 1,
        f"{key} must be a number from 1 up for each stage, such as [32,64,128], not {list(widths)}.",
    )


Widths = Annotated[tuple[int, ...], _check_widths]


class Activation(nn.Module):
    """Max-pool if asked, batch norm without a learned scale, and GELU, times `gain`."""

    def __init__(self, channels: int, pool: bool, gain: float) -> None:
        super().__init__()
        self.pool, self.gain = pool, gain
        self.norm: nn.BatchNorm2d | nn.SyncBatchNorm = nn.BatchNorm2d(channels, momentum=NORM_MOMENTUM)
        self.norm.weight.requires_grad_(False)
        self.norm.running_var = torch.full((channels,), gain**2)

    def forward(self, inputs: Tensor) -> Tensor:
        norm = self.norm
        if isinstance(norm, nn.SyncBatchNorm):
            return plain.activated(norm(plain.pooled(inputs, self.pool)), self.gain)
        from_batch = norm.training or norm.running_mean is None
        assert norm.momentum is not None
        arguments = plain.Norm(
            norm.running_mean, norm.running_var, norm.weight, norm.bias, from_batch, norm.momentum, norm.eps
        )
        return pool_norm_gelu(inputs, self.pool, arguments, self.gain)


class Airbench(nn.Module):
    """A whitening stem, then for each width a stage of two convolutions, and last each channel's maximum.

    With a `curvature`, the convolutions are Poincaré convolutions, and all else acts on tangent vectors.
    """

    def __init__(
        self, channels: int, size: int, widths: Sequence[int], curvature: Curvature | None = None
    ) -> None:
        super().__init__()
        self.on_ball = curvature is not None
        self.stem = WhiteningStem(channels, size)
        self.stages = nn.Sequential()
        in_channels, side = self.stem.out_channels, self.stem.output_size
        for width in widths:
            pool = side >= SMALLEST_POOLED_SIDE
            stage = nn.Sequential(
                _convolution(in_channels, width, curvature),
                Activation(width, pool, self._gain(width)),
                _convolution(width, width, curvature),
                Activation(width, False, self._gain(width)),
            )
            self.stages.append(stage)
            in_channels, side = width, side // 2 if pool else side
        self.feature_gain = 1.0 if self.on_ball else FEATURE_GAIN / widths[-1] ** 0.5

    def _gain(self, channels: int) -> float:
        """Return the size of an activation. At 1 in every channel, a point would reach the boundary."""
        return 0.5 / channels**0.5 if self.on_ball else 1.0

    def forward(self, images: Tensor) -> Tensor:
        maps = pool_norm_gelu(self.stem(images), False, None, self._gain(self.stem.out_channels))
        return self.feature_gain * self.stages(maps).amax((2, 3))


@torch.no_grad()
def _convolution(in_channels: int, out_channels: int, curvature: Curvature | None) -> nn.Module:
    """Return a 3 × 3 convolution whose first filters pass their input on."""
    layer: nn.Conv2d | PoincareConv2d
    if curvature is None:
        layer = nn.Conv2d(in_channels, out_channels, 3, padding=1, bias=False)
    else:
        layer = PoincareConv2d(in_channels, out_channels, 3, padding=1, bias=False, c=curvature)
    nn.init.kaiming_uniform_(layer.weight, a=5**0.5)
    nn.init.dirac_(layer.weight[:in_channels])
    return layer


@register.backbone("airbench", channels_last=True)
def airbench(channels: int, size: int, widths: Widths = WIDTHS) -> nn.Module:
    return Airbench(channels, size, widths)


@register.network("poincare_airbench", "Poincaré airbench")
def poincare_airbench(
    channels: int,
    size: int,
    curvature: Curvature,
    head: Callable[[nn.Module], nn.Module],
    embedding_dim: int | None,
    widths: Widths = WIDTHS,
) -> tuple[nn.Module, nn.Module]:
    body = Backbone(Airbench(channels, size, widths, curvature), widths[-1], embedding_dim, freeze=False)
    return body, head(body)
