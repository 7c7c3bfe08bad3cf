"""Brings what an earlier release saved up to date as it is read. No other module knows an older format.

The files themselves are never changed. Each function leaves what is already up to date as it is.
"""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from copy import deepcopy
from operator import itemgetter
from typing import Any

from hypexp.config.identity import WHOLE, swept_keys

# What a run did whose config lacks one of these settings. Any other that it lacks takes today's default.
_BEFORE_THE_SETTING: dict[str, dict[str, Any]] = {
    "model": {"point_lr_factor": 1.0, "point_limit": 0.0, "bias_lr_factor": 1.0, "scale_to_loss": False},
    "attack": {"worst_case": False},
    "ood": {"centre_logits": False},
}
_BEFORE_THE_READERS_SETTING: dict[str, dict[str, Any]] = {
    "table": {"find_split": False, "allow_missing_shards": True, "literal": True},
    "folder": {"masks": "keep"},
    "arrays": {"labels_are_names": True},
}
_CLASS_COUNTS = {"digits": 10, "mnist": 10, "cifar10": 10, "cifar100": 100, "imagenet": 1000}
# It was the fit where every validation image was right, and it turns every prediction into a certainty.
_LOWEST_TEMPERATURE = math.exp(-7)


def migrate_config(config: Mapping[str, Any]) -> dict[str, Any]:
    migrated = dict(config)
    for section, earlier in _BEFORE_THE_SETTING.items():
        if isinstance(config.get(section), Mapping):
            missing = {key: value for key, value in earlier.items() if key not in config[section]}
            migrated[section] = {**config[section], **missing}
    for section in ("hierarchy", "taxonomy"):
        if isinstance(config.get(section), Mapping) and config[section].get("name") == "file":
            migrated[section] = {"literal": True, **config[section]}
    if (
        isinstance(config.get("ood"), Mapping)
        and config["ood"].get("path")
        and "literal" not in config["ood"]
    ):
        migrated["ood"] = {**_BEFORE_THE_READERS_SETTING["table"], **migrated["ood"]}
    if "model" in config:
        migrated.setdefault("objective", "val/top1")
        dataset = config.get("dataset", {})
        dataset = {**_BEFORE_THE_READERS_SETTING.get(dataset.get("name"), {}), **dataset}
        # So it keeps its splits.
        migrated["dataset"] = {"allow_leaks": True, "allow_doubtful_labels": True, **dataset}
        migrated["dataset"].setdefault("bit_depth", 16)  # So it keeps its pixels, however dark.
    if "models" in config and "folds" not in config:
        search = {name: ends for name, ends in config.get("search", {}).items() if ends}
        migrated |= {"folds": 0, "tuning": "once", "refit": False, "search": search | {"weight_decay": None}}
    return migrated


def migrate_record(record: Mapping[str, Any], results: Mapping[str, Any]) -> dict[str, Any]:
    """Return run.json with the digests of what the job read, and with the settings that its sweep varied."""
    migrated = {key: value for key, value in record.items() if key != "fingerprint"}
    migrated.setdefault("inputs", _inputs(record, results))
    migrated.setdefault("swept", swept_keys(record.get("argv", [])))
    if "config" in record.get("source", {}):
        migrated["source"] = record["source"] | {"config": migrate_config(record["source"]["config"])}
    if record.get("comparison") and "design" not in record["comparison"]:
        migrated["comparison"] = _comparison(record["comparison"])
    return migrated


def _comparison(saved: Mapping[str, Any]) -> dict[str, Any]:
    """Describe a comparison that tuned each model once, by accuracy, and had no primary question."""
    searches, runs = [], {}
    for search in saved["searches"]:
        runs[search["model"]] = search["runs"]
        best = int(search["runs"][0].rpartition("-trial")[2].partition("-")[0]) - 1
        kept = {key: search[key] for key in ("model", "ranges", "trials")}
        searches.append(kept | {"best": best, "edges": {}, "split": [0, 0]})
    objective, first = saved.get("objective", "val/top1"), saved["searches"][0]
    design = {"folds": 0, "tuning": "once", "trials": len(first["trials"]), "looks": [len(first["runs"])]}
    added = {"design": design | {"criterion": objective}, "objective": objective, "primary": None}
    return {**saved, **added, "searches": searches, "runs": runs, "looked": len(first["runs"])}


