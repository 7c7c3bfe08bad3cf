"""`precompile` with Triton's real compiler and threads, from a cold cache. Only the driver is a stand-in."""

import json
import os
import sys
import threading
from collections import Counter
from types import SimpleNamespace

import pytest

from tests.cli import run_process
from tests.kernels.compiler import REPOSITORY, SHARED_MEMORY_BYTES, Sm90Driver


@pytest.mark.slow
def test_every_kernel_is_compiled_once_on_another_thread_and_serves_any_batch(tmp_path):
    pytest.importorskip("triton")
    environment = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}
    environment["TRITON_CACHE_DIR"] = str(tmp_path)
    result = run_process(
        sys.executable, "-m", "tests.kernels.test_precompile", cwd=REPOSITORY, env=environment
    )
    assert result.code == 0, result.out
    ahead, *steps = json.loads(result.out.splitlines()[-1])
    assert ahead["launched"] == []
    names, threads = zip(*ahead["compiled"], strict=True)
    assert len(set(threads)) > 1
    assert "MainThread" not in threads
    assert len(list(tmp_path.rglob("*.cubin"))) == len(names)
    assert {"prepare_kernel", "finish_kernel", "logits_kernel", "logits_backward_kernel"} < set(names)
    for step in steps:
        assert step["compiled"] == []
        assert Counter(step["launched"]) == Counter(names)


def _observe():
    """What is compiled and launched by `precompile`, and then by steps on other batch sizes."""
    import torch
    import triton

    import hypexp.kernels.head.triton_kernels
    import hypexp.kernels.poincare.triton.chain
    from hypexp.kernels.backend import use_kernels
    from hypexp.kernels.launch import precompile

    events = []

    class Driver(Sm90Driver):
        utils = SimpleNamespace(
            get_device_properties=lambda device: {"max_shared_mem": SHARED_MEMORY_BYTES},
            load_binary=lambda *_: (None, None, 0, 0, 1024),
        )

        def launcher_cls(self, source, metadata):
            return lambda *_: events[-1]["launched"].append(metadata.name)

    def note_compilation(*, metadata, **_):
        events[-1]["compiled"].append((metadata["name"], threading.current_thread().name))

    triton.runtime.driver.set_active(Driver())
    triton.knobs.compilation.listener = note_compilation
    # The kernels are already defined for the compiler. This only lets hypexp give them the CPU's tensors.
    triton.knobs.runtime.interpret = False
    os.environ["TRITON_INTERPRET"] = "1"
    model = torch.nn.Sequential(hypexp.nn.PoincareLinear(2, 2), hypexp.nn.HNNPPHead(2, 3))

    def step(batch):
        events.append({"compiled": [], "launched": []})
        model(torch.ones(batch, 2)).sum().backward()

    with use_kernels("triton"):
        precompile(lambda: step(31))
        for batch in (31, 32, 1):
            step(batch)
    return events


if __name__ == "__main__":
    print(json.dumps(_observe()))
