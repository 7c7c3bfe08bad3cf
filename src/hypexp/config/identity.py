"""What makes two jobs the same: the settings that can change a result, and the content of what they read.

Resuming, sweeps, caches and reports all ask this module. It opens no data set and imports no plugin:
`commands/inputs.py` digests the content.
"""

from __future__ import annotations

import hashlib
import json
import re
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import asdict, fields
from itertools import zip_longest
from typing import TYPE_CHECKING, Any

from hypexp.checks import require
from hypexp.config.attack import AttackConfig, parse_eps
from hypexp.config.data import implied_crop
from hypexp.config.embed import EmbedConfig
from hypexp.config.ood import OodConfig
from hypexp.config.plain import flatten, from_saved, nested
from hypexp.config.table import LabelTableOptions, LinkSettings
from hypexp.config.taxonomy import EvalConfig
from hypexp.config.train import TrainConfig
from hypexp.config.unused import switched_off, unused_settings
from hypexp.errors import UserError

if TYPE_CHECKING:
    import numpy as np

# By dotted key, with hashable values. None stands for a setting that is absent or has no effect.
Settings = dict[str, Any]
# The digest of each thing that a job reads, by its role: "train", "weights", "ood/svhn". "" means absent.
Inputs = dict[str, str]

SCHEMAS: dict[str, type] = {
    "train": TrainConfig,
    "eval": EvalConfig,
    "attack": AttackConfig,
    "ood": OodConfig,
    "embed": EmbedConfig,
}

# Any setting that is in none of these three lists is part of a job's identity.
# How a job executes, which changes a result by rounding at most.
EXECUTION = (
    "device", "kernels", "tf32", "cuda_graph", "cache_features", "data_dir", "dataset.workers", "plugins",
    "resume", "report", "wandb", "allow_changed_code", "allow_unfinished",
)  # fmt: skip
# `group` is left out, since it decides which images are held out.
_TABLE_SETTINGS = [item.name for item in fields(LabelTableOptions) if item.name != "group"]
_LINK_TABLE = [item.name for item in fields(LinkSettings) if item.name != "name"]
# Where an input lies and how its file is read. The digest of its content stands for them.
LOCATIONS = (
    "run", "init", "images", "dataset.path", "dataset.val_path", "dataset.test_path", "ood.path",
    "model.embed_run", "dataset.allow_leaks", "dataset.masks", "dataset.labels_are_names", "taxonomy.levels",
    "dataset.allow_doubtful_labels", "dataset.new_groups", "fewshot.path", "retrieval.path",
    *(f"{section}.{key}" for section in ("hierarchy", "taxonomy") for key in _LINK_TABLE),
    *(f"{section}.{name}" for section in ("dataset", "ood") for name in _TABLE_SETTINGS),
)  # fmt: skip
# Batch norm sees other batches, so these separate a report's rows. But a job that has run out of memory
# could never go on if they were fixed.
BATCH_PIECES = ("accumulate", "ranks")

_CROP = "dataset.crop_fraction"
OOD = "ood/"
# A large set's digest is that of a sample, this mark, and that of the whole.
WHOLE = "."
# Inputs that belong to a model and not to its data, each with the setting that says where it lies.
MODEL_INPUTS = {"init": "init", "prototypes": "model.embed_run"}
_INPUT_TITLES = {
    "train": "training images",
    "validation": "validation images",
    "test": "test images",
    "bank": "training images",
    "images": "images",
    "ood": "OOD images",
    "weights": "model's weights",
    "init": "starting weights",
    "pretrained": "pretrained weights",
    "hierarchy": "hierarchy",
    "val_classes": "images of the validation classes",
    "fewshot": "images of the episodes",
    "retrieval": "images to retrieve",
}


def under(key: str, groups: Collection[str]) -> bool:
    return key in groups or key.partition(".")[0] in groups


def is_location(command: str, key: str) -> bool:
    """Tell whether a setting says where an input lies.

    An embedding's `init` is a way of placing the points, and no path.
    """
    return under(key, LOCATIONS) and (command, key) != ("embed", "init")


def may_change_on_resume(command: str, key: str) -> bool:
    return under(key, (*EXECUTION, *BATCH_PIECES)) or is_location(command, key)


def swept_keys(words: Iterable[str]) -> list[str]:
    """Return the settings that take several values on a sweep's command line."""
    pairs = (word.lstrip("+~").partition("=") for word in words)
    return sorted({key for key, _, value in pairs if re.search(r"^[^[]*[,(]|\],", value)})


