"""Run kernels over chunks of work, on PyTorch's own threads.

`bind` gives a kernel its arguments. Arrays become `Pointer`s, and integers and floats become `Value`s, all
read at run time. Anything else (None, a bool) is a constant, for which the kernel is compiled anew. A bound
function or class among the arguments is called in the kernel, so it can pass a group of them.
"""

import ctypes
import struct
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from hypexp.kernels.simd.compiler import load_function
from hypexp.kernels.simd.tracing import Pointer, Type, Value, emit, real_type, tracing

ELEMENTS: dict[Any, str] = {
    torch.float32: "float",
    torch.float64: "double",
    np.dtype("float32"): "float",
    np.dtype("float64"): "double",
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


class Signature(NamedTuple):
    """What the compiled code depends on. A kind is "*" and an element type, "int", "real" or a constant."""

    function: Callable[..., Any]
    names: tuple[str, ...]
    kinds: tuple[Any, ...]


class Bound(NamedTuple):
    signature: Signature
    words: bytes
    # Keeps alive the memory that the words point to.
    arguments: dict[str, Any]


def bind(function: Callable[..., Any], /, **arguments: Any) -> Bound:
    kinds: list[Any] = []
    words = []
    for value in arguments.values():
        if type(value) is int:
            kind, word = "int", struct.pack("q", value)
        elif isinstance(value, Bound):
            kind, word = value.signature, value.words  # type: ignore[assignment]
        elif isinstance(value, Tensor):
            kind, word = "*" + ELEMENTS[value.dtype], struct.pack("Q", value.data_ptr())
        elif isinstance(value, np.ndarray):
            kind, word = "*" + ELEMENTS[value.dtype], struct.pack("Q", value.ctypes.data)
        elif isinstance(value, float | np.floating):
            kind, word = "real", struct.pack("d", value)
        else:
            assert value is None or isinstance(value, bool), f"{value!r} cannot be a kernel's argument"
            kind, word = value, b""  # type: ignore[assignment]
        kinds.append(kind)
        words.append(word)
    return Bound(Signature(function, tuple(arguments), tuple(kinds)), b"".join(words), arguments)


def run(kernels: Sequence[Bound], dtype: torch.dtype, chunks: int, workers: int) -> None:
    """Take each chunk through all the kernels in turn, so that what one writes is in the next one's cache."""
    parts = [struct.pack("qq", 0, chunks)]
    for kernel in kernels:
        parts += [struct.pack("Qq", _compiled(kernel.signature, dtype), len(kernel.words) // 8), kernel.words]
    job = np.frombuffer(bytearray(b"".join([*parts, bytes(8)])), np.int64)
    parallel_for, work = _thread_pool()
    if parallel_for(0, workers, 1, work, job.ctypes.data):
        raise RuntimeError("PyTorch could not run the CPU kernels on its threads.")


def kernel_ir(signature: Signature, dtype: torch.dtype) -> str:
    with tracing(ELEMENTS[dtype]) as trace:
        _call(signature, [0])
    return trace.function(signature.function.__name__)


def _call(signature: Signature, position: list[int]) -> Any:
    def word(element: str) -> Value:
        address = emit(Type("ptr"), f"getelementptr i64, ptr %arguments, i64 {position[0]}")
        position[0] += 1
        return emit(Type(element), f"load {element}, {address}")

    def argument(kind: Any) -> Any:
        if isinstance(kind, Signature):
            return _call(kind, position)
        if kind == "int":
            return word("i64")
        if kind == "real":
            return word("double").cast("fptrunc", real_type())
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
