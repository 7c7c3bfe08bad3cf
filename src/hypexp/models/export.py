"""A classifier as a file that runs without hypexp: ONNX, or a program of torch.export."""

import io
import logging
import mmap
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, redirect_stderr, suppress
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.export import Dim, ExportedProgram
from torch.fx import config as fx_config
from torch.overrides import TorchFunctionMode

from hypexp.console import libraries_silenced
from hypexp.errors import UserError
from hypexp.kernels.backend import use_kernels
from hypexp.models.export_recording import Unsupported, as_module, record
from hypexp.registry.plugins import describe

# An ONNX file holds at most 2 GiB. Weights above this size go into a second file.
MOST_BYTES_IN_ONE_FILE = 1536 * 2**20
_SMALLEST_EXTERNAL_BYTES = 1024  # A runtime reads shapes from small tensors, and wants those in the model.
# torch.export takes milliseconds for each operation. Up to this many, a pt2 file keeps the weights' names.
MOST_OPERATIONS_TRACED_WHOLE = 1000


class Exported(NamedTuple):
    """A model that is converted in memory, so that nothing reaches the disk before it has been checked."""

    files: dict[str, bytes]  # by name
    run: Callable[[Tensor], Tensor]  # pixels (batch, channels, size, size) → logits, from those bytes


def to_pt2(model: nn.Module, pixels: Tensor, metadata: Mapping[str, str]) -> Exported:
    """Convert with torch.export. `pixels` is a batch of two or more: tracing takes 1 for a constant."""
    archive = io.BytesIO()
    with _explaining_failures("pt2"):
        torch.export.save(_trace(_shortened(model, pixels), pixels), archive, extra_files=dict(metadata))
        archive.seek(0)
        loaded = torch.export.load(archive).module()
    return Exported({"model.pt2": archive.getvalue()}, _explaining_failures("pt2")(loaded.__call__))


def _shortened(model: nn.Module, pixels: Tensor) -> nn.Module:
    """Return a model of many operations without those on its weights alone, and any other model as it is."""
    with suppress(Unsupported):
        recording = record(model, pixels)
        if len(recording.operations) > MOST_OPERATIONS_TRACED_WHOLE:
            return as_module(recording)
    return model


def to_onnx(model: nn.Module, pixels: Tensor, metadata: Mapping[str, str]) -> Exported:
    """Convert to ONNX, with the arguments of `to_pt2`.

    torch.onnx takes milliseconds for each operation, and a fully hyperbolic network has thousands. So a model
    whose operations are all simple is recorded and translated directly.
    """
    import onnx_ir
    import onnxruntime

    from hypexp.models.export_onnx import translate

    with _explaining_failures("onnx"):
        try:
            converted = translate(record(model, pixels))
        except Unsupported:
            converted = _convert_with_torch(model, pixels)
        _simplify(converted)
    converted.metadata_props.update(metadata)
    external = _move_out_weights(converted, "model.onnx.data")
    content = onnx_ir.to_proto(converted).SerializeToString()
    with _explaining_failures("onnx"):
        settings = onnxruntime.SessionOptions()
        for name, weights in external.items():
            settings.add_external_initializers_from_files_in_memory([name], [weights], [len(weights)])
        session = onnxruntime.InferenceSession(content, settings, providers=["CPUExecutionProvider"])

    @_explaining_failures("onnx")
    def run(batch: Tensor) -> Tensor:
        return torch.from_numpy(session.run(None, {"pixels": batch.numpy()})[0])

    return Exported({"model.onnx": content, **external}, run)


def _move_out_weights(model: Any, name: str) -> dict[str, bytes]:
    """Point a large model's weights into a file called `name`, and return it. A small model keeps them."""
    from onnx_ir import ExternalTensor

    values = list(model.graph.initializers.values())
    if sum(value.const_value.nbytes for value in values) <= MOST_BYTES_IN_ONE_FILE:
        return {}
    file = io.BytesIO()
    for value in values:
        tensor = value.const_value
        if tensor.nbytes >= _SMALLEST_EXTERNAL_BYTES:
            file.write(bytes(-file.tell() % mmap.PAGESIZE))  # so that a runtime can map it into memory
            place = (name, file.tell(), tensor.nbytes)
            value.const_value = ExternalTensor(*place, tensor.dtype, shape=tensor.shape, name=value.name)
            file.write(tensor.tobytes())
    return {name: file.getvalue()}


