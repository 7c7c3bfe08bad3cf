"""Sun et al.'s nearest-neighbour score, on the unit sphere.

Clipping normalises one model's features and not another's, so this is the form that compares models.
"""

from collections.abc import Callable
from typing import Annotated

from torch import Tensor
from torch.nn.functional import normalize

from hypexp import register
from hypexp.ood.scores.knn import knn
from hypexp.ood.scoring import Outputs
from hypexp.settings.checks import at_least

Count = Annotated[int, lambda key, count: at_least(key, count, 1)]


@register.score("knn_normalised", "normalised nearest neighbour", axis="− distance")
def knn_normalised(train: Outputs, normalised_neighbours: Count = 50) -> Callable[[Tensor], Tensor]:
    on_sphere = train._replace(embedding=normalize(train.embedding.double()))
    score = knn(on_sphere, None, normalised_neighbours)
    return lambda embedding: score(normalize(embedding))
