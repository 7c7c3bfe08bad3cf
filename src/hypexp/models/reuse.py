"""Shares a frozen pretrained network among all the jobs of a process."""

from collections.abc import Callable
from copy import deepcopy
from functools import partial

import torch
from torch import Tensor, nn

from hypexp.config.identity import digest_of

# Every job passes the same few images through the network, to measure it and to check its cached features.
# That would take longer than training its head.
FEW_IMAGES = 4
MOST_REMEMBERED = 16

# The latest network only, with its outputs for such small batches.
_loaded: dict[str, tuple[nn.Module, dict[str, Tensor]]] = {}


def load_once(key: str, load: Callable[[], nn.Module]) -> nn.Module:
    """Return a copy of the frozen network that `load` returns."""
    if key not in _loaded:
        _loaded.clear()
        # Loading draws weights that it then overwrites. A job that skips it must draw the same head.
        with torch.random.fork_rng(devices=[]):
            _loaded[key] = load(), {}
    original, outputs = _loaded[key]
    # The weights never change, so every copy can point to the same ones.
    network = deepcopy(original, {id(each): nn.Parameter(each.data, False) for each in original.parameters()})
    network.forward = partial(_remembering, network.forward, outputs)
    return network


def _remembering(forward: Callable[[Tensor], Tensor], outputs: dict[str, Tensor], images: Tensor) -> Tensor:
    is_plain = images.is_cpu and not (torch.is_grad_enabled() or torch.is_autocast_enabled("cpu"))
    if len(images) > FEW_IMAGES or not is_plain:
        return forward(images)
    key = digest_of(str(images.shape), images.numpy())
    if key not in outputs:
        if len(outputs) == MOST_REMEMBERED:
            del outputs[next(iter(outputs))]
        outputs[key] = forward(images).clone()
    return outputs[key].clone()
