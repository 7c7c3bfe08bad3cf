"""Which network a run trains, and on which loss."""

from dataclasses import dataclass
from typing import Annotated

from hypexp import registry
from hypexp.checks import at_least, one_of, positive, require
from hypexp.config.sections import TOP_LEVEL, ComponentSettings, for_components

STEMS = ("cifar", "imagenet")


@dataclass
class ModelSettings(ComponentSettings):
    prefix, kinds, top_level = "model", ("network", "backbone", "head"), (*TOP_LEVEL, "loss")

    name: str = "clipped_hnn"  # a label for tables; it chooses nothing
    network: str = "hybrid"
    head: str = "ganea"
    clip: bool = False  # to the radius r
    embedding_dim: int | None = for_components(None)  # None feeds the backbone's own features to the head
    learn_c: bool = for_components(False)
    riemannian_gradient: bool = for_components(False)
    temperature: float = 1.0
    norm_penalty: float = 0.0
    stem: str | None = for_components(None)  # of any ResNet; None chooses by the image size
    pretrained: bool | None = for_components(None)  # None means true for a backbone that has weights to fetch
    freeze: bool = for_components(False)
    allow_random: bool = False  # accepts a model that is random in evaluation mode

    def __post_init__(self) -> None:
        registry.get("network", self.network)
        registry.get("head", self.head)
        if self.stem is not None:
            one_of("model.stem", self.stem, STEMS)
        if self.embedding_dim is not None:
            at_least("model.embedding_dim", self.embedding_dim, 1)
        positive("model.temperature", self.temperature)
        at_least("model.norm_penalty", self.norm_penalty, 0)


@dataclass
class LossSettings(ComponentSettings):
    prefix, kinds, top_level = "loss", ("loss",), TOP_LEVEL

    name: str = "cross_entropy"

    def __post_init__(self) -> None:
        self.complete_for(registry.get("loss", self.name))


def is_resnet_depth(depth: int) -> bool:
    return depth >= 8 and depth % 6 == 2


def _check_depth(key: str, depth: int) -> None:
    require(is_resnet_depth(depth), f"{key} must be 6n + 2 (8, 14, 20, …), not {depth}.")


def _check_widths(key: str, widths: list[int]) -> None:
    require(
        len(widths) == 3 and min(widths) >= 1,
        f"{key} must be three numbers from 1 up, such as [8,16,32], not {list(widths)}.",
    )


# Types for the own settings of networks that are shaped like the CIFAR ResNet.
ResNetDepth = Annotated[int, _check_depth]
StageWidths = Annotated[tuple[int, ...], _check_widths]
