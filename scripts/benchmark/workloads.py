"""What is compared. Each public method is a part of the benchmark, and yields its rows."""

import statistics
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import torch
from torch import Tensor, nn

from hypexp import nn as layers
from hypexp.kernels.allocator import keeping_freed_memory
from hypexp.kernels.backend import use_kernels
from hypexp.kernels.launch import precompile
from hypexp.kernels.precision import fastest_precision
from hypexp.models import PoincareResNet
from hypexp.models.backbones.airbench import WIDTHS
from hypexp.models.backbones.backbone import Backbone
from hypexp.models.backbones.cifar_resnet import HE_WIDTHS, CifarResNet
from hypexp.models.backbones.torchvision_resnet import torchvision_resnet
from hypexp.models.classifier import Classifier
from hypexp.models.lorentz_resnet import lorentz_resnet, lorentz_twin
from scripts.benchmark import tasks
from scripts.benchmark.peer import Peer
from scripts.benchmark.process import in_new_process, run_hypexp
from scripts.benchmark.recipe import recipe_step
from scripts.benchmark.timing import HYPLL, OURS, PLAIN, TWIN, Row, Stopwatch, Work

NARROW, WIDE = (8, 16, 32), (32, 64, 128)
CLASSES = 10
# The tables' headings.
STEP, PAPER, OTHERS, EVALUATION, WAITS = (
    "Training step",
    "Training step with the paper's norms",
    "Training step of other models",
    "Evaluation",
    "Other waits",
)
TRAINED_RUN = Path(__file__).parents[2] / "docs" / "runs" / "poincare_resnet20_cifar10"
COMMAND_ROUNDS = 3
RECIPE_BATCH_RATIO = 400 / 128  # The fast recipe's batch, over the usual one.

Task = Callable[[nn.Module, Tensor, Tensor], Work]


class Plain(nn.Module):
    """A copy of one of our networks that runs on the plain backend."""

    def __init__(self, ours: nn.Module) -> None:
        super().__init__()
        self.copy = deepcopy(ours)

    def forward(self, pixels: Tensor) -> Tensor:
        with use_kernels("torch"):
            return self.copy(pixels)


