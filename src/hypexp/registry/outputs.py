"""Checks on what a component returns. Each message names the component."""

import inspect
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from hypexp.errors import UserError
from hypexp.registry.component import Component
from hypexp.registry.plugins import describe


def require_shape(component: Component, tensor: Any, expected: Sequence[int | str], what: str = "") -> Any:
    """Return the tensor, or refuse it if it has another shape. A word stands for any size."""
    shape = getattr(tensor, "shape", None) if hasattr(tensor, "requires_grad") else None
    if (
        shape is None
        or len(shape) != len(expected)
        or any(
            isinstance(wanted, int) and size != wanted for size, wanted in zip(shape, expected, strict=True)
        )
    ):
        given = f"an object of type {type(tensor).__name__}" if shape is None else f"the shape {tuple(shape)}"
        raise UserError(
            f"The {component.kind} {component.name} returned {given} for a batch of {expected[0]}. "
            f"It must return {what or 'a tensor'} of shape ({', '.join(map(str, expected))})."
        )
    return tensor


def require_type(component: Component, value: object, expected: Any, description: str) -> None:
    if not isinstance(value, expected):
        raise UserError(
            f"The {component.kind} {component.name} returned an object of type {type(value).__name__}. "
            f"It must return {description}."
        )


@contextmanager
def blamed_on(component: Component, shape: Sequence[int] | None = None) -> Iterator[None]:
    """Report a plugin's failure in one line. A built-in component's keeps its traceback."""
    try:
        yield
    except (UserError, MemoryError):
        raise
    except Exception as error:
        if component.built_in or type(error).__name__ == "OutOfMemoryError":
            raise
        where = f" on an input of shape {tuple(shape)}" if shape else ""
        file = getattr(inspect.getmodule(component.function), "__file__", None)
        raise UserError(
            f"The {component.kind} {component.name} failed{where}: {describe(error, file)}"
        ) from error
