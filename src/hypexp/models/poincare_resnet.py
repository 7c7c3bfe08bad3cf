"""The Poincaré ResNet (van Spengler, Berkhout and Mettes, 2023)."""

from collections.abc import Sequence
from typing import Annotated

from torch import Tensor, nn

from hypexp import checks, register
from hypexp.checks import Positive
from hypexp.config.model import STEMS, ResNetDepth, StageWidths, is_resnet_depth
from hypexp.data.interface import DataInfo
from hypexp.geometry.hyperboloid import DEFAULT_MAX_THETA
from hypexp.kernels.backend import chosen_backend
from hypexp.kernels.poincare.arguments import fastest_cpu_layout
from hypexp.models.classifier import Classifier
from hypexp.nn.batch_norm import PoincareBatchNorm
from hypexp.nn.convolution import Hyperplanes, Init, PoincareLinear
from hypexp.nn.curvature import Curvature
from hypexp.nn.heads import Head
from hypexp.nn.poincare import PoincareModule
from hypexp.nn.residual import ConvNormReLU, Norm, PoincareResidualBlock


class _Cap(PoincareModule):
    """log₀(exp₀ v) for each pixel: the identity, up to the cap."""

    def forward(self, tangents: Tensor) -> Tensor:
        excess = tangents.square().sum(1, keepdim=True) * (self.curvature() * (2 / self.max_theta) ** 2)
        return tangents * excess.clamp_min(1).rsqrt()


class _Backbone(nn.Sequential):
    """Layers in sequence. On the CPU backend, each block gets its input in the layout that suits it best."""

    def forward(self, maps: Tensor) -> Tensor:
        on_cpu = chosen_backend(maps.device) == "cpu"
        for layer in self:
            first = layer.first if isinstance(layer, PoincareResidualBlock) else layer
            if on_cpu and isinstance(first, ConvNormReLU):
                pixels = maps.shape[2] * maps.shape[3] // first.conv.stride[0] ** 2
                maps = maps.contiguous(memory_format=fastest_cpu_layout(first.conv.out_channels, pixels))
            maps = layer(maps)
        return maps


class _FullyConnectedHead(Head):
    """The logits are the tangent vector of a Poincaré fully connected layer's output."""

    def __init__(self, in_features: int, num_classes: int, c: Curvature, max_theta: float, init: str) -> None:
        super().__init__(in_features, num_classes, c)
        self.max_theta = max_theta
        self.linear = PoincareLinear(in_features, num_classes, c=c, max_theta=max_theta, init=init)

    def forward(self, features: Tensor) -> Tensor:
        return self.linear(features)


class PoincareResNet(Classifier):
    """A ResNet of depth 6n + 2 whose every layer works on one Poincaré ball. Pixels in [0, 1] → logits.

    `norm` is the paper's "midpoint", its "frechet" mean, or "tangent", which trains better. `init` is
    "orthogonal", or the paper's "identity". The "imagenet" stem is a 7 × 7 convolution of stride 2 and a max
    pool. Points stay within `max_theta`/√c of the origin.
    """

    def __init__(
        self,
        num_classes: int = 10,
        widths: Sequence[int] = (8, 16, 32),
        depth: int = 20,
        *,
        in_channels: int = 3,
        c: float = 0.1,
        learn_c: bool = False,
        norm: str = "midpoint",
        init: str = "orthogonal",
        stem: str = "cifar",
        max_theta: float = DEFAULT_MAX_THETA,
        mean: Sequence[float] = (0.5,),
        std: Sequence[float] = (0.5,),
        temperature: float = 1.0,
    ) -> None:
        checks.require(is_resnet_depth(depth), f"depth must be 6n + 2 (8, 14, 20, …), not {depth}.")
        checks.require(len(widths) == 3, f"widths must be three numbers, one a stage, not {widths}.")
        checks.one_of("stem", stem, STEMS)
        curvature = Curvature(c, learn_c)
        size, stride = (7, 2) if stem == "imagenet" else (3, 1)
        width = widths[0]
        layers: list[nn.Module] = [
            _Cap(curvature, max_theta),
            ConvNormReLU(in_channels, width, size, stride, curvature, max_theta, norm, init),
        ]
        if stem == "imagenet":
            layers += [nn.MaxPool2d(3, 2, padding=1), _Cap(curvature, max_theta)]
        for stage, stage_width in enumerate(widths):
            for block in range((depth - 2) // 6):
                stride = 2 if stage > 0 and block == 0 else 1
                layers.append(
                    PoincareResidualBlock(
                        width, stage_width, stride, c=curvature, max_theta=max_theta, norm=norm, init=init
                    )
                )
                width = stage_width
        backbone = _Backbone(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten())
        head = _FullyConnectedHead(width, num_classes, curvature, max_theta, init)
        super().__init__(backbone, head, mean, std, temperature)


@register.network("poincare", "Poincaré ResNet")
def poincare_resnet(
    info: DataInfo,
    c: float,
    learn_c: bool,
    stem: str,
    temperature: float,
    widths: StageWidths = (8, 16, 32),
    depth: ResNetDepth = 20,
    norm: Annotated[
        Norm,
        "The Poincaré ResNet's batch norm: tangent normalises in the tangent space at the origin, and the "
        "paper's midpoint and frechet centre a batch on that kind of mean.",
    ] = "tangent",
    init: Annotated[
        Init, "How the weights of Poincaré convolutions start: orthogonal, or the paper's identity."
    ] = "orthogonal",
    max_theta: Annotated[
        Positive, "The Poincaré ResNet keeps its points within max_theta/√c of the origin."
    ] = 6.21,
    bias_lr_factor: Annotated[
        Positive,
        "The factor on lr for the biases of the Poincaré ResNet, whose steps are large beside its "
        "activations.",
    ] = 0.15,
) -> Classifier:
    model = PoincareResNet(
        len(info.classes),
        widths,
        depth,
        in_channels=info.channels,
        c=c,
        learn_c=learn_c,
        norm=norm,
        init=init,
        stem=stem,
        max_theta=max_theta,
        mean=info.mean,
        std=info.std,
        temperature=temperature,
    )
    # These biases are lengths on the ball, where a channel's deviation is 1/(2√channels) and not 1.
    for layer in model.modules():
        if isinstance(layer, Hyperplanes | PoincareBatchNorm):
            vars(layer)["lr_factors"] = {"bias": bias_lr_factor}
    return model
