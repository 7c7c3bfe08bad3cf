"""The Busemann head, and the ideal prototypes that share its formula."""

import math
from typing import Annotated, Literal

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from hypexp import register
from hypexp.checks import Positive, require
from hypexp.config.model import LossSettings
from hypexp.console import log, progress_bar
from hypexp.geometry.elementary import norm
from hypexp.nn.busemann import BusemannHead, IdealPrototypeHead
from hypexp.nn.curvature import Curvature
from hypexp.nn.heads import CONFIDENT_MARGIN, Head

SPREADING_STEPS, SPREADING_RATE = 1000, 0.1
# Prototypes that are compared with all the others at once, so that their cosines stay in the cache.
ROWS_AT_ONCE = 64
# From this many classes, spreading takes long enough to be announced.
MANY_CLASSES = 2000


@register.head("busemann", "Busemann")
def busemann(
    in_features: int,
    num_classes: int,
    curvature: Curvature,
    riemannian_gradient: bool,
    manifold: Annotated[
        Literal["poincare", "lorentz"],
        "The space onto which model.head=busemann maps the features: poincare or lorentz.",
    ] = "poincare",
) -> Head:
    return BusemannHead(in_features, num_classes, curvature, None, riemannian_gradient, manifold)


# The penalty grows with the dimension. On a backbone's own features, or under SGD at a usual rate, it
# drives every unit below its ReLU, and all images end at the origin.
@register.head(
    "ideal_prototypes",
    "ideal prototypes",
    recipe={"loss.name": "busemann", "model.embedding_dim": 16, "optimizer": "adamw", "lr": 0.003},
)
def ideal_prototypes(
    in_features: int,
    num_classes: int,
    curvature: Curvature,
    restoring: bool,
    c: float,
    loss: LossSettings,
    scale_to_loss: Annotated[
        bool,
        "Whether ideal_prototypes scales up its logits under loss=busemann, which holds the features so near "
        "the origin that the softmax would be almost flat.",
    ] = True,
) -> Head:
    require(
        in_features > 1 or num_classes <= 2,
        f"A line has no room for {num_classes} ideal prototypes. Pass model.embedding_dim=2, or more.",
    )
    head = IdealPrototypeHead(
        spread(num_classes, in_features, 0 if restoring else SPREADING_STEPS), curvature
    )
    if scale_to_loss and loss.name == "busemann":
        # That loss holds the features near the origin, where the softmax of −B would be all but flat.
        radius = 1 / (vars(loss)["penalty"] * in_features)
        theta = min(2 * math.atanh(radius), head.max_theta) if radius < 1 else head.max_theta
        head.scale = CONFIDENT_MARGIN * math.sqrt(c) / theta
    return head


@register.loss("busemann", "penalised Busemann")
def busemann_loss(
    logits: Tensor,
    labels: Tensor,
    features: Tensor,
    head: Head,
    penalty: Annotated[
        Positive,
        "How strongly loss=busemann keeps the features from the boundary. The loss is least at √c‖x‖ = 1 / "
        "(penalty × the dimension).",
    ] = 0.1,
) -> Tensor:
    """√c·B − κ·log(1 − c‖x‖²), with κ = `penalty` × the dimension. It is least at √c‖x‖ = 1/κ.

    B is taken from the head itself, since a temperature would change its weight against the penalty.
    """
    require(
        isinstance(head, IdealPrototypeHead),
        "loss=busemann needs fixed prototypes. Pass model=ideal_prototypes, or loss=cross_entropy.",
    )
    assert isinstance(head, IdealPrototypeHead)
    targets = labels if labels.dim() == 2 else F.one_hot(labels, logits.shape[1])
    s = head.curvature().sqrt()
    reach = s * norm(head.embedding(features)).squeeze(1)
    values = -head(features) / head.scale
    return 2 * penalty * head.in_features * reach.cosh().log() + s * (targets * values).sum(1)


def spread(count: int, dimensions: int, steps: int = SPREADING_STEPS) -> Tensor:
    """Return unit vectors, each moved away from its nearest other by descent on their cosine."""
    if dimensions <= 2:
        angles = torch.arange(count) * (2 * math.pi / count)
        return torch.stack([angles.cos(), angles.sin()], 1)[:, :dimensions]
    vectors = F.normalize(torch.randn(count, dimensions))
    if steps and count >= MANY_CLASSES:
        log(f"Spreading {count:,} prototypes over the sphere. This takes longer the more classes there are.")
    with progress_bar() as bar:
        for step in bar.track(range(steps), description="Prototypes"):
            nearest = nearest_others(vectors)
            gradient = vectors[nearest].index_add(0, nearest, vectors)
            vectors = F.normalize(vectors - SPREADING_RATE * (1 - step / steps) * gradient)
    return vectors


def nearest_others(vectors: Tensor) -> Tensor:
    """Return for each unit vector the index of the other one with the largest cosine."""
    columns, nearest = vectors.T.contiguous(), []
    for first in range(0, len(vectors), ROWS_AT_ONCE):
        cosines = (vectors[first : first + ROWS_AT_ONCE] @ columns).numpy()
        np.fill_diagonal(cosines[:, first:], -2)
        nearest.append(cosines.argmax(1))  # NumPy's argmax uses vector instructions, and torch's does not.
    return torch.from_numpy(np.concatenate(nearest))
