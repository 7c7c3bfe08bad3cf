"""Which network a run trains, and on which loss."""

from dataclasses import dataclass
from typing import Annotated

from hypexp import registry
from hypexp.checks import Positive, at_least, fraction, one_of, positive, require
from hypexp.config.conditions import Choices, unless_backbone, unless_curvature, unless_head, unless_taken
from hypexp.config.sections import TOP_LEVEL, ComponentSettings
from hypexp.config.setting import setting
from hypexp.registry.component import Tuned

STEMS = ("cifar", "imagenet")


def _unless_head_trains_features(key: str, choices: Choices) -> str | None:
    for loss in choices.of_kind("loss"):
        if (component := registry.find("loss", loss.name)) and component.traits.get("per_class"):
            return f"{loss} sends no gradient through the head"
    return unless_taken(key, choices)


@dataclass
class ModelSettings(ComponentSettings):
    prefix, kinds, top_level = "model", ("network", "backbone", "head"), (*TOP_LEVEL, "loss")

    name: str = setting(
        "clipped_hnn",
        "The model's label in tables and figures. It changes nothing else: model=NAME chooses a model.",
    )
    network: str = setting(
        "hybrid",
        "The architecture. hybrid puts model.head on a Euclidean backbone, and the others are whole "
        "networks. model=NAME sets it.",
    )
    head: str = setting(
        "ganea",
        "The last layer, which turns features into logits. linear is Euclidean, and flat is Ganea's "
        "hyperbolic head without its curvature.",
        unused=unless_head,
    )
    clip: bool = setting(
        False,
        "Shorten every feature vector that is longer than r to that length, before the head.",
        unused=unless_head,
    )
    embedding_dim: int | None = setting(
        None,
        "Add a linear layer of this width before the head. At 2, the run draws its disk. null gives the head "
        "the backbone's own features.",
        unused=unless_backbone,
    )
    learn_c: bool = setting(
        False, "Learn the curvature during training, starting from c.", unused=unless_curvature
    )
    riemannian_gradient: bool = setting(
        False,
        "Scale the gradient that flows from a hyperbolic head into the backbone by the ball's metric, as the "
        "paper on clipping does.",
        unused=_unless_head_trains_features,
    )
    temperature: float = setting(
        1.0, "The number that divides the logits. Below 1, it makes the model more confident."
    )
    norm_penalty: float = setting(
        0.0,
        "The weight β of a term β‖v‖² in the loss, where v is the features before clipping. 0 leaves the "
        "term out.",
    )
    stem: str | None = setting(
        None,
        "A ResNet's first layers: cifar is a 3 × 3 convolution, and imagenet a strided 7 × 7 one with "
        "pooling. null means cifar for images up to 64 pixels, and imagenet for larger ones.",
        unused=unless_taken,
    )
    pretrained: bool | None = setting(
        None,
        "Whether a timm/ or hf/ backbone starts from its pretrained weights. null means true for those "
        "backbones.",
        unused=unless_taken,
    )
    freeze: bool = setting(
        False,
        "Keep the backbone's weights and batch-norm statistics as they are, and train only what follows it.",
        unused=unless_backbone,
    )
    allow_random: bool = setting(
        False,
        "Accept a model whose outputs are random in evaluation mode. Its results are then one draw of many.",
    )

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

    name: str = setting("cross_entropy", "The loss that training minimises. loss=NAME sets it.")

    def __post_init__(self) -> None:
        self.complete_for(registry.get("loss", self.name))

    def images_per_class(self) -> int:
        """Return how many images a batch has of each of its classes, or 0 if batches are drawn freely."""
        count = registry.get("loss", self.name).traits.get("per_class")
        return count(self) if count else 0

    def needs_whole_batch(self) -> bool:
        return bool(self.images_per_class() or registry.get("loss", self.name).traits.get("whole_batch"))


# Types for the own settings of losses.
LabelSmoothing = Annotated[
    float, fraction, "The share of each target that the cross-entropy spreads evenly over all classes."
]
DistanceTemperature = Annotated[
    Positive, Tuned(0.03, 3), "The number that divides the distances in loss=prototypical and loss=pairwise."
]
SquaredDistances = Annotated[
    bool,
    "Whether loss=prototypical and loss=pairwise square the distances. On the sphere, that gives the "
    "cosine loss.",
]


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
ResNetDepth = Annotated[
    int,
    _check_depth,
    "The number of layers of a whole network: 8, 14, 20 and so on for the Poincaré ResNet and its twins. "
    "The Lorentz ResNet and its twin have 18 unless a recipe says otherwise.",
]
StageWidths = Annotated[
    tuple[int, ...],
    _check_widths,
    "The number of channels in each stage of a whole network. The Poincaré ResNet and its twins have "
    "three stages. The Lorentz ResNet and its twin take any number, and have ResNet-18's widths, or "
    "smaller ones on the digits.",
]
