"""`hypexp eval`."""

from dataclasses import replace
from pathlib import Path

import pandas as pd

from hypexp.analysis.search import Tuning
from hypexp.commands.inputs import is_quoted, open_run
from hypexp.commands.measure import measure_saved, save_table, show_accuracy
from hypexp.commands.saved import open_model, open_saved
from hypexp.config.taxonomy import EvalConfig
from hypexp.console import log
from hypexp.evaluation.disk import save_disk
from hypexp.runs.folder import RunFolder, comparison_of, require_concluded
from hypexp.runs.job import Job
from hypexp.trees.loading import with_taxonomy

QUOTED = "quoted from the comparison"


def run(config: EvalConfig, job: Job) -> None:
    if config.all_models:
        from hypexp.commands.retest import retest  # It draws, and matplotlib takes a second to import.

        retest(config, job)
        return
    if is_quoted(config, open_run(config.run)):
        _quote_comparison(config, job)
        return
    tested, trained = open_saved(config, job)
    trained = replace(trained, info=with_taxonomy(trained.info, config.taxonomy, Path(config.data_dir)))
    save_table(tested, trained.info, measure_saved(tested, trained, job), job)
    if trained.info.lineages and trained.model.head.in_features == 2:
        save_disk(trained.model, tested.test, trained.info, job.folder)


def _quote_comparison(config: EvalConfig, job: Job) -> None:
    """Give a comparison's results for the model that it handed over, which has no test images."""
    comparison = comparison_of(config.run)
    assert comparison
    require_concluded(comparison)
    tuning = Tuning.from_record(comparison.record["comparison"])
    runs = [RunFolder(comparison.path / path) for path in tuning.runs[str(tuning.recommended)]]
    by_seed = pd.DataFrame([run.results for run in runs if run.finished])
    open_model(config, job)
    job.add_results(by_seed.filter(regex="^test/").mean().to_dict())
    job.add_results({"data/test_count": int(by_seed["data/test_count"].iloc[0]), "data/test_split": QUOTED})
    log(
        f"{tuning.recommended} has no test images of its own, so these results are the comparison's. They "
        "come from "
        "runs that had not seen their test images. To measure it on others, add dataset.test_path=PATH"
    )
    show_accuracy(job.results)
