"""A few training steps of a model, from which to tell how long its jobs will take."""

import time
from collections.abc import Callable
from copy import deepcopy
from dataclasses import replace
from pathlib import Path

import torch

from hypexp.config.train import TrainConfig
from hypexp.data.features import FeatureSet
from hypexp.data.images import TrainingImages
from hypexp.data.splits import load_splits
from hypexp.errors import UserError
from hypexp.jobs.device import choose_device
from hypexp.kernels.backend import use_kernels
from hypexp.models.backbones.backbone import Backbone
from hypexp.models.build import build_model
from hypexp.training.frozen import HeadOnFeatures
from hypexp.training.optimizer import ScheduledOptimizer
from hypexp.training.step import Step
from hypexp.trees.load_taxonomy import with_taxonomy

# A CPU's time grows with the batch, so a part of one will do. It may be a cluster's login node.
LARGEST_CPU_BATCH = 32
STEPS, MOST_SECONDS = 8, 2.0
# An image costs about a third as much to evaluate as to train on.
EVALUATION_SHARE = 1 / 3
# Composing the config, loading the data, checkpoints and W&B.
OVERHEAD_SECONDS = 1.5


class Rehearsal:
    """It decodes one batch of training images, and no other image."""

    def __init__(self, config: TrainConfig, overview: bool = False) -> None:
        try:
            device = choose_device(config.device)
        except UserError:  # Jobs that would run on this machine have been refused. These go to a cluster.
            device = torch.device("cpu")
        self.device, on_gpu = device, device.type == "cuda"
        settings = replace(config.dataset, workers=0)
        splits = load_splits(
            settings, Path(config.data_dir), device, with_test=False, lazily=True, overview=overview
        )
        train, val, test = (int(splits.record[f"data/{name}_count"]) for name in ("train", "val", "test"))
        torch.manual_seed(config.seed)
        self.info = info = with_taxonomy(splits.info, config.taxonomy, Path(config.data_dir))
        model = build_model(config, info, fetch_weights=False)
        self.head = deepcopy(model.head)  # as it starts
        model.to(device)

        size = min(train, max(2, config.evaluation_batch_size(1)))
        images: TrainingImages = splits.train
        rows = torch.arange(size if on_gpu else min(size, LARGEST_CPU_BATCH))
        self.feature_seconds = 0.0  # spent once, by the first job
        with use_kernels(config.kernels if on_gpu or config.kernels != "triton" else "auto"):
            if config.on_cached_features and isinstance(backbone := model.backbone, Backbone):
                pixels, _ = next(images.batches(len(rows), rows))
                each = self._seconds(lambda: backbone.unprojected(pixels)) / len(rows)
                self.feature_seconds = each * (train + val + test)
                model = HeadOnFeatures(backbone.projection, model.head, [0.0], [1.0]).to(device)
                rows = torch.arange(size)
                images = FeatureSet(torch.rand(size, backbone.width).to(device), (0 * rows).to(device))
            batch = next(images.training_batches([rows], config.seed, 0))
            step = Step(model.train(), images, ScheduledOptimizer(model, config, STEPS), config, info)
            each = self._seconds(lambda: step(batch, len(rows))) / len(rows)
        self.trial_seconds = OVERHEAD_SECONDS + each * config.epochs * (train + EVALUATION_SHARE * val)
        self.final_seconds = self.trial_seconds + each * config.epochs * EVALUATION_SHARE * test

    def _seconds(self, work: Callable[[], object]) -> float:
        """The quickest of a few calls, since the first ones compile."""
        times: list[float] = []
        while len(times) < STEPS and sum(times[1:]) < MOST_SECONDS:
            start = time.perf_counter()
            work()
            if self.device.type == "cuda":
                torch.cuda.synchronize(self.device)
            times.append(time.perf_counter() - start)
        return min(times)


def in_words(seconds: float) -> str:
    units = (("days", 86_400), ("hours", 3_600), ("minutes", 60))
    unit, length = next((each for each in units if seconds >= 2 * each[1]), ("seconds", 1))
    return f"{float(f'{seconds / length:.2g}'):.0f} {unit}"
