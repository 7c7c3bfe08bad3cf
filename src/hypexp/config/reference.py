"""Every setting of a command, with its default and its explanation, for the help and the manual."""

from dataclasses import MISSING, fields, is_dataclass
from typing import Any, NamedTuple, get_args

from hypexp.config.plain import field_types
from hypexp.config.sections import is_section
from hypexp.registry.component import REQUIRED


class Setting(NamedTuple):
    default: Any  # before any recipe
    text: str


def describe_settings(schema: type, prefix: str = "") -> dict[str, Setting]:
    """Return the settings by their dotted keys. One that components declare is described by the first."""
    settings: dict[str, Setting] = {}
    for item, hint in zip(fields(schema), field_types(schema).values(), strict=True):
        if isinstance(hint, type) and is_dataclass(hint):
            settings |= describe_settings(hint, f"{prefix}{item.name}.")
        else:
            default = item.default if item.default_factory is MISSING else item.default_factory()
            settings[prefix + item.name] = Setting(default, item.metadata.get("text", ""))
    for component in schema.components() if is_section(schema) else ():  # type: ignore[attr-defined]
        for name, default in component.settings.items():
            if name not in schema.top_level and prefix + name not in settings:  # type: ignore[attr-defined]
                texts = [each for each in get_args(component.type_of(name))[1:] if isinstance(each, str)]
                settings[prefix + name] = Setting(None if default is REQUIRED else default, " ".join(texts))
    return settings


def as_typed(value: object) -> str:
    """Return a value as a user would type it, without quotes."""
    if isinstance(value, list | tuple):
        return f"[{','.join(map(as_typed, value))}]"
    if isinstance(value, float):
        return f"{value:g}"
    if isinstance(value, bool):
        return str(value).lower()
    return "null" if value is None else str(value)
