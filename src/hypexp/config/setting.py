"""Declares a setting: a field of a dataclass, with the explanation that the help and the manual show."""

from dataclasses import field
from typing import Any


def setting(default: Any, text: str, *, for_components: bool = False) -> Any:
    """Return a dataclass field with this default and explanation.

    A setting `for_components` is read by components alone, so it is unused unless a chosen one takes it.
    """
    metadata = {"text": text, "for_components": for_components}
    if isinstance(default, list):
        return field(default_factory=default.copy, metadata=metadata)
    return field(default=default, metadata=metadata)
