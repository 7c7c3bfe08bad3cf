"""Applies a run's augmentations: those of pictures in the data workers, then the others on the device."""

from typing import NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from hypexp.config.data import DatasetSettings
from hypexp.registry.outputs import blamed_on, require_shape, require_type


class RawBatch(NamedTuple):
    """A training batch before augmentation, on the device."""

    images: Tensor  # uint8, (batch, channels, size, size)
    labels: Tensor
    draws: Tensor  # (batch, k): each image's random choices, so that augmenting is a pure function


def to_pixels(images: Tensor) -> Tensor:
    return images.float().div_(255)


class Augmentation:
    """Applies a run's augmentations. With no settings, it only scales the pixels."""

    def __init__(self, settings: DatasetSettings | None = None, num_classes: int = 0) -> None:
        steps = [
            (component, component.bind(settings))
            for component in (settings.augmentations() if settings else [])
        ]
        self.of_pictures = [step for step in steps if step[0].takes("picture")]
        self.of_pixels = [step for step in steps if not step[0].takes("picture")]
        self.alternate = bool(settings and settings.alternate_flips)
        self.num_classes, size = num_classes, settings and settings.size
        self.choices: list[list[int]] = [
            component.traits["draws"](size) if component.traits["draws"] else []
            for component, _ in self.of_pixels
        ]

    def draws(self, count: int, seed: int, epoch: int, device: torch.device) -> Tensor:
        """Return the random choices (count, choices) for each image of the set."""
        choices = np.array([number for each in self.choices for number in each], np.int64)
        table = np.random.default_rng([seed, epoch]).integers(choices, size=(count, len(choices)))
        if self.alternate:
            first = np.random.default_rng([seed, 0]).integers(choices, size=table.shape)
            table = np.where(choices == 2, (first + epoch) % 2, table)
        return torch.from_numpy(table).to(device)

    def picture(self, picture: Image.Image, seed: int) -> Image.Image:
        """Augment a picture. torchvision draws from the global generator, which is seeded and put back."""
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            for component, apply in self.of_pictures:
                with blamed_on(component):
                    picture = apply(picture=picture)
                require_type(component, picture, Image.Image, "a PIL image")
        return picture

    def __call__(self, batch: RawBatch) -> tuple[Tensor, Tensor]:
        """Return pixels in [0, 1], and labels: (batch,), or (batch, classes) of probabilities if mixed."""
        pixels, labels = to_pixels(batch.images), batch.labels
        own_draws = batch.draws.split([len(each) for each in self.choices], dim=1) if self.choices else ()
        for (component, apply), draws in zip(self.of_pixels, own_draws, strict=True):
            with blamed_on(component):
                result = apply(pixels=pixels, labels=labels, num_classes=self.num_classes, draws=draws)
            if isinstance(result, tuple):
                result, labels = result
                if getattr(labels, "shape", None) != batch.labels.shape:
                    require_shape(
                        component, labels, (len(pixels), self.num_classes), "its labels as probabilities"
                    )
            pixels = require_shape(component, result, pixels.shape)
        return pixels, labels
