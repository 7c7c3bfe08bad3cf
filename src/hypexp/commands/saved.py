"""A trained model, alone or with its test images, for the commands that take run=."""

import shlex
from dataclasses import asdict
from pathlib import Path

from hypexp.commands.backends import note_plain_layers
from hypexp.commands.inputs import evaluated_dataset, evaluated_history, open_run, seen_by
from hypexp.config.identity import same_content
from hypexp.config.job import SavedRunConfig, TrainedModelConfig
from hypexp.config.overrides import overrides_of
from hypexp.config.unused import plugin_components
from hypexp.console import log
from hypexp.data.interface import Images
from hypexp.data.splits import load_splits, load_test
from hypexp.errors import UserError
from hypexp.evaluation.predictions import BOUND, TEMPERATURE
from hypexp.models.tested import ModelUnderTest
from hypexp.models.trained import TrainedRun
from hypexp.models.verify import verify_on_first_batch
from hypexp.runs.folder import RunFolder, is_run
from hypexp.runs.job import Job


def open_model(config: TrainedModelConfig, job: Job) -> TrainedRun:
    trained = open_run(config.run)
    if not trained.finished:
        log(f"This run is unfinished: it stopped after epoch {trained.epoch} of {trained.config.epochs}.")
    source: dict[str, object] = {
        "path": config.run,
        "fingerprint": trained.info.fingerprint,
        "config": asdict(trained.config),
    }
    record = RunFolder(config.run).record if is_run(Path(config.run)) else {}
    source |= {key: record[key] for key in ("parts", "changed_code") if key in record}
    job.describe(source=source | {"epoch": trained.epoch, "finished": trained.finished})
    job.describe(parts=plugin_components(asdict(trained.config)) + plugin_components(asdict(config)))
    return trained


def temperature_for_new_images(trained: TrainedRun) -> float:
    """Return the temperature that the run fitted, or 1 if that does not hold for new images."""
    fitted = trained.progress["results"]
    if trained.config.statistics == "batch":
        reason = "the run was tested with statistics=batch, and new images get the running statistics"
    elif TEMPERATURE not in fitted:
        reason = "the run fitted no temperature. A run with dataset.val_fraction=0.1 fits one as it ends"
    elif fitted[BOUND] == "upper":
        reason = "the search for the run's temperature hit its upper bound"
    else:
        log(f"Probabilities are calibrated with the run's temperature, {fitted[TEMPERATURE]:.3g}.")
        return fitted[TEMPERATURE]
    log(f"Probabilities are not calibrated: {reason}.")
    return 1.0


def open_saved(config: SavedRunConfig, job: Job) -> tuple[ModelUnderTest, TrainedRun]:
    trained = open_model(config, job)
    dataset, data_dir = evaluated_dataset(config, trained), Path(config.data_dir)
    test, record = load_test(dataset, data_dir, job.device, trained.info, evaluated_history(config, trained))
    job.add_results(record)
    if not same_content(str(record["data/fingerprint"]), trained.info.fingerprint):
        _require_chosen(config, trained, "these are not the run's own test images")
        log(f"These are not the run's own test images: {record['data/source']}.")

    model = trained.model.to(job.device)
    note_plain_layers(model, job)
    verify_on_first_batch(model, test, config.batch_size, config)

    def train() -> Images:
        try:
            splits = load_splits(dataset, data_dir, job.device, with_test=False, seen=seen_by(trained))
        except UserError as error:
            raise UserError(
                f"{error} Only fitted scores need training images: ood.bank=0 omits them."
            ) from error
        now, before = (each.info.fingerprint.partition("-")[0] for each in (splits, trained))
        if not same_content(now, before):
            _require_chosen(
                config, trained, "scores would be fitted on other images than the run was trained on"
            )
        return splits.train

    classes = len(trained.info.classes)
    tested = ModelUnderTest(model, test, train, classes, config.batch_size, config.statistics, config.seed)
    return tested, trained


def _require_chosen(config: SavedRunConfig, trained: TrainedRun, difference: str) -> None:
    """Refuse images that differ from the run's own, unless the user has said which to read."""
    chosen = [key for key, value in asdict(config.dataset).items() if value is not None and key != "workers"]
    if not chosen:
        override = shlex.join([*overrides_of({"dataset.path": trained.config.dataset.path or ""}).values()])
        raise UserError(
            f"The data changed: {difference}.\n"
            f"Restore them, give the path of an unchanged copy, or take them as they are with {override}"
        )