@dataclass
class Workloads:
    watch: Stopwatch
    batch: int
    side: int
    depth: int

    def step(self) -> Iterator[Row]:
        """Time the default Poincaré ResNet, on one thread and on all."""
        for widths in (NARROW, WIDE):
            for count in sorted({1, torch.get_num_threads()} if self._on_cpu else {1}):
                row = Row(STEP, self._name(widths), shows_memory=count == 1)
                with _threads(count):
                    self._compare(row, {OURS: self._poincare(widths), TWIN: self._twin(widths)})
                yield row

    def bfloat16(self) -> Iterator[Row]:
        if fastest_precision(self.watch.device) != "bfloat16":
            return
        mixed = partial(tasks.training, dtype=torch.bfloat16)
        for widths in (NARROW, WIDE):
            row = Row(STEP, f"{self._name(widths)}, bfloat16")
            candidates = {
                OURS: (mixed, self._poincare(widths)),
                f"{TWIN} in bfloat16": (mixed, self._twin(widths)),
                f"{OURS} in float32": (tasks.training, self._poincare(widths)),
            }
            with _threads(1):
                self._compare_tasks(row, candidates)
            yield row

    def hypll(self) -> Iterator[Row]:
        """Time the paper's own network, which is the one that HypLL can build."""
        ours = self._poincare(NARROW, "midpoint")
        models = {OURS: ours, TWIN: self._twin(NARROW), HYPLL: Peer(ours), PLAIN: Plain(ours)}
        yield self._compare(Row(PAPER, f"{self._name(NARROW)}, midpoint", shows_memory=True), models)

    def frechet(self) -> Iterator[Row]:
        models = {OURS: self._poincare(NARROW, "frechet"), TWIN: self._twin(NARROW)}
        yield self._compare(Row(PAPER, f"{self._name(NARROW)}, Fréchet"), models)

    def lorentz(self) -> Iterator[Row]:
        shape, c = {"stem": "cifar", "widths": HE_WIDTHS, "depth": self.depth}, layers.Curvature()
        ours = lorentz_resnet(3, c, lambda body: layers.LorentzHead(body.out_features, CLASSES, c), **shape)
        twin = lorentz_twin(3, lambda body: layers.LinearHead(body.out_features, CLASSES), **shape)
        row = Row(OTHERS, f"Lorentz ResNet-{self.depth} {HE_WIDTHS}")
        with _threads(1):
            self._compare(row, {OURS: self._classifier(*ours), TWIN: self._classifier(*twin)})
        yield row

    def airbench(self) -> Iterator[Row]:
        """Time the fast recipe's own step, with its augmentation and Muon."""
        # On a GPU, a smaller step would time little but its launches, and flatter the ball.
        widths, batch = (
            (WIDE, 2 * self.batch) if self._on_cpu else (WIDTHS, round(RECIPE_BATCH_RATIO * self.batch))
        )
        row, device = Row(OTHERS, f"`poincare_airbench` {widths}, fast recipe"), self.watch.device
        models = {OURS: "poincare_airbench", TWIN: "euclidean"}
        makers = {name: partial(recipe_step, model, widths, batch, device) for name, model in models.items()}
        if not self._on_cpu:
            precompile(makers[OURS]())
        with _threads(1):
            self.watch.compare(row, {name: make() for name, make in makers.items()})
        yield row

    def head(self) -> Iterator[Row]:
        """Time a clipped head alone, since it is too small to show in the noise of a whole step."""
        device = self.watch.device
        features, labels = torch.randn(self.batch, 512, device=device), self._batch(self.batch)[1]
        head = layers.GaneaHead(512, CLASSES, 1.0, 1.0, True).to(device)
        body = Backbone(torchvision_resnet("resnet18", 3, "cifar"), 512, None, False)
        whole = self._classifier(body, layers.LinearHead(512, CLASSES))
        candidates = {
            OURS: tasks.training(head, features.requires_grad_(), labels),
            "all of ResNet-18": tasks.training(whole, *self._batch(self.batch)),
        }
        yield self.watch.compare(Row(OTHERS, "A clipped hyperbolic head alone"), candidates)

    def evaluation(self) -> Iterator[Row]:
        for label, task in (("inference", tasks.inference), ("a step of PGD", tasks.attack)):
            models = {OURS: self._poincare(NARROW), TWIN: self._twin(NARROW)}
            yield self._compare(Row(EVALUATION, f"{self._name(NARROW)}, {label}"), models, task)

    def start(self) -> Iterator[Row]:
        if not self._on_cpu:
            return
        with tempfile.TemporaryDirectory() as cache:
            for label in ("Compiling the kernels, once for each machine", "Loading them from the cache"):
                seconds = in_new_process(self._first_calls, HYPEXP_KERNEL_CACHE=cache)
                yield Row(WAITS, label, torch.get_num_threads(), {OURS: seconds})

    def export(self) -> Iterator[Row]:
        """Time two whole commands, from the start of Python."""
        if not self._on_cpu:
            return
        commands = {
            OURS: ("export", f"run={TRAINED_RUN}"),
            "one epoch on the digits": ("train", "epochs=1", "device=cpu", "wandb.mode=disabled"),
        }
        samples: dict[str, list[float]] = {name: [] for name in commands}
        for _ in range(min(self.watch.rounds, COMMAND_ROUNDS)):
            for name, words in commands.items():
                samples[name].append(self.watch.time(partial(run_hypexp, *words)))
        seconds = {name: statistics.median(values) for name, values in samples.items()}
        yield Row(WAITS, "Exporting a trained Poincaré ResNet-20 to ONNX", 1, seconds)

    @keeping_freed_memory()
    def _first_calls(self) -> float:
        """Return how much longer than the second, the first training step, inference and attack step take."""
        extra = 0.0
        for task in (tasks.training, tasks.inference, tasks.attack):
            work = task(self._poincare(NARROW), *self._batch(self.batch))
            extra += self.watch.time(work) - self.watch.time(work)
        return extra

    @property
    def _on_cpu(self) -> bool:
        return self.watch.device.type == "cpu"

    def _name(self, widths: tuple[int, ...]) -> str:
        return f"Poincaré ResNet-{self.depth} {widths}"

    def _poincare(self, widths: tuple[int, ...], norm: str = "tangent") -> PoincareResNet:
        torch.manual_seed(0)
        return PoincareResNet(CLASSES, widths, self.depth, norm=norm).to(self.watch.device)

    def _twin(self, widths: tuple[int, ...]) -> nn.Module:
        body = Backbone(CifarResNet(3, widths, self.depth), widths[-1], None, False)
        return self._classifier(body, layers.LinearHead(widths[-1], CLASSES))

    def _classifier(self, body: nn.Module, head: nn.Module) -> nn.Module:
        return Classifier(body, head, [0.5], [0.5]).to(self.watch.device)

    def _batch(self, size: int) -> tuple[Tensor, Tensor]:
        pixels = torch.rand(size, 3, self.side, self.side, device=self.watch.device)
        return pixels, torch.randint(CLASSES, (size,), device=self.watch.device)

    def _compare(self, row: Row, models: dict[str, nn.Module], task: Task = tasks.training) -> Row:
        return self._compare_tasks(row, {name: (task, model) for name, model in models.items()})

    def _compare_tasks(self, row: Row, candidates: dict[str, tuple[Task, nn.Module]]) -> Row:
        batch = self._batch(self.batch)
        if not self._on_cpu:
            task, ours = candidates[OURS]
            precompile(task(deepcopy(ours), *batch))
        works = {name: task(model, *batch) for name, (task, model) in candidates.items()}
        return self.watch.compare(row, works)


@contextmanager
def _threads(count: int) -> Iterator[None]:
    previous = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(previous)
