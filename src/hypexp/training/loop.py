"""Trains a classifier epoch by epoch, from the start or from its checkpoint."""

import math
import time
from collections.abc import Iterator
from contextlib import nullcontext
from typing import Any

import torch

from hypexp import distributed
from hypexp.config.train import OBJECTIVES, TrainConfig
from hypexp.console import log, progress_bar
from hypexp.data.images.augment import RawBatch
from hypexp.data.interface import Splits
from hypexp.errors import UserError
from hypexp.evaluation.accuracy import measure_accuracy
from hypexp.evaluation.calibration import LOG_TEMPERATURE_BOUND
from hypexp.evaluation.ood.bank import make_bank
from hypexp.evaluation.predictions import BOUND, GIVEN, TEMPERATURE, calibrate
from hypexp.kernels.cuda import cudnn_benchmark
from hypexp.models.classifier import Classifier
from hypexp.models.modes import refresh_statistics
from hypexp.models.trained import TrainedRun, save_trained_run
from hypexp.models.verify import verify_on_first_batch
from hypexp.runs.job import Job
from hypexp.training.balance import balanced_sample
from hypexp.training.batching import batch_sizes, derived_seed, shuffled_batches
from hypexp.training.class_batches import class_batch_sizes, class_sample
from hypexp.training.forecast import Forecast
from hypexp.training.graph import GraphedStep, Update, wants_graph
from hypexp.training.optimizer import ScheduledOptimizer
from hypexp.training.parallel import share_running_statistics, synchronise_norms
from hypexp.training.schedule import image_side, require_shrinkable
from hypexp.training.step import Step
from hypexp.training.weights import State, copy_weights, load_weights
from hypexp.trees.taxonomy import taxonomy_of

# Reading the non-finite flag waits for the device. The flag remembers the exact step.
STEPS_BETWEEN_CHECKS = 100
# cuDNN's search for algorithms takes seconds, and saves about a twentieth of each step.
STEPS_WORTH_A_SEARCH = 20_000
# On cached features, an epoch takes less time than writing the backbone's weights.
SECONDS_BETWEEN_SAVES = 30


