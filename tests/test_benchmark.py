import json

import pytest
import torch

from scripts.benchmark import __main__ as benchmark
from scripts.benchmark import timing, workloads
from scripts.benchmark.timing import HYPLL, OURS, Row, Stopwatch


@pytest.fixture(autouse=True)
def single_calls(monkeypatch):
    monkeypatch.setattr(timing, "SECONDS_A_TURN", 0)


def test_candidates_that_disagree_are_not_timed():
    candidates = {OURS: lambda: torch.ones(3), HYPLL: lambda: torch.zeros(3)}
    with pytest.raises(timing.DisagreementError, match="differ"):
        Stopwatch(torch.device("cpu"), 1).compare(Row("network", "step", 1), candidates)


def test_a_tensor_kept_twice_is_weighed_once():
    values = torch.ones(1000, requires_grad=True)
    row = Stopwatch(torch.device("cpu"), 1).compare(
        Row("network", "step", 1), {OURS: lambda: values * values}
    )
    assert row.kept_bytes == {OURS: 4000}


@pytest.mark.slow
def test_a_tiny_run_fills_its_part_of_the_page(tmp_path, monkeypatch):
    page = tmp_path / "performance.md"
    page.write_text(benchmark.PAGE.read_text(encoding="utf-8"), encoding="utf-8")
    ending = page.read_text(encoding="utf-8").partition("<!-- /benchmark:cpu -->")[2]
    monkeypatch.setattr(benchmark, "PAGE", page)
    # Five processes would each take seconds to start.
    monkeypatch.setattr(workloads, "in_new_process", lambda function, **environment: function())
    monkeypatch.setattr(torch.backends.cudnn, "benchmark", False)
    sizes = ["--batch", "2", "--side", "12", "--depth", "8", "--epoch-images", "4", "--rounds", "1"]
    benchmark.main([*sizes, "--device", "cpu", "--output", str(tmp_path), "--docs"])

    text, rows = page.read_text(encoding="utf-8"), json.loads((tmp_path / "cpu.json").read_text())
    assert "ResNet-8" in text and text.endswith(ending)
    whole = (tmp_path / "cpu.md").read_text(encoding="utf-8")
    assert all(row["label"].lower() in whole.lower() for row in rows)
    assert all((row["seconds"] or row["peak_bytes"])[OURS] > 0 for row in rows if row["section"] != "start")
    assert (tmp_path / "images" / "performance-cpu.png").stat().st_size < 200_000
