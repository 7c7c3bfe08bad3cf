"""Which components a config chooses, and which of its settings have no effect.

Everything here takes plain values, nested or flat. They may be invalid, or name a plugin that is not loaded.
"""

import hashlib
import inspect
import shlex
from collections.abc import Iterator
from dataclasses import Field, fields, is_dataclass
from functools import cache
from pathlib import Path
from typing import Any

from hypexp import registry
from hypexp.config.conditions import Choice, Choices, Values, unless_taken
from hypexp.config.data import reader_of
from hypexp.config.embed import EmbedConfig
from hypexp.config.ood import OTHER_CLASSES
from hypexp.config.plain import as_texts, field_types, flatten
from hypexp.config.train import TrainConfig
from hypexp.errors import UserError
from hypexp.registry.component import KINDS, MODEL_KINDS, Component
from hypexp.registry.table import Recorded


def chosen_components(config: Values, recorded: Recorded = ()) -> list[Choice]:
    """Return the components that a job uses. `recorded` describes those of plugins that are not loaded."""
    flat = flatten(config)
    recorded_reads = {(each["kind"], each["name"]): each["reads"] for each in recorded}
    chosen: list[Choice] = []

    def choose(section: str, kind: str, typed: object) -> None:
        for name in dict.fromkeys(as_texts(typed)):
            if name != "none":
                component = registry.find(kind, name)
                reads = recorded_reads.get((kind, name), component.parameters if component else None)
                chosen.append(Choice(section, kind, name, reads))

    choose("model", "network", flat.get("model.network"))
    for kind in ("backbone", "head"):
        if chosen and chosen[0].takes(kind):
            choose("model", kind, flat.get(KINDS[kind].key))
    apart = [
        reader_of(Path(path)) for key in ("val_path", "test_path") if (path := flat.get(f"dataset.{key}"))
    ]
    choose(
        "dataset", "dataset", [*as_texts(flat.get("dataset.name")), *(each.name for each in apart if each)]
    )
    choose("dataset", "augmentation", flat.get("dataset.augment"))
    choose("loss", "loss", flat.get("loss.name"))
    for section in ("attack", "adversarial"):
        choose(section, "attack", flat.get(f"{section}.name"))
    if flat.get("test", True):
        choose("metric", "metric", list(registry.titles("metric", recorded)))
    if flat.get("ood.name", "none") != "none":
        choose("ood", "score", flat.get("ood.scores") or list(registry.titles("score", recorded)))
        sets = [name for name in as_texts(flat.get("ood.sets")) if name != OTHER_CLASSES]
        choose("ood.sets", "dataset", sets)
        readers = [reader_of(Path(path)) for path in as_texts(flat.get("ood.path"))]
        choose("ood", "dataset", [reader.name for reader in readers if reader])
    return chosen


def unused_settings(config: Values, recorded: Recorded = ()) -> dict[str, str]:
    """Return the keys that change no result, each with a reason that can follow "since"."""
    choices = Choices(flatten(config), chosen_components(config, recorded))
    declared = _declared_settings()
    unused = {}
    for key in choices.values:
        conditions = [item.metadata.get("unused") for item in declared.get(key, [])]
        if key not in declared and "." in key:  # It is a component's own setting.
            conditions = [unless_taken]
        for condition in conditions:
            if condition and (reason := condition(key, choices)):
                unused[key] = reason
    return unused | switched_off(choices.values)


def switched_off(flat: Values) -> dict[str, str]:
    """Return the keys that adjust something that the job does not do at all, each with its reason."""
    declared = _declared_settings()
    off = {}
    for key in flat:
        for item in declared.get(key, []):
            if (switch := item.metadata.get("switch")) and (reason := switch(flat)):
                off[key] = reason
        # A section whose name is none by default is optional, and that name switches all of it off.
        section = key.partition(".")[0]
        name = f"{section}.name"
        is_optional = any(item.default == "none" for item in declared.get(name, []))
        if is_optional and flat.get(name) == "none" and key != name:
            off[key] = f"{section}=none"
    return off


def plugin_components(config: Values) -> list[dict[str, Any]]:
    """Describe the chosen components of plugins for run.json, so that a report needs no plugin."""
    records = []
    for kind, name in dict.fromkeys((each.kind, each.name) for each in chosen_components(config)):
        component = registry.find(kind, name)
        if component is None or component.built_in:
            continue
        record = {
            "kind": kind,
            "name": name,
            "title": component.title,
            "axis": component.traits.get("axis"),
            "module": component.module,
            "reads": list(component.parameters),
            "digest": _file_digest(component),
            "code": component.code,
        }
        if kind == "metric":
            record.update(component.traits)
        records.append(record)
    return records


def model_plugins(config: Values) -> list[str]:
    """Name the components of the model that come from plugins."""
    plugins = [each for each in plugin_components(config) if each["kind"] in MODEL_KINDS]
    return [f"the {each['kind']} {each['name']}" for each in plugins]


def require_loaded(config: Values, *kinds: str, recorded: Recorded = ()) -> None:
    """Refuse a saved run that lacks a plugin's component of those kinds, or of any. It imports nothing."""
    plugins = as_texts(config.get("plugins"))
    for choice in chosen_components(config, recorded):
        needed = not kinds or (choice.kind in kinds and choice.section == KINDS[choice.kind].section)
        if plugins and needed and not registry.find(choice.kind, choice.name):
            raise UserError(
                f"This run needs the {choice.kind} {choice.name} from a plugin, and a run imports none. "
                f"If you trust that code, pass {shlex.quote('plugins=' + ','.join(plugins))}"
            )


@cache
def _declared_settings() -> dict[str, list[Field[Any]]]:
    """Return the declarations of each dotted key. The other commands share these two commands' sections."""
    declared: dict[str, list[Field[Any]]] = {}
    for key, item in (*_fields_of(TrainConfig), *_fields_of(EmbedConfig)):
        declared.setdefault(key, []).append(item)
    return declared


def _fields_of(schema: Any, prefix: str = "") -> Iterator[tuple[str, Field[Any]]]:
    types = field_types(schema)
    for item in fields(schema):
        if is_dataclass(types[item.name]):
            yield from _fields_of(types[item.name], f"{prefix}{item.name}.")
        else:
            yield prefix + item.name, item


def _file_digest(component: Component) -> str:
    file = getattr(inspect.getmodule(component.function), "__file__", None)
    return hashlib.sha256(Path(file).read_bytes()).hexdigest()[:16] if file else ""
