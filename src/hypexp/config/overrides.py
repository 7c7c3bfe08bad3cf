"""What a comparison needs of the command line, which composes and launches its jobs."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Protocol

from hypexp.config.train import TrainConfig

# A job's settings as they would be typed, by key: {"lr": "lr=0.01"}.
Overrides = dict[str, str]


class Jobs(Protocol):
    typed: Overrides  # what the user gave for all the models

    def resume_command(self, folder: Path) -> str: ...

    def configure(self, overrides: Overrides) -> TrainConfig: ...

    def run(self, jobs: Mapping[Path, Overrides], on_end: Callable[[Path], None]) -> None:
        """Train each in its folder, which all have one parent, unless it has finished there already."""


def overrides_of(values: Mapping[str, object]) -> Overrides:
    return {key: f"{key}={_typed(value)}" for key, value in values.items()}


def _typed(value: object) -> str:
    from hydra.core.override_parser.types import Quote, QuotedString

    if isinstance(value, list | tuple):
        return f"[{','.join(map(_typed, value))}]"
    if isinstance(value, str):
        plain = (
            value.isidentifier()
            and value.isascii()
            and value.lower() not in ("null", "true", "false", "inf", "nan")
        )
        return value if plain else QuotedString(value.replace("${", r"\${"), Quote.single).with_quotes()
    return "null" if value is None else str(value).lower()
