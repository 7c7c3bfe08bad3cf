"""`hypexp eval`."""

from dataclasses import replace
from pathlib import Path

import pandas as pd

from hypexp.analysis.metrics import get_metric
from hypexp.analysis.search import Tuning
from hypexp.commands.inputs import (
    evaluated_dataset,
    evaluated_history,
    is_only_on_unseen_classes,
    is_quoted,
    open_run,
)
from hypexp.commands.measure import measure_saved, save_table, show_accuracy
from hypexp.commands.saved import open_model, open_saved
from hypexp.commands.unseen import UnseenEvaluations
from hypexp.config.taxonomy import EvalConfig
from hypexp.config.unseen import evaluation_of
from hypexp.console import log
from hypexp.data.unseen import UnseenClasses
from hypexp.evaluation.disk import save_disk
from hypexp.models.classifier import Classifier
from hypexp.runs.folder import RunFolder, comparison_of, require_concluded
from hypexp.runs.job import Job
from hypexp.trees.loading import with_taxonomy

QUOTED = "quoted from the comparison"


def run(config: EvalConfig, job: Job) -> None:
    if config.all_models:
        from hypexp.commands.retest import retest  # It draws, and matplotlib takes a second to import.

        retest(config, job)
        return
    trained = open_run(config.run)
    if is_quoted(config, trained):
        _quote_comparison(config, job)
        return
    classes = UnseenClasses(evaluated_dataset(config, trained), Path(config.data_dir), trained.info)
    unseen = UnseenEvaluations(config, classes, evaluated_history(config, trained))
    only_unseen = is_only_on_unseen_classes(config, trained)
    on_test_images = not (only_unseen or unseen.suit(trained.config.loss))
    if only_unseen:
        model = open_model(config, job).model.to(job.device)
        job.add_results({"data/source": unseen.tasks[0].images.description, "data/test_count": 0})
    else:
        model = _classify(config, on_test_images, job)
    unseen.run(model, config.batch_size, job, geometry=not on_test_images)


def _classify(config: EvalConfig, geometry: bool, job: Job) -> Classifier:
    """Measure the run's model on the test images, and return it."""
    tested, trained = open_saved(config, job)
    trained = replace(trained, info=with_taxonomy(trained.info, config.taxonomy, Path(config.data_dir)))
    save_table(tested, trained.info, measure_saved(tested, trained, job, geometry), job)
    if trained.info.lineages and trained.model.head.in_features == 2:
        save_disk(trained.model, tested.test, trained.info, job.folder)
    return trained.model


def _quote_comparison(config: EvalConfig, job: Job) -> None:
    """Give a comparison's results for the model that it handed over, which has no test images."""
    comparison = comparison_of(config.run)
    assert comparison
    require_concluded(comparison)
    tuning = Tuning.from_record(comparison.record["comparison"])
    runs = [RunFolder(comparison.path / path) for path in tuning.runs[str(tuning.recommended)]]
    by_seed = pd.DataFrame([run.results for run in runs if run.finished])
    open_model(config, job)
    quoted = by_seed.select_dtypes("number").filter(regex="^(test|fewshot|retrieval)/").mean()
    job.add_results(quoted.filter(regex="(?<!_low)(?<!_high)$").to_dict())
    job.add_results({"data/test_count": int(by_seed["data/test_count"].iloc[0]), "data/test_split": QUOTED})
    log(
        f"{tuning.recommended} has no test images of its own, so these results are the comparison's. They "
        "come from "
        "runs that had not seen their test images. To measure it on others, add dataset.test_path=PATH"
    )
    if "test/top1" in job.results:
        show_accuracy(job.results)
    for key in (key for key in job.results if evaluation_of(key) and get_metric(key).direction):
        log(f"{get_metric(key).name}: {job.results[key]:.2f}%")
