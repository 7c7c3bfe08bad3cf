"""A component is a function whose parameters say what it reads: inputs of its kind, and settings."""

import inspect
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, NamedTuple, get_args, get_origin, get_type_hints

from hypexp.errors import UserError


class Kind(NamedTuple):
    key: str  # the setting that chooses one, as a user types it
    section: str  # where its components' own settings go
    inputs: tuple[str, ...]  # what hypexp passes to a component that has a parameter of that name


_MODEL_INPUTS = ("name", "channels", "size", "num_classes", "info", "fetch_weights")
KINDS = {
    "backbone": Kind("backbone", "model", _MODEL_INPUTS),
    "head": Kind(
        "model.head", "model", ("in_features", "num_classes", "curvature", "info", "taxonomy", "restoring")
    ),
    "network": Kind(
        "model.network", "model", (*_MODEL_INPUTS, "backbone", "head", "curvature", "taxonomy", "restoring")
    ),
    "dataset": Kind("dataset", "dataset", ("split", "data_dir", "seed", "name", "wanted")),
    "augmentation": Kind(
        "dataset.augment", "dataset", ("pixels", "labels", "num_classes", "draws", "picture")
    ),
    "loss": Kind("loss", "loss", ("logits", "labels", "features", "info", "head", "taxonomy")),
    "attack": Kind("attack", "attack", ("model", "pixels", "labels", "eps", "budget", "round")),
    "score": Kind("ood.scores", "ood", ("logits", "embedding", "curvature", "train", "head")),
    # Nothing chooses a metric: every one that is loaded is measured. Metrics have no settings.
    "metric": Kind("metric", "", ("logits", "probabilities", "labels")),
}
MODEL_KINDS = ("backbone", "head", "network")
REQUIRED = inspect.Parameter.empty
_PLAIN = (bool, int, float, str, Path, list, tuple, type(None))


class SettingGroup:
    """The base of a dataclass of settings, which a component can read through one parameter of that type."""


class Example(NamedTuple):
    """In `Annotated`, what to show as the value when a required setting is missing."""

    text: str


class Tuned(NamedTuple):
    """In `Annotated`, the range in which `hypexp compare` searches for a numeric setting's best value."""

    low: float
    high: float


@dataclass(frozen=True)
class Component:
    kind: str
    name: str
    title: str
    function: Callable[..., Any]
    traits: Mapping[str, Any] = field(default_factory=dict)  # the decorator's other arguments
    spec: object = None  # of the import that registered it; None in a script or a notebook
    missing: bool = False  # a saved run names it, and its plugin is not loaded
    code: str = ""  # the digest of a plugin's code as it was imported, if that is in a file

    def __str__(self) -> str:
        return f"the {self.kind} {self.name}"

    @property
    def module(self) -> str:
        return self.function.__module__

    @property
    def built_in(self) -> bool:
        return self.module.startswith("hypexp.")

    @cached_property
    def parameters(self) -> dict[str, inspect.Parameter]:
        """The function's parameters, with each group of settings replaced by its fields."""
        parameters = {}
        for name, parameter in _named_parameters(self.function).items():
            if name not in self._groups:
                parameters[name] = parameter
                continue
            for item in fields(self._groups[name]):
                hint = Annotated[item.type, item.metadata["text"]]  # type: ignore[name-defined]
                parameters[item.name] = parameter.replace(
                    name=item.name, default=item.default, annotation=hint
                )
        return parameters

    @cached_property
    def _groups(self) -> dict[str, Any]:
        hints = {name: each.annotation for name, each in _named_parameters(self.function).items()}
        return {name: hint for name, hint in hints.items() if SettingGroup in getattr(hint, "__mro__", ())}

    @cached_property
    def settings(self) -> dict[str, Any]:
        """The settings that it reads, with their defaults. One that cannot be typed is left out."""
        # A set in one file gives all its splits at once, which leaves `split` free to name a column.
        inputs = {*KINDS[self.kind].inputs} - ({"split"} if self.traits.get("files") else set())
        return {
            name: parameter.default
            for name, parameter in self.parameters.items()
            if name not in inputs and (parameter.default is REQUIRED or isinstance(parameter.default, _PLAIN))
        }

    def takes(self, name: str) -> bool:
        return name in self.parameters

    def type_of(self, setting: str) -> Any:
        parameter = self.parameters[setting]
        if parameter.annotation is REQUIRED:
            return Any if parameter.default in (REQUIRED, None) else type(parameter.default)
        # One at a time: the inputs' annotations may name what was imported for type checkers only.
        holder = type("Setting", (), {"__annotations__": {setting: parameter.annotation}})
        names = getattr(inspect.unwrap(self.function), "__globals__", None) or vars(sys.modules[self.module])
        try:
            return get_type_hints(holder, names, include_extras=True)[setting]
        except NameError as error:
            raise UserError(f"The type of {setting} in {self} is unknown: {error}. Import it.") from error

    def bind(self, *sections: object) -> Callable[..., Any]:
        """Return the function, given each setting from the first section that has it.

        The result takes its inputs by name.
        """
        settings = {}
        for name, default in self.settings.items():
            value = next((getattr(each, name) for each in sections if hasattr(each, name)), None)
            if value is not None:
                is_path = without_annotations(self.type_of(name)) in (Path, Path | None)
                settings[name] = Path(value) if is_path else value
            elif default is REQUIRED:
                settings[name] = None
        for name, group in self._groups.items():
            given = [item.name for item in fields(group) if item.name in settings]
            settings[name] = group(**{key: settings.pop(key) for key in given})
        return call_by_name(self.function, settings)


def call_by_name(function: Callable[..., Any], settings: Mapping[str, Any] = {}) -> Callable[..., Any]:
    """Return the function in a wrapper that drops the keywords it has no parameter for."""
    wanted = _named_parameters(function.forward if _is_module(function) else function)  # type: ignore[attr-defined]
    return lambda **inputs: function(**{name: inputs[name] for name in wanted if name in inputs}, **settings)


def without_annotations(hint: Any) -> Any:
    """Return the type inside `Annotated[...]`, or any other type as it is."""
    return get_args(hint)[0] if get_origin(hint) is Annotated else hint


def _is_module(function: object) -> bool:
    return not isinstance(function, type) and hasattr(function, "forward")


def _named_parameters(function: Callable[..., Any]) -> dict[str, inspect.Parameter]:
    parameters = inspect.signature(function).parameters.values()
    return {
        each.name: each for each in parameters if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
    }
