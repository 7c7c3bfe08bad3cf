"""Checks the fast kernels against the plain backend, on every path that a job's model will take."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from copy import deepcopy
from importlib import metadata
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from hypexp.config.job import SavedRunConfig
from hypexp.config.train import TrainConfig
from hypexp.data.interface import Images
from hypexp.errors import UserError
from hypexp.kernels.backend import chosen_backend, use_kernels, uses_triton
from hypexp.kernels.launch import precompile
from hypexp.kernels.parity import Deviation, compare_backends, run_call
from hypexp.kernels.recording import Call, recorded_calls
from hypexp.models.classifier import Classifier
from hypexp.models.modes import refresh_statistics, use_statistics
from hypexp.nn.curvature import Curvature

MAX_IMAGES, MAX_CPU_IMAGES = 32, 4
REMEDY = "Pass kernels=torch to run without them."


class Pass(NamedTuple):
    """A way to run a model. Each launches kernels of its own."""

    purpose: str  # "training" differentiates by the weights, "attack" by the pixels, "evaluation" by nothing
    precision: str = "float32"
    statistics: str = "running"


class Disagreement(NamedTuple):
    path: Pass
    operation: str
    quantity: str  # "output", "gradient of weight", …
    deviation: Deviation


def passes_of(config: TrainConfig | SavedRunConfig, device: torch.device) -> list[Pass]:
    """Return the passes that produce the numbers that this job reports."""
    passes = [Pass("evaluation", statistics=config.statistics)]
    if getattr(getattr(config, "attack", None), "name", "none") != "none":
        passes.append(Pass("attack", statistics=config.statistics))
    if isinstance(config, TrainConfig):
        precision = config.precision_on(device)
        passes.append(Pass("training", precision))
        if config.refresh_batches and precision != "float32":
            passes.append(Pass("evaluation", statistics="batch"))
        if config.adversarial.name != "none":
            passes.append(Pass("attack"))
    return list(dict.fromkeys(passes))


def verify_on_first_batch(
    model: Classifier, images: Images, batch_size: int, config: TrainConfig | SavedRunConfig
) -> None:
    """Check the kernels on the job's own images, where `verify_where_untested` finds that necessary."""

    def first_pixels(most: int) -> Tensor:
        # Half a batch, since the check works in float64.
        count = min(max(2, batch_size // 2), most, len(images))
        return next(images.batches(count, torch.arange(count)))[0]

    verify_where_untested(model, first_pixels, passes_of(config, model.mean.device))


def verify_where_untested(
    model: Classifier, first_pixels: Callable[[int], Tensor], passes: Sequence[Pass]
) -> None:
    """Check Triton's kernels in every job, and the CPU's once for each processor, kind of model and pass.

    A module that calls CPU kernels says so with `has_cpu_kernels = True`, and marks their entry point as
    `recordable`. `first_pixels` returns at most so many of the job's images.
    """
    backend, modules = chosen_backend(model.mean.device), list(model.modules())
    has_kernels = any(getattr(module, "has_cpu_kernels", False) for module in modules)
    if backend == "triton" and (has_kernels or any(isinstance(module, Curvature) for module in modules)):
        verify_kernels(model, first_pixels(MAX_IMAGES), passes)
    if backend == "cpu" and has_kernels:
        stamps = {path: _stamp(model, path) for path in passes}
        # Unlike Path.exists, this does not raise for a cache that cannot be read.
        untested = [path for path in passes if not os.path.exists(stamps[path])]  # noqa: PTH110
        if untested:
            # The job must draw the same random numbers whether or not it is the one that checks.
            with torch.random.fork_rng(devices=[]):
                verify_kernels(model, first_pixels(MAX_CPU_IMAGES), untested)
        for path in untested:
            # The compiler has already pointed out a cache that cannot be written.
            with suppress(OSError):
                stamps[path].touch()


def _stamp(model: nn.Module, path: Pass) -> Path:
    """Return the file whose presence says that this processor has passed the check of such a model."""
    from hypexp.kernels.simd.compiler import cached_path  # Only the CPU backend needs the compiler.

    kinds = sorted({type(module).__qualname__ for module in model.modules()})
    # Wide layers run other kernels than narrow ones.
    widest = max((len(weight) for weight in model.parameters() if weight.dim() == 4), default=0)
    release = None
    with suppress(metadata.PackageNotFoundError):
        release = metadata.version("hypexp")
    return cached_path("checked", f"{release} {torch.__version__} {kinds} {widest} {path}", "")


def verify_kernels(model: nn.Module, pixels: Tensor, passes: Sequence[Pass]) -> None:
    """Raise if the kernels fail or disagree. The model is left as it was."""
    for path, operation, quantity, deviation in measure_kernels(model, pixels, passes):
        if deviation.excess > 1:
            raise UserError(
                f"On the first batch ({path.purpose}, {path.precision}), the kernels of {operation} are off "
                f"by {deviation.error:.1e} in the {quantity} (relative; {deviation.allowed:.1e} is allowed)."
                f"\n{REMEDY} `hypexp check` writes a file for a bug report."
            )


def measure_kernels(model: nn.Module, pixels: Tensor, passes: Sequence[Pass]) -> list[Disagreement]:
    """Compare every call of a fused operation in these passes with the plain backend in float64."""

    def record(backend: str) -> list[tuple[Pass, Call]]:
        with torch.random.fork_rng(devices=[pixels.device] if pixels.is_cuda else []), use_kernels(backend):
            return [(path, call) for path in passes for call in _calls(model, pixels, path)]

    # If this fails, the fault is the model's own.
    calls = record("torch")
    with _explaining_failures():
        if chosen_backend(pixels.device) == "cpu":
            # The CPU kernels hand each other layouts and precisions that the plain backend does not.
            calls = list({(path, _describe(call)): (path, call) for path, call in record("cpu")}.values())
        if pixels.is_cuda and uses_triton(pixels.device):
            precompile(lambda: _run_all(call for _, call in calls))
        return [
            Disagreement(path, call.operation.__name__, quantity, deviation)
            for path, call in calls
            for quantity, deviation in compare_backends(call, path.precision).items()
        ]


def _calls(original: nn.Module, pixels: Tensor, path: Pass) -> list[Call]:
    model = deepcopy(original)
    if path.precision == "float64":
        model, pixels = model.double(), pixels.double()
    half = getattr(torch, path.precision) if path.precision.endswith("16") else None
    if original.training and path.purpose != "training":
        refresh_statistics(model, [pixels])  # A new model's, 0 and 1, would hide a kernel's mistakes.
    model.train(path.purpose == "training")
    if path.purpose == "attack":
        model.requires_grad_(False)
    with (
        use_statistics(model, path.statistics),
        torch.set_grad_enabled(path.purpose != "evaluation"),
        torch.autocast(pixels.device.type, half, enabled=half is not None),
        recorded_calls() as calls,
    ):
        model(pixels.detach().requires_grad_(path.purpose == "attack"))
    return calls


def _describe(call: Call) -> str:
    """Describe a call but for its numbers, so that a layer that repeats is checked once."""

    def describe(tensor: Tensor) -> str:
        return f"{tensor.shape} {tensor.stride()} {tensor.dtype} {tensor.requires_grad}"

    return f"{call.operation.__name__} {tree_map_only(Tensor, describe, call.arguments)}"


def _run_all(calls: Iterable[Call]) -> None:
    for call in calls:
        run_call(call)


@contextmanager
def _explaining_failures() -> Iterator[None]:
    try:
        yield
    except (torch.OutOfMemoryError, UserError):
        raise
    except Exception as error:
        cause = (str(error).strip().splitlines() or [type(error).__name__])[-1]
        raise UserError(f"The kernels did not compile or launch: {cause}\n{REMEDY}") from error
