"""Copies of a model's weights, for going back to an earlier epoch."""

from copy import deepcopy
from typing import Any

from torch import nn

State = dict[str, Any]


def copy_weights(model: nn.Module) -> State:
    """Copy the model's state, without the frozen parameters, which never change and may be nearly all."""
    frozen = {name for name, parameter in model.named_parameters() if not parameter.requires_grad}
    return deepcopy({name: value for name, value in model.state_dict().items() if name not in frozen})


def load_weights(model: nn.Module, weights: State) -> None:
    """Load some or all weights in place, so that the optimiser and a CUDA graph hold the same tensors."""
    state = model.state_dict()  # It carries the layers' versions, which some need in order to load.
    state.update(weights)
    model.load_state_dict(state)
