"""Settings from plain values. Nothing is interpolated or instantiated, so a stranger's config is data."""

from collections.abc import Mapping
from dataclasses import asdict, fields, is_dataclass
from difflib import get_close_matches
from typing import Any, TypeVar, get_type_hints

from hypexp.config.sections import ComponentSettings, with_own_settings
from hypexp.config.values import absolute, as_type
from hypexp.errors import UserError
from hypexp.registry.table import components_may_be_missing, may_be_missing

__all__ = [
    "absolute",
    "as_texts",
    "changed",
    "field_types",
    "flatten",
    "from_plain",
    "from_saved",
    "nested",
    "unknown_setting",
]

T = TypeVar("T")


def from_plain(schema: type[T], values: object, prefix: str = "") -> T:
    """Fill and validate a dataclass. A missing key takes its default."""
    if not isinstance(values, Mapping):
        raise UserError(f"{prefix.rstrip('.') or 'A config'} must hold keys and values, not {values!r}.")
    if issubclass(schema, ComponentSettings):
        # Null is what a plugin that was loaded, but not chosen, leaves in a saved config.
        known = field_types(schema)
        others = [key for key in values if key not in known and (values[key] is None or may_be_missing())]
        schema = with_own_settings(schema, filter(str.isidentifier, map(str, others)))  # type: ignore[assignment]
    types, arguments = field_types(schema), {}
    sections: dict[str, Any] = {name: {} for name in types if is_dataclass(types[name])}
    for key, value in (sections | dict(values)).items():
        if key not in types:
            raise UserError(unknown_setting(f"{prefix}{key}", schema, prefix))
        if is_dataclass(types[key]):
            arguments[key] = from_plain(types[key], value, f"{prefix}{key}.")
        else:
            arguments[key] = as_type(f"{prefix}{key}", value, types[key])
    return schema(**arguments)


def from_saved(schema: type[T], values: object) -> T:
    """Return a saved run's settings, whether or not its plugins are loaded. It imports none."""
    with components_may_be_missing(isinstance(values, Mapping) and bool(values.get("plugins"))):
        return from_plain(schema, values)


def changed(config: Any, settings: Mapping[str, Any]) -> Any:
    """Return a valid config in which the settings with these dotted keys are replaced."""
    return from_plain(type(config), nested(flatten(asdict(config)) | dict(settings)))


def field_types(schema: Any) -> dict[str, Any]:
    hints = get_type_hints(schema, include_extras=True)
    return {item.name: hints[item.name] for item in fields(schema)}


def flatten(values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Return nested settings under the dotted keys that a user types."""
    flat: dict[str, Any] = {}
    for key, value in values.items():
        if isinstance(value, Mapping):
            flat |= flatten(value, f"{prefix}{key}.")
        else:
            flat[f"{prefix}{key}"] = value
    return flat


def nested(values: Mapping[str, Any]) -> dict[str, Any]:
    """Return settings with dotted keys nested in their sections."""
    sections: dict[str, Any] = {}
    for key, value in values.items():
        section, _, name = str(key).rpartition(".")
        target = sections.setdefault(section, {}) if section else sections
        target[name] = value
    return sections


def as_texts(typed: object) -> list[str]:
    """Return, as a list, a setting that takes one name or a list of them."""
    items = typed if isinstance(typed, list | tuple) else [typed]
    return [str(item) for item in items if item not in (None, "")]


def unknown_setting(key: str, schema: type, prefix: str = "") -> str:
    known = _keys(schema, prefix)
    leaf = key.rpartition(".")[2]
    similar = [name for name in known if name.rpartition(".")[2] == leaf] or get_close_matches(key, known, 1)
    remedy = f"Did you mean {' or '.join(similar)}?" if similar else "--help lists the settings."
    return f"There is no setting {key}. {remedy}"


def _keys(schema: type, prefix: str = "") -> list[str]:
    keys = []
    if issubclass(schema, ComponentSettings):
        schema = with_own_settings(schema)
    for name, hint in field_types(schema).items():
        keys.append(prefix + name)
        if isinstance(hint, type) and is_dataclass(hint):
            keys += _keys(hint, f"{prefix}{name}.")
    return keys
