"""The first column of each table that is headed "Setting and default"."""

import re
from dataclasses import MISSING, fields, is_dataclass
from typing import Any

from hypexp import registry
from hypexp.config.plain import field_types
from hypexp.config.sections import is_section
from hypexp.jobs.catalogue import COMMANDS
from hypexp.registry.component import REQUIRED

# A comment above a table names its command, if that is not train.
TABLE = re.compile(r"(?:<!-- defaults:(\w+) -->\n)?\| Setting and default \|.*\n(?:\|.*\n)+")


def declared_defaults(schema: type, prefix: str = "") -> dict[str, Any]:
    """Before any recipe. A setting that belongs to parts has the default of the first that reads it."""
    defaults: dict[str, Any] = {}
    for item, hint in zip(fields(schema), field_types(schema).values(), strict=True):
        if isinstance(hint, type) and is_dataclass(hint):
            defaults |= declared_defaults(hint, f"{prefix}{item.name}.")
        else:
            factory = item.default_factory
            defaults[prefix + item.name] = item.default if factory is MISSING else factory()
    for kind in schema.kinds if is_section(schema) else ():
        for part in registry.components(kind).values():
            for name, default in part.settings.items():
                if default is not REQUIRED and defaults.get(prefix + name) is None:
                    defaults[prefix + name] = default
    return defaults


def as_typed(value: object) -> str:
    if isinstance(value, list | tuple):
        return f"[{','.join(map(as_typed, value))}]"
    if isinstance(value, float):
        return f"{value:g}"
    return "null" if value is None else str(value).lower() if isinstance(value, bool) else str(value)


def with_defaults(page: str) -> str:
    """`key=anything` gets the default. A bare `key`, whose default depends on more, only has to exist."""

    def table(found: re.Match[str]) -> str:
        defaults = declared_defaults(COMMANDS[found[1] or "train"].schema)

        def setting(span: re.Match[str]) -> str:
            default = defaults[span[1]]
            return f"`{span[1]}={as_typed(default)}`" if span[2] else span[0]

        return re.sub(
            r"(?m)^\|[^|]*", lambda cell: re.sub(r"`([^`=]+)(=[^`]*)?`", setting, cell[0]), found[0]
        )

    return TABLE.sub(table, page)
