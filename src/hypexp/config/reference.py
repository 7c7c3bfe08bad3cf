"""Every setting of a command, with its default and its explanation, for the help and the manual."""

from dataclasses import MISSING, fields, is_dataclass
from typing import Any, NamedTuple

from hypexp.config.plain import field_types
from hypexp.config.sections import ComponentSettings
from hypexp.registry.component import REQUIRED, Component


class Setting(NamedTuple):
    default: Any  # before any recipe
    text: str


def describe_settings(schema: Any, prefix: str = "") -> dict[str, Setting]:
    """Return the settings by their dotted keys.

    One that several components declare is described by the first that explains it.
    """
    settings: dict[str, Setting] = {}
    types = field_types(schema)
    for item in sorted(fields(schema), key=lambda item: bool(item.kw_only)):  # A table's options come last.
        if is_dataclass(types[item.name]):
            settings |= describe_settings(types[item.name], f"{prefix}{item.name}.")
        else:
            default = item.default if item.default_factory is MISSING else item.default_factory()
            settings[prefix + item.name] = Setting(default, item.metadata.get("text", ""))
    if not issubclass(schema, ComponentSettings):
        return settings
    for name in schema.own_settings():
        declared = [_declared_by(each, name) for each in schema.components() if name in each.settings]
        settings[prefix + name] = next((each for each in declared if each.text), declared[0])
    return settings


def _declared_by(component: Component, name: str) -> Setting:
    default, hint = component.settings[name], component.type_of(name)
    texts = [each for each in getattr(hint, "__metadata__", ()) if isinstance(each, str)]
    return Setting(None if default is REQUIRED else default, " ".join(texts))


def as_typed(value: object) -> str:
    """Return a value as a user would type it, without quotes."""
    if isinstance(value, list | tuple):
        return f"[{','.join(map(as_typed, value))}]"
    if isinstance(value, float):
        return f"{value:g}"
    if isinstance(value, bool):
        return str(value).lower()
    return "null" if value is None else str(value)
