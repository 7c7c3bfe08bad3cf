"""The functions that the files in conf/ can call, so that a recipe's values may depend on other settings."""

from collections.abc import Mapping
from typing import Any

from omegaconf import OmegaConf


def _by(key: object, values: Mapping[str, Any]) -> Any:
    """`${hypexp.by:${optimizer},{sgd: 0.2, else: 0.01}}` is the value for that key, or else the last."""
    return values.get(str(key), values["else"])


def register_resolvers() -> None:
    """Make the functions known in this process, which may be a launcher's."""
    OmegaConf.register_new_resolver("hypexp.by", _by, replace=True)
