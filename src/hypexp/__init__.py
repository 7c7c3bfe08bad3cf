"""Hyperbolic image classifiers: an experiment runner, and layers for any PyTorch model."""

from __future__ import annotations

from collections.abc import Sequence
from importlib import import_module
from os import PathLike
from typing import TYPE_CHECKING, Any

from hypexp.errors import UserError

if TYPE_CHECKING:
    from hypexp.evaluation.api import evaluate
    from hypexp.models.classifier import Classifier
    from hypexp.running import Result

__all__ = ["UserError", "evaluate", "geometry", "load", "models", "nn", "optim", "register", "run"]


def run(command: str, *overrides: str, **settings: Any) -> Result:
    """Run a command in this process, and return its `folder` and its `results`.

    Each of `overrides` is a word of the command line, such as "dataset=mnist" or "-m". `settings` are more of
    them as Python values, such as seeds=3. A mistake raises `UserError`, which is a `ValueError`.
    """
    from hypexp.config.overrides import overrides_of
    from hypexp.running import run_command

    return run_command(command, [*map(str, overrides), *overrides_of(settings).values()])


def load(
    run: str | PathLike[str], plugins: str | Sequence[str] = (), *, allow_changed_code: bool = False
) -> Classifier:
    """Open a saved run as a module in eval mode on the CPU: pixels in [0, 1] → logits.

    A comparison's folder gives the model that it recommends.
    Its `classes` name the logits, and its `preprocess` turns a PIL image into those pixels.
    `plugins` names the modules, if any, that register its backbone, head or network. The run imports none.
    A model that computes something else than when it was saved is refused, unless `allow_changed_code`.
    """
    from hypexp.models.changes import changes_to_model, require_same_code
    from hypexp.models.trained import open_trained_run
    from hypexp.registry import load_plugins
    from hypexp.runs.folder import model_folder

    load_plugins(plugins.split(",") if isinstance(plugins, str) else plugins)
    trained = open_trained_run(run)
    changes = changes_to_model(trained, model_folder(run))
    require_same_code(changes, allow_changed_code, "allow_changed_code=True")
    return trained.model


def __getattr__(name: str) -> Any:
    # These load on first use, so that `hypexp --help` does not wait for torch.
    if name == "evaluate":
        return import_module(f"{__name__}.evaluation.api").evaluate
    if name in __all__:
        return import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
