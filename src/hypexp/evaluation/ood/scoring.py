"""Streams images through a model. Beyond one batch and the bank, it keeps a few numbers for each image."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from hypexp.checks import require
from hypexp.config.ood import OodSettings
from hypexp.console import progress_bar
from hypexp.data.interface import Images, shuffled_order
from hypexp.data.loading.selection import Selection, select
from hypexp.errors import DIVERGED, UserError
from hypexp.models.classifier import Classifier
from hypexp.nn.heads import Head
from hypexp.registry import Component, call_by_name
from hypexp.registry.outputs import blamed_on, require_shape, require_type

Scores = dict[str, np.ndarray]
Batch = tuple[Tensor, Tensor]  # pixels and labels


class Outputs(NamedTuple):
    """What a model makes of some images. `embedding` is None where its features are not known."""

    logits: Tensor  # (images, classes)
    embedding: Any  # (images, dim): after any clipping and, for a hyperbolic head, tangent at the origin
    labels: Tensor  # (images,)


class Scorer:
    """Computes every chosen score that applies to the model, from one forward pass.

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
        # The softmax ignores a shift that an image's logits share, so in our heads that shift is an accident.
        # Another model may have been trained to give it a meaning.
        is_ours = any(isinstance(module, Head) for module in model.modules())
        self.centres_logits = is_ours if settings.centre_logits is None else settings.centre_logits
        self.scores: dict[str, Callable[..., Any]] = {}
        self.components = [score for score in settings.score_components() if self._applies(score)]

    def _applies(self, score: Component) -> bool:
        if score.traits["hyperbolic"] and self.inputs["curvature"] is None:
            lack = "a hyperbolic head"
        elif score.takes("train") and not self.settings.bank:
            lack = "training images"
        elif (score.takes("train") or score.takes("embedding")) and not (self.head or self.features):
            lack = "the model's features"
        else:
            return True
        require(
            not self.settings.named_scores, f"The score {score.name} needs {lack}. Take it out of ood.scores."
        )
        return False

    @torch.no_grad()
    def fit(self, training_images: Callable[[], Images] | None, seed: int) -> None:
        """Set the scores up, on a seeded choice of training images if any of them takes those."""
        train = None
        if any(score.takes("train") for score in self.components):
            assert training_images
            bank = select(training_images(), self.settings.bank, seed)
            batches = self._batches([bank], shuffled_order(len(bank), len(bank), seed), "Training images")
            outputs = (self._outputs(pixels, labels) for pixels, labels in batches)
            train = Outputs(*map(torch.cat, zip(*outputs, strict=True)))
        self.fit_on(train)

    @torch.no_grad()
    def fit_on(self, train: Outputs | None) -> None:
        if train is not None:
            train = train._replace(logits=self._centred(train.logits))
            require(
                bool(train.embedding.isfinite().all()),
                f"The model's features are not finite on some training images. {DIVERGED}",
            )
        if self.settings.scores is None:
            self.components = [score for score in self.components if not _misleads(score, self.head, train)]
        for score in self.components:
            self.scores[score.name] = score.bind(self.settings)
            if score.takes("train"):
                with blamed_on(score):
                    fitted = self.scores[score.name](train=train, **self.inputs)
                require_type(
                    score, fitted, Callable, "a function of logits or embedding, since it takes train"
                )
                self.scores[score.name] = call_by_name(fitted)

    def _outputs(self, pixels: Tensor, labels: Tensor, dtype: torch.dtype | None = None) -> Outputs:
        embedding: Tensor | None
        if isinstance(self.model, Classifier) and self.head:
            features = self.model.features(pixels)
            logits, embedding = self.model.classify(features), self.head.embedding(features.to(dtype))
        else:
            logits = self.model(pixels)
            embedding = self.features(pixels).flatten(1).to(dtype) if self.features else None
        return Outputs(logits.to(dtype), embedding, labels)

    def _centred(self, logits: Tensor) -> Tensor:
        return logits - logits.mean(1, keepdim=True) if self.centres_logits else logits

    def score_batch(self, pixels: Tensor) -> dict[str, Tensor]:
        logits, embedding, _ = self._outputs(pixels, torch.empty(0), torch.float64)
        return self.score_outputs(logits, embedding)

    def score_outputs(self, logits: Tensor, embedding: Tensor | None) -> dict[str, Tensor]:
        scores, logits = {}, self._centred(logits)
        for score in self.components:
            with blamed_on(score):
                values = self.scores[score.name](logits=logits, embedding=embedding, **self.inputs)
            scores[score.name] = require_shape(score, values, (len(logits),)).double()
        return scores

    @torch.no_grad()
    def score(self, selections: Sequence[Selection], seed: int, title: str) -> list[Scores]:
        """Score the selections shuffled together, and return each one's scores in its own order."""
        sizes = [len(selection) for selection in selections]
        order = shuffled_order(sum(sizes), sum(sizes), seed)
        batches = [self.score_batch(pixels) for pixels, _ in self._batches(selections, order, title)]
        results: list[Scores] = [{} for _ in selections]
        for name in batches[0]:
            values = torch.cat([batch[name] for batch in batches]).cpu()[order.argsort()]
            if not values.isfinite().all():
                raise UserError(f"The {name} score is not finite on some images ({title}). {DIVERGED}")
            for result, own in zip(results, values.split(sizes), strict=True):
                result[name] = own.numpy()
        return results

    def _batches(self, selections: Sequence[Selection], order: Tensor, title: str) -> Iterator[Batch]:
        """Yield pixels and labels in batches of near-equal size, since a small one has poor statistics."""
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
                pixels, labels = zip(*(next(streams[owner]) for owner in batch.tolist()), strict=True)
                yield torch.stack(pixels), torch.stack(labels)

    def _one_by_one(self, images: Images, indices: Tensor) -> Iterator[Batch]:
        for pixels, labels in images.batches(self.batch_size, indices):
            yield from zip(pixels, labels, strict=True)


def _misleads(score: Component, head: Head | None, train: Outputs | None) -> bool:
    """Tell whether a score is known to rank unfamiliar images above familiar ones, for such a model."""
    if score.name == "origin":
        # Clipped features all tie. Others lie farther out on some unfamiliar sets, and nearer on others.
        return True
    if score.name == "knn" and head is not None and head.curvature is not None:
        # Far out in the ball, even the images of one class are farther from each other than from the origin.
        return head.clip_radius is None
    if score.name == "rmds" and train is not None:
        # With fewer images than that, the covariance within the classes has no inverse.
        images, dimensions = train.embedding.shape
        return images < dimensions + len(train.labels.unique())
    if score.name == "vim" and train is not None:
        # The classes fill all of so few directions, and the residual would measure confidence.
        return train.embedding.shape[1] < 16
    return False
