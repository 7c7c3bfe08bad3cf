"""The fused layer's one entry point."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from typing import Any, Protocol, cast

import torch
from torch import Tensor

from hypexp.kernels.backend import chosen_backend
from hypexp.kernels.derivatives import differentiable
from hypexp.kernels.poincare import plain
from hypexp.kernels.poincare.arguments import (
    Gradients,
    Operands,
    Options,
    filter_layout,
    output_shape,
    statistics_shape,
    stays_channels_last,
)
from hypexp.kernels.recording import recordable

_COUNT = len(Operands._fields)


class FastBackend(Protocol):
    """What a backend's `chain` module offers: the function of `plain.forward`, with its gradients by hand."""

    def forward(self, operands: Operands, options: Options) -> tuple[Tensor, Tensor, list[Tensor]]:
        """Return the output, the norm's statistics, and the tensors that `backward` needs besides."""

    def describe_saved(self, operands: Operands, options: Options) -> list[Tensor]:
        """Return empty tensors like those that `forward` saves, for the compiler."""

    def backward(
        self,
        grad_output: Tensor,
        results: list[Tensor],
        operands: Operands,
        options: Options,
        for_inputs: bool,
        for_parameters: bool,
    ) -> Gradients:
        """Return the gradients. `results` are those of `forward`; the operands lack running statistics."""


@recordable
def poincare_layer(operands: Operands, options: Options) -> tuple[Tensor, Tensor]:
    """Convolution → batch norm → ⊕ shortcut → ReLU, each if asked, from tangent vectors to tangent vectors.

    Also returns the statistics that the norm used, which `statistics_shape` describes. A convolution takes
    its input pixels as they are, and the tangent norm's output is left as it is unless a shortcut follows.
    Every other point is capped at `max_theta`.
    """
    backend = chosen_backend(operands.inputs.device)
    dtype = operands.c.dtype
    if backend == "torch":
        return plain.forward(operands._replace(inputs=operands.inputs.to(dtype)), options)
    inputs, c, weight, offset, gamma, bias, shortcut, mean, variance = operands
    channels_last = backend != "cpu" or stays_channels_last(operands, options)
    keeps_output = c.requires_grad  # Only c's gradient reads the output.
    # The kernels convert bfloat16 as they read and write channels-last maps, which saves two passes.
    converts = channels_last and weight is not None
    if not (converts and inputs.dtype == torch.bfloat16):
        inputs = inputs.to(dtype)
    # c's gradient nearly cancels, so the output that it reads must not be rounded.
    rounds = converts and options.output_dtype == torch.bfloat16 and not keeps_output
    rounds &= backend == "cpu" or gamma is None  # On a GPU, a norm's points wait in the output.
    options = options._replace(output_dtype=torch.bfloat16 if rounds else None, channels_last=channels_last)
    inputs = inputs.contiguous(memory_format=options.layout)
    shortcut = None if shortcut is None else shortcut.contiguous(memory_format=options.layout)
    arguments = (inputs, c, weight, offset, gamma, bias, shortcut, mean, variance, *options, backend)
    output, statistics, *_ = _layer(*arguments)
    # Only after a ReLU does torch.nn forbid changing an output in place.
    if keeps_output and output.requires_grad and not options.relu:
        output = output.clone()
    return output, statistics


@cache
def _fast_backend(name: str) -> FastBackend:
    # Each backend imports its compiler, which may be absent where the other backend runs.
    return cast(FastBackend, import_module(f"hypexp.kernels.poincare.{name}.chain"))


def _unpack(arguments: tuple[Any, ...]) -> tuple[FastBackend, Operands, Options]:
    return _fast_backend(arguments[-1]), Operands(*arguments[:_COUNT]), Options(*arguments[_COUNT:-1])


@contextmanager
def _own_precision(tensor: Tensor) -> Iterator[None]:
    """Switch autocast off. `torch.autocast` takes long enough to make a narrow network slower under it."""
    device = tensor.device.type
    if not torch.is_autocast_enabled(device):
        yield
        return
    torch.set_autocast_enabled(device, False)
    try:
        yield
    finally:
        torch.set_autocast_enabled(device, True)


def _forward(*arguments: Any) -> list[Tensor]:
    backend, operands, options = _unpack(arguments)
    with _own_precision(operands.inputs), torch.cuda.device_of(operands.inputs):
        output, statistics, saved = backend.forward(operands, options)
    return [output, statistics, *saved]


def _backward(
    grad_output: Tensor, results: list[Tensor], wanted: list[bool], *arguments: Any
) -> list[Tensor]:
    """Return the gradients of the `wanted` operands. An attack, which wants no parameter's, pays for none."""
    backend, operands, options = _unpack(arguments)
    for_inputs, for_c, *for_parameters = wanted[:6]
    grad_output = grad_output.contiguous(memory_format=options.layout)
    with _own_precision(grad_output), torch.cuda.device_of(grad_output):
        gradients = backend.backward(
            grad_output, results, operands, options, for_inputs or for_c, any(for_parameters) or for_c
        )
        found = gradients._asdict()
        if for_c:
            found["c"] = _curvature_gradient(gradients, grad_output, results, operands, options)
    return [found[name] for name, needed in zip(Operands._fields, wanted, strict=True) if needed]


