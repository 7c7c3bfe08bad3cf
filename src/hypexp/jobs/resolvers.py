"""The functions that the files in conf/ can call, so that a recipe's values may depend on other settings."""

from collections.abc import Mapping
from typing import Any

from omegaconf import DictConfig, OmegaConf


def _by(key: object, values: Mapping[str, Any]) -> Any:
    """`${hypexp.by:${optimizer},{sgd: 0.2, else: 0.01}}` is the value for that key, or else the last."""
    return values.get(str(key), values["else"])


def _if_fast(fast: Any, otherwise: Any, *, _root_: DictConfig) -> Any:
    """`${hypexp.if_fast:muon,adamw}` is the first value if the job trains airbench from scratch.

    The fast recipe's large steps would undo pretrained weights, and other networks were not tuned for it.
    """
    is_airbench = _root_.backbone == "airbench" and _root_.model.network in ("hybrid", "poincare_airbench")
    return fast if is_airbench and not _root_.init else otherwise


def register_resolvers() -> None:
    """Make the functions known in this process, which may be a launcher's."""
    OmegaConf.register_new_resolver("hypexp.by", _by, replace=True)
    OmegaConf.register_new_resolver("hypexp.if_fast", _if_fast, replace=True)
