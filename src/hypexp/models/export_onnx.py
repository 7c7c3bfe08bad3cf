"""Translates a recording into an ONNX graph, if all its operations are among the simple ones here."""

from collections.abc import Callable, Sequence
from functools import partial
from inspect import signature
from typing import Any

import numpy as np
import onnx_ir as ir
import torch
from torch import Tensor

from hypexp.models.export_recording import Recording, Result, Unsupported

# The versions that torch.onnx writes.
OPSET, IR_VERSION = 20, 10
Operand = Result | ir.Value | Tensor | float


def translate(recording: Recording) -> ir.Model:
    """Return a model from "pixels" to "logits", or raise `Unsupported`."""
    builder = _Builder()
    for index, (name, args, kwargs, _) in enumerate(recording.operations):
        arguments = [*args, *kwargs.values()]
        try:
            signature(_TRANSLATIONS[name]).bind(builder, *arguments)
        except (KeyError, TypeError) as error:  # A TypeError means another overload of the operation.
            raise Unsupported(f"There is no translation of {name}.") from error
        builder.results[index] = _TRANSLATIONS[name](builder, *arguments)
    pixels, logits = builder.results[None], builder.node("Identity", recording.output)
    logits.name = "logits"
    for value, shape in ((pixels, recording.input_shape), (logits, recording.output_shape)):
        value.dtype, value.shape = ir.DataType.FLOAT, ir.Shape(["batch", *shape])
    graph = ir.Graph(
        [pixels],
        [logits],
        nodes=builder.tape.nodes,
        initializers=builder.tape.initializers,
        opset_imports={"": OPSET},
        name="main_graph",
    )
    return ir.Model(graph, ir_version=IR_VERSION, producer_name="hypexp")


class _Builder:
    """Collects the graph's nodes and constants. All its arithmetic is in float32."""

    def __init__(self) -> None:
        self.tape = ir.tape.Tape()
        self.results: dict[int | None, ir.Value] = {None: ir.Value(name="pixels")}
        self._constants = 0

    def node(self, kind: str, *inputs: Operand | None, **attributes: Any) -> ir.Value:
        return self.tape.op(kind, [None if each is None else self.value(each) for each in inputs], attributes)

    def value(self, operand: Operand) -> ir.Value:
        if isinstance(operand, Result):
            return self.results[operand.index]
        if isinstance(operand, ir.Value):
            return operand
        return self._constant(torch.as_tensor(operand, dtype=torch.float32).detach().contiguous().numpy())

    def integers(self, numbers: Sequence[int] | int) -> ir.Value:
        return self._constant(np.array(numbers, np.int64))

    def _constant(self, array: np.ndarray) -> ir.Value:
        self._constants += 1
        return self.tape.initializer(ir.tensor(array, name=f"constant_{self._constants}"))


def _require(condition: bool, what: str) -> None:
    if not condition:
        raise Unsupported(f"There is no translation of {what}.")


def _unary(kind: str, graph: _Builder, x: Operand) -> ir.Value:
    return graph.node(kind, x)


def _binary(kind: str, graph: _Builder, left: Operand, right: Operand) -> ir.Value:
    return graph.node(kind, left, right)


def _scaled(kind: str, graph: _Builder, left: Operand, right: Operand, alpha: float) -> ir.Value:
    return graph.node(kind, left, right if alpha == 1 else graph.node("Mul", right, alpha))


def _reduction(
    kind: str, graph: _Builder, x: Operand, axes: Sequence[int] | None, keep: bool, dtype: Any = None
) -> ir.Value:
    return graph.node(kind, x, graph.integers(axes) if axes else None, keepdims=int(keep))


def _norm(graph: _Builder, x: Operand, order: float, axes: Any, keep: bool, dtype: Any) -> ir.Value:
    _require(order == 2, "this norm")
    return _reduction("ReduceL2", graph, x, axes, keep)


def _power(graph: _Builder, x: Operand, exponent: Operand) -> ir.Value:
    is_square = isinstance(exponent, int | float) and exponent == 2
    return graph.node("Mul", x, x) if is_square else graph.node("Pow", x, exponent)


def _clamp(graph: _Builder, x: Operand, low: Operand | None, high: Operand | None) -> ir.Value:
    x = x if low is None else graph.node("Max", x, low)
    return graph.value(x) if high is None else graph.node("Min", x, high)


