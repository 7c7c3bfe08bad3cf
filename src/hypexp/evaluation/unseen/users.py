"""Few-shot learning and retrieval for `hypexp.evaluate`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from torch import Tensor, nn

from hypexp.checks import require
from hypexp.config.unseen import UnseenSettings
from hypexp.data.interface import shuffled_order
from hypexp.data.leaks import with_copies
from hypexp.data.readers.classes import share_no_class
from hypexp.evaluation.features import features_and_labels
from hypexp.evaluation.groups import group_numbers
from hypexp.evaluation.unseen.embedded import embed
from hypexp.evaluation.unseen.protocol import measure
from hypexp.evaluation.users_images import UsersImages, class_names
from hypexp.models.classifier import Classifier


def are_unseen(dataset: Any, classes: Sequence[str] | None) -> bool | None:
    """Tell whether a data set has none of the model's classes, or return None if either names none."""
    names = class_names(dataset)
    return None if names is None or classes is None else share_no_class(names, classes)


@dataclass
class UsersEmbeddings:
    """Measures a model's embeddings of users' data sets, each of which it reads once."""

    model: nn.Module
    features: Callable[[Tensor], Tensor] | None
    batch_size: int
    statistics: str
    seed: int

    def __post_init__(self) -> None:
        self._read: dict[int, tuple[Tensor, np.ndarray, np.ndarray]] = {}

    def results(self, dataset: Any, settings: UnseenSettings) -> dict[str, float]:
        require(
            self.features is not None or isinstance(self.model, Classifier),
            f"{settings.prefix} needs embeddings. Pass features=, a function from pixels to (batch, dim).",
        )
        if id(dataset) not in self._read:
            self._read[id(dataset)] = self._features(UsersImages(dataset, settings.prefix, self.model, None))
        features, labels, clusters = self._read[id(dataset)]
        head = self.model.head if isinstance(self.model, Classifier) and self.features is None else None
        return measure(embed(features, head, settings.distance, labels, clusters), settings)[0]

    def _features(self, images: UsersImages) -> tuple[Tensor, np.ndarray, np.ndarray]:
        """Return the images' features, their labels from 0, and the numbers that copies and groups share."""
        own: Any = self.model.features if self.features is None else self.features
        features, labels = features_and_labels(
            self.model, own, images, self.batch_size, self.statistics, self.seed
        )
        hashes = np.array(images.hashes[: len(images)])
        if self.statistics == "batch":  # The images were then read in a shuffled order.
            hashes = hashes[shuffled_order(len(images), len(images), self.seed).argsort()]
        groups = np.arange(len(images)) if images.groups is None else group_numbers(images.groups)
        return features, group_numbers(labels), with_copies(groups, [hashes])
