"""Takes the folds of one seed together, as one run in which every image was tested once."""

import json
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from hypexp.analysis.influence import CONFIDENCES, FOLD, MEANS
from hypexp.analysis.metrics import get_metric
from hypexp.config.attack import EXAMPLES_FILE
from hypexp.config.identity import digest_of
from hypexp.config.ood import SCORES_FILE
from hypexp.evaluation.calibration import expected_calibration_error
from hypexp.files import write_text
from hypexp.runs.folder import CONFIG, DISK, METRICS, RECORD, RESULTS, RunFolder
from hypexp.runs.image_table import read_class_table, read_image_table, write_image_table
from hypexp.text import is_number
from hypexp.trees.taxonomy import TAXONOMY

# What a report draws and cannot pool. The first fold's stand for all.
_COPIED = (CONFIG, METRICS, TAXONOMY, EXAMPLES_FILE, SCORES_FILE, DISK)
_SUMMED = ("data/test_count", "data/test_left_out", "attack/count", "attack/audit/count")
_NAMES = ("index", "file", "group", "label", "prediction")  # the columns that are not measurements


def pool_folds(folds: Sequence[RunFolder], folder: Path, repeat: int, redrawn: bool) -> None:
    """Write the run that stands for these folds. It has no model, and has failed if any of them has."""
    shown = next((fold for fold in folds if not fold.finished), folds[0])
    folder.mkdir(parents=True, exist_ok=True)
    for name in _COPIED:
        if (shown.path / name).exists():
            shutil.copyfile(shown.path / name, folder / name)
    paths = [f"../../{fold.path.parent.name}/{fold.path.name}" for fold in folds]
    inputs = {role: each for role, each in shown.record["inputs"].items() if role not in ("train", "test")}
    if shown.finished:
        table = _pooled_table(folds)
        _write_table(table, read_class_table(shown.path)["class"].tolist(), folder)
        write_text(folder / RESULTS, json.dumps(_pooled_results(folds, table), indent=2) + "\n")
        inputs["test"] = digest_of(*table["file"], table[["row", "label_index"]].to_numpy().copy())[:10]
    pooling = {"folds": paths, "repeat": repeat, "redrawn": redrawn}
    record = shown.record | {"inputs": inputs, "pooling": pooling}
    write_text(folder / RECORD, json.dumps(record, indent=2) + "\n")


def _pooled_table(folds: Sequence[RunFolder]) -> pd.DataFrame:
    tables = [read_image_table(fold.path).assign(**{FOLD: number}) for number, fold in enumerate(folds)]
    if any("group" in table for table in tables):
        for table in tables:
            # A fold names copies after their place in it, which means nothing in the others.
            names = table.get("group", "image " + table["index"].astype(str))
            first = "image " + table["row"].groupby(names).transform("min").astype(str)
            table["group"] = names.where(~names.str.fullmatch(r"image \d+"), first)
    return pd.concat(tables).sort_values("row", ignore_index=True)


def _write_table(table: pd.DataFrame, classes: Sequence[str], folder: Path) -> None:
    columns = {str(name): table[name].to_numpy() for name in table if name not in _NAMES}
    groups = table["group"].to_numpy(str) if "group" in table else None
    write_image_table(folder, table["file"].tolist(), classes, columns, groups)


def _pooled_results(folds: Sequence[RunFolder], table: pd.DataFrame) -> dict[str, Any]:
    """Return each result over all the images where they determine it, and else its mean over the folds."""
    weights = [fold.results["data/test_count"] for fold in folds]
    results: dict[str, Any] = {}
    for key in dict.fromkeys(key for fold in folds for key in fold.results):
        values: list[Any] = [fold.results.get(key) for fold in folds]
        column = MEANS.get(key, key)
        if column in table and table[column].count():
            results[key] = float(table[column].mean()) * (100 if get_metric(key).percent else 1)
        elif key in CONFIDENCES:
            results[key] = expected_calibration_error(table[CONFIDENCES[key]], table["correct"])
        elif key.endswith(("_low", "_high")):
            continue  # One fold's interval is not that of all.
        elif not all(map(is_number, values)):
            results[key] = next((each for each in ("masked", "worst_case") if each in values), values[0])
        elif key in _SUMMED:
            results[key] = sum(values)
        else:
            mean = values[0] if len(set(values)) == 1 else float(np.average(values, weights=weights))
            results[key] = round(mean) if key.endswith("_count") else mean
    results["test/balanced_top1"] = 100 * float(table["correct"].groupby(table["label_index"]).mean().mean())
    results["data/test_split"] = f"{len(folds)} folds"
    if "group" in table:
        results["data/test_groups"] = int(table["group"].nunique())
    return results
