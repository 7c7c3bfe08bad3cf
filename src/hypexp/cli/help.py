"""A command's help, and Hydra's own ways to show a config."""

import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

from hydra._internal.utils import get_args_parser
from hydra.types import RunMode
from omegaconf import OmegaConf

from hypexp import registry
from hypexp.config.plain import flatten
from hypexp.config.reference import Setting, as_typed, describe_settings
from hypexp.jobs.catalogue import COMMANDS, GROUPS
from hypexp.jobs.choices import choices_of
from hypexp.jobs.hydra_session import hydra_session
from hypexp.jobs.launch import Launch

ALL = "--help-all"
_FLAGS = {"-h", "--help", ALL, "--hydra-help", "-c", "--cfg", "-i", "--info"}
WIDTH, COLUMN = 110, 30


def asks_for_help(words: Sequence[str]) -> bool:
    return any(word.partition("=")[0] in _FLAGS for word in words)


def show_help(command: str, words: Sequence[str]) -> None:
    """Print what the flag among the words asks for. The other words change the values that are shown."""
    launch = Launch(command, tuple("--help" if word == ALL else word for word in words), command)
    with hydra_session(launch) as (hydra, arguments):
        name, overrides = arguments.config_name or command, arguments.overrides
        if arguments.help:
            composed = hydra.compose_config(name, overrides, RunMode.RUN)
            settings = OmegaConf.masked_copy(composed, [str(key) for key in composed if key != "hydra"])
            values = flatten(OmegaConf.to_container(settings, resolve=True))  # type: ignore[arg-type]
            chosen = dict(composed.hydra.runtime.choices)
            print(_help(command, values | chosen, everything=ALL in words))
        elif arguments.hydra_help:
            hydra.hydra_help(name, get_args_parser(), arguments)
        elif arguments.cfg:
            # A recipe's values may depend on other settings.
            resolve = arguments.resolve or arguments.cfg == "job"
            hydra.show_cfg(name, overrides, arguments.cfg, arguments.package, resolve)
        else:
            hydra.show_info(arguments.info, name, overrides)


def _help(name: str, values: Mapping[str, Any], everything: bool) -> str:
    command = COMMANDS[name]
    settings = describe_settings(command.schema)
    settings |= {group: Setting(None, GROUPS[group]) for group in command.groups}
    lines = [f"usage: hypexp {name} [-m] [setting=value ...]", "", command.summary, "", "Examples:"]
    lines += [f"  hypexp {name} {example}" for example in command.examples]
    lines += ["", "Settings:"]
    for key in (
        dict.fromkeys([*command.settings, *command.groups, *settings]) if everything else command.settings
    ):
        default, text = settings[key]
        value = default if values.get(key) in (None, "") else values[key]
        typed = key if value in (None, "") else f"{key}={as_typed(value)}"
        if choices := _choices(name, key):
            text = f"{text} Choose from {', '.join(choices)}."
        lines += _entry(typed, text)
    if not everything:
        lines += [
            "",
            f"{ALL} explains every setting. -m runs a job for each value in a list such as seed=0,1,2.",
        ]
    return "\n".join(lines)


def _choices(command: str, key: str) -> list[str]:
    if key in COMMANDS[command].groups:
        return choices_of(key, command)
    kinds = [kind for kind, about in registry.KINDS.items() if about.key == key]
    return [name for kind in kinds for name in registry.components(kind)]


def _entry(typed: str, text: str) -> list[str]:
    """Lay out a setting and its explanation in two columns."""
    first, indent = f"  {typed} ".ljust(COLUMN), " " * COLUMN
    return textwrap.wrap(
        text, WIDTH, initial_indent=first, subsequent_indent=indent, break_on_hyphens=False
    ) or [first]
