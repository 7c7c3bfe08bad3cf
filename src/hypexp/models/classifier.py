"""The shape that every model shares: normalise, backbone, head."""

from collections.abc import Sequence

import torch
from PIL import Image
from torch import Tensor, nn

from hypexp import checks
from hypexp.data.images.image_files import as_picture
from hypexp.data.images.pixels import ImageFormat
from hypexp.nn.heads import Head


class Classifier(nn.Module):
    """Pixels in [0, 1] → logits. Normalising inside keeps an attack's eps in pixel units."""

    mean: Tensor
    std: Tensor
    # Of a model that was opened from a run.
    classes: tuple[str, ...]  # in the order of the logits
    image_format: ImageFormat

    def __init__(
        self,
        backbone: nn.Module,
        head: Head,
        mean: Sequence[float],
        std: Sequence[float],
        temperature: float = 1.0,
    ) -> None:
        super().__init__()
        checks.positive("temperature", temperature)
        for value in std:
            checks.positive("std", value)
        self.backbone = backbone
        self.head = head
        self.temperature = temperature
        self.register_buffer("mean", torch.tensor(mean).view(-1, 1, 1))
        self.register_buffer("std", torch.tensor(std).view(-1, 1, 1))

    def preprocess(self, image: Image.Image) -> Tensor:
        """Return the pixels that the run would test on: (channels, size, size) in [0, 1]."""
        checks.require(
            isinstance(image, Image.Image),
            f"preprocess takes a PIL image, not a {type(image).__name__}. Pass PIL.Image.open(path).",
        )
        return (torch.tensor(self.image_format.centre(as_picture(image))) / 255).to(self.mean)

    def normalise(self, pixels: Tensor) -> Tensor:
        return (pixels - self.mean) / self.std

    def features(self, pixels: Tensor) -> Tensor:
        """Return the backbone's output, before any clipping."""
        return self.backbone(self.normalise(pixels))

    def classify(self, features: Tensor) -> Tensor:
        logits = self.head(features)
        return logits if self.temperature == 1 else logits / self.temperature

    def forward(self, pixels: Tensor) -> Tensor:
        return self.classify(self.features(pixels))