def result_settings(
    command: str,
    config: Mapping[str, Any],
    swept: Collection[str] = (),
    recorded: Collection[Mapping[str, Any]] = (),
) -> Settings:
    """Return the settings that can change a result, and the ways of executing that a sweep compares.

    The config, nested or flat, is resolved as a new job's would be, so a setting that it lacks takes its
    default. `recorded` is what run.json says of plugins that need not be loaded.
    """
    with suppress(UserError):  # A job that failed on its settings is known by them as they were typed.
        if command in SCHEMAS:
            config = asdict(from_saved(SCHEMAS[command], nested(config)))
    unused = unused_settings(config, list(recorded))
    settings = {
        key: None if key in unused else _comparable(key, value)
        for key, value in flatten(config).items()
        if not is_location(command, key) and (key in swept or not under(key, EXECUTION))
    }
    # Typing the crop that the augmentation implies changes nothing.
    if _CROP not in swept and settings.get(_CROP) == implied_crop(settings.get("dataset.augment")):
        settings[_CROP] = None
    # So does typing the full bit depth, which only answers a question.
    if "dataset.bit_depth" not in swept and settings.get("dataset.bit_depth") == 16:
        settings["dataset.bit_depth"] = None
    # Which weights a job starts from is among its inputs. That it starts from any is a setting.
    return {"init": True} | settings if config.get("init") else settings


def locations(config: Mapping[str, Any]) -> Settings:
    """Return the settings that say where the job's inputs lie and how their files are read."""
    flat = flatten(config)
    unread = switched_off(flat)
    return {key: value for key, value in flat.items() if key in LOCATIONS and value and key not in unread}


def changed_settings(before: Settings, now: Settings, swept: Collection[str] = ()) -> list[str]:
    """Return the keys that keep one job from continuing another. Both come from `result_settings`."""
    changed = (key for key in before | now if before.get(key) != now.get(key))
    return [key for key in changed if key in swept or key not in BATCH_PIECES]


def require_unedited(command: str, began: Mapping[str, Any], now: Mapping[str, Any]) -> None:
    """Compare the config in a checkpoint with the one that is about to resume it."""
    edited = changed_settings(result_settings(command, began), result_settings(command, now))
    require(
        not edited, f"config.yaml's {', '.join(edited)} changed since the checkpoint. Undo that to resume."
    )


def changed_inputs(before: Inputs, now: Inputs) -> list[str]:
    """Name, in words, the things that a run recorded and that are different now."""
    before, now = _without_ood_names(before), _without_ood_names(now)
    changed = (role for role in before if not same_content(before[role], now.get(role, "")))
    return [_INPUT_TITLES.get(role, role) for role in changed]


def same_content(one: str, other: str) -> bool:
    """Compare two digests, or two series of them. Where one covers only a sample, the samples decide."""
    pairs = zip_longest(re.split("[-,]", one), re.split("[-,]", other), fillvalue="")
    for first, second in pairs:
        if WHOLE not in first or WHOLE not in second:
            first, second = first.partition(WHOLE)[0], second.partition(WHOLE)[0]
        if first != second:
            return False
    return True


def short_digest(digest: str, *more: np.ndarray | str) -> str:
    """Fold more into a set's digest and shorten it, keeping the sample's and the whole's apart."""
    return WHOLE.join(digest_of(each, *more)[:10] for each in digest.split(WHOLE))


def job_digest(command: str, settings: Settings, inputs: Inputs) -> str:
    """Return a name for what these settings compute from this content, wherever it lies."""
    given = {key: value for key, value in settings.items() if value is not None}
    content = {role: digest for role, digest in _without_ood_names(inputs).items() if digest}
    return digest_of(json.dumps([command, given, content], sort_keys=True))[:16]


def digest_of(*pieces: np.ndarray | str) -> str:
    digest = hashlib.sha256()
    for piece in pieces:
        digest.update(ascii(piece).encode() if isinstance(piece, str) else piece.ravel().data)
    return digest.hexdigest()


def _without_ood_names(inputs: Inputs) -> Inputs:
    """Return the inputs with the OOD sets merged, since a set's name is only that of its folder."""
    sets = sorted(digest for role, digest in inputs.items() if role.startswith(OOD))
    others = {role: digest for role, digest in inputs.items() if not role.startswith(OOD)}
    return others | {"ood": ",".join(sets)} if sets else others


def _comparable(key: str, value: Any) -> Any:
    """Return a value that can be hashed and sorted: a list as a tuple, and 8/255 as a number."""
    if isinstance(value, Mapping):
        value = list(value.items())
    if isinstance(value, list | tuple):
        return tuple(_comparable(key, item) for item in value) or None
    if key in ("eps", "adversarial.eps") and value is not None:
        with suppress(UserError):
            return parse_eps(value, "l2").value
    return value