def migrate_results(results: Mapping[str, Any], config: Mapping[str, Any]) -> dict[str, Any]:
    migrated = dict(results)
    if count := _CLASS_COUNTS.get(config.get("dataset", {}).get("name")):
        migrated.setdefault("data/class_count", count)
    return migrated


def migrate_checkpoint(content: Mapping[str, Any]) -> dict[str, Any]:
    if content["kind"] == "embedding":
        return {**content, "state": _embedder_state(content["state"], content["settings"]["geometry"])}
    if content["kind"] != "classifier":
        return dict(content)
    results = content["progress"].get("results", {})
    if results.get("calibration/temperature", 1) <= _LOWEST_TEMPERATURE:
        results = {key: value for key, value in results.items() if "calibrat" not in key}
    progress = content["progress"] | {"results": results}
    return {
        "outputs": [],
        "history": None,
        **content,
        "config": migrate_config(content["config"]),
        "progress": progress,
    }


def _embedder_state(state: Mapping[str, Any], geometry: str) -> dict[str, Any]:
    """Rename the tensors, and move the points that were kept on the hyperboloid into the ball."""
    if "points" not in state:
        return dict(state)
    points = state["points"]
    if geometry == "lorentz":
        points = points / (1 + (1 + points.square().sum(0)).sqrt())
    return {**state, "coordinates": points, "hard_negatives": state["rivals"]}


def _inputs(record: Mapping[str, Any], results: Mapping[str, Any]) -> dict[str, str]:
    """Read the digests from the first release's fingerprint. It knew validation images only at the end."""
    fingerprint = results.get("data/fingerprint") or record.get("fingerprint")
    if not fingerprint:
        return {}
    if record.get("command") == "embed":
        return {"hierarchy": fingerprint}
    inputs = dict(zip(("train", "test"), fingerprint.split("-"), strict=False))
    if "data/val_split" in results:
        inputs["validation"] = results["data/val_split"].partition("own folder, ")[2]
    return inputs


def migrate_together(records: Sequence[Mapping[str, Any]]) -> list[dict[str, Any]]:
    """Return the run.json of runs that are to be pooled, with what older ones lack taken from newer ones.

    An older run knows a large set only by a sample of it, and a plugin's component only by its whole file.
    If the newer runs agree on what that sample or that file stands for, the older run is given the same.
    """
    migrated = deepcopy([dict(record) for record in records])
    inputs = [record.get("inputs", {}) for record in migrated]
    digests = [digest for own in inputs for digest in own.values() if WHOLE in digest]
    wholes = _unambiguous((digest.partition(WHOLE)[0], digest) for digest in digests)
    for own in inputs:
        own |= {role: wholes[digest] for role, digest in own.items() if digest in wholes}

    holders = [holder for record in migrated for holder in (record, record.get("source", {}))]
    components = [component for holder in holders for component in holder.get("parts", [])]
    file_of = itemgetter("kind", "name", "digest")
    codes = _unambiguous((file_of(each), each["code"]) for each in components if each.get("code"))
    for component in components:
        if not component.get("code"):
            component["code"] = codes.get(file_of(component), component["digest"])
    return migrated


def _unambiguous(pairs: Iterable[tuple[Any, str]]) -> dict[Any, str]:
    """Return the value of each key that comes with only one."""
    different = set(pairs)
    counts = Counter(key for key, _ in different)
    return {key: value for key, value in different if counts[key] == 1}


def has_uncounted_groups(results: Mapping[str, Any], settings: Mapping[str, Any]) -> bool:
    """Tell whether a run's test images have groups of which it saved nothing. The settings are flat."""
    if "data/test_left_out" in results:  # It has data/test_groups too, if there are any.
        return False
    named = (settings[key] for key in settings if key.endswith(("dataset.group", "dataset.group_pattern")))
    return any(named) or " by group" in results.get("data/test_split", "")
