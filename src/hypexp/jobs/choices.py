"""What `dataset=`, `model=` and the other groups offer: the files in conf/, and every component."""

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
from hypexp.jobs.resolvers import register_resolvers


def store_choices(command: str) -> None:
    """Tell Hydra the command's settings, and an option for each component that has no file in conf/."""
    register_resolvers()
    store = ConfigStore.instance()
    store.store(f"{command}_schema", _schema_node(COMMANDS[command].schema))
    for group in COMMANDS[command].groups:
        for name, (base, settings) in _options_from_components(group).items():
            if name not in _files(group):
                node = OmegaConf.create({"defaults": [*base, "_self_"]})
                for key, value in settings.items():
                    OmegaConf.update(node, key, value)
                store.store(name, node, group, package="_global_", provider="hypexp")


def choices_of(group: str, command: str) -> list[str]:
    names = {*_files(group), *_options_from_components(group)}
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


def _options_from_components(group: str) -> dict[str, tuple[list[str], dict[str, Any]]]:
    """Return for each option the group's files that it starts from, and its settings."""
    if group == "model":
        return dict(
            _model(component) for kind in ("head", "network") for component in _offered_as_models(kind)
        )
    if group == "dataset":
        return {name: (["folder"], _dataset_settings(name)) for name in training_sets()}
    if group == "loss":
        losses = registry.components("loss").items()
        return {name: ([], {"loss.name": name, **(loss.traits["recipe"] or {})}) for name, loss in losses}
    if group not in ("attack", "adversarial"):
        return {}
    names = {"attack": AttackSettings.choices(), "adversarial": AdversarialSettings.choices()}
    return {name: ([], {f"{group}.name": name}) for name in names[group]}


def _dataset_settings(name: str) -> dict[str, Any]:
    recipe = registry.components("dataset")[name].traits["recipe"] or {}
    settings = {"dataset.name": name, **recipe}
    if "optimizer" in recipe or "lr" in recipe:
        # With airbench, the rest of the fast recipe would come too, and would not suit that rate.
        settings.setdefault("backbone", "resnet20")
    return settings


def _offered_as_models(kind: str) -> list[registry.Component]:
    """Return those that model= offers: every plugin's, and the built-in ones with a recipe."""
    return [
        component
        for component in registry.components(kind).values()
        if component.traits["recipe"] or not component.built_in
    ]


def _model(component: registry.Component) -> tuple[str, tuple[list[str], dict[str, Any]]]:
    settings = {
        "model.name": component.name,
        f"model.{component.kind}": component.name,
        **(component.traits["recipe"] or {}),
    }
    return settings["model.name"], ([], settings)


def _files(group: str) -> list[str]:
    return [path.stem for path in (CONF / group).glob("*.yaml")]


def _keys_set_by(experiment: str) -> set[str]:
    content = (CONF / "experiment" / f"{experiment}.yaml").read_bytes()
    settings = yaml.load(content, getattr(yaml, "CSafeLoader", yaml.SafeLoader))
    entries = [*settings.pop("defaults", []), settings]
    return {key.rpartition("/")[2] for entry in entries if isinstance(entry, dict) for key in entry}


def _schema_node(schema: type) -> DictConfig:
    """Return the declared defaults. OmegaConf would take a section's from a filled-in instance."""
    node = OmegaConf.structured(schema)
    for name, section in field_types(schema).items():
        if hasattr(section, "__dataclass_fields__"):
            node[name] = _schema_node(section)
            with open_dict(node[name]):
                for own in section.own_settings() if is_section(section) else ():
                    node[name][own] = None
    return node
