"""The registered parts."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from typing import Any

from hypexp.errors import UserError
from hypexp.registry.code import code_digest
from hypexp.registry.component import KINDS, Component
from hypexp.registry.declarations import declare_built_in_components

# What run.json says of a run's plugin parts, for readers that do not load them.
Recorded = Sequence[Mapping[str, Any]]

_TABLE: dict[str, dict[str, Component]] = {}
_MAY_BE_MISSING = ContextVar("may_be_missing", default=False)


def components(kind: str) -> dict[str, Component]:
    """Built-in parts in the order of their files, then plugins' in the order of their imports."""
    if not _TABLE:
        _TABLE.update({each: {} for each in KINDS})
        declare_built_in_components()
    return _TABLE[kind]


def add(part: Component) -> None:
    family = part.traits.get("matches")
    earlier = components(part.kind).get(part.name) if family or part.built_in else find(part.kind, part.name)
    if not (family or re.fullmatch(r"(?!(none|null|true|false)$)[A-Za-z_][\w.-]*", part.name)):
        raise UserError(f"{part.name!r} cannot be typed as a name. Choose one like my_{part.kind}.")
    if earlier and not _is_imported_again(earlier, part):
        raise UserError(
            f"The {part.kind} name {part.name} is taken twice: by {_origin(earlier)} and by {_origin(part)}. "
            "Rename one."
        )
    if not part.built_in and part.kind != "dataset":  # A data set is known by its images.
        part = replace(part, code=code_digest(part))
    components(part.kind)[part.name] = part


def find(kind: str, name: str) -> Component | None:
    """The part of that name or, failing that, the family that it belongs to, as resnet20 does."""
    families = (part for part in components(kind).values() if part.traits.get("matches"))
    exact = components(kind).get(name)
    if exact and not exact.traits.get("matches"):
        return exact
    return next((part for part in families if part.traits["matches"](name)), None)


def get(kind: str, name: str, key: str | None = None, choices: Iterable[str] | None = None) -> Component:
    """The part, or a refusal that lists the choices. `key` is the setting, if not the kind's usual one."""
    part, offered = find(kind, name), list(components(kind) if choices is None else choices)
    if part and part.name in offered:
        return part
    if part is None and _MAY_BE_MISSING.get():
        return Component(kind, name, name, lambda: None, missing=True)
    raise UserError(
        f"{key or KINDS[kind].key}={name} is unknown. Choose from: {', '.join(offered)}.\n"
        "For one of your own, add plugins=MODULE."
    )


@contextmanager
def components_may_be_missing(allowed: bool) -> Iterator[None]:
    """A saved run's settings are complete, so they can be read without the plugins that it used."""
    token = _MAY_BE_MISSING.set(allowed)
    try:
        yield
    finally:
        _MAY_BE_MISSING.reset(token)


def may_be_missing() -> bool:
    return _MAY_BE_MISSING.get()


def titles(kind: str, recorded: Recorded = ()) -> dict[str, str]:
    known = {name: part.title for name, part in components(kind).items()}
    return known | {each["name"]: each["title"] for each in recorded if each["kind"] == kind}


def axis_labels(recorded: Recorded = ()) -> dict[str, str]:
    """What stands under each score's histogram."""
    known = {name: part.traits["axis"] for name, part in components("score").items()}
    return known | {each["name"]: each["axis"] for each in recorded if each["kind"] == "score"}


def _is_imported_again(earlier: Component, part: Component) -> bool:
    """A declared part's module is loaded at last, a module is reloaded, or a notebook's cell runs again."""
    return _origin(earlier) == _origin(part) and (earlier.spec is None or earlier.spec is not part.spec)


def _origin(part: Component) -> str:
    return f"{part.module}.{getattr(part.function, '__qualname__', part.name)}"
