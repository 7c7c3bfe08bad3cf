"""Measures whether a model uses its curvature: how far out its features lie, and what their lengths add."""

from collections.abc import Callable

import torch
from torch import Tensor

from hypexp.geometry.elementary import floored_norm
from hypexp.nn.heads import Head

MOST_IMAGES = 10_000
_ROWS_AT_ONCE = 256
QUANTILES = {"q10": 0.1, "median": 0.5, "q90": 0.9}


@torch.no_grad()
def curvature_results(head: Head, features: Tensor, accuracy: Callable[[Tensor], float]) -> dict[str, float]:
    """Return the keys of results.json. `accuracy` judges these features, or others in their place."""
    lengths = floored_norm(features)
    clipped, at_boundary = head.saturation(features)
    results = {
        "geometry/at_clip_percent": 100 * float((clipped | at_boundary).double().mean()),
        "geometry/own_length_top1": accuracy(features),
        "geometry/one_length_top1": accuracy(features * (lengths.median() / lengths)),
    }
    if head.curvature is not None:
        theta = 2 * head.curvature().sqrt() * head.embedding(features).norm(dim=1)
        results |= {
            f"geometry/theta_{name}": float(theta.quantile(share)) for name, share in QUANTILES.items()
        }
    return results


class FeatureSample:
    """Keeps the features and labels of some of a set's images, as a pass over the set meets them."""

    def __init__(self, images: int) -> None:
        self.is_kept = torch.randperm(images, generator=torch.Generator().manual_seed(0)) < MOST_IMAGES
        self.batches: list[tuple[Tensor, Tensor]] = []

    def add(self, indices: Tensor, features: Tensor, labels: Tensor) -> None:
        rows = self.is_kept[indices].nonzero()[:, 0].to(features.device)
        self.batches.append((features[rows], labels[rows]))

    def features_and_labels(self) -> tuple[Tensor, Tensor]:
        features, labels = map(torch.cat, zip(*self.batches, strict=True))
        return features, labels


def accuracy_of(head: Head, labels: Tensor, features: Tensor) -> float:
    guesses = torch.cat([head(batch).argmax(1) for batch in features.split(_ROWS_AT_ONCE)])
    return 100 * float((guesses == labels.to(guesses.device)).double().mean())
