"""What `dataset=`, `model=` and the other groups offer: the files in conf/, and every registered part."""

from typing import Any

import yaml
from hydra.core.config_store import ConfigStore
from omegaconf import DictConfig, OmegaConf, open_dict

from hypexp import registry
from hypexp.config.attack import AdversarialSettings, AttackSettings
from hypexp.config.data import training_sets
from hypexp.config.plain import field_types
from hypexp.config.sections import is_section
from hypexp.jobs.catalogue import COMMANDS, CONF


def store_choices(command: str) -> None:
    """Tell Hydra the command's settings, and an option for each part that has no file in conf/."""
    store = ConfigStore.instance()
    store.store(f"{command}_schema", _schema_node(COMMANDS[command].schema))
    for group in COMMANDS[command].groups:
        for name, (base, settings) in _options_from_parts(group).items():
            if name not in _files(group):
                node = OmegaConf.create({"defaults": [*base, "_self_"]})
                for key, value in settings.items():
                    OmegaConf.update(node, key, value)
                store.store(name, node, group, package="_global_", provider="hypexp")


def choices_of(group: str, command: str) -> list[str]:
    names = {*_files(group), *_options_from_parts(group)}
    if group == "recipe":  # The others are chosen by the data set and the model together.
        names = {name for name in names if "_" not in name}
    if group == "experiment":
        known = {
            *COMMANDS[command].groups,
            *field_types(COMMANDS[command].schema),
            "hydra",
            "paper",
        }
        names = {name for name in names if _keys_set_by(name) <= known}
    return sorted(names)


def _options_from_parts(group: str) -> dict[str, tuple[list[str], dict[str, Any]]]:
    """For each option, the group's files that it starts from, and its settings by their dotted keys."""
    if group == "model":
        return dict(_model(part) for kind in ("head", "network") for part in _offered_as_models(kind))
    if group == "dataset":
        recipes = {name: registry.components(group)[name].traits["recipe"] or {} for name in training_sets()}
        return {name: (["folder"], {"dataset.name": name, **recipe}) for name, recipe in recipes.items()}
    names = {"attack": AttackSettings.choices, "adversarial": AdversarialSettings.choices}
    names["loss"] = lambda: [*registry.components("loss")]
    return {name: ([], {f"{group}.name": name}) for name in names.get(group, list)()}


def _offered_as_models(kind: str) -> list[registry.Component]:
    """Ours are mixed into models by conf/model/, unless they bring a recipe."""
    return [part for part in registry.components(kind).values() if part.traits["recipe"] or not part.built_in]


def _model(part: registry.Component) -> tuple[str, tuple[list[str], dict[str, Any]]]:
    settings = {"model.name": part.name, f"model.{part.kind}": part.name, **(part.traits["recipe"] or {})}
    return settings["model.name"], ([], settings)


def _files(group: str) -> list[str]:
    return [path.stem for path in (CONF / group).glob("*.yaml")]


def _keys_set_by(experiment: str) -> set[str]:
    content = (CONF / "experiment" / f"{experiment}.yaml").read_bytes()
    settings = yaml.load(content, getattr(yaml, "CSafeLoader", yaml.SafeLoader))
    entries = [*settings.pop("defaults", []), settings]
    return {key.rpartition("/")[2] for entry in entries if isinstance(entry, dict) for key in entry}


def _schema_node(schema: type) -> DictConfig:
    """The declared defaults. OmegaConf would take a section's from an instance, already filled in."""
    node = OmegaConf.structured(schema)
    for name, section in field_types(schema).items():
        if hasattr(section, "__dataclass_fields__"):
            node[name] = _schema_node(section)
            with open_dict(node[name]):
                for own in section.own_settings() if is_section(section) else ():
                    node[name][own] = None
    return node
