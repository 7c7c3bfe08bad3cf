"""Compiles LLVM IR to machine code for this CPU, through a cache on disk."""

import hashlib
import os
import sys
import threading
from functools import cache
from pathlib import Path
from typing import NamedTuple

import llvmlite
import platformdirs
from llvmlite import binding as llvm

from hypexp.files import atomic_write

CACHE_VARIABLE = "HYPEXP_KERNEL_CACHE"
_CHECKSUM_BYTES = 32
# LLVM's context is not thread-safe.
_lock = threading.Lock()
# An engine owns the code that it loaded.
_engines: list[llvm.ExecutionEngine] = []


class Processor(NamedTuple):
    name: str
    features: str
    register_bytes: int
    register_count: int


@cache
def processor() -> Processor:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    features = llvm.get_host_cpu_features()
    width = 32 if features.get("avx") else 16
    if features.get("avx512f"):
        width = 64
    count = 32 if width == 64 or not llvm.get_process_triple().startswith("x86") else 16
    return Processor(llvm.get_host_cpu_name(), features.flatten(), width, count)


def cache_folder() -> Path:
    return Path(os.environ.get(CACHE_VARIABLE) or platformdirs.user_cache_path("hypexp") / "kernels")


def cached_path(name: str, content: str, suffix: str) -> Path:
    """Return the cache's file for something that holds only for this `content`, compiler and processor."""
    identity = f"{llvmlite.__version__} {llvm.get_process_triple()} {processor()}\n{content}"
    return cache_folder() / f"{name}-{hashlib.sha256(identity.encode()).hexdigest()[:32]}{suffix}"


def load_function(ir: str, name: str) -> int:
    """Return the address of the function `name` that `ir` defines."""
    with _lock:
        path = cached_path(name, ir, ".o")
        code = _read(path)
        if code is None:
            _announce("Compiling the CPU kernels for this machine. They are cached for later runs.")
            code = _compile(ir)
            _write(path, code)
        engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), _target_machine())
        engine.add_object_file(llvm.ObjectFileRef.from_data(code))
        engine.finalize_object()
        _engines.append(engine)
        return engine.get_function_address(name)


def _target_machine() -> llvm.TargetMachine:
    target = llvm.Target.from_triple(llvm.get_process_triple())
    return target.create_target_machine(processor().name, processor().features, opt=2, jit=True)


def _compile(ir: str) -> bytes:
    machine, module = _target_machine(), llvm.parse_assembly(ir)
    module.triple, module.data_layout = llvm.get_process_triple(), str(machine.target_data)
    module.verify()
    # The kernels come vectorised and unrolled.
    tuning = llvm.create_pipeline_tuning_options(speed_level=1)
    tuning.loop_unrolling = tuning.loop_vectorization = tuning.slp_vectorization = False
    passes = llvm.create_pass_builder(machine, tuning)
    passes.getModulePassManager().run(module, passes)
    return machine.emit_object(module)


def _read(path: Path) -> bytes | None:
    """The cached code, unless it is missing or damaged: loading damaged code would crash the process."""
    try:
        content = path.read_bytes()
    except OSError:
        return None
    checksum, code = content[:_CHECKSUM_BYTES], content[_CHECKSUM_BYTES:]
    return code if hashlib.sha256(code).digest() == checksum else None


def _write(path: Path, code: bytes) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        with atomic_write(path) as file:
            file.write(hashlib.sha256(code).digest() + code)
    except OSError as error:
        _announce(
            f"The kernels cannot be cached in {path.parent} ({error.strerror}), so each run will compile "
            f"them. Set {CACHE_VARIABLE} to a folder that you can write to."
        )


@cache
def _announce(message: str) -> None:
    """Print a message once a process, on standard error: the output belongs to the calling program."""
    print(message, file=sys.stderr, flush=True)
