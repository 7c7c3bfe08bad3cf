import json
import shlex

import pytest
import torch

from hypexp.kernels.backend import use_kernels
from scripts.benchmark import __main__ as benchmark
from scripts.benchmark import report, timing, workloads
from scripts.benchmark.timing import HYPLL, OURS, TWIN, Row, Stopwatch
from tests.cuda.gpu import a_gpu
from tests.test_manual import validate

TINY = ("--batch", "2", "--side", "12", "--depth", "8", "--rounds", "1")


@pytest.fixture(autouse=True)
def single_calls(monkeypatch):
    monkeypatch.setattr(timing, "SECONDS_A_TURN", 0)


def test_candidates_that_disagree_are_not_timed():
    candidates = {OURS: lambda: torch.ones(3), HYPLL: lambda: torch.zeros(3)}
    with pytest.raises(timing.DisagreementError, match="differ"):
        Stopwatch(torch.device("cpu"), 1).compare(Row("network", "step"), candidates)


def test_a_tensor_kept_twice_is_weighed_once():
    values = torch.ones(1000, requires_grad=True)
    row = Stopwatch(torch.device("cpu"), 1).compare(Row("network", "step"), {OURS: lambda: values * values})
    assert row.kept_bytes == {OURS: 4000}


def test_each_baseline_gets_a_line_with_its_ratio():
    seconds = {OURS: 0.15, TWIN: 0.1, HYPLL: 4.5}
    on_cpu, on_gpu = (report.markdown([Row("Step", "ResNet", threads, seconds)], "") for threads in (2, None))
    assert "| ResNet | 2 | 150 ms | twin | 100 ms | 1.50 |" in on_cpu
    assert "| ResNet | 150 ms | HypLL | 4.5 s | 1/30 |" in on_gpu


@pytest.mark.slow
def test_a_tiny_run_fills_its_part_of_the_page(tmp_path, monkeypatch):
    page = tmp_path / "performance.md"
    page.write_text(benchmark.PAGE.read_text(encoding="utf-8"), encoding="utf-8")
    ending = page.read_text(encoding="utf-8").partition("<!-- /benchmark:cpu -->")[2]
    monkeypatch.setattr(benchmark, "PAGE", page)
    # Each process would take seconds to start, and the export has tests of its own.
    monkeypatch.setattr(workloads, "in_new_process", lambda function, **environment: function())
    monkeypatch.setattr(workloads, "run_hypexp", lambda *words: validate(shlex.join(words)))
    monkeypatch.setattr(torch.backends.cudnn, "benchmark", False)
    benchmark.main([*TINY, "--device", "cpu", "--output", str(tmp_path), "--docs"])

    text, rows = page.read_text(encoding="utf-8"), json.loads((tmp_path / "cpu.json").read_text())
    assert (tmp_path / "cpu.md").read_text(encoding="utf-8") in text and text.endswith(ending)
    assert all(row["label"] in text for row in rows)
    assert rows[0]["label"] == "Poincaré ResNet-8 (8, 16, 32)"
    assert all(min(row["seconds"].values()) > 0 for row in rows if len(row["seconds"]) > 1)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kernels", "part"), [("triton", "bfloat16"), ("triton", "airbench"), ("torch", "hypll")]
)
def test_its_candidates_run_on_a_gpu_and_can_be_captured(kernels, part, tmp_path, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "benchmark", False)
    with a_gpu(run_kernels=False), use_kernels(kernels):
        benchmark.main([*TINY, "--device", "cuda", "--output", str(tmp_path), "--only", part])
    rows = json.loads((tmp_path / "cuda.json").read_text())
    assert rows and all(len(row["seconds"]) > 1 for row in rows)
