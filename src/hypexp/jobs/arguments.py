"""Turns what a user types into what Hydra parses."""

import re
import shlex
from collections.abc import Sequence
from glob import glob
from pathlib import Path

from hypexp import registry
from hypexp.checks import require
from hypexp.config.compare import words_of
from hypexp.config.identity import is_location
from hypexp.config.job import ClassifierConfig
from hypexp.config.overrides import quoted
from hypexp.config.plain import absolute
from hypexp.console import log
from hypexp.errors import UserError
from hypexp.jobs.catalogue import COMMANDS
from hypexp.jobs.choices import choices_of, store_choices

MULTIRUN_FLAGS = ("-m", "--multirun")
_FLAGS_WITH_A_VALUE = ("-c", "--cfg", "-p", "--package", "-cd", "--config-dir", "-cn", "--config-name")
_PATH_LISTS = ("runs", "ood.path")
_PATHS = (
    "run",
    "images",
    "resume",
    "data_dir",
    "dataset.path",
    "dataset.root",
    "ood.root",
    "hierarchy.path",
    "taxonomy.path",
    "model.embed_run",
    "hydra.run.dir",
    "hydra.sweep.dir",
)
# These name a table's column or sheet, as its author spelt it.
_HEADINGS = re.compile(r"(dataset|ood|hierarchy|taxonomy)\.(image|label|split|group|child|parent|sheet)")


def for_hydra(words: Sequence[str], job_name: str, command: str) -> list[str]:
    """Hydra wants the overrides in one unbroken row, and quotes around a path that holds = ( , or é.

    It must also know the plugins' parts before it composes anything.
    """
    if issubclass(COMMANDS[command].schema, ClassifierConfig):
        registry.load_plugins([name for word in words for name in _plugins_in(word)])
    store_choices(command)
    sweeping = any(word in MULTIRUN_FLAGS for word in words)
    overrides, flags = [f"hydra.job.name={job_name}"], []
    for previous, word in zip(["", *words], words, strict=False):
        if word.startswith("-") or previous in _FLAGS_WITH_A_VALUE or previous in ("-i", "--info"):
            flags.append(word)
        elif "=" not in word and not word.startswith("~"):
            raise UserError(f"{word} is not a setting. Write settings as key=value, with no space around =.")
        else:
            _check_choice(word, command)
            overrides.append(_with_quoted_paths(word, sweeping, command))
    _check_folder(words, sweeping)
    return overrides + flags


def key_of(override: str) -> str:
    return override.partition("=")[0].lstrip("+~")


def _check_folder(words: Sequence[str], sweeping: bool) -> None:
    """Refuse a folder under the wrong key: a repeated command would start afresh, and not resume."""
    values = {key_of(word): word.partition("=")[2] for word in words}
    read, unread = ("hydra.sweep.dir", "hydra.run.dir") if sweeping else ("hydra.run.dir", "hydra.sweep.dir")
    if unread not in values or "hydra.mode" in values:
        return
    fact = f"{unread} has no effect {'with' if sweeping else 'without'} -m."
    require(read in values, f"{fact} In its place, write {shlex.quote(f'{read}={values[unread]}')}")
    log(f"{fact} The folder is {read}.")


def _plugins_in(override: str) -> list[str]:
    """Commas make a list, even in a sweep."""
    items = override.partition("=")[2].strip("[]'\"").split(",") if key_of(override) == "plugins" else []
    return [name for item in items if (name := item.strip(" '\"")) not in ("", "null")]


def _check_choice(override: str, command: str) -> None:
    """Hydra would merge a list of choices into one, and crash on one that reads as a number or a boolean."""
    key, _, value = override.partition("=")
    if key == "wandb" and not value.startswith("{"):
        raise UserError("wandb is a group of settings. To turn it off, pass wandb.mode=disabled.")
    if key not in COMMANDS[command].groups or override in ("experiment=null", "recipe=null"):
        return
    if value.startswith("["):
        raise UserError(f"A job takes one {key}. To run a job for each, add -m and leave out the brackets.")
    if re.fullmatch(r"null|true|false|[-\d.]*", value, re.IGNORECASE):
        raise UserError(f"{override} is unknown. Choose from: {', '.join(choices_of(key, command))}.")
    if key == "experiment" and value not in choices_of(key, command):
        for other in (name for name, each in COMMANDS.items() if key in each.groups):
            require(
                value not in choices_of(key, other), f"{override} belongs to another command: hypexp {other}."
            )


def _with_quoted_paths(override: str, sweeping: bool, command: str) -> str:
    key, _, value = override.partition("=")
    if key == "plugins":
        return f"plugins=[{','.join(map(quoted, _plugins_in(override)))}]"
    if key in ("models", "baseline") and "=" in value and value[0] not in "'\"":
        # An entry may hold settings of its own.
        listed = value[0] == "[" and value[-1] == "]"
        entries = [entry.strip() for entry in words_of(value[1:-1], ",")] if listed else [value]
        joined = ",".join(entry if entry[:1] in "'\"" else quoted(entry) for entry in entries)
        return f"{key}=[{joined}]" if listed else f"{key}={joined}"
    hydras_syntax = r"\\|\$\{|[,(]" if sweeping else r"\\|\$\{"
    is_heading = _HEADINGS.fullmatch(key) and not re.search(hydras_syntax, value)
    if (is_heading or key == "dataset.group_pattern") and value not in ("", "null") and value[0] not in "'\"":
        return f"{key}={quoted(value)}"
    if key == "dataset.classes" and re.fullmatch(r"\[[^]'\"]+]" if sweeping else "[^'\"]+,[^'\"]+", value):
        return f"{key}=[{','.join(quoted(name.strip()) for name in value.strip('[]').split(','))}]"
    is_path = key in (*_PATHS, *_PATH_LISTS) or (key == "init" and is_location(command, key))
    if not is_path or value in ("", "null"):
        return override
    if Path(absolute(value)).exists():
        return f"{key}={quoted(value)}"
    if value[0] in "'\"" or "${" in value or (value[0] == "[" and any(mark in value for mark in "'\"")):
        return override
    listed = value[0] == "[" and value[-1] == "]"
    if not (listed or sweeping or key in _PATH_LISTS):
        return f"{key}={quoted(value)}"
    items = [item.strip() for item in (value[1:-1] if listed else value).split(",")]
    paths = ",".join(
        path if path == "null" else quoted(path) for item in items if item for path in _expanded(item)
    )
    return f"{key}=[{paths}]" if listed or not sweeping else f"{key}={paths}"


def _expanded(pattern: str) -> list[str]:
    """The shell does not expand the star in run=SWEEP/*."""
    matches = glob(absolute(pattern)) if "*" in pattern else []  # noqa: PTH207
    return sorted(match for match in matches if Path(match).is_dir()) or [pattern]