def _slice(graph: _Builder, x: Operand, axis: int, start: int | None, end: int | None, step: int) -> ir.Value:
    end = np.iinfo(np.int64).max if end is None else end
    return graph.node("Slice", x, *(graph.integers([number]) for number in (start or 0, end, axis, step)))


def _windows(maps: Any, stride: list[int], padding: list[int], dilation: list[int]) -> dict[str, list[int]]:
    """Return the attributes that a convolution and a pool share."""
    is_image_batch = isinstance(maps, Result) and maps.axes == 4
    _require(is_image_batch and len(stride) == len(padding) == len(dilation) == 2, "these windows")
    return {"strides": stride, "pads": [*padding, *padding], "dilations": dilation}


def _convolution(
    graph: _Builder,
    maps: Operand,
    weight: Operand,
    bias: Operand | None,
    stride: list[int],
    padding: list[int],
    dilation: list[int],
    transposed: bool,
    output_padding: list[int],
    groups: int,
) -> ir.Value:
    _require(not transposed, "a transposed convolution")
    return graph.node("Conv", maps, weight, bias, group=groups, **_windows(maps, stride, padding, dilation))


def _max_pool(
    graph: _Builder,
    maps: Operand,
    size: list[int],
    stride: list[int],
    padding: list[int],
    dilation: list[int],
    ceil_mode: bool,
) -> ir.Value:
    stride = stride or size
    # Runtimes disagree about a last window that starts past the map's edge.
    may_start_outside = ceil_mode and (any(padding) or max(stride) > min(size))
    _require(len(size) == 2 and not may_start_outside, "this pool")
    windows = _windows(maps, stride, padding, dilation)
    return graph.node("MaxPool", maps, kernel_shape=size, ceil_mode=int(ceil_mode), **windows)


def _batch_norm(
    graph: _Builder,
    x: Operand,
    weight: Operand | None,
    bias: Operand | None,
    mean: Operand,
    variance: Operand,
    training: bool,
    momentum: float,
    eps: float,
) -> ir.Value:
    _require(not training and weight is not None and bias is not None, "this batch norm")
    return graph.node("BatchNormalization", x, weight, bias, mean, variance, epsilon=eps)


# By ATen's name. Each takes the builder, and then all the operation's arguments.
_TRANSLATIONS: dict[str, Callable[..., ir.Value]] = {
    **{
        name: partial(_unary, name.capitalize())
        for name in ("abs", "asinh", "cosh", "neg", "reciprocal", "relu", "sinh", "sqrt", "tanh")
    },
    "rsqrt": lambda graph, x: graph.node("Reciprocal", graph.node("Sqrt", x)),
    "gelu": lambda graph, x, approximate: graph.node("Gelu", x, approximate=approximate),
    "add": partial(_scaled, "Add"),
    "sub": partial(_scaled, "Sub"),
    "mul": partial(_binary, "Mul"),
    "div": partial(_binary, "Div"),
    "pow": _power,
    "lerp": lambda graph, start, end, weight: graph.node(
        "Add", start, graph.node("Mul", graph.node("Sub", end, start), weight)
    ),
    "clamp": _clamp,
    "clamp_min": partial(_binary, "Max"),
    "clamp_max": partial(_binary, "Min"),
    "sum": partial(_reduction, "ReduceSum"),
    "mean": partial(_reduction, "ReduceMean"),
    "amax": partial(_reduction, "ReduceMax"),
    "linalg_vector_norm": _norm,
    "mm": partial(_binary, "MatMul"),
    "addmm": lambda graph, offset, left, right, beta, alpha: graph.node(
        "Gemm", left, right, offset, alpha=float(alpha), beta=float(beta)
    ),
    "convolution": _convolution,
    "max_pool2d_with_indices": _max_pool,
    "native_batch_norm": _batch_norm,
    "alias": _Builder.value,
    "detach": _Builder.value,
    "clone": lambda graph, x, memory_format: graph.value(x),
    "reshape": lambda graph, x, sizes: graph.node("Reshape", x, graph.integers(sizes)),
    "permute": lambda graph, x, axes: graph.node("Transpose", x, perm=[axis % len(axes) for axis in axes]),
    "slice": _slice,
    "select": lambda graph, x, axis, index: graph.node("Gather", x, graph.integers(index), axis=axis),
    "cat": lambda graph, parts, axis: graph.node("Concat", *parts, axis=axis),
    "ones_like": lambda graph, x, *options: graph.node("Expand", 1.0, graph.node("Shape", x)),
}
