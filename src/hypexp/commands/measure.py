"""Measures a model on its test images, for `train`, `eval` and `ood` alike."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from torch import Tensor

from hypexp import registry
from hypexp.analysis.metrics import get_metric
from hypexp.console import log, print_table
from hypexp.data.interface import DataInfo, file_names, groups_of, rows_of
from hypexp.evaluation.curvature import FeatureSample, accuracy_of, curvature_results
from hypexp.evaluation.hyperbolicity import MOST_DRAWS, delta_results
from hypexp.evaluation.predictions import BOUND, TEMPERATURE, Columns, predict, summarise
from hypexp.evaluation.severity import CRM, PLAIN, tree_keys, tree_results
from hypexp.models.classifier import Classifier
from hypexp.models.tested import ModelUnderTest
from hypexp.models.trained import TrainedRun
from hypexp.nn.heads import Head
from hypexp.runs.image_table import write_image_table
from hypexp.runs.job import Job
from hypexp.trees.taxonomy import taxonomy_of, write_taxonomy

COLUMNS = {
    "top1": ("top-1 %", 2),
    "balanced_top1": ("balanced %", 2),
    "top5": ("top-5 %", 2),
    "loss": ("loss", 4),
    "ece": ("ECE %", 2),
}
AT_BOUND = {
    "none": "",
    "lower": " The model is right on all of them, so Laplace's rule sets its confidence.",
    "upper": " The model does no better than chance on them, so every class gets the same probability.",
}


def measure_saved(tested: ModelUnderTest, trained: TrainedRun, job: Job, geometry: bool = False) -> Columns:
    """Measure a saved model on the test images, with the temperature that its run fitted."""
    fitted = trained.progress["results"]
    if TEMPERATURE in fitted and tested.statistics == trained.config.statistics:
        job.add_results({key: fitted[key] for key in (TEMPERATURE, BOUND)})
    columns = measure_test(tested, trained.info, job, geometry)
    if TEMPERATURE not in job.results:
        log(f"This run fitted no temperature on validation images with statistics={tested.statistics}.")
    return columns


def measure_test(tested: ModelUnderTest, info: DataInfo, job: Job, geometry: bool) -> Columns:
    """Measure the model's predictions and, with `geometry`, whether it uses its curvature."""
    taxonomy, sample = taxonomy_of(info), FeatureSample(len(tested.test)) if geometry else None
    columns = predict(tested, job.results.get(TEMPERATURE), taxonomy, sample)
    job.add_results(summarise(columns))
    if sample:
        assert isinstance(tested.model, Classifier)
        head, (features, labels) = tested.model.head, sample.features_and_labels()
        measure_geometry(head, features, partial(accuracy_of, head, labels), tested.seed, job)
    show_accuracy(job.results)
    for name, title in registry.titles("metric").items():
        log(f"{title} on the test images: {_cell(job.results, f'test/{name}', 4) or 'undefined'}")
    if taxonomy:
        job.add_results(tree_results(columns, taxonomy.levels))
        _show_mistakes(job.results, taxonomy.levels)
        write_taxonomy(job.folder, taxonomy)
    return columns


def measure_geometry(
    head: Head, features: Tensor, accuracy: Callable[[Tensor], float], seed: int, job: Job
) -> None:
    """Measure whether the model uses its curvature."""
    draws = 1 if job.comparison else MOST_DRAWS  # A comparison takes the mean of its runs.
    job.add_results(curvature_results(head, features, accuracy) | delta_results(features, seed, draws))


def save_table(tested: ModelUnderTest, info: DataInfo, columns: Columns, job: Job) -> None:
    per_image = {name: values for name, values in columns.items() if values.ndim}
    if (rows := rows_of(tested.test)) is not None:
        per_image["row"] = rows
    write_image_table(job.folder, file_names(tested.test), info.classes, per_image, groups_of(tested.test))


def _cell(results: Mapping[str, Any], key: str, digits: int) -> str:
    return "" if results.get(key) is None else f"{results[key]:.{digits}f}"


def _show_mistakes(results: Mapping[str, Any], levels: int) -> None:
    rows = [
        [get_metric(f"{PLAIN}/{key}").heading, *(_cell(results, f"{stem}/{key}", 2) for stem in (PLAIN, CRM))]
        for key in tree_keys(results)
    ]
    print_table("", [f"in a taxonomy of height {levels}", "as trained", "after CRM"], rows)


def show_accuracy(results: Mapping[str, Any]) -> None:
    rows = []
    for stem in ("val", "test", "test/calibrated"):
        if f"{stem}/loss" in results:
            count = results[f"data/{stem.partition('/')[0]}_count"]
            cells = [_cell(results, f"{stem}/{metric}", digits) for metric, (_, digits) in COLUMNS.items()]
            rows.append([stem.replace("/", ", "), f"{count:,}", *cells])
    if not rows:
        log("The model trained on every image, so none is left to measure it on.")
        return
    print_table("", ["split", "images", *(heading for heading, _ in COLUMNS.values())], rows)
    if results.get(BOUND) in AT_BOUND:
        fitted = f"The validation images give a temperature of {results[TEMPERATURE]:.3g}."
        log(fitted + AT_BOUND[results[BOUND]])
