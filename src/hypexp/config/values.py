"""Checks a plain value against a type annotation."""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from hypexp.checks import one_of
from hypexp.errors import UserError
from hypexp.registry.component import without_annotations

_WORDS = {bool: "true or false", int: "a whole number", float: "a number", str: "text", Path: "a path"}
# A path that is kept as text, and made absolute when the settings are read.
AbsolutePath = Annotated[str, "absolute"]


def as_type(key: str, value: Any, hint: Any) -> Any:
    """Return the value as plain data of that type, or refuse it. `Annotated` may add checks."""
    origin, arguments = get_origin(hint) or hint, get_args(hint)
    if hint == AbsolutePath:
        return as_type(key, value, Path) if value else None
    if origin is Annotated:
        value = as_type(key, value, arguments[0])
        for check in filter(callable, arguments[1:]):
            check(key, value)
    elif origin in (Union, UnionType):
        if value is None and NoneType in arguments:
            return None
        *others, last = (each for each in arguments if each is not NoneType)
        for each in others:
            with suppress(UserError):
                return as_type(key, value, each)
        return as_type(key, value, last)
    elif origin is Literal:
        one_of(key, str(value), [str(choice) for choice in arguments])
        return next(choice for choice in arguments if str(choice) == str(value))
    elif origin in (list, tuple, Sequence):
        if not isinstance(value, list | tuple):
            raise UserError(f"{key} is a list. Write it in brackets, such as [{value}].")
        items = [as_type(key, item, arguments[0] if arguments else Any) for item in value]
        return tuple(items) if origin is tuple and isinstance(value, tuple) else items
    elif origin in _WORDS:
        # The command line reads 1 and 2024 as numbers, whatever they were meant as.
        accepted = {float: (int, float), str: (str, int, float), Path: (str, int)}.get(origin, (origin,))
        if not isinstance(value, (*accepted, origin)) or isinstance(value, bool) != (origin is bool):
            raise UserError(f"{key} must be {_WORDS[origin]}, not {value!r}.")
        return absolute(str(value)) if origin is Path else origin(value)
    return value


def allows_none(hint: Any) -> bool:
    return hint is Any or NoneType in get_args(without_annotations(hint))


def absolute(path: str) -> str:
    # Unlike pathlib's, this expanduser leaves an unknown ~name alone.
    return str(Path(os.path.expanduser(path)).absolute())  # noqa: PTH111
