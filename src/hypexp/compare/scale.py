"""Measures the size of a head's logits, so that the searched scale means the same for every head."""

import math
from functools import cache

import torch
from torch import Tensor
from torch.nn.functional import normalize

from hypexp.kernels.backend import use_kernels
from hypexp.models.modes import evaluating
from hypexp.nn.heads import CONFIDENT_MARGIN, Head

PROBES = 256
# The deviation of the logits of `nn.Linear`, as it starts, on features of deviation 1.
LINEAR_SPREAD = 3**-0.5
# As √c times the features' length: short enough that the ball is still flat there.
NEAR_THE_ORIGIN = 0.01
MARGIN_STEPS, MARGIN_STEP_SIZE = 200, 0.2


def logit_gain(head: Head, r: float, c: float, deviation: float = 1.0) -> float:
    """Return the size of this head's logits at r and c, as a multiple of an unclipped linear head's.

    The size is measured, so this works for any head. `deviation` is that of its features, if they are known.
    """
    if head.curvature is not None:
        head.curvature.set_extra_state(torch.tensor(c, dtype=torch.float64))
    if head.clip_radius is not None:
        head.clip_radius = r
    features = deviation * _probes(head.in_features)
    learns = any(not name.endswith("log_ratio") for name, _ in head.named_parameters())
    with evaluating(head), use_kernels("torch"):
        if learns:
            gain = _starting_gain(head, features, c)
        else:
            gain = _widest_margin(head, features) / CONFIDENT_MARGIN
    if not 0 < gain < math.inf:  # A head that starts at zero tells nothing about its scale.
        return 1.0
    # Rounding to a quarter of an octave hides the chance in the head's random weights.
    return 2 ** (round(4 * math.log2(gain)) / 4)


@cache
def _probes(width: int) -> Tensor:
    return torch.randn(PROBES, width, generator=torch.Generator().manual_seed(0))


@torch.no_grad()
def _starting_gain(head: Head, features: Tensor, c: float) -> float:
    """Return the spread of a new head's logits, as a multiple of a new linear head's.

    Clipping to r shrinks it by r/√width. A ball's head has four times a linear head's as c → 0.
    """
    shrink = 1.0
    if head.curvature is not None and head.clip_radius is None:
        # Such features would all lie on the boundary, which a backbone learns to stay away from.
        shrink = NEAR_THE_ORIGIN / math.sqrt(c * head.in_features)
    logits = head(shrink * features)
    # The softmax ignores what the classes share. Taking it out costs one of their degrees of freedom.
    variance = (logits - logits.mean(1, keepdim=True)).var(0).sum() / (head.num_classes - 1)
    return float(variance.sqrt()) / (shrink * LINEAR_SPREAD)


def _widest_margin(head: Head, features: Tensor) -> float:
    """Return by how much a class's logit can lead all the others, on features no longer than these.

    A fixed head cannot grow its logits as it trains, so this is what it must be measured by.
    """
    longest = float(features.square().sum(1).mean().sqrt())
    labels = (torch.arange(PROBES) * head.num_classes // PROBES)[:, None]
    features = (NEAR_THE_ORIGIN * features / longest).requires_grad_()
    for step in range(MARGIN_STEPS):
        logits = head(features)
        margins = logits.gather(1, labels)[:, 0] - logits.scatter(1, labels, -math.inf).amax(1)
        (gradient,) = torch.autograd.grad(margins.sum(), features)
        with torch.no_grad():
            features += MARGIN_STEP_SIZE * (1 - step / MARGIN_STEPS) * normalize(gradient)
            features.renorm_(2, 0, longest)
    return float(margins.detach().median())
