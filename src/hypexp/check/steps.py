"""Whole training steps on made-up images: their time, and their replay from a CUDA graph."""

import time
from collections.abc import Callable
from statistics import median
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils import parameters_to_vector

from hypexp.config.check import CheckConfig
from hypexp.config.plain import from_plain
from hypexp.config.train import TrainConfig
from hypexp.data.images.sources import ArraySource
from hypexp.data.interface import DataInfo
from hypexp.data.loading.resident import ResidentImages
from hypexp.kernels.cuda import cudnn_benchmark
from hypexp.models.build import build_model
from hypexp.models.verify import Disagreement, Pass, measure_kernels
from hypexp.training.graph import EAGER_STEPS, GraphedStep
from hypexp.training.optimizer import ScheduledOptimizer
from hypexp.training.step import Step

POINCARE_RESNET = {"network": "poincare", "head": "hnnpp"}
TWIN = {"network": "twin", "head": "linear"}
CLASSES = 10
# Each candidate takes this many steps: the first ones compile and capture, and the rest are timed.
WARM_UP_STEPS, STEPS = EAGER_STEPS + 1, 15
# Sums on a GPU have no fixed order, so two runs drift apart. A graph that replays stale data is off by 1.
GRAPH_TOLERANCE = 0.2


class Training:
    """The product's own step, with a new batch at each call."""

    def __init__(
        self, model: dict[str, Any], check: CheckConfig, device: torch.device, graph: bool, optimizer: str
    ) -> None:
        recipe = {"backbone": None, "c": 0.1, "epochs": 1, "optimizer": optimizer, "lr": 1e-3}
        config = from_plain(TrainConfig, recipe | {"model": model | {"depth": check.depth}})
        info = DataInfo("noise", tuple(map(str, range(CLASSES))), 3, check.size, (0.5,), (0.25,))
        count, random = STEPS * check.batch_size, np.random.default_rng(check.seed)
        pixels = random.integers(256, size=(count, 3, check.size, check.size), dtype=np.uint8)
        self.images = ResidentImages(ArraySource(pixels, random.integers(CLASSES, size=count)), device)
        self.batches = self.images.training_batches(torch.arange(count).split(check.batch_size), 0, 0)
        torch.manual_seed(check.seed)
        self.model = build_model(config, info).to(device)
        step = Step(self.model, self.images, ScheduledOptimizer(self.model, config, STEPS), config)
        self.step = GraphedStep(step, check.batch_size) if graph else step

    def __call__(self) -> None:
        batch = next(self.batches)
        self.step(batch, len(batch.labels))


def measure_network(check: CheckConfig, path: Pass, device: torch.device) -> list[Disagreement]:
    """Compare the backends of the kernels in the network that is timed."""
    training = Training(POINCARE_RESNET, check, device, graph=False, optimizer="adam")
    pixels, _ = next(training.images.batches(min(check.batch_size, 8)))
    return measure_kernels(training.model, pixels, [path])


def graph_error(check: CheckConfig, device: torch.device) -> float:
    """Return how far the weights' change over some replayed steps is from that over the same eager steps."""

    def change(graph: bool) -> Tensor:
        training = Training(POINCARE_RESNET, check, device, graph, optimizer="sgd")
        before = _weights_after(training, EAGER_STEPS)
        return _weights_after(training, 4) - before

    eager = change(graph=False)
    return float((change(graph=True) - eager).norm() / eager.norm())


def step_seconds(check: CheckConfig, device: torch.device, graph: bool) -> tuple[float, float]:
    """The median step of the Poincaré ResNet and of its twin. They take turns, so both meet the same load."""
    candidates = [Training(model, check, device, graph, "adam") for model in (POINCARE_RESNET, TWIN)]
    with cudnn_benchmark():
        turns = [[_seconds(training, device) for training in candidates] for _ in range(STEPS)]
    ours, twin = map(median, zip(*turns[WARM_UP_STEPS:], strict=True))
    return ours, twin


def _weights_after(training: Training, steps: int) -> Tensor:
    for _ in range(steps):
        training()
    return parameters_to_vector(each.detach().contiguous() for each in training.model.parameters())


def _seconds(step: Callable[[], None], device: torch.device) -> float:
    start = time.perf_counter()
    step()
    if device.type == "cuda":
        torch.cuda.synchronize(device)
    return time.perf_counter() - start