def _convert_with_torch(model: nn.Module, pixels: Tensor) -> Any:
    from onnxscript.optimizer import fold_constants

    with _Float64ForOnnxRuntime():
        program = _trace(model, pixels)
    options: dict[str, Any] = {"input_names": ["pixels"], "output_names": ["logits"], "optimize": False}
    with _without_stack_traces():
        converted = torch.onnx.export(program, dynamic_shapes=({0: "batch"},), verbose=False, **options)
    assert converted is not None
    fold_constants(converted.model, onnx_shape_inference=True)
    for node in converted.model.graph.all_nodes():
        node.metadata_props.clear()  # The converter's notes outweigh a small model's weights.
    return converted.model


def _simplify(model: Any) -> None:
    """Run the converter's optimiser without its pattern rewriter, which takes quadratic time.

    A runtime fuses those patterns itself, as it loads the file.
    """
    from onnx_ir.passes import Sequential, common

    Sequential(
        common.RemoveUnusedNodesPass(),
        common.LiftConstantsToInitializersPass(lift_all_constants=True, size_limit=0),
        common.DeduplicateInitializersPass(),
        common.CommonSubexpressionEliminationPass(),
        common.NameFixPass(),
    )(model)


def _trace(model: nn.Module, pixels: Tensor) -> ExportedProgram:
    model.to(memory_format=torch.contiguous_format)  # as the archive wants it
    with use_kernels("torch"), _without_stack_traces():
        program = torch.export.export(model, (pixels,), dynamic_shapes=({0: Dim.DYNAMIC},))
    for module in program.graph_module.modules():
        for node in module.graph.nodes:
            node.meta.pop("stack_trace", None)  # It would tell whoever gets the file of the user's folders.
    return program


@contextmanager
def _without_stack_traces() -> Iterator[None]:
    """Record no stack traces, which take half of a conversion's time. Torch 2.11 lacks this setting."""
    previous = getattr(fx_config, "do_not_emit_stack_traces", False)
    fx_config.do_not_emit_stack_traces = True
    try:
        yield
    finally:
        fx_config.do_not_emit_stack_traces = previous


@contextmanager
def _explaining_failures(format_name: str) -> Iterator[None]:
    """Silence the converters, which print whole graphs, and explain a failure in two lines."""
    try:
        with (
            libraries_silenced(logging.ERROR),
            warnings.catch_warnings(action="ignore"),
            redirect_stderr(io.StringIO()),
        ):
            yield
    except MemoryError:
        raise
    except Exception as error:
        cause = error
        while isinstance(cause.__cause__, Exception):
            cause = cause.__cause__
        advice = (
            "Its forward pass must not read a tensor's values, and must take the batch size from x.shape[0], "
            "not len(x)."
        )
        if format_name == "onnx":
            advice += " For an operator that ONNX lacks, pass format=pt2."
        raise UserError(
            f"This model cannot be exported to {format_name}: {describe(cause)}\n{advice}"
        ) from error


def _odd(formula: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """Evaluate an odd function of slope 1 at 0, where its formula would cancel, to within 1e-10."""
    return torch.where(x.abs() < 1e-5, x, x.sign() * formula(x.abs()))


_asinh = partial(_odd, lambda x: (x + (x * x + 1).sqrt()).log())
_BY_EXP_AND_LOG: dict[str, Callable[[Tensor], Tensor]] = {
    "sinh": partial(_odd, lambda x: (x.exp() - (-x).exp()) / 2),
    "cosh": lambda x: (x.exp() + (-x).exp()) / 2,
    "asinh": _asinh,
    "acosh": lambda x: _asinh(((x - 1) * (x + 1)).sqrt()),
    "atanh": partial(_odd, lambda x: ((1 + x) / (1 - x)).log() / 2),
}


class _Float64ForOnnxRuntime(TorchFunctionMode):
    """ONNX Runtime has the hyperbolic functions in float32 only."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        formula = _BY_EXP_AND_LOG.get(func.__name__.replace("arc", "a"))
        if formula and args and args[0].dtype == torch.float64:
            return formula(args[0])
        return func(*args, **kwargs or {})
