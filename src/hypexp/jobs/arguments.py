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
_QUOTES = "'\""
_PATH_LISTS = ("runs", "ood.path")
_PATHS = (
    "run",
    "images",
    "resume",
    "data_dir",
    "dataset.path",
    "dataset.val_path",
    "dataset.test_path",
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
    """Load the plugins that the words name, and return the words as Hydra can parse them.

    Hydra wants the overrides in one unbroken row, and quotes around a path that holds = ( , or é.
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
            overrides.append(_with_quotes(word, sweeping, command))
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
    """Return the modules that a plugins= word names. Its commas make a list, even in a sweep."""
    items = override.partition("=")[2].strip("[]'\"").split(",") if key_of(override) == "plugins" else []
    return [name for item in items if (name := item.strip(" '\"")) not in ("", "null")]


def _check_choice(override: str, command: str) -> None:
    """Refuse a list of choices, which Hydra would merge, and a number or a boolean, on which it crashes."""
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


def _with_quotes(override: str, sweeping: bool, command: str) -> str:
    """Quote the values that are the user's own text: paths, headings, class names and lists of models."""
    key, _, value = override.partition("=")
    if key == "plugins":
        return f"plugins=[{','.join(map(quoted, _plugins_in(override)))}]"
    if key.startswith("search."):  # It may name any setting, so Hydra must add the key.
        return f"++{override}"
    if value in ("", "null"):
        return override
    if key in (*_PATHS, *_PATH_LISTS) or (key == "init" and is_location(command, key)):
        return f"{key}={_quoted_paths(value, sweeping, is_list=key in _PATH_LISTS)}"
    if value[0] in _QUOTES:
        return override
    if key == "labels" or (key in ("models", "baseline", "contrast") and "=" in value):
        return f"{key}={_quoted_models(value)}"
    hydras_syntax = r"\\|\$\{|[,(]" if sweeping else r"\\|\$\{"
    if key == "dataset.group_pattern" or (_HEADINGS.fullmatch(key) and not re.search(hydras_syntax, value)):
        return f"{key}={quoted(value)}"
    plain_list = r"\[[^]'\"]+]" if sweeping else "[^'\"]+,[^'\"]+"
    if key == "dataset.classes" and re.fullmatch(plain_list, value):
        return f"{key}=[{','.join(quoted(name.strip()) for name in value.strip('[]').split(','))}]"
    return override


def _quoted_models(value: str) -> str:
    """Quote each model of a comparison, since it may hold settings of its own."""
    if not _is_bracketed(value):
        return quoted(value)
    entries = [entry.strip() for entry in words_of(value[1:-1], ",")]
    return f"[{','.join(entry if entry[:1] in _QUOTES else quoted(entry) for entry in entries)}]"


def _quoted_paths(value: str, sweeping: bool, is_list: bool) -> str:
    """Quote a path, or each of several. A path that exists is taken whole, whatever characters it holds."""
    if Path(absolute(value)).exists():
        return quoted(value)
    has_quoted_items = value[0] == "[" and any(mark in value for mark in _QUOTES)
    if value[0] in _QUOTES or "${" in value or has_quoted_items:
        return value
    bracketed = _is_bracketed(value)
    if not (bracketed or sweeping or is_list):
        return quoted(value)
    items = [item.strip() for item in (value[1:-1] if bracketed else value).split(",")]
    paths = [path for item in items if item for path in _expanded(item)]
    joined = ",".join(path if path == "null" else quoted(path) for path in paths)
    return f"[{joined}]" if bracketed or not sweeping else joined


def _is_bracketed(value: str) -> bool:
    return value[0] == "[" and value[-1] == "]"


def _expanded(pattern: str) -> list[str]:
    """Return the folders that match, since the shell does not expand the star in run=SWEEP/*."""
    matches = glob(absolute(pattern)) if "*" in pattern else []  # noqa: PTH207
    return sorted(match for match in matches if Path(match).is_dir()) or [pattern]
