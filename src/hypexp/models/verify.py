"""Checks the fast kernels against the plain backend, on every path that a job's model will take."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from copy import deepcopy
from typing import NamedTuple

import torch
from torch import Tensor, nn

from hypexp.config.job import SavedRunConfig
from hypexp.config.train import TrainConfig
from hypexp.data.interface import Images
from hypexp.errors import UserError
from hypexp.kernels.backend import use_kernels, uses_triton
from hypexp.kernels.launch import precompile
from hypexp.kernels.parity import Deviation, compare_backends, run_call
from hypexp.kernels.recording import Call, recorded_calls
from hypexp.models.classifier import Classifier
from hypexp.models.modes import refresh_statistics, use_statistics
from hypexp.nn.curvature import Curvature

MAX_IMAGES = 32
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
    """Check Triton's kernels on the job's own images, since no test has seen this GPU."""
    if any(isinstance(module, Curvature) for module in model.modules()) and uses_triton(model.mean.device):
        # Half a batch, since the check works in float64.
        count = min(max(2, batch_size // 2), MAX_IMAGES, len(images))
        pixels, _ = next(images.batches(count, torch.arange(count)))
        verify_kernels(model, pixels, passes_of(config, pixels.device))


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
    with torch.random.fork_rng(devices=[pixels.device] if pixels.is_cuda else []):
        calls = [(path, call) for path in passes for call in _calls(model, pixels, path)]
    with _explaining_failures():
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
    with use_kernels("torch"):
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
