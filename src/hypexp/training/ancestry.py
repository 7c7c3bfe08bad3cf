"""Which images the weights that a job starts from have been trained on."""

from contextlib import suppress
from pathlib import Path

import numpy as np

from hypexp.config.data import DatasetSettings
from hypexp.config.identity import same_content
from hypexp.config.plain import from_saved
from hypexp.config.train import TrainConfig
from hypexp.data.cache import read_once
from hypexp.data.interface import NO_HASHES, History
from hypexp.data.leaks import history_of
from hypexp.data.readers.reading import OWN_READERS
from hypexp.data.splitting import partition
from hypexp.errors import UserError
from hypexp.models.trained import KIND, history_in
from hypexp.runs.checkpoint import has_checkpoint, load_checkpoint


@read_once
def seen_images(config: TrainConfig) -> np.ndarray | None:
    """Return the hashes of the images and groups that `init=` and its ancestors trained on.

    If those cannot be known, refuse the job, or return None where dataset.allow_leaks lets it go on.
    """
    if not config.init:
        return NO_HASHES
    # A resumed job's own record includes its ancestors', whose folders may be gone.
    resumed = config.resume if config.resume and has_checkpoint(Path(config.resume)) else None
    try:
        run, may_read_data = Path(resumed or config.init), not config.dataset.allow_leaks
        return _history(run, Path(config.data_dir), may_read_data).trained
    except UserError as error:
        if config.dataset.allow_leaks:
            return None
        raise UserError(
            f"It is unknown which images {config.init} was trained on, so they could be tested on here. "
            f"{str(error).splitlines()[0]}\n"
            "Restore its data, or accept results that may be too good with dataset.allow_leaks=true"
        ) from error


def barred_images(config: TrainConfig) -> np.ndarray:
    """Return the hashes of the images that a job may not hold out."""
    seen = seen_images(config)
    return NO_HASHES if seen is None else seen


@read_once
def worked_out_history(run: Path, dataset: DatasetSettings, data_dir: Path) -> History | None:
    """Return the history of a run that has no record, if its own files are still as they were."""
    if dataset.name in OWN_READERS:  # Any other set might have to be downloaded.
        with suppress(UserError):
            return _history(run, data_dir, may_read_data=True)
    return None


def _history(run: Path, data_dir: Path, may_read_data: bool, descendants: tuple[Path, ...] = ()) -> History:
    """Return a run's record of its images or, if it has none, work them out from its settings."""
    checkpoint = load_checkpoint(run, KIND)
    if history := history_in(checkpoint):
        return history
    if not may_read_data or run in descendants:
        raise UserError(f"{run} has no record of them.")
    config = from_saved(TrainConfig, checkpoint["config"])
    found = partition(config.dataset, data_dir, NO_HASHES, lazily=True)
    if not same_content(found.digests["train"], checkpoint["data"]["fingerprint"].partition("-")[0]):
        raise UserError(f"The training images of {run} have changed since.")
    seen = (
        _history(Path(config.init), data_dir, True, (*descendants, run)).trained if config.init else NO_HASHES
    )
    return history_of(found.manifest, seen)
