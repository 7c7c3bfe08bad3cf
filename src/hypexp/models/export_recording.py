"""Records what a model does to its pixels, as a list of PyTorch's operations.

The model runs on real tensors, so whatever depends only on its weights is computed once and becomes a
constant. It runs on two batch sizes, and the two recordings may differ only in that size.
"""

import operator
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor, fx, nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only
from torch.utils.weak import WeakIdKeyDictionary

from hypexp.kernels.backend import use_kernels

_RESHAPES = ("view", "_unsafe_view", "unsqueeze", "squeeze")
# These take only the dtype and the device from their tensor.
_FACTORIES = ("new_ones", "new_zeros")


class Unsupported(Exception):
    """The model does something that only torch.export can follow."""


@dataclass(frozen=True)
class Result:
    """Stands for the first result of an earlier operation, or for the pixels if the `index` is None."""

    index: int | None
    axes: int


class Operation(NamedTuple):
    name: str  # ATen's, without the underscore of an operation in place
    args: list[Any]  # with the defaults filled in, as in the `kwargs`
    kwargs: dict[str, Any]
    gives_several: bool = False


class Recording(NamedTuple):
    operations: list[Operation]
    output: Result
    input_shape: torch.Size  # without the batch
    output_shape: torch.Size


def record(model: nn.Module, pixels: Tensor) -> Recording:
    """Return a recording that holds for any batch size, or raise `Unsupported`."""
    first, second = _record(model, pixels), _record(model, torch.cat([pixels, pixels[:1]]))
    if len(first.operations) != len(second.operations) or first[1:] != second[1:]:
        raise Unsupported("The operations depend on the batch size.")
    return first._replace(operations=list(map(_for_any_batch, first.operations, second.operations)))


def as_module(recording: Recording) -> nn.Module:
    """Return a module that repeats the recording, with its constants as buffers."""
    graph = fx.Graph()
    buffers: dict[str, Tensor] = {}
    nodes: dict[int | None, fx.Node] = {None: graph.placeholder("pixels")}

    def node_of(operand: Result | Tensor) -> fx.Node:
        if isinstance(operand, Result):
            return nodes[operand.index]
        name = f"constant_{len(buffers)}"
        buffers[name] = operand.detach().clone(memory_format=torch.contiguous_format)
        return graph.get_attr(name)

    for index, operation in enumerate(recording.operations):
        name, args, kwargs, gives_several = tree_map_only((Result, Tensor), node_of, operation)
        nodes[index] = graph.call_function(getattr(torch.ops.aten, name), tuple(args), kwargs)
        if gives_several:
            nodes[index] = graph.call_function(operator.getitem, (nodes[index], 0))
    graph.output(nodes[recording.output.index])
    return fx.GraphModule(buffers, graph)


def _record(model: nn.Module, pixels: Tensor) -> Recording:
    if pixels.dtype != torch.float32:
        raise Unsupported("Only float32 is recorded.")
    pixels = pixels.clone()
    with torch.no_grad(), use_kernels("torch"), _Recorder(pixels) as recorder:
        output = model(pixels)
    result = recorder.results.get(output)
    if result is None or recorder.is_lost:
        raise Unsupported("The model uses a tensor that the recording cannot follow.")
    return Recording(recorder.operations, result, pixels.shape[1:], output.shape[1:])


def _for_any_batch(first: Operation, second: Operation) -> Operation:
    if first.name == second.name == "reshape":
        first, second = _with_free_axis(first, second), _with_free_axis(second, first)
    left, right = tree_leaves(first), tree_leaves(second)
    if len(left) != len(right) or not all(map(_equal, left, right)):
        raise Unsupported(f"The arguments of {first.name} depend on the batch size, or are random.")
    return first


def _with_free_axis(reshape: Operation, other: Operation) -> Operation:
    """Put −1 for the first size in which two reshapes differ."""
    source, sizes = reshape.args
    for axis, (size, other_size) in enumerate(zip(sizes, other.args[1], strict=False)):
        if size != other_size:
            return reshape._replace(args=[source, [*sizes[:axis], -1, *sizes[axis + 1 :]]])
    return reshape


def _equal(left: Any, right: Any) -> bool:
    if isinstance(left, Tensor) and isinstance(right, Tensor):
        return left is right or torch.equal(left, right)
    return type(left) is type(right) and left == right


def _with_defaults(schema: Any, args: Any, kwargs: dict[str, Any]) -> tuple[list[Any], dict[str, Any]]:
    positional, keywords = list(args), {}
    for argument in schema.arguments[len(args) :]:
        value = kwargs.get(argument.name, argument.default_value)
        if argument.kwarg_only:
            keywords[argument.name] = value
        else:
            positional.append(value)
    return positional, keywords


def _memory(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr()


def _flat_span(tensor: Tensor) -> tuple[int, int] | None:
    """Return where a contiguous tensor starts, and its size."""
    return (tensor.data_ptr(), tensor.numel()) if tensor.is_contiguous() else None


class _Recorder(TorchDispatchMode):
    def __init__(self, pixels: Tensor) -> None:
        super().__init__()
        self.operations: list[Operation] = []
        # For each live tensor that depends on the pixels: its Result, or None if no Result stands for it.
        self.results = WeakIdKeyDictionary({pixels: Result(None, pixels.dim())})
        self.is_lost = False
        self._constants: set[int] = set()

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # PyTorch would otherwise import its compiler, which takes longer than all the rest.

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, schema = func._schema.name.removeprefix("aten::").removesuffix("_"), func._schema
        # A global average pool restrides its result, which then has the same numbers in the same order.
        before = _flat_span(args[0]) if name == "as_strided" else None
        output = func(*args, **kwargs or {})
        tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, Tensor)]
        outputs = [leaf for leaf in tree_leaves(output) if isinstance(leaf, Tensor)]
        if name not in _FACTORIES and any(tensor in self.results for tensor in tensors):
            if name in _RESHAPES or (before is not None and before == _flat_span(output)):
                operation = Operation("reshape", [args[0], list(output.shape)], {})
            else:
                positional, keywords = _with_defaults(schema, args, kwargs or {})
                operation = Operation(name, positional, keywords, not isinstance(output, Tensor))
            self.operations.append(tree_map_only(Tensor, self._stand_in, operation))
            self._note(outputs, schema.is_mutable)
            # Without a tensor as its result, an operation hands the pixels' values to Python.
            if not outputs or not hasattr(torch.ops.aten, name):
                self.is_lost = True
        if schema.is_mutable and any(_memory(tensor) in self._constants for tensor in outputs):
            self.is_lost = True
        return output

    def _stand_in(self, tensor: Tensor) -> Result | Tensor | None:
        if tensor not in self.results:
            self._constants.add(_memory(tensor))
            return tensor
        if self.results[tensor] is None:
            self.is_lost = True
        return self.results[tensor]

    def _note(self, outputs: list[Tensor], in_place: bool) -> None:
        for tensor in outputs:
            self.results[tensor] = None
            if in_place:  # Other views of that memory have changed too.
                self.results.update({view: None for view in self.results if _memory(view) == _memory(tensor)})
        if outputs and outputs[0].dtype == torch.float32:
            self.results[outputs[0]] = Result(len(self.operations) - 1, outputs[0].dim())
