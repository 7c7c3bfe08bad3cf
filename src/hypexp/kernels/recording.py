"""Records the calls that a model makes to the fused operations, so that each can be checked alone."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from inspect import signature
from typing import Any, NamedTuple, ParamSpec, TypeVar

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

P = ParamSpec("P")
T = TypeVar("T")


class Call(NamedTuple):
    operation: Callable[..., Any]
    arguments: dict[str, Any]  # with copies of the tensors, which require a gradient if the call needed one


_calls: list[Call] | None = None


def recordable(operation: Callable[P, T]) -> Callable[P, T]:
    """Mark an entry point that chooses between a plain backend and fast backends."""

    @wraps(operation)
    def entry_point(*args: P.args, **kwargs: P.kwargs) -> T:
        if _calls is not None:
            arguments = dict(signature(operation).bind(*args, **kwargs).arguments)
            _calls.append(Call(operation, tree_map_only(Tensor, _copy, arguments)))
        return operation(*args, **kwargs)

    return entry_point


@contextmanager
def recorded_calls() -> Iterator[list[Call]]:
    global _calls
    _calls = []
    try:
        yield _calls
    finally:
        _calls = None


def _copy(tensor: Tensor) -> Tensor:
    return tensor.detach().clone().requires_grad_(tensor.requires_grad and torch.is_grad_enabled())
