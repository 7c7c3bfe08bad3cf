"""Sections of a config that components read, and add their own settings to."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields, make_dataclass
from functools import cache
from typing import Any, ClassVar, get_args

from hypexp import registry
from hypexp.config.values import allows_none, as_type
from hypexp.errors import UserError
from hypexp.registry.component import KINDS, REQUIRED, Component, Example

# What a model's or a loss's component may read of the top level. Any other name is a setting of its own.
TOP_LEVEL = ("c", "r", "seed")


@dataclass
class ComponentSettings:
    prefix: ClassVar[str]  # its name in the config
    kinds: ClassVar[tuple[str, ...]]
    top_level: ClassVar[tuple[str, ...]] = ()

    @classmethod
    def components(cls) -> list[Component]:
        return [component for kind in cls.kinds for component in registry.components(kind).values()]

    @classmethod
    def shared_defaults(cls) -> dict[str, Any]:
        return {item.name: item.default for item in fields(cls) if not item.metadata.get("own")}

    @classmethod
    def own_settings(cls) -> list[str]:
        """Return the names that the registered components add to this section."""
        shared = {*cls.top_level, *cls.shared_defaults()}
        return [
            *dict.fromkeys(
                name for component in cls.components() for name in component.settings if name not in shared
            )
        ]

    def complete_for(self, *chosen: Component) -> None:
        """Give the chosen components' settings their defaults, and check them against their annotations."""
        declared = self.shared_defaults()
        for component in chosen:
            for name, default in component.settings.items():
                if name in self.top_level:
                    _require_no_default(component, name, name, default)
                    continue
                key, value, hint = f"{self.prefix}.{name}", getattr(self, name, None), component.type_of(name)
                if declared.get(name) not in (None, default) and self.prefix == KINDS[component.kind].section:
                    _require_no_default(component, name, key, default)
                # Where two chosen components disagree on a default, each keeps its own.
                if value is None and all(each.settings.get(name, default) == default for each in chosen):
                    value = None if default is REQUIRED else default
                if value is not None:
                    value = as_type(key, value, hint)
                    setattr(self, name, list(value) if isinstance(value, tuple) else value)
                elif (default is REQUIRED and not allows_none(hint)) or _is_stray(component, name, declared):
                    raise UserError(_needs(component, key, hint))
            for name, derive in (component.traits.get("derived") or {}).items():
                if getattr(self, name, None) is None:
                    setattr(self, name, derive(self))


def with_own_settings(
    section: type[ComponentSettings], others: Iterable[str] = ()
) -> type[ComponentSettings]:
    """Return the section with a field, None at first, for each component's own setting."""
    base: type = section
    return _extended(base, (*dict.fromkeys([*section.own_settings(), *others]),))


@cache
def _extended(section: type, names: tuple[str, ...]) -> type[ComponentSettings]:
    own = [(name, Any, field(default=None, metadata={"own": True})) for name in names]
    return make_dataclass(section.__name__, own, bases=(section,))


def _is_stray(component: Component, name: str, declared: Mapping[str, Any]) -> bool:
    """Tell whether a parameter has neither a type nor a default, as a misspelt input would."""
    parameter = component.parameters[name]
    return name not in declared and parameter.default is parameter.annotation is REQUIRED


def _require_no_default(component: Component, name: str, key: str, default: Any) -> None:
    if default is not REQUIRED:
        raise UserError(
            f"{key} is hypexp's own setting, so {component} cannot give it a default. "
            f"Drop the default to read it, or rename the parameter {name}."
        )


def _needs(component: Component, key: str, hint: Any) -> str:
    kind = KINDS[component.kind]
    example = next((each.text for each in get_args(hint) if isinstance(each, Example)), "VALUE")
    misspelt = "" if component.built_in else f" Or did it mean one of the inputs: {', '.join(kind.inputs)}?"
    return f"{kind.key}={component.name} needs {key}={example}.{misspelt}"


def is_section(hint: Any) -> bool:
    return isinstance(hint, type) and issubclass(hint, ComponentSettings)
