"""A trained model with its test images, for the commands that evaluate one."""

from dataclasses import asdict
from pathlib import Path

from hypexp.commands.inputs import evaluated_dataset
from hypexp.console import say
from hypexp.data.images import Images
from hypexp.data.splits import load_splits, load_test
from hypexp.errors import UserError
from hypexp.models.tested import ModelUnderTest
from hypexp.models.verify import verify_on_first_batch
from hypexp.runs.job import Job
from hypexp.runs.trained import TrainedRun, open_trained_run
from hypexp.settings.idle import plugin_parts
from hypexp.settings.job import SavedRunConfig


def open_saved(config: SavedRunConfig, job: Job) -> tuple[ModelUnderTest, TrainedRun]:
    trained = open_trained_run(config.run)
    if not trained.finished:
        say(f"This run is unfinished: it stopped after epoch {trained.epoch} of {trained.config.epochs}.")
    source = {"path": config.run, "fingerprint": trained.info.fingerprint, "config": asdict(trained.config)}
    job.describe(source=source | {"epoch": trained.epoch, "finished": trained.finished})
    job.describe(parts=plugin_parts(asdict(trained.config)) + plugin_parts(asdict(config)))

    dataset, data_dir = evaluated_dataset(config, trained), Path(config.data_dir)
    test, record = load_test(dataset, data_dir, job.device, trained.info)
    job.add_results(record)
    job.describe(fingerprint=record["data/fingerprint"])
    if record["data/fingerprint"] != trained.info.fingerprint:
        say(f"These are not the test images that the run was trained beside: {record['data/source']}.")

    model = trained.model.to(job.device)
    verify_on_first_batch(model, test, config.batch_size, config)

    def train() -> Images:
        try:
            return load_splits(dataset, data_dir, job.device, with_test=False).train
        except UserError as error:
            raise UserError(
                f"{error} Only fitted scores need training images: ood.bank=0 omits them."
            ) from error

    classes = len(trained.info.classes)
    tested = ModelUnderTest(model, test, train, classes, config.batch_size, config.statistics, config.seed)
    return tested, trained
