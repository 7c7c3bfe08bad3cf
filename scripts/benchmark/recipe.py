"""The training step of `recipe=fast`, as a job takes it, on made-up images of CIFAR-10's shape."""

from pathlib import Path

import numpy as np
import torch
from hydra.types import RunMode
from omegaconf import OmegaConf
from torch import Tensor

from hypexp.config.train import TrainConfig
from hypexp.data.images.augment import Augmentation
from hypexp.data.images.sources import ArraySource
from hypexp.data.interface import DataInfo
from hypexp.data.loading.resident import ResidentImages
from hypexp.jobs.configure import resolve_config
from hypexp.jobs.hydra_session import hydra_session
from hypexp.jobs.launch import Launch
from hypexp.models.build import build_model
from hypexp.training.optimizer import ScheduledOptimizer
from hypexp.training.step import Step
from scripts.benchmark.timing import Work

INFO = DataInfo("noise", tuple("0123456789"), 3, 32, (0.5,), (0.25,))


def recipe_step(model_name: str, widths: tuple[int, ...], batch_size: int, device: torch.device) -> Work:
    """Return a call that takes the recipe's first step again, on images of the full size."""
    config = cifar10_recipe(f"model={model_name}", f"model.widths={list(widths)}")
    random, classes = np.random.default_rng(0), len(INFO.classes)
    pixels = random.integers(256, size=(batch_size, INFO.channels, INFO.size, INFO.size), dtype=np.uint8)
    source = ArraySource(pixels, random.integers(classes, size=batch_size))
    images = ResidentImages(source, device, Augmentation(config.dataset, classes))
    (batch,) = images.training_batches([torch.arange(batch_size)], 0, 1)
    model = build_model(config, INFO).to(device)
    optimizer = ScheduledOptimizer(model, config, 1)
    step = Step(model, images, optimizer, config, INFO)

    def work() -> Tensor:
        optimizer.steps_done.zero_()
        step(batch, batch_size)
        return step.metrics.sums

    return work


def cifar10_recipe(*words: str) -> TrainConfig:
    """Return the settings of the fast recipe on CIFAR-10, with these words. No image is read."""
    words = ("dataset=cifar10", "recipe=fast", *words)
    with hydra_session(Launch("train", words, "benchmark")) as (hydra, _):
        composed = hydra.compose_config("train", list(words), RunMode.RUN)
    settings = OmegaConf.masked_copy(composed, [key for key in composed if key != "hydra"])
    return resolve_config("train", OmegaConf.to_container(settings, resolve=True), words, Path.cwd())
