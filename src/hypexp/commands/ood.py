"""`hypexp ood`, and the scoring at the end of `hypexp train`."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from hypexp.analysis.metrics import OOD_METRICS
from hypexp.checks import require
from hypexp.commands.inputs import evaluated_dataset, open_run
from hypexp.commands.measure import measure_saved, save_table
from hypexp.commands.saved import open_saved
from hypexp.config.ood import IN_DISTRIBUTION, MEAN, SCORES_FILE, OodConfig
from hypexp.console import log, print_table
from hypexp.data.interface import Images
from hypexp.data.readers.folders import require_folder
from hypexp.data.splitting import WHOLE_FOLDER
from hypexp.evaluation.ood.metrics import draw_size
from hypexp.evaluation.ood.protocol import OodResult, score_arrays, score_model
from hypexp.evaluation.ood.sets import OodSets
from hypexp.evaluation.predictions import Columns
from hypexp.files import atomic_write
from hypexp.models.tested import ModelUnderTest
from hypexp.report.figures.ood import draw_histograms, draw_roc_curves
from hypexp.report.figures.style import save_figure
from hypexp.runs.job import Job

LOGGED = (
    *OOD_METRICS,
    *(f"{metric}_std" for metric in OOD_METRICS),
    "fpr95_ood_positive",
    "aupr_ood_positive",
)


def prepare(config: OodConfig) -> None:
    for path in map(Path, config.ood.path):
        if not path.exists():
            require_folder(path, "ood.path")
    info = open_run(config.run).info
    config.ood.sets = config.ood.named_sets(info.name, bool(info.all_classes))


def run(config: OodConfig, job: Job) -> None:
    tested, trained = open_saved(config, job)
    require(
        not (config.ood.bank and any(score.takes("train") for score in config.ood.score_components()))
        or job.results["data/test_split"] != WHOLE_FOLDER,
        "dataset.path holds test images only, so a score would be fitted on the images that it is tested on. "
        "Point it at a copy with train/ and test/, or omit such scores with ood.bank=0.",
    )
    dataset = evaluated_dataset(config, trained)
    sets = OodSets(
        config.ood, trained.info, Path(config.data_dir), config.seed, config.dataset.workers, dataset=dataset
    )
    sets.check()
    columns = measure_saved(tested, trained, job)
    columns |= run_ood(tested, sets, job, lambda name: sets.load(name, job.device))
    save_table(tested, trained.info, columns, job)


def run_ood(tested: ModelUnderTest, sets: OodSets, job: Job, load: Callable[[str], Images]) -> Columns:
    """Score every OOD set, and return the test images' scores. `load` reads a set as the model takes it."""
    loaded = ((name, load(name)) for name in sets.sources())
    comparisons, results = score_model(tested, sets.settings, loaded, sets.sources())
    job.add_results(results)

    count, batches = len(tested.test), results["ood/batches"]
    remark = f", with the statistics of {batches} batches" if tested.statistics == "batch" else ""
    log(f"\nOOD detection, %: {count:,} test images against draws of {draw_size(count):,}{remark}")
    _show_table(comparisons, results, job)
    _show_caveats(comparisons, draw_size(count))
    arrays = score_arrays(comparisons, batches == "mixed")
    _show_figures(arrays, job)
    prefix = f"{IN_DISTRIBUTION}/"
    return {f"ood/{key.removeprefix(prefix)}": arrays[key] for key in arrays if key.startswith(prefix)}


def _show_table(comparisons: Mapping[str, OodResult], results: Mapping[str, Any], job: Job) -> None:
    names = [*comparisons, MEAN] if len(comparisons) > 1 else list(comparisons)
    logged, printed = [], []
    for score in comparisons[names[0]].whole.in_distribution:
        printed.append([""])
        for name in names:
            values = {metric: results[f"ood/{name}/{score}/{metric}"] for metric in LOGGED}
            logged.append([score, name, *values.values()])
            cells = [_with_deviation(values[metric], values[f"{metric}_std"]) for metric in OOD_METRICS]
            printed.append([score if name == names[0] else "", name, *cells])
    print_table("", ["score", "set", *OOD_METRICS.values()], printed[1:], labels=2)
    job.log_table("ood/table", ["score", "set", *LOGGED], logged)


def _with_deviation(mean: float, deviation: float) -> str:
    """Format a mean and its deviation. A deviation of 0 is left out, since nothing was varied."""
    return f"{mean:.2f} ± {deviation:.2f}".removesuffix(" ± 0.00")


def _show_caveats(comparisons: Mapping[str, OodResult], size: int) -> None:
    if small := [f"{name} ({each.count:,})" for name, each in comparisons.items() if each.count <= size]:
        log(f"Every draw takes the whole of {', '.join(small)}, so no deviation is given there.")
    for score, values in next(iter(comparisons.values())).whole.in_distribution.items():
        tied = int(np.unique(values, return_counts=True)[1].max())
        if tied > max(1, len(values) / 2):
            log(f"{100 * tied / len(values):.0f}% of the test images tie on the {score} score.")


def _show_figures(arrays: Mapping[str, Any], job: Job) -> None:
    path = job.folder / SCORES_FILE
    with atomic_write(path) as file:
        np.savez_compressed(file, **arrays)
    for name, draw in (("histograms", draw_histograms), ("roc", draw_roc_curves)):
        job.log_image(f"ood/{name}", save_figure(draw([("", path)]), job.folder / "figures" / f"ood_{name}"))
