"""The registered components."""

import re
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from functools import cache
from importlib import import_module
from pkgutil import iter_modules
from typing import Any

from hypexp.errors import UserError
from hypexp.registry.code import code_digest
from hypexp.registry.component import KINDS, Component

# What run.json says of a run's plugin components, for readers that do not load them.
Recorded = Sequence[Mapping[str, Any]]

# The modules, and the packages of modules, that register the built-in components. Every job imports them
# all, so one that needs a slow library, such as timm or torchattacks, imports it inside its function.
BUILT_IN_MODULES = (
    "hypexp.data.datasets",
    "hypexp.data.images.augmentations",
    "hypexp.data.readers",
    "hypexp.evaluation.attacks.methods",
    "hypexp.evaluation.ood.scores",
    "hypexp.models.backbones",
    "hypexp.models.busemann",
    "hypexp.models.heads",
    "hypexp.models.hybrid",
    "hypexp.models.lorentz_resnet",
    "hypexp.models.poincare_resnet",
    "hypexp.training.losses",
    "hypexp.trees.heads",
    "hypexp.trees.losses",
)

_TABLE: dict[str, dict[str, Component]] = {kind: {} for kind in KINDS}
_MAY_BE_MISSING = ContextVar("may_be_missing", default=False)


def components(kind: str) -> dict[str, Component]:
    """Return the components by name: built-in ones by their files, then plugins' as they were imported."""
    _import_built_in()
    return _TABLE[kind]


def add(component: Component) -> None:
    """Register a component, or refuse it if its name is taken or cannot be typed."""
    kind, name = component.kind, component.name
    is_family = bool(component.traits.get("matches"))
    if not (is_family or re.fullmatch(r"(?!(none|null|true|false)$)[A-Za-z_][\w.-]*", name)):
        raise UserError(f"{name!r} cannot be typed as a name. Choose one like my_{kind}.")
    if component.built_in:
        earlier = _TABLE[kind].get(name)  # Its module is half imported, so the others must wait.
    else:
        earlier = components(kind).get(name) if is_family else find(kind, name)
    if earlier and not _replaces(component, earlier):
        raise UserError(
            f"The {kind} name {name} is taken twice: by {_origin(earlier)} and by {_origin(component)}. "
            "Rename one."
        )
    if not component.built_in and kind != "dataset":  # A data set is known by its images.
        component = replace(component, code=code_digest(component))
    _TABLE[kind][name] = component


def find(kind: str, name: str) -> Component | None:
    """Return the component of that name, or else the family that the name belongs to, as resnet20 does."""
    families = (component for component in components(kind).values() if component.traits.get("matches"))
    exact = components(kind).get(name)
    if exact and not exact.traits.get("matches"):
        return exact
    return next((component for component in families if component.traits["matches"](name)), None)


def get(kind: str, name: str, key: str | None = None, choices: Iterable[str] | None = None) -> Component:
    """Return the component, or refuse the name and list the choices.

    `key` is the setting that chose it, if that is not the kind's usual one.
    """
    component, offered = find(kind, name), list(components(kind) if choices is None else choices)
    if component and component.name in offered:
        return component
    if component is None and _MAY_BE_MISSING.get():
        return Component(kind, name, name, lambda: None, missing=True)
    raise UserError(
        f"{key or KINDS[kind].key}={name} is unknown. Choose from: {', '.join(offered)}.\n"
        "For one of your own, add plugins=MODULE."
    )


@contextmanager
def components_may_be_missing(allowed: bool) -> Iterator[None]:
    """Accept unknown components in the block, so that a saved run is read without its plugins."""
    token = _MAY_BE_MISSING.set(allowed)
    try:
        yield
    finally:
        _MAY_BE_MISSING.reset(token)


def may_be_missing() -> bool:
    return _MAY_BE_MISSING.get()


def titles(kind: str, recorded: Recorded = ()) -> dict[str, str]:
    known = {name: component.title for name, component in components(kind).items()}
    return known | {each["name"]: each["title"] for each in recorded if each["kind"] == kind}


def axis_labels(recorded: Recorded = ()) -> dict[str, str]:
    """Return the label of the axis under each score's histogram."""
    known = {name: component.traits["axis"] for name, component in components("score").items()}
    return known | {each["name"]: each["axis"] for each in recorded if each["kind"] == "score"}


@cache
def _import_built_in() -> None:
    for name in BUILT_IN_MODULES:
        folders = getattr(import_module(name), "__path__", [])
        for inner in iter_modules(folders, f"{name}."):
            import_module(inner.name)
    # The order reaches results and messages, so it must not depend on what the caller had imported before.
    for kind, table in _TABLE.items():
        _TABLE[kind] = dict(sorted(table.items(), key=lambda entry: entry[1].module))


def _replaces(component: Component, earlier: Component) -> bool:
    """Tell whether a module was reloaded or a notebook's cell ran again, so that no name is taken twice."""
    if earlier.module != component.module:
        return False
    if earlier.spec is None:  # A notebook is not imported, and its cell may have renamed the function.
        is_notebook = not hasattr(sys.modules.get(component.module), "__file__")
        return is_notebook or _origin(earlier) == _origin(component)
    return earlier.spec is not component.spec


def _origin(component: Component) -> str:
    return f"{component.module}.{getattr(component.function, '__qualname__', component.name)}"
