"""Sun et al.'s nearest-neighbour score, on the unit sphere.

Clipping normalises one model's features and not another's, so this is the score that compares models.
"""

from collections.abc import Callable
from typing import Annotated

from torch import Tensor
from torch.nn.functional import normalize

from hypexp import register
from hypexp.checks import Count
from hypexp.evaluation.ood.scores.knn import knn, suitable_k
from hypexp.evaluation.ood.scoring import Outputs

USUAL_K = 50


@register.score("knn_normalised", "normalised nearest neighbour", axis="− distance")
def knn_normalised(
    train: Outputs,
    normalised_neighbours: Annotated[
        Count | None,
        "The score knn_normalised is the distance to the k-th nearest training image, and this is k. null "
        "means 50, or a third of the smallest class if that is less.",
    ] = None,
) -> Callable[[Tensor], Tensor]:
    on_sphere = train._replace(embedding=normalize(train.embedding.double()))
    score = knn(on_sphere, None, normalised_neighbours or suitable_k(train.labels, USUAL_K))
    return lambda embedding: score(normalize(embedding))
