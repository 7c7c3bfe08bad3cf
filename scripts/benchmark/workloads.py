"""What is timed. Every input is synthetic, with CIFAR's shape."""

import statistics
import sys
import tempfile
from collections.abc import Callable, Iterator
from copy import deepcopy
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from hypexp import nn as layers
from hypexp.config.data import DatasetSettings
from hypexp.config.train import TrainConfig
from hypexp.data.images.augment import Augmentation
from hypexp.data.images.sources import ArraySource
from hypexp.data.loading.resident import ResidentImages
from hypexp.kernels.allocator import keeping_freed_memory
from hypexp.kernels.backend import use_kernels
from hypexp.models import PoincareResNet
from hypexp.models.backbones.backbone import Backbone
from hypexp.models.backbones.cifar_resnet import HE_WIDTHS, CifarResNet
from hypexp.models.backbones.torchvision_resnet import torchvision_resnet
from hypexp.models.classifier import Classifier
from hypexp.models.lorentz_resnet import lorentz_resnet, lorentz_twin
from hypexp.training.batching import batch_sizes, shuffled_batches
from hypexp.training.graph import GraphedStep
from hypexp.training.optimizer import ScheduledOptimizer
from hypexp.training.step import Step
from scripts.benchmark.breakdown import KINDS, REST, breakdown
from scripts.benchmark.peer import Peer
from scripts.benchmark.process import in_new_process, peak_resident_bytes
from scripts.benchmark.timing import HYPLL, OURS, PLAIN, TWIN, Row, Stopwatch, Work

WIDTHS = (8, 16, 32)
STEP, INFERENCE, PGD, TENFOLD = "Training step", "Inference", "PGD step", "Ten times the batch"
FRECHET, TANGENT, ONE_THREAD = (f"{STEP}, {how}" for how in ("Fréchet norm", "tangent norm", "one thread"))
WHOLE_RESNET18, HEADS_ALONE, BUSEMANN_ALONE = "ResNet-18 step", "Clipped head alone", "Busemann head alone"
LORENTZ = "Lorentz ResNet-18 step"
COLD, WARM = "Compiling from a cold cache", "Loading from the cache"


class Plain(nn.Module):
    """A copy of one of our layers, or of the whole ResNet, that runs its plain backend."""

    def __init__(self, ours: nn.Module) -> None:
        super().__init__()
        self.copy = deepcopy(ours)

    def forward(self, *inputs: Tensor) -> Tensor:
        with use_kernels("torch"):
            return self.copy(*inputs)


