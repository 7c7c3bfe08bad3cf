"""Run kernels over chunks of work, on PyTorch's own threads.

`bind` gives a kernel its arguments. A `Buffer` or an array becomes a `Pointer`, and an integer or a float
becomes a `Value`, all read at run time. None and bools are constants, for which the kernel is compiled anew.
A bound function or class among the arguments is called in the kernel, so it can pass a group of them.

A `Job` is laid out once for a shape of input. Each call then supplies only the buffers' addresses.
"""

import ctypes
import itertools
import struct
from array import array
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from hypexp.kernels.simd.compiler import load_function
from hypexp.kernels.simd.tracing import Bfloat16Pointer, Pointer, Type, Value, emit, real_type, tracing

ELEMENTS: dict[Any, str] = {
    torch.float32: "float",
    torch.float64: "double",
    torch.bfloat16: "bfloat16",
    torch.uint8: "i8",
    np.dtype("int32"): "i32",
    np.dtype("int64"): "i64",
}

# A job is 64-bit words: the next chunk, the count of chunks, then each kernel's address, its count of
# arguments and those arguments, and last a zero. Each thread takes chunks until none is left.
_WORKER = """
define void @work(i64 %worker, i64 %end, ptr %job) nounwind {
  %count.address = getelementptr i64, ptr %job, i64 1
  %count = load i64, ptr %count.address
  %first = getelementptr i64, ptr %job, i64 2
  br label %take
take:
  %chunk = atomicrmw add ptr %job, i64 1 monotonic
  %exists = icmp slt i64 %chunk, %count
  br i1 %exists, label %call, label %done
call:
  %entry = phi ptr [%first, %take], [%next, %call]
  %kernel = load ptr, ptr %entry
  %length.address = getelementptr i64, ptr %entry, i64 1
  %length = load i64, ptr %length.address
  %arguments = getelementptr i64, ptr %entry, i64 2
  call void %kernel(ptr %arguments, i64 %chunk, i64 %worker)
  %next = getelementptr i64, ptr %arguments, i64 %length
  %following = load i64, ptr %next
  %last = icmp eq i64 %following, 0
  br i1 %last, label %take, label %call
done:
  ret void
}
"""


class Buffer(NamedTuple):
    """A place in the tensor that each call supplies under this `name`."""

    name: str
    dtype: torch.dtype
    offset: int = 0

    def at(self, offset: int) -> "Buffer":
        return self._replace(offset=self.offset + offset)


class Signature(NamedTuple):
    """What the compiled code depends on. A kind is "*" and an element type, "int", "real" or a constant."""

    function: Callable[..., Any]
    names: tuple[str, ...]
    kinds: tuple[Any, ...]


class Bound(NamedTuple):
    signature: Signature
    arguments: list[Buffer | np.ndarray | float]  # those read at run time, with the groups' spread out


def bind(function: Callable[..., Any], /, **arguments: Any) -> Bound:
    kinds: list[Any] = []
    spread: list[Any] = []
    for value in arguments.values():
        if isinstance(value, Bound):
            kinds.append(value.signature)
            spread += value.arguments
        elif value is None or isinstance(value, bool):
            kinds.append(value)
        elif isinstance(value, Buffer | np.ndarray):
            kinds.append("*" + ELEMENTS[value.dtype])
            spread.append(value)
        else:
            kinds.append("int" if isinstance(value, int) else "real")
            spread.append(value)
    return Bound(Signature(function, tuple(arguments), tuple(kinds)), spread)


def _word(argument: Buffer | np.ndarray | float) -> int:
    if isinstance(argument, Buffer):
        return argument.offset * argument.dtype.itemsize
    if isinstance(argument, np.ndarray):
        return argument.ctypes.data
    return argument if isinstance(argument, int) else struct.unpack("q", struct.pack("d", argument))[0]


class Pipeline:
    """Takes each chunk through all the kernels in turn, so that what one writes is in the next one's cache.

    `dtype` is that of their arithmetic.
    """

    def __init__(
        self, kernels: Sequence[Bound], dtype: torch.dtype, chunks: int = 1, workers: int = 1
    ) -> None:
        # The kernels are kept, since they own the arrays that the words point to.
        self.kernels, self.workers = kernels, workers
        self._words = array("q", [0, chunks])
        self._places: list[tuple[int, str]] = []
        for kernel in kernels:
            self._words.extend([_compiled(kernel.signature, dtype), len(kernel.arguments)])
            for argument in kernel.arguments:
                if isinstance(argument, Buffer):
                    self._places.append((len(self._words), argument.name))
                self._words.append(_word(argument))
        self._words.append(0)

    def __call__(self, buffers: Mapping[str, Tensor]) -> None:
        """Run the kernels on contiguous tensors, of the sizes and dtypes that the job was laid out for."""
        words = self._words[:]
        for place, name in self._places:
            words[place] += buffers[name].data_ptr()
        parallel_for, work = _thread_pool()
        if parallel_for(0, self.workers, 1, work, words.buffer_info()[0]):
            raise RuntimeError("PyTorch could not run the CPU kernels on its threads.")


def kernel_ir(signature: Signature, dtype: torch.dtype) -> str:
    with tracing(ELEMENTS[dtype]) as trace:
        _call(signature, itertools.count())
    return trace.function(signature.function.__name__)


def _call(signature: Signature, position: Iterator[int]) -> Any:
    def word(element: str) -> Value:
        address = emit(Type("ptr"), f"getelementptr i64, ptr %arguments, i64 {next(position)}")
        return emit(Type(element), f"load {element}, {address}")

    def argument(kind: Any) -> Any:
        if isinstance(kind, Signature):
            return _call(kind, position)
        if kind == "int":
            return word("i64")
        if kind == "real":
            return word("double").to(real_type())
        if kind == "*bfloat16":
            return Bfloat16Pointer(word("ptr"))
        return Pointer(kind[1:], word("ptr")) if isinstance(kind, str) else kind

    return signature.function(**dict(zip(signature.names, map(argument, signature.kinds), strict=True)))


@cache
def _compiled(signature: Signature, dtype: torch.dtype) -> int:
    return load_function(kernel_ir(signature, dtype), signature.function.__name__)


@cache
def _thread_pool() -> tuple[Callable[..., int], int]:
    """`at::parallel_for`, from PyTorch's stable C interface. A second pool would fight it for the cores."""
    folder = Path(torch.__file__).parent / "lib"
    library = next(path for path in folder.glob("*torch_cpu.*") if path.suffix in (".so", ".dylib", ".dll"))
    parallel_for = ctypes.CDLL(str(library)).torch_parallel_for
    parallel_for.argtypes = [*[ctypes.c_int64] * 3, ctypes.c_void_p, ctypes.c_void_p]
    return parallel_for, load_function(_WORKER, "work")
