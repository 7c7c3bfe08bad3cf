"""The trials: the same quasi-random points for every model, and one meaning of the logits' scale."""

import math
import warnings
from dataclasses import asdict

import torch
from scipy.stats import qmc

from hypexp.compare.contenders import Contender
from hypexp.kernels.backend import use_kernels
from hypexp.models.modes import evaluating
from hypexp.nn.heads import Head
from hypexp.settings.compare import SEARCHED, TEMPERATURE
from hypexp.settings.idle import idle_settings

PROBES = 256
# The deviation of the logits of `nn.Linear`, as it starts, on features of deviation 1.
LINEAR_SPREAD = 3**-0.5
# As √c times the features' length: short enough that the ball is still flat there.
NEAR_THE_ORIGIN = 0.01


def sample_trials(contender: Contender, head: Head, trials: int) -> list[dict[str, float]]:
    """Each trial's values. The first lies in the middle of every range, and more trials add to fewer."""
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # that 2ⁿ points are the most even
        # The sequence starts in a corner. A quantity keeps its column whichever others are searched.
        points = qmc.Sobol(len(SEARCHED), scramble=False).random(trials + 1)[1:]
    config, sampled = contender.config, []
    has_head = "model.head" not in idle_settings(asdict(config))
    for point in points if contender.ranges else points[:1]:
        shares = dict(zip(SEARCHED, point, strict=True))
        values = {
            name: _rounded(low * (high / low) ** shares[name])
            for name, (low, high) in contender.ranges.items()
        }
        if "scale" in values:
            r, c = values.get("r", config.r), values.get("c", config.c)
            # A whole network's features have a scale of their own, which only its recipe knows.
            gain = logit_gain(head, r, c) if has_head else config.model.temperature
            values[TEMPERATURE] = _rounded(gain / values["scale"])
        sampled.append(values)
    return sampled


def logit_gain(head: Head, r: float, c: float) -> float:
    """How many times an unclipped linear head's logits this head starts with, once it is set to r and c.

    It is measured, on features of deviation 1, so it holds for any head. Clipping to r shrinks the logits
    by r/√width. A ball's head has four times a linear head's as c → 0, and more as c grows.
    """
    features = torch.randn(PROBES, head.in_features, generator=torch.Generator().manual_seed(0))
    shrink = 1.0
    if head.curvature is not None:
        head.curvature.set_extra_state(torch.tensor(c, dtype=torch.float64))
    if head.clip_radius is not None:
        head.clip_radius = r
    elif head.curvature is not None:
        # Such features would all lie on the boundary, which a backbone learns to stay away from.
        shrink = NEAR_THE_ORIGIN / math.sqrt(c * head.in_features)
    with evaluating(head), torch.no_grad(), use_kernels("torch"):
        gain = float(head(shrink * features).var(0).mean().sqrt()) / (shrink * LINEAR_SPREAD)
    # Quarter octaves hide the chance in the weights. A head that starts at zero tells nothing.
    return 2 ** (round(4 * math.log2(gain)) / 4) if 0 < gain < math.inf else 1.0


def _rounded(value: float) -> float:
    return float(f"{value:.3g}")