@dataclass
class Workloads:
    watch: Stopwatch
    batch: int
    side: int
    depth: int
    epoch_images: int

    def step(self) -> Iterator[Row]:
        yield self._compare(
            Row("network", STEP, self.batch), self._networks([OURS, HYPLL, TWIN]), self._training
        )
        if self.watch.device.type == "cuda":
            mixed = partial(self._training, dtype=torch.bfloat16)
            yield self._compare(
                Row("network", f"{STEP}, bfloat16", self.batch), self._networks([OURS, TWIN]), mixed
            )

    def plain(self) -> Iterator[Row]:
        networks = self._networks([OURS, PLAIN, TWIN])
        yield self._compare(
            Row("network", f"{STEP}, beside the plain backend", self.batch), networks, self._training
        )

    def one_thread(self) -> Iterator[Row]:
        threads = torch.get_num_threads()
        if self.watch.device.type == "cpu" and threads > 1:
            torch.set_num_threads(1)
            row = self._compare(
                Row("network", ONE_THREAD, self.batch), self._networks([OURS, TWIN]), self._training
            )
            torch.set_num_threads(threads)
            yield row

    def breakdown(self) -> Iterator[Row]:
        if self.watch.device.type == "cpu":
            work = self._training(self._networks([OURS])[OURS], *self._batch(self.batch))
            steps = [breakdown(work) for _ in range(1 + self.watch.rounds)][1:]
            for kind in (*KINDS.values(), REST):
                yield Row(
                    "breakdown", kind, self.batch, {OURS: statistics.median(step[kind] for step in steps)}
                )

    def memory(self) -> Iterator[Row]:
        if self.watch.device.type == "cpu" and sys.platform == "linux":
            peaks = {name: in_new_process(partial(self._peaks, name)) for name in (OURS, HYPLL, TWIN)}
            for index, label in enumerate(("Before the first step", "After two steps")):
                yield Row("peak", label, self.batch, peak_bytes={name: peaks[name][index] for name in peaks})

    @keeping_freed_memory()
    def _peaks(self, name: str) -> tuple[int, int]:
        work = self._training(self._networks([name])[name], *self._batch(self.batch))
        before = peak_resident_bytes()
        work(), work()
        return before, peak_resident_bytes()

    def start(self) -> Iterator[Row]:
        if self.watch.device.type == "cpu":
            with tempfile.TemporaryDirectory() as cache:
                for label in (COLD, WARM):
                    seconds = in_new_process(self._first_calls, HYPEXP_KERNEL_CACHE=cache)
                    yield Row("start", label, self.batch, {OURS: seconds})

    @keeping_freed_memory()
    def _first_calls(self) -> float:
        """Return how much longer than the second, the first training step, inference and attack step take."""
        extra = 0.0
        for task in (self._training, self._inference, self._attack):
            model = self._networks([OURS])[OURS].train(task is self._training)
            work = task(model, *self._batch(self.batch))
            extra += self.watch.time(work) - self.watch.time(work)
        return extra

    def frechet(self) -> Iterator[Row]:
        networks = self._networks([OURS, TWIN], norm="frechet")
        yield self._compare(Row("network", FRECHET, self.batch), networks, self._training)

    def tangent(self) -> Iterator[Row]:
        networks = self._networks([OURS, TWIN], norm="tangent")
        yield self._compare(Row("network", TANGENT, self.batch), networks, self._training)

    def tenfold(self) -> Iterator[Row]:
        yield self._compare(
            Row("network", TENFOLD, 10 * self.batch), self._networks([OURS, TWIN]), self._training
        )

    def evaluation(self) -> Iterator[Row]:
        """Time evaluation with running statistics, which HypLL does not have."""
        for label, task in ((INFERENCE, self._inference), (PGD, self._attack)):
            running = {name: model.eval() for name, model in self._networks([OURS, TWIN]).items()}
            yield self._compare(Row("network", label, self.batch), running, task)

    def epoch(self) -> Iterator[Row]:
        """Time one epoch of the real training step, with augmentation, schedule and metrics."""
        device, random = self.watch.device, np.random.default_rng(0)
        pixels = random.integers(256, size=(self.epoch_images, 3, self.side, self.side), dtype=np.uint8)
        images = ResidentImages(
            ArraySource(pixels, random.integers(10, size=len(pixels))),
            device,
            Augmentation(DatasetSettings("cifar10", size=self.side)),
        )
        sizes = batch_sizes(len(images), self.batch, 1)
        config = TrainConfig(optimizer="adam", lr=1e-3, batch_size=self.batch)
        row = Row("network", f"Epoch of {len(images):,} images", self.batch)

        def learn(step: Callable, sizes: list[int]) -> None:
            batches = images.training_batches(shuffled_batches(sizes, 0, 1), 0, 1)
            for batch, size in zip(batches, sizes, strict=True):
                step(batch, size)

        for name, model in self._networks([OURS, TWIN]).items():
            step = Step(model, images, ScheduledOptimizer(model, config, len(sizes)), config)
            step = GraphedStep(step, sizes[0]) if device.type == "cuda" else step
            learn(step, sizes[:4] + sizes[4:][-1:])
            row.seconds[name] = self.watch.time(partial(learn, step, sizes))
        yield row

    def widths(self) -> Iterator[Row]:
        for width in (4, 16, 64):
            # At batch 128 HypLL would keep 29 GB for the widest.
            batch = (
                self.batch if self.watch.device.type == "cuda" else max(self.batch * 8 // max(width, 8), 2)
            )
            widths = (width, 2 * width, 4 * width)
            networks = self._networks([OURS, HYPLL, TWIN], widths)
            yield self._compare(Row("widths", str(widths), batch), networks, self._training)

    def operations(self) -> Iterator[Row]:
        """Time each operation forward and backward, at the first stage's size."""
        width, ball = WIDTHS[0], {"c": 0.1}
        operations = {
            "3 × 3 convolution": layers.PoincareConv2d(width, width, 3, padding=1, **ball),
            "Midpoint batch norm": layers.PoincareBatchNorm2d(width, **ball),
            "Fréchet batch norm": layers.PoincareBatchNorm2d(width, method="frechet", **ball),
            "Residual and ReLU": layers.MobiusResidual(relu=True, **ball),
            "Residual block": layers.PoincareResidualBlock(width, width, **ball),
        }
        for label, layer in operations.items():
            layer.to(self.watch.device)
            count = 2 if isinstance(layer, layers.MobiusResidual) else 1
            incoming, *inputs = torch.randn(
                1 + count, self.batch, width, self.side, self.side, device=self.watch.device
            )
            layout = torch.channels_last if incoming.is_cuda else torch.contiguous_format
            inputs = [(tensor / 2).contiguous(memory_format=layout) for tensor in inputs]
            versions = {OURS: layer, HYPLL: Peer(layer), PLAIN: Plain(layer)}
            works = {name: _both_passes(version, inputs, incoming) for name, version in versions.items()}
            yield self.watch.compare(Row("operations", label, self.batch), works)

    def head(self) -> Iterator[Row]:
        """Time the head alone, since it is too small to show in the whole step's noise."""
        device = self.watch.device
        clipped, linear = layers.GaneaHead(512, 10, 1.0, 1.0, True), layers.LinearHead(512, 10)
        busemann = layers.BusemannHead(512, 10, 1.0, 1.0, True)
        features, incoming = (torch.randn(self.batch, size, device=device) for size in (512, 10))
        for label, head in ((HEADS_ALONE, clipped), (BUSEMANN_ALONE, busemann)):
            pair = {OURS: head, TWIN: linear}
            works = {name: _both_passes(each.to(device), [features], incoming) for name, each in pair.items()}
            yield self.watch.compare(Row("head", label, self.batch), works)
        models = {OURS: self._resnet18(clipped), TWIN: self._resnet18(linear)}
        yield self._compare(Row("head", WHOLE_RESNET18, self.batch), models, self._training)

    def lorentz(self) -> Iterator[Row]:
        """Time ResNet-18's shape against torchvision's ResNet-18, and a small shape against its own twin."""
        c, small = layers.Curvature(), {"stem": "cifar", "widths": HE_WIDTHS, "depth": self.depth}

        def head(body: nn.Module) -> nn.Module:
            return layers.LorentzHead(body.out_features, 10, c)

        def whole(parts: tuple[nn.Module, nn.Module]) -> nn.Module:
            return Classifier(*parts, [0.5], [0.5]).to(self.watch.device)

        pairs = {
            LORENTZ: (whole(lorentz_resnet(3, c, head, "cifar")), self._resnet18(layers.LinearHead(512, 10))),
            f"Lorentz ResNet-{self.depth} step, widths {HE_WIDTHS}": (
                whole(lorentz_resnet(3, c, head, **small)),
                whole(lorentz_twin(3, lambda body: layers.LinearHead(body.out_features, 10), **small)),
            ),
        }
        for label, (ours, twin) in pairs.items():
            yield self._compare(Row("network", label, self.batch), {OURS: ours, TWIN: twin}, self._training)

    def _resnet18(self, head: nn.Module) -> nn.Module:
        backbone = Backbone(torchvision_resnet("resnet18", 3, "cifar"), 512, None, False)
        return Classifier(backbone, head, [0.5], [0.5]).to(self.watch.device)

    def _networks(
        self, names: list[str] | tuple[str, ...], widths: tuple[int, ...] = WIDTHS, **options: str
    ) -> dict[str, nn.Module]:
        torch.manual_seed(0)
        ours = PoincareResNet(10, widths, self.depth, **options).to(self.watch.device)

        def twin() -> nn.Module:
            backbone = Backbone(CifarResNet(3, widths, self.depth), widths[-1], None, False)
            return Classifier(backbone, layers.LinearHead(widths[-1], 10), [0.5], [0.5]).to(self.watch.device)

        makers = {OURS: lambda: ours, HYPLL: lambda: Peer(ours), PLAIN: lambda: Plain(ours), TWIN: twin}
        return {name: makers[name]() for name in names}

    def _batch(self, size: int) -> tuple[Tensor, Tensor]:
        device = self.watch.device
        return torch.rand(size, 3, self.side, self.side, device=device), torch.randint(
            10, (size,), device=device
        )

    def _compare(self, row: Row, models: dict[str, nn.Module], task: Callable[..., Work]) -> Row:
        pixels, labels = self._batch(row.batch)
        return self.watch.compare(row, {name: task(model, pixels, labels) for name, model in models.items()})

    @staticmethod
    def _training(model: nn.Module, pixels: Tensor, labels: Tensor, dtype: torch.dtype | None = None) -> Work:
        optimizer = torch.optim.Adam(_leaves(model), 1e-3, fused=True, capturable=pixels.is_cuda)

        def work() -> Tensor:
            with torch.autocast(pixels.device.type, dtype, enabled=dtype is not None, cache_enabled=False):
                logits = model(pixels)
            F.cross_entropy(logits, labels).backward()
            optimizer.step()
            optimizer.zero_grad()
            return logits

        return work

    @staticmethod
    def _inference(model: nn.Module, pixels: Tensor, labels: Tensor) -> Work:
        return torch.no_grad()(lambda: model(pixels))

    @staticmethod
    def _attack(model: nn.Module, pixels: Tensor, labels: Tensor) -> Work:
        for leaf in _leaves(model):
            leaf.requires_grad_(False)
        attacked = pixels.clone()

        def work() -> Tensor:
            images = attacked.detach().requires_grad_()
            logits = model(images)
            (gradient,) = torch.autograd.grad(F.cross_entropy(logits, labels), images)
            attacked.copy_(
                (attacked + gradient.sign() / 255).clamp(pixels - 8 / 255, pixels + 8 / 255).clamp(0, 1)
            )
            return logits

        return work


def _leaves(model: nn.Module) -> list[Tensor]:
    return model.leaves() if isinstance(model, Peer) else list(model.parameters())


def _both_passes(layer: nn.Module, inputs: list[Tensor], incoming: Tensor) -> Work:
    inputs = [tensor.clone().requires_grad_() for tensor in inputs]

    def work() -> Tensor:
        output = layer(*inputs)
        torch.autograd.grad(output, [*inputs, *_leaves(layer)], incoming)
        return output

    return work
