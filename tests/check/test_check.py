"""`hypexp check`."""

import json
import math

import pytest
import torch

from hypexp.check import steps
from hypexp.check.operations import OPERATIONS, PASSES
from hypexp.commands import check
from hypexp.config.check import CheckConfig
from hypexp.kernels.backend import chosen_backend
from hypexp.kernels.head import plain
from hypexp.training.graph import EAGER_STEPS
from tests.cli import run_cli

SMALL = ("check", "depth=8", "batch_size=3", "size=4")


@pytest.mark.slow
def test_this_machine_passes_and_the_file_holds_every_figure(tmp_path):
    result = run_cli(*SMALL, folder=tmp_path)
    assert result.code == 0, result.out
    saved = json.loads((tmp_path / "check.json").read_text())
    assert saved["failures"] == []
    assert saved["machine"]["versions"]["torch"] in result.out
    assert saved["machine"]["kernels"] == ("triton" if torch.cuda.is_available() else "cpu")
    rows = {(row["layer"], row["purpose"], row["precision"]) for row in saved["errors"]}
    assert rows > {(name, path.purpose, path.precision) for name in OPERATIONS for path in PASSES}
    block = {row["quantity"] for row in saved["errors"] if row["layer"] == "residual block"}
    assert block > {f"gradient of {name}" for name in ("inputs", "c", "weight", "gamma", "shortcut")}
    assert all(row["error"] <= row["allowed"] for row in saved["errors"])
    ours, twin = saved["step_seconds"].values()
    assert f"{ours / twin:.2f} times" in result.out


def crash(logits):
    raise RuntimeError("no machine code")


@pytest.mark.parametrize(
    ("fault", "phrase"),
    [
        (lambda logits: 1.1 * logits, "off by 1.0e-01"),
        (lambda logits: logits * math.nan, "nan"),
        (crash, "no machine"),
    ],
)
def test_a_wrong_fast_form_fails_the_check_and_is_in_the_file(fault, phrase, tmp_path, monkeypatch):
    def faulty(features, *arguments):
        right = logits(features, *arguments)
        return right if chosen_backend(features.device) == "torch" else fault(right)

    logits = plain.logits
    monkeypatch.setattr(plain, "logits", faulty)
    monkeypatch.setattr(check, "OPERATIONS", ["HNN++ head"])
    monkeypatch.setattr(check, "measure_network", lambda *_: 1 / 0)
    result = run_cli(*SMALL, "device=cpu", folder=tmp_path)
    result.assert_refused(
        "HNN++ head, training in float32", phrase, "kernels=torch", str(tmp_path / "check.json")
    )
    saved = json.loads((tmp_path / "check.json").read_text(), parse_constant=pytest.fail)
    *heads, network = saved["failures"]
    assert len(heads) == len(PASSES)
    assert "ZeroDivisionError" in network["traceback"]
    assert "step_seconds" not in saved


@pytest.mark.parametrize("stale", [False, True])
def test_a_graph_that_replays_a_stale_batch_is_found(stale, monkeypatch):
    def stand_in(step, batch_size):
        batches = []

        def replay(batch, total):
            batches.append(batch)
            step(batches[: EAGER_STEPS + 1][-1] if stale else batch, total)

        return replay

    monkeypatch.setattr(steps, "GraphedStep", stand_in)
    monkeypatch.setattr(steps, "POINCARE_RESNET", steps.TWIN)
    error = steps.graph_error(CheckConfig(depth=8, batch_size=8, size=4), torch.device("cpu"))
    assert error > steps.GRAPH_TOLERANCE if stale else error == 0
