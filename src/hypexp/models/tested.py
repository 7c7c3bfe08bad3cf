"""A model with its test images: what accuracy, attacks and OOD scores are measured on."""

from collections.abc import Callable
from dataclasses import dataclass

from torch import nn

from hypexp.data.interface import Images


@dataclass(frozen=True)
class ModelUnderTest:
    model: nn.Module  # pixels in [0, 1] → logits; in evaluation mode, on the images' device
    test: Images
    train: Callable[[], Images]  # read only if a score is fitted on them
    num_classes: int
    batch_size: int
    statistics: str
    seed: int
