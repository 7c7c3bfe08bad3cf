"""Which parts a config chooses, and which of its settings nothing reads.

Everything here takes plain values, nested or flat. They may be invalid, old, or name an unloaded plugin.
"""

import hashlib
import inspect
import shlex
from collections.abc import Collection, Iterator, Mapping
from dataclasses import fields
from pathlib import Path
from typing import Any, NamedTuple

from hypexp import registry
from hypexp.config.attack import AdversarialSettings, AttackSettings
from hypexp.config.data import DatasetSettings, reader_of
from hypexp.config.model import LossSettings, ModelSettings
from hypexp.config.ood import OTHER_CLASSES, OodSettings
from hypexp.config.plain import as_texts, flatten
from hypexp.errors import UserError
from hypexp.registry.component import KINDS, MODEL_KINDS, REQUIRED
from hypexp.registry.table import Recorded

Values = Mapping[str, Any]
_SECTIONS = (ModelSettings, DatasetSettings, LossSettings, AttackSettings, AdversarialSettings, OodSettings)
_SWITCHES = ("attack", "adversarial", "ood", "taxonomy")


class Choice(NamedTuple):
    section: str
    kind: str
    name: str
    reads: Collection[str] | None  # its parameters; None if neither the registry nor the record knows it

    def takes(self, name: str) -> bool:
        return self.reads is None or name in self.reads


def chosen_components(config: Values, recorded: Recorded = ()) -> list[Choice]:
    flat, reads = flatten(config), {(each["kind"], each["name"]): each["reads"] for each in recorded}

    def choose(section: str, kind: str, typed: object) -> list[Choice]:
        found = {name: registry.find(kind, name) for name in as_texts(typed) if name != "none"}
        return [
            Choice(section, kind, name, reads.get((kind, name), part and part.parameters))
            for name, part in found.items()
        ]

    chosen = choose("model", "network", flat.get("model.network"))
    for kind, key in (("backbone", "backbone"), ("head", "model.head")):
        if chosen and chosen[0].takes(kind):
            chosen += choose("model", kind, flat.get(key))
    chosen += choose("dataset", "dataset", flat.get("dataset.name"))
    chosen += choose("dataset", "augmentation", flat.get("dataset.augment"))
    chosen += choose("loss", "loss", flat.get("loss.name"))
    for section in ("attack", "adversarial"):
        chosen += choose(section, "attack", flat.get(f"{section}.name"))
    if flat.get("test", True):
        chosen += choose("metric", "metric", [*registry.titles("metric", recorded)])
    if flat.get("ood.name", "none") != "none":
        scores = [*registry.titles("score", recorded)]
        chosen += choose("ood", "score", flat.get("ood.scores") or scores)
        sets = [name for name in as_texts(flat.get("ood.sets")) if name != OTHER_CLASSES]
        chosen += choose("ood.sets", "dataset", sets)
        readers = (reader_of(Path(path)) for path in as_texts(flat.get("ood.path")))
        chosen += choose("ood", "dataset", [part.name for part in readers if part])
    return chosen


def unused_settings(config: Values, recorded: Recorded = ()) -> dict[str, str]:
    """The keys that change no result, each with a reason that can follow "since"."""
    flat, chosen = flatten(config), chosen_components(config, recorded)
    idle = dict(_unread(flat, chosen)) | dict(_beside_the_model(flat, chosen)) | switched_off(flat)
    return {key: reason for key, reason in idle.items() if reason and key in flat}


def switched_off(flat: Values) -> dict[str, str]:
    """The settings of whatever the job does not do at all."""
    idle: dict[str, str] = {}
    for section in (section for section in _SWITCHES if flat.get(f"{section}.name") == "none"):
        keys = [key for key in flat if key.startswith(f"{section}.") and key != f"{section}.name"]
        idle |= dict.fromkeys([*keys, *["eps"] * (section == "attack")], f"{section}=none")
    if not flat.get("init"):
        idle["new_head"] = "there is no init=RUN"
    for switch, on, keys in (
        ("schedule", ("step",), ["milestones", "decay"]),
        ("optimizer", ("sgd",), ["momentum", "nesterov"]),
        ("taxonomy.name", ("none", "file", "wordnet"), ["taxonomy.path"]),
        ("taxonomy.name", ("none", "cifar100"), ["taxonomy.superclasses"]),
        ("geometry", ("clipped",), ["r"]),
        ("geometry", ("clipped", "poincare", "lorentz"), ["c"]),
    ):
        if switch in flat and flat[switch] not in on:
            idle |= dict.fromkeys(keys, f"{switch.removesuffix('.name')}={flat[switch]}")
    return idle


