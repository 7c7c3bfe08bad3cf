"""Loads a pretrained network once for all the jobs of a process."""

from collections.abc import Callable
from copy import deepcopy

import torch
from torch import Tensor, nn

# The latest network only, with where loading it took the global generator from each state.
_loaded: dict[str, tuple[nn.Module, dict[bytes, Tensor]]] = {}


def load_once(key: str, load: Callable[[], nn.Module]) -> nn.Module:
    """Return a copy of what `load` returns.

    Loading draws random weights that it then overwrites, and the head draws next. So a job that skips it
    must find the generator where loading would leave it, and each new seed loads once.
    """
    before = torch.get_rng_state().numpy().tobytes()
    after = _loaded[key][1] if key in _loaded else {}
    if before not in after:
        _loaded.clear()
        _loaded[key] = load(), after
        after[before] = torch.get_rng_state()
    torch.set_rng_state(after[before])
    return deepcopy(_loaded[key][0])
