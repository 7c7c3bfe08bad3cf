"""Streams images through a model. Beyond one batch and the bank, it keeps a few numbers for each image."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from hypexp.console import progress_bar
from hypexp.data.images import Images
from hypexp.errors import UserError
from hypexp.models.classifier import Classifier
from hypexp.registry import Part, call_by_name
from hypexp.registry.outputs import blamed_on, require_shape, require_type
from hypexp.settings.checks import require
from hypexp.settings.ood import OodSettings

Scores = dict[str, np.ndarray]
DIVERGED = "If the model's training diverged, train it again with a lower lr."


@dataclass(frozen=True)
class Selection:
    """Some of a set's images, which are a set themselves."""

    images: Images
    indices: Tensor

    def __len__(self) -> int:
        return len(self.indices)

    def batches(self, batch_size: int, indices: Tensor | None = None) -> Iterator[tuple[Tensor, Tensor]]:
        return self.images.batches(batch_size, self.indices if indices is None else self.indices[indices])


def select(images: Images, count: int | None = None, seed: int = 0) -> Selection:
    """All the images in their own order, or a seeded choice of `count`."""
    if count is None or count >= len(images):
        return Selection(images, torch.arange(len(images)))
    chosen = np.random.default_rng(seed).choice(len(images), count, replace=False)
    return Selection(images, torch.from_numpy(chosen))


class Outputs(NamedTuple):
    """What a model makes of some images. `embedding` is None where its features are not known."""

    logits: Tensor  # (images, classes)
    embedding: Any  # (images, dim): after any clipping and, for a hyperbolic head, tangent at the origin
    labels: Tensor  # (images,)


class Scorer:
    """Every chosen score that applies to the model, from one forward pass.

    `features` maps pixels to the embedding, for a model that is not one of hypexp's classifiers.
    """

    def __init__(
        self,
        model: nn.Module,
        settings: OodSettings,
        batch_size: int,
        features: Callable[[Tensor], Tensor] | None = None,
    ) -> None:
        self.model, self.settings, self.batch_size, self.features = model, settings, batch_size, features
        self.head = model.head if isinstance(model, Classifier) and not features else None
        curvature = self.head and self.head.curvature
        self.inputs = {"head": self.head, "curvature": float(curvature().detach()) if curvature else None}
        self.scores: dict[str, Callable[..., Any]] = {}
        self.parts = [part for part in settings.score_parts() if self._applies(part)]

    def _applies(self, part: Part) -> bool:
        if part.traits["hyperbolic"] and self.inputs["curvature"] is None:
            lack = "a hyperbolic head"
        elif part.takes("train") and not self.settings.bank:
            lack = "training images"
        elif (part.takes("train") or part.takes("embedding")) and not (self.head or self.features):
            lack = "the model's features"
        else:
            return True
        require(not self.settings.scores, f"The score {part.name} needs {lack}. Take it out of ood.scores.")
        return False

    @torch.no_grad()
    def fit(self, training_images: Callable[[], Images] | None, seed: int) -> None:
        """Set the scores up, on a seeded choice of training images if any of them takes those."""
        train = None
        if any(part.takes("train") for part in self.parts):
            assert training_images
            bank = select(training_images(), self.settings.bank, seed)
            batches = self._batches([bank], _shuffled(len(bank), seed), "Training images")
            outputs = (self._outputs(pixels, labels) for pixels, labels in batches)
            train = Outputs(*map(torch.cat, zip(*outputs, strict=True)))
            require(
                bool(train.embedding.isfinite().all()),
                f"The model's features are not finite on some training images. {DIVERGED}",
            )
        for part in self.parts:
            self.scores[part.name] = part.bind(self.settings)
            if part.takes("train"):
                with blamed_on(part):
                    fitted = self.scores[part.name](train=train, **self.inputs)
                require_type(
                    part, fitted, Callable, "a function of logits or embedding, since it takes train"
                )
                self.scores[part.name] = call_by_name(fitted)

    def _outputs(self, pixels: Tensor, labels: Tensor, dtype: torch.dtype | None = None) -> Outputs:
        embedding: Tensor | None
        if isinstance(self.model, Classifier) and self.head:
            features = self.model.features(pixels)
            logits, embedding = self.model.classify(features), self.head.embedding(features.to(dtype))
        else:
            logits = self.model(pixels)
            embedding = self.features(pixels).flatten(1).to(dtype) if self.features else None
        return Outputs(logits.to(dtype), embedding, labels)

    def score_batch(self, pixels: Tensor) -> dict[str, Tensor]:
        logits, embedding, _ = self._outputs(pixels, torch.empty(0), torch.float64)
        return self.score_outputs(logits, embedding)

    def score_outputs(self, logits: Tensor, embedding: Tensor | None) -> dict[str, Tensor]:
        scores = {}
        for part in self.parts:
            with blamed_on(part):
                values = self.scores[part.name](logits=logits, embedding=embedding, **self.inputs)
            scores[part.name] = require_shape(part, values, (len(logits),)).double()
        return scores

    @torch.no_grad()
    def score(self, selections: Sequence[Selection], seed: int, title: str) -> list[Scores]:
        """Score the selections shuffled together, and return each one's scores in its own order."""
        sizes = [len(selection) for selection in selections]
        order = _shuffled(sum(sizes), seed)
        batches = [self.score_batch(pixels) for pixels, _ in self._batches(selections, order, title)]
        results: list[Scores] = [{} for _ in selections]
        for name in batches[0]:
            values = torch.cat([batch[name] for batch in batches]).cpu()[order.argsort()]
            if not values.isfinite().all():
                raise UserError(f"The {name} score is not finite on some images ({title}). {DIVERGED}")
            for result, part in zip(results, values.split(sizes), strict=True):
                result[name] = part.numpy()
        return results

    def _batches(self, selections: Sequence[Selection], order: Tensor, title: str) -> Iterator[list[Tensor]]:
        """Pixels and labels, in batches of near-equal size: a small last one has poor batch statistics."""
        sizes = torch.tensor([len(selection) for selection in selections])
        owners = torch.repeat_interleave(sizes)[order]
        indices = torch.cat([selection.indices for selection in selections])[order]
        streams = [
            self._one_by_one(selection.images, indices[owners == number])
            for number, selection in enumerate(selections)
        ]
        with progress_bar() as bar:
            batches = owners.tensor_split(math.ceil(len(order) / self.batch_size))
            for batch in bar.track(batches, description=title):
                yield [
                    *map(torch.stack, zip(*(next(streams[owner]) for owner in batch.tolist()), strict=True))
                ]

    def _one_by_one(self, images: Images, indices: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        for pixels, labels in images.batches(self.batch_size, indices):
            yield from zip(pixels, labels, strict=True)


def _shuffled(count: int, seed: int) -> Tensor:
    return torch.randperm(count, generator=torch.Generator().manual_seed(seed))