def _curvature_gradient(
    gradients: Gradients, grad_output: Tensor, results: list[Tensor], operands: Operands, options: Options
) -> Tensor:
    """Return c's gradient by Euler's theorem: √c only scales the vectors that come in and go out."""
    output, statistics = results[:2]
    scaling = -(grad_output * output).sum()
    for name in ("inputs", "offset", "bias", "shortcut"):
        if name == "inputs" and gradients.inputs_scale is not None:
            scaling += gradients.inputs_scale
        elif getattr(operands, name) is not None:
            scaling += (getattr(gradients, name) * getattr(operands, name)).sum()
    if options.tangent_norm:
        assert operands.gamma is not None and gradients.gamma is not None and gradients.bias is not None
        mean, variance, _ = statistics
        spread = variance + options.eps
        if options.from_batch:
            scaling += (gradients.gamma * operands.gamma * variance / spread).sum()
        else:
            scaling -= (gradients.bias * operands.gamma * mean * spread.rsqrt()).sum()
    elif gradients.centre is not None and options.statistics == "given":
        mean = 2 * operands.c.sqrt() * statistics[:-1]
        scaling += (gradients.centre * mean).sum().to(mean.dtype) * (mean.norm() < options.max_theta)
    elif gradients.gamma is not None and operands.gamma is not None:
        # The batch's variance is mean δ²/c, and t depends on γ over that variance.
        scaling += 2 * gradients.gamma * operands.gamma * statistics[-1] / (statistics[-1] + options.eps)
    return scaling / (2 * operands.c)


def _save(ctx: Any, inputs: tuple[Any, ...], output: list[Tensor]) -> None:
    # Not the running statistics, which a later step may update: the results hold their values.
    kept = output[0] if inputs[1].requires_grad else output[0].new_empty(0)
    ctx.save_for_backward(*inputs[: _COUNT - 2], None, None, kept, *output[1:])
    ctx.options = inputs[_COUNT:]
    ctx.mark_non_differentiable(*output[1:])
    ctx.set_materialize_grads(False)


def _differentiate(
    ctx: Any, grad_output: Tensor | None, backward: Callable[..., list[Tensor]]
) -> tuple[Any, ...]:
    if grad_output is None:
        return (None,) * (_COUNT + len(ctx.options))
    saved, wanted = ctx.saved_tensors, list(ctx.needs_input_grad[:_COUNT])
    found = iter(backward(grad_output, list(saved[_COUNT:]), wanted, *saved[:_COUNT], *ctx.options))
    return *(next(found) if needed else None for needed in wanted), *[None] * len(ctx.options)


def _describe_forward(*arguments: Any) -> list[Tensor]:
    backend, operands, options = _unpack(arguments)
    output = torch.empty(
        output_shape(operands, options),
        dtype=options.output_dtype or operands.c.dtype,
        device=operands.inputs.device,
        memory_format=options.layout,
    )
    statistics = operands.c.new_empty(statistics_shape(operands, options))
    return [output, statistics, *backend.describe_saved(operands, options)]


def _describe_backward(
    grad_output: Tensor, results: list[Tensor], wanted: list[bool], *arguments: Any
) -> list[Tensor]:
    _, operands, options = _unpack(arguments)
    layouts = dict.fromkeys(("inputs", "shortcut"), options.layout)
    if operands.weight is not None:
        layouts["weight"] = filter_layout(operands.weight)
    return [
        torch.empty_like(getattr(operands, name), memory_format=layouts.get(name, torch.contiguous_format))
        for name, needed in zip(Operands._fields, wanted, strict=True)
        if needed
    ]


_ARGUMENTS = (
    "Tensor inputs, Tensor c, Tensor? weight, Tensor? offset, Tensor? gamma, Tensor? bias, Tensor? shortcut, "
    "Tensor? mean, Tensor? variance, int[] stride, int[] padding, int[] dilation, "
    "ScalarType convolution_dtype, str statistics, float eps, bool synchronise, bool relu, float max_theta, "
    "ScalarType? output_dtype, bool channels_last, str backend"
)
_operator = torch.library.custom_op(
    "hypexp::poincare_layer", _forward, mutates_args=(), schema=f"({_ARGUMENTS}) -> Tensor[]"
)
_backward_operator = torch.library.custom_op(
    "hypexp::poincare_layer_backward",
    _backward,
    mutates_args=(),
    schema=f"(Tensor grad_output, Tensor[] results, bool[] wanted, {_ARGUMENTS}) -> Tensor[]",
)
_operator.register_fake(_describe_forward)
_backward_operator.register_fake(_describe_backward)
_layer = differentiable(
    _operator,
    _backward_operator,
    forward=_forward,
    backward=_backward,
    save=_save,
    differentiate=_differentiate,
    operands=_COUNT,
)
