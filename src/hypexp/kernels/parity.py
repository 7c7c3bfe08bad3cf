"""One call's fast backend against its plain backend in float64.

Whole networks cannot be compared closely: one ReLU input that rounds across zero moves every gradient before
it by a finite amount. Within one call, such an element can be told and left out.
"""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_leaves_with_path, tree_map, tree_map_only

from hypexp.kernels.backend import use_kernels
from hypexp.kernels.cuda import use_tf32
from hypexp.kernels.recording import Call

# The relative error that always passes, by the precision of the convolutions.
TOLERANCE = {"float64": 1e-8, "float32": 1e-3, "float16": 4e-3, "bfloat16": 3e-2}
# Where the precision itself is further off, a fast backend's error may be this many times the plain one's.
ROUNDING_ALLOWANCE = 10
# A vector that lies on a cap or on the clip radius has two gradients, and rounding chooses one. Inputs are
# moved off such a spot by this share, and a disagreement counts if it survives this many different moves.
NUDGE, NUDGES = 0.01, 3


class Deviation(NamedTuple):
    """One result's errors, each as ‖value − truth‖/‖truth‖."""

    error: float
    plain_error: float
    allowed: float

    @property
    def excess(self) -> float:
        """The error as a multiple of what is allowed, which is above 1 for a mismatch."""
        return math.inf if math.isnan(self.error) else self.error / self.allowed


def compare_backends(call: Call, precision: str) -> dict[str, Deviation]:
    """How far the chosen backend is off, for the outputs and for each gradient that the call needed."""
    found: dict[str, Deviation] = {}
    for seed in range(NUDGES):
        for name, deviation in _compare_once(call, precision, torch.Generator().manual_seed(seed)).items():
            found[name] = min(deviation, found.get(name, deviation), key=lambda each: each.excess)
        if all(deviation.excess <= 1 for deviation in found.values()):
            break
    return found


def run_call(call: Call) -> None:
    """Launch the kernels that `compare_backends` will."""
    outputs = _outputs(call)
    _gradients(call, outputs["output"], torch.ones_like(outputs["output"]))


def _compare_once(call: Call, precision: str, generator: torch.Generator) -> dict[str, Deviation]:
    def noise(like: Tensor) -> Tensor:
        return torch.randn(like.shape, generator=generator).to(like)

    def nudged(tensor: Tensor) -> Tensor:
        moved = tensor.detach() * (1 + NUDGE * noise(tensor)) if tensor.dim() > 1 else tensor.detach()
        return moved.requires_grad_(tensor.requires_grad)

    call = call._replace(arguments=tree_map_only(Tensor, nudged, call.arguments))
    exact_call = call._replace(arguments=tree_map(_in_float64, call.arguments))
    # TF32 would round the kernels' last bit up to the tenth.
    with use_tf32(False):
        fast = _outputs(call)
        with use_kernels("torch"):
            plain, exact = _outputs(call), _outputs(exact_call)
        zeros = sum((results["output"] == 0).int() for results in (fast, plain, exact))
        incoming = noise(fast["output"]) * (zeros % 3 == 0)  # only where all three ReLUs took the same side
        fast |= _gradients(call, fast["output"], incoming)
        with use_kernels("torch"):
            plain |= _gradients(call, plain["output"], incoming)
            exact |= _gradients(exact_call, exact["output"], incoming.double())
    deviations = {}
    for name, truth in exact.items():
        if truth.isfinite().all():  # A model that has diverged is not the kernels' fault.
            plain_error = _relative_error(plain[name], truth)
            allowance = ROUNDING_ALLOWANCE * plain_error if math.isfinite(plain_error) else 0.0
            allowed = max(TOLERANCE[precision], allowance)
            deviations[name] = Deviation(_relative_error(fast[name], truth), plain_error, allowed)
    return deviations


def _outputs(call: Call) -> dict[str, Tensor]:
    with torch.enable_grad():
        results = tree_leaves(call.operation(**call.arguments))
    return dict(zip(("output", "statistics"), results, strict=False))


def _gradients(call: Call, output: Tensor, incoming: Tensor) -> dict[str, Tensor]:
    wanted = {
        f"gradient of {getattr(path[-1], 'name', None) or path[-1].key}": leaf  # type: ignore[attr-defined]
        for path, leaf in tree_leaves_with_path(call.arguments)
        if isinstance(leaf, Tensor) and leaf.requires_grad
    }
    if not wanted:
        return {}
    gradients = torch.autograd.grad(output, list(wanted.values()), incoming, materialize_grads=True)
    return dict(zip(wanted, gradients, strict=True))


def _in_float64(argument: Any) -> Any:
    if isinstance(argument, Tensor):
        return argument.detach().double().requires_grad_(argument.requires_grad)
    return torch.float64 if isinstance(argument, torch.dtype) else argument


def _relative_error(value: Tensor, truth: Tensor) -> float:
    # A layer whose inputs are all zero has results of exactly zero, where the kernels' floors leave a trace.
    size = float(truth.detach().norm()) or torch.finfo(torch.float32).eps
    return float((value.detach().double() - truth.detach()).norm()) / size
