"""A trained model with its test images, for the commands that evaluate one."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from hypexp.console import say
from hypexp.data.images import DataInfo, Images
from hypexp.data.splits import load_splits, load_test
from hypexp.models.classifier import Classifier
from hypexp.models.verify import verify_on_first_batch
from hypexp.runs.job import Job
from hypexp.runs.trained import open_trained_run
from hypexp.settings.job import SavedRunConfig


@dataclass(frozen=True)
class Subject:
    model: Classifier  # in eval mode, on the job's device
    info: DataInfo
    test: Images
    reference: Callable[[], Images]  # the training images, which only some scores need
    batch_size: int
    statistics: str
    seed: int
    data_dir: Path
    workers: int | None


def open_saved(config: SavedRunConfig, job: Job) -> Subject:
    trained = open_trained_run(config.run)
    finished = trained.epoch == trained.config.epochs
    if not finished:
        say(f"This run is unfinished: it stopped after epoch {trained.epoch} of {trained.config.epochs}.")
    source = {"path": config.run, "fingerprint": trained.info.fingerprint, "config": asdict(trained.config)}
    job.describe(source=source | {"epoch": trained.epoch, "finished": finished})

    changes = {key: value for key, value in asdict(config.dataset).items() if value is not None}
    dataset, data_dir = replace(trained.config.dataset, **changes), Path(config.data_dir)
    test, record = load_test(dataset, data_dir, job.device, trained.info)
    job.add_results(record)
    job.describe(fingerprint=record["data/fingerprint"])
    if record["data/fingerprint"] != trained.info.fingerprint:
        say(f"These are not the test images that the run was trained beside: {record['data/source']}.")

    model = trained.model.to(job.device)
    verify_on_first_batch(model, test, config.batch_size, config)
    return Subject(
        model,
        trained.info,
        test,
        lambda: load_splits(dataset, data_dir, job.device).train,
        config.batch_size,
        config.statistics,
        config.seed,
        data_dir,
        dataset.workers,
    )
