"""A trained model, alone or with its test images, for the commands that take run=."""

import shlex
from dataclasses import asdict
from pathlib import Path

from hypexp.commands.forms import note_plain_layers
from hypexp.compare.jobs import overrides_of
from hypexp.console import say
from hypexp.data.images import Images
from hypexp.data.splits import load_splits, load_test
from hypexp.errors import UserError
from hypexp.identity import same_content
from hypexp.inputs import evaluated_dataset
from hypexp.measures.calibration import LOWEST_TEMPERATURE
from hypexp.measures.predictions import BOUND, TEMPERATURE
from hypexp.models.tested import ModelUnderTest
from hypexp.models.verify import verify_on_first_batch
from hypexp.runs.folder import RunFolder, is_run
from hypexp.runs.job import Job
from hypexp.runs.trained import TrainedRun, open_trained_run
from hypexp.settings.idle import plugin_parts
from hypexp.settings.job import SavedRunConfig, TrainedModelConfig


def open_model(config: TrainedModelConfig, job: Job) -> TrainedRun:
    trained = open_trained_run(config.run)
    if not trained.finished:
        say(f"This run is unfinished: it stopped after epoch {trained.epoch} of {trained.config.epochs}.")
    source: dict[str, object] = {
        "path": config.run,
        "fingerprint": trained.info.fingerprint,
        "config": asdict(trained.config),
    }
    record = RunFolder(config.run).record if is_run(Path(config.run)) else {}
    source |= {key: record[key] for key in ("parts", "changed_code") if key in record}
    job.describe(source=source | {"epoch": trained.epoch, "finished": trained.finished})
    job.describe(parts=plugin_parts(asdict(trained.config)) + plugin_parts(asdict(config)))
    return trained


def temperature_for_new_images(trained: TrainedRun) -> float:
    """What divides the logits before the softmax: the run's own fit where that holds, or else 1."""
    fitted = trained.progress.get("results", {})
    if trained.config.statistics == "batch":
        reason = "the run was tested with statistics=batch, and new images get the running statistics"
    elif TEMPERATURE not in fitted:
        reason = "the run fitted no temperature. A run with dataset.val_fraction=0.1 fits one as it ends"
    elif fitted[TEMPERATURE] <= LOWEST_TEMPERATURE or fitted[BOUND] == "upper":
        reason = f"the search for the run's temperature hit its {fitted[BOUND]} bound"
    else:
        say(f"Probabilities are calibrated with the run's temperature, {fitted[TEMPERATURE]:.3g}.")
        return fitted[TEMPERATURE]
    say(f"Probabilities are not calibrated: {reason}.")
    return 1.0


def open_saved(config: SavedRunConfig, job: Job) -> tuple[ModelUnderTest, TrainedRun]:
    trained = open_model(config, job)
    dataset, data_dir = evaluated_dataset(config, trained), Path(config.data_dir)
    test, record = load_test(dataset, data_dir, job.device, trained.info)
    job.add_results(record)
    job.describe(fingerprint=record["data/fingerprint"])
    if not same_content(str(record["data/fingerprint"]), trained.info.fingerprint):
        _require_chosen(config, trained, "these are not the test images that the run was trained beside")
        say(f"These are not the test images that the run was trained beside: {record['data/source']}.")

    model = trained.model.to(job.device)
    note_plain_layers(model, job)
    verify_on_first_batch(model, test, config.batch_size, config)

    def train() -> Images:
        try:
            splits = load_splits(dataset, data_dir, job.device, with_test=False)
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