def component_defaults(config: Values) -> dict[str, Any]:
    """The chosen parts' defaults, which stand for the keys that an older config lacks."""
    return {
        f"{choice.section}.{name}": list(default) if isinstance(default, tuple) else default
        for choice in chosen_components(config)
        if (part := registry.find(choice.kind, choice.name)) and choice.section == KINDS[part.kind].section
        for name, default in part.settings.items()
        if default is not REQUIRED
    }


def plugin_components(config: Values) -> list[dict[str, Any]]:
    """What run.json keeps of the chosen parts that are not built in, so that a report needs no plugin."""
    found = {
        (each.kind, each.name): registry.find(each.kind, each.name) for each in chosen_components(config)
    }
    return [
        {"kind": kind, "name": name, "title": part.title, "axis": part.traits.get("axis")}
        | {"module": part.module, "reads": [*part.parameters], "digest": _source_digest(part)}
        | {"code": part.code}
        | (dict(part.traits) if kind == "metric" else {})
        for (kind, name), part in found.items()
        if part and not part.built_in
    ]


def model_plugins(config: Values) -> list[str]:
    """Name the parts of the model that come from plugins."""
    return [
        f"the {part['kind']} {part['name']}"
        for part in plugin_components(config)
        if part["kind"] in MODEL_KINDS
    ]


def require_loaded(config: Values, *kinds: str, recorded: Recorded = ()) -> None:
    """Name the plugins that a saved run needs for parts of those kinds, or for all. Never import them."""
    plugins = as_texts(config.get("plugins"))
    for choice in chosen_components(config, recorded):
        needed = not kinds or (choice.kind in kinds and choice.section == KINDS[choice.kind].section)
        if plugins and needed and not registry.find(choice.kind, choice.name):
            raise UserError(
                f"This run needs the {choice.kind} {choice.name} from a plugin, and a run imports none. "
                f"If you trust that code, pass {shlex.quote('plugins=' + ','.join(plugins))}"
            )


def _unread(flat: Values, chosen: list[Choice]) -> Iterator[tuple[str, str]]:
    """Parts' own settings, and those that only parts share, which no chosen part has a parameter for."""
    for section in _SECTIONS:
        readers = [choice for choice in chosen if choice.section == section.prefix]
        always_read = {item.name for item in fields(section) if not item.metadata.get("for_components")}
        reason = f"it is not read by {' or '.join(_typed(choice) for choice in readers)}"
        for key in flat if readers else ():
            prefix, _, name = key.partition(".")
            read = name in always_read or any(choice.takes(name) for choice in readers)
            if prefix == section.prefix and not read:
                yield key, reason
    for choice in chosen:
        part = registry.find(choice.kind, choice.name)
        if part and part.traits.get("deterministic"):
            yield f"{choice.section}.restarts", f"{_typed(choice)} is not random"
    if flat.get("attack.audit") is False and flat.get("attack.worst_case") is False:
        reason = "attack.audit=false and attack.worst_case=false"
        yield from ((key, reason) for key in flat if key.startswith("attack.audit_"))


def _beside_the_model(flat: Values, chosen: list[Choice]) -> Iterator[tuple[str, str]]:
    """What hypexp itself reads on behalf of a part that asks for a backbone, a head or the curvature.

    An empty reason means that the setting is read after all.
    """
    model = [choice for choice in chosen if choice.section in ("model", "loss")]
    if not model or model[0].kind != "network":
        return
    network = _typed(model[0])
    if model[0].takes("backbone"):
        yield from (("model.embedding_dim", ""), ("model.freeze", ""))
        if flat.get("model.freeze"):
            yield "backbone_lr_factor", "the backbone is frozen"
    else:
        yield "backbone", f"{network} is a whole network and takes no backbone"
    if not model[0].takes("head"):
        for key in ("model.head", "model.clip", "model.riemannian_gradient"):
            yield key, f"{network} ends in its own layer, to which a head's settings do not apply"
    if not (model[0].takes("head") and flat.get("model.clip")) and not any(each.takes("r") for each in model):
        yield "r", "the model clips no features"
    if not any(each.takes("taxonomy") for each in model):
        yield "taxonomy.shuffle", "neither the model nor the loss uses the tree"
    if any(each.takes("curvature") for each in model):
        yield "model.learn_c", ""
    elif not any(each.takes("c") for each in model):
        for key in ("c", "model.learn_c", "model.riemannian_gradient"):
            yield key, "the model has no hyperbolic head"


def _typed(choice: Choice) -> str:
    return f"{choice.section if choice.kind == 'attack' else KINDS[choice.kind].key}={choice.name}"


def _source_digest(part: registry.Component) -> str:
    file = getattr(inspect.getmodule(part.function), "__file__", None)
    return hashlib.sha256(Path(file).read_bytes()).hexdigest()[:16] if file else ""