class Trainer:
    """Trains `model`. If that is only a head and `splits` holds features, `whole` is the model to save."""

    def __init__(
        self,
        model: Classifier,
        splits: Splits,
        config: TrainConfig,
        job: Job,
        whole: Classifier | None = None,
    ) -> None:
        self.model, self.splits, self.config, self.job, self.whole = model, splits, config, job, whole
        ranks, self.per_class = distributed.world_size(), config.loss.images_per_class()
        if self.per_class:
            self.sizes = class_batch_sizes(splits.train.labels, config.batch_size, self.per_class, ranks)
        else:
            self.sizes = batch_sizes(len(splits.train), config.batch_size, ranks)
        self.piece_size = config.evaluation_batch_size(ranks)
        verify_on_first_batch(model.train(), splits.train, self.piece_size, config)
        require_shrinkable(model, config)
        if config.sync_batch_norm:
            synchronise_norms(model)
        self.optimizer = ScheduledOptimizer(model, config, len(self.sizes))
        step = Step(model, splits.train, self.optimizer, config, splits.info)
        self.metrics, self.inputs = step.metrics, step.inputs
        self.step: Update = step
        if wants_graph(config, step.device, on_features=whole is not None):
            self.step = GraphedStep(step, self.sizes[0], optional=not config.cuda_graph)
        self.epoch = self.saved_epoch = 0
        self.saved_at = time.monotonic()
        # Both of the epoch that is kept: the last, or with keep_best the best so far.
        self.results: dict[str, Any] = {"epoch": 0, "train/seconds": 0.0}
        self.best_weights: State = {}

    @property
    def finished(self) -> bool:
        return self.config.ends_after(self.epoch, self.results["epoch"])

    @property
    def replays_steps(self) -> bool:
        return isinstance(self.step, GraphedStep) and self.step.replays

    def restore(self, saved: TrainedRun) -> None:
        self.epoch = self.saved_epoch = saved.epoch
        self.results = saved.progress["results"]
        self.optimizer.load_state_dict(saved.progress, saved.epoch * len(self.sizes))
        self.job.keep_metrics(saved.epoch)
        if self.config.keep_best:
            self.best_weights = copy_weights(saved.model)
            load_weights(saved.model, saved.progress["last_weights"])

    def train(self) -> dict[str, Any]:
        """Run the remaining epochs, and return the kept one's metrics with the time of all."""
        forecast = Forecast(self.config, self.epoch, len(self.sizes))
        is_long = self.config.epochs * len(self.sizes) >= STEPS_WORTH_A_SEARCH
        while not self.finished:
            self.epoch += 1
            # Only here: cuDNN searches anew for every batch size, and attacks keep changing theirs.
            with cudnn_benchmark() if is_long else nullcontext():
                row = {"epoch": self.epoch, **self._learn(forecast), **self._evaluate()}
            self._require_finite_model(row)
            self._keep(row)
            if self.finished:
                self.results |= self._calibrate()
            self.job.log_metrics(row)
            self._save()
            log(_summary(row, self.config))
        if self.config.keep_best:
            stopped = f"Stopped early, after epoch {self.epoch}. " if self.epoch < self.config.epochs else ""
            log(f"{stopped}Kept epoch {self.results['epoch']}, which has the best {self.config.objective}.")
        return self.results

    def _keep(self, row: dict[str, float]) -> None:
        """Keep this epoch or, with keep_best, the best on validation images. The lower loss wins a tie."""

        def merit(metrics: dict[str, float]) -> tuple[float, float]:
            return metrics[self.config.objective], -metrics["val/loss"]

        seconds = self.results["train/seconds"] + row["train/seconds"]
        if not self.config.keep_best:
            self.results = row
        elif self.epoch == 1 or merit(row) > merit(self.results):
            self.results, self.best_weights = row, copy_weights(self.whole or self.model)
        self.results = self.results | {"train/seconds": seconds}
        if self.finished and self.best_weights:
            load_weights(self.whole or self.model, self.best_weights)

    def _learn(self, forecast: Forecast) -> dict[str, float]:
        start, seed, rank = time.perf_counter(), self.config.seed, distributed.rank()
        # For dropout and PGD's random starts. Reseeding here is what makes a resumed run exact.
        torch.manual_seed(derived_seed(seed, self.epoch, rank))
        self.model.train()
        with progress_bar() as bar:
            task = bar.add_task(f"Epoch {self.epoch}/{self.config.epochs}", total=len(self.sizes))
            for number, (batch, total) in enumerate(self._batches(len(self.sizes)), 1):
                steps_done = (self.epoch - 1) * len(self.sizes) + number - 1
                self.step(batch, total, image_side(self.config, steps_done, len(self.sizes)))
                bar.advance(task)
                forecast.after_step()
                if number % STEPS_BETWEEN_CHECKS == 0 or number == len(self.sizes):
                    self._require_finite_losses()
        self._refresh_statistics()
        metrics = self.metrics.take_means(sum(self.sizes))
        if self.model.head.curvature is not None:
            metrics["geometry/c"] = self.model.head.curvature().item()
        return metrics | {"train/lr": self.optimizer.lr.item(), "train/seconds": time.perf_counter() - start}

    def _batches(self, count: int) -> Iterator[tuple[RawBatch, int]]:
        """Yield this rank's share of the epoch's first batches, each with its size over all ranks."""
        seed, rank, ranks = self.config.seed, distributed.rank(), distributed.world_size()
        images, of_epoch = self.splits.train, derived_seed(seed, self.epoch)
        if self.per_class:
            images = images.take(class_sample(images.labels, self.sizes, self.per_class, of_epoch))
            batches = torch.arange(len(images)).split(self.sizes)
        else:
            batches = shuffled_batches(self.sizes, seed, self.epoch)
        if self.config.balance == "sampling":
            images = images.take(balanced_sample(images.labels, self.model.head.num_classes, of_epoch))
        shares = [batch.tensor_split(ranks)[rank] for batch in batches]
        return zip(images.training_batches(shares[:count], seed, self.epoch), self.sizes[:count], strict=True)

    def _refresh_statistics(self) -> None:
        if self.config.refresh_batches:
            batches = self._batches(self.config.refresh_batches)
            refresh_statistics(self.model, (pixels for batch in batches for pixels in self.inputs(*batch)))

    def _evaluate(self) -> dict[str, float]:
        config, classes = self.config, self.model.head.num_classes
        metrics: dict[str, float] = {}
        share_running_statistics(self.model)
        for split, images in (("val", self.splits.validation), ("test", self.splits.test)):
            if images is not None:
                metrics |= measure_accuracy(
                    self.model, images, split, self.piece_size, config.statistics, config.seed, classes
                )
        return metrics

    def _calibrate(self) -> dict[str, Any]:
        """Fit the temperature on the validation images, in time for the last checkpoint to keep it."""
        config, validation = self.config, self.splits.validation
        if config.calibration_temperature:
            is_at_bound = math.log(config.calibration_temperature) >= LOG_TEMPERATURE_BOUND
            return {TEMPERATURE: config.calibration_temperature, BOUND: "upper" if is_at_bound else GIVEN}
        if validation is None or not distributed.is_main():
            return {}
        taxonomy = taxonomy_of(self.splits.info)
        return calibrate(self.model, validation, self.piece_size, config.statistics, config.seed, taxonomy)

    def _save(self) -> None:
        recent = time.monotonic() - self.saved_at < SECONDS_BETWEEN_SAVES
        if self.whole and recent and not self.finished:
            return
        self.saved_epoch, self.saved_at = self.epoch, time.monotonic()
        if not distributed.is_main():
            return
        # Whoever opens the checkpoint gets the kept epoch. Only a resume wants the last one's weights.
        model, last = self.whole or self.model, State()
        if self.results["epoch"] < self.epoch and not self.finished:
            last = copy_weights(model)
            load_weights(model, self.best_weights)
        progress = self.optimizer.state_dict() | {"results": self.results, "last_weights": last}
        if self.finished:
            progress["bank"] = make_bank(self.model, self.splits.train, self.piece_size, self.config.seed)
        run = TrainedRun(
            self.config, self.splits.info, model, self.epoch, progress, history=self.splits.history
        )
        save_trained_run(self.job.folder, run, self.job.comparison)
        if last:
            load_weights(model, last)

    def _require_finite_losses(self) -> None:
        step = self.metrics.first_bad_step()
        if step is not None:
            raise self._diverged("The loss", step + 1)

    def _require_finite_model(self, row: dict[str, float]) -> None:
        """Refuse a model that has diverged in an epoch's last update, which no later loss would show."""
        weights = torch.stack([weight.isfinite().all() for weight in self.model.parameters()])
        if not (weights.all() and math.isfinite(row.get("test/loss", row.get("val/loss", 0.0)))):
            raise self._diverged("The model", self.epoch * len(self.sizes))

    def _diverged(self, what: str, step: int) -> UserError:
        kept = f"The checkpoint of epoch {self.saved_epoch} is kept. " if self.saved_epoch else ""
        other_remedy = ", or warmup=1" if self.config.warmup < 1 else ""
        return UserError(
            f"{what} stopped being finite at step {step}, in epoch {self.epoch}. {kept}"
            f"Try an lr below {self.config.lr:g}{other_remedy}."
        )


def _summary(row: dict[str, float], config: TrainConfig) -> str:
    # Beside a loss that learns distances, the head's training accuracy says nothing of the progress.
    splits = ("val", "test") if config.loss.images_per_class() else ("train", "val", "test")
    accuracies = [f"{split} {row[f'{split}/top1']:.2f}%" for split in splits if f"{split}/top1" in row]
    if config.objective != OBJECTIVES[0] and config.objective in row:
        accuracies.append(f"balanced val {row[config.objective]:.2f}%")
    epoch = f"epoch {row['epoch']:>{len(str(config.epochs))}}/{config.epochs}"
    return "  ".join([epoch, f"loss {row['train/loss']:.4f}", *accuracies, f"{row['train/seconds']:.1f} s"])
