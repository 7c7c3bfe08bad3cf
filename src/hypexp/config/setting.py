"""Declares a setting: its default, its explanation, and when it has no effect."""

from dataclasses import field
from typing import Any

from hypexp.config.conditions import Condition, Switch


def setting(default: Any, text: str, *, switch: Switch | None = None, unused: Condition | None = None) -> Any:
    """Return a dataclass field with this default, and the `text` that the help and the manual show.

    `switch` tells when the job does not do what the setting adjusts, so that typing it is a mistake. `unused`
    tells when nothing reads it, which is only pointed out. Neither kind counts towards a job's identity.
    """
    metadata = {"text": text, "switch": switch, "unused": unused}
    if isinstance(default, list):
        return field(default_factory=default.copy, metadata=metadata)
    return field(default=default, metadata=metadata)
