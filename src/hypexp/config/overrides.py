"""Python values as the words of a command line."""

from collections.abc import Mapping
from os import PathLike, fspath

from hydra.core.override_parser.types import Quote, QuotedString

# A job's settings as they would be typed, by key: {"lr": "lr=0.01"}.
Overrides = dict[str, str]
_KEYWORDS = ("null", "true", "false", "inf", "nan")


def overrides_of(values: Mapping[str, object], prefix: str = "") -> Overrides:
    """Return the word that gives each key its value. A mapping gives a word for each of its own keys."""
    overrides: Overrides = {}
    for key, value in values.items():
        if isinstance(value, Mapping):
            overrides |= overrides_of(value, f"{prefix}{key}.")
        else:
            overrides[prefix + key] = f"{prefix}{key}={_typed(value)}"
    return overrides


def quoted(text: str) -> str:
    """Quote a text so that Hydra takes every character of it literally."""
    return QuotedString(text.replace("${", r"\${"), Quote.single).with_quotes()


def _typed(value: object) -> str:
    if isinstance(value, list | tuple):
        return f"[{','.join(map(_typed, value))}]"
    if isinstance(value, str | PathLike):
        text = fspath(value)
        is_plain_word = text.isidentifier() and text.isascii() and text.lower() not in _KEYWORDS
        return text if is_plain_word else quoted(text)
    return "null" if value is None else str(value).lower()
