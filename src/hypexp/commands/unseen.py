"""Measures few-shot learning and retrieval, for `train` and `eval` alike."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from torch import Tensor

from hypexp.analysis.metrics import get_metric
from hypexp.commands.measure import measure_geometry
from hypexp.config.model import LossSettings
from hypexp.config.taxonomy import EvalConfig
from hypexp.config.train import TrainConfig
from hypexp.config.unseen import FewshotSettings, UnseenSettings, chosen_evaluations
from hypexp.console import log, print_table
from hypexp.data.interface import History, Images
from hypexp.data.leaks import clusters_of
from hypexp.data.manifest import Manifest
from hypexp.data.ood_sets import like_test_images
from hypexp.data.unseen import UnseenClasses
from hypexp.evaluation.features import features_and_labels
from hypexp.evaluation.unseen.embedded import embed
from hypexp.evaluation.unseen.protocol import measure, usable_images
from hypexp.evaluation.unseen.tally import Tally
from hypexp.models.classifier import Classifier
from hypexp.runs.image_table import write_unseen_table
from hypexp.runs.job import Job
from hypexp.text import counted
from hypexp.training.frozen import FrozenBackbone

# A search compares trials on the same episodes, so it needs fewer.
VALIDATION_EPISODES = 2000


class Task(NamedTuple):
    settings: UnseenSettings
    images: Manifest
    left_out: int  # images that the run has trained on
    is_test: bool


@dataclass
class UnseenEvaluations:
    """A job's evaluations with their images. Making it refuses any that could not run."""

    config: TrainConfig | EvalConfig
    classes: UnseenClasses
    history: History | None

    def __post_init__(self) -> None:
        self.tasks = list(self._tasks())
        for task in self.tasks:
            usable_images(task.images.labels, clusters_of(task.images), task.settings)

    def _tasks(self) -> Iterator[Task]:
        config, chosen = self.config, chosen_evaluations(self.config)
        validation = self.classes.validation() if chosen and isinstance(config, TrainConfig) else None
        for settings in chosen:
            if validation:
                yield self._task(_for_validation(settings), validation, is_test=False)
            if isinstance(config, EvalConfig) or config.test:
                yield self._task(settings, self.classes.test(settings, self.history), is_test=True)

    def _task(self, settings: UnseenSettings, listed: Manifest, is_test: bool) -> Task:
        images = self.classes.without_trained(listed, self.history)
        return Task(settings, images, len(listed) - len(images), is_test)

    def suit(self, loss: LossSettings) -> bool:
        """Tell whether they measure what this loss trains, and the accuracy of the head does not."""
        return bool(self.tasks and loss.images_per_class())

    def load(self, images: Manifest, job: Job, frozen: FrozenBackbone | None) -> Images:
        info, workers = self.classes.info, self.classes.dataset.workers
        placed = like_test_images(images.source(), info, job.device, workers, lazily=bool(frozen))
        return frozen.features_of(placed, images.digest()) if frozen else placed

    def run(
        self,
        model: Classifier,
        batch_size: int,
        job: Job,
        geometry: bool,
        frozen: FrozenBackbone | None = None,
    ) -> None:
        """Add the results to the job's and, with `geometry`, whether the model uses its curvature.

        With `frozen`, the model takes that backbone's features.
        """
        config, computed = self.config, dict[str, Tensor]()
        leading = max(self.tasks, key=lambda task: task.is_test, default=None)
        for task in self.tasks:
            settings, images, left_out, is_test = task
            if (digest := images.digest()) not in computed:
                loaded = self.load(images, job, frozen)
                computed[digest] = features_and_labels(
                    model, model.features, loaded, batch_size, config.statistics, config.seed
                )[0]
            placed = partial(
                embed,
                head=model.head,
                distance=settings.distance,
                labels=images.labels,
                clusters=clusters_of(images),
            )
            results: dict[str, Any]
            results, tallies = measure(placed(computed[digest]), settings)
            stem = settings.prefix
            results |= {f"{stem}/unseen": self.classes.are_unseen(images), f"{stem}/left_out": left_out}
            _show(results, tallies, stem, is_test)
            job.add_results({key if is_test else f"val/{key}": value for key, value in results.items()})
            if is_test:
                write_unseen_table(job.folder, stem, self._table(images, tallies))
            if geometry and task is leading:
                accuracy = partial(_headline, placed, settings)
                measure_geometry(model.head, computed[digest], accuracy, config.seed, job)

    def _table(self, images: Manifest, tallies: Mapping[str, Tally]) -> pd.DataFrame:
        counts = np.bincount(images.labels)
        names = {"class": images.classes, "family": self.classes.families(images)}
        table = pd.DataFrame(names)[: len(counts)].assign(images=counts)
        for key, tally in tallies.items():
            table[key] = 100 * (1 - pd.Series(tally.missed) / tally.queries)
            table[f"{key}/influence"] = 100 * tally.influence()
        return table[counts > 0]


def _for_validation(settings: UnseenSettings) -> UnseenSettings:
    if isinstance(settings, FewshotSettings):
        return replace(settings, episodes=min(settings.episodes, VALIDATION_EPISODES))
    return settings


def _headline(placed: Any, settings: UnseenSettings, features: Tensor) -> float:
    if isinstance(settings, FewshotSettings):
        settings = replace(settings, shots=settings.shots[:1])
    return measure(placed(features), settings)[0][settings.headline]


def _show(results: Mapping[str, Any], tallies: Mapping[str, Tally], stem: str, is_test: bool) -> None:
    rows = []
    for key in tallies:
        half = f" ± {results[f'{key}_high'] - results[key]:.2f}" if f"{key}_high" in results else ""
        rows.append([get_metric(key).heading, f"{results[key]:.2f}{half}"])
    print_table("", [stem, "test" if is_test else "validation"], rows)
    seen = (
        "which the run was not trained on"
        if results[f"{stem}/unseen"]
        else "which the run has seen in training"
    )
    images = counted(results[f"{stem}/count"], "image")
    log(f"These are from {images} in {results[f'{stem}/class_count']:,} classes, {seen}.")
    if left_out := results[f"{stem}/left_out"]:
        log(f"They leave out {counted(left_out, 'image')} with a copy or a group among the training images.")
