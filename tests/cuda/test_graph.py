"""Steps that are replayed from a CUDA graph train as ordinary ones do."""

from contextlib import nullcontext
from itertools import islice

import pytest
import torch

from hypexp.errors import UserError
from hypexp.kernels.backend import use_kernels
from hypexp.kernels.cuda import use_tf32
from hypexp.training.graph import EAGER_STEPS, GraphedStep
from tests.cli import run_cli
from tests.cuda.gpu import IS_REAL, a_gpu
from tests.cuda.jobs import NARROW, SMALL_JOB
from tests.training.test_step import SIZES, batches, make_step

STEPS = 2 * len(SIZES)
POINCARE = {"network": "poincare", "head": "hnnpp", "depth": 8, "widths": [3, 4, 5], "learn_c": True}
SETTINGS = {
    "clipped": {"model": {"clip": True, "riemannian_gradient": True}, "optimizer": "sgd"},
    "poincare": {"model": POINCARE, "backbone": None, "optimizer": "adam", "lr": 0.01},
    "adversarial": {"adversarial": {"name": "fgsm"}, "accumulate": 2, "precision": "bfloat16"},
    "float16": {"precision": "float16"},
    "options": {
        "dataset": {"limit": sum(SIZES), "augment": ["crop_flip", "mixup_or_cutmix"]},
        "loss": {"label_smoothing": 0.1},
        **{"balance": "weights", "max_grad_norm": 0.1, "backbone_lr_factor": 0.5},
    },
}
AIRBENCH = {
    "backbone": "airbench",
    "model": {"widths": [4, 4], "clip": True},
    "optimizer": "muon",
    "lr": 0.001,
}
# A real GPU adds its sums in no fixed order.
TOLERANCE = {"rtol": 1e-3, "atol": 1e-4} if IS_REAL else {"rtol": 0, "atol": 0}


@pytest.fixture(autouse=True)
def gpu(monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "deterministic", True)
    # Triton's interpreter would take minutes.
    with a_gpu(), use_tf32(False), nullcontext() if IS_REAL else use_kernels("torch"):
        yield


def assert_graph_matches_eager(settings, sides=(None,) * STEPS):
    """Take a step for each of the `sides`, with and without a graph. Return the graphed step."""
    eager, inner = (make_step("cuda", epochs=3, **settings) for _ in range(2))
    graphed = GraphedStep(inner, SIZES[0])
    for step in (eager, graphed):
        torch.manual_seed(0)
        for (batch, total), side in zip(islice(batches(eager), len(sides)), sides, strict=True):
            step(batch, total, side)
    assert graphed.captured is not None
    torch.testing.assert_close(inner.model.state_dict(), eager.model.state_dict(), **TOLERANCE)
    torch.testing.assert_close(inner.metrics.sums, eager.metrics.sums, **TOLERANCE)
    return graphed


@pytest.mark.parametrize(
    "name", [name if name == "clipped" else pytest.param(name, marks=pytest.mark.slow) for name in SETTINGS]
)
def test_a_replayed_step_trains_as_the_eager_one(name):
    graphed = assert_graph_matches_eager(SETTINGS[name])
    graphed.step.model.mean.fill_(float("nan"))
    graphed(*next(batches(graphed.step)))
    assert graphed.step.metrics.first_bad_step() == STEPS


@pytest.mark.slow
def test_muon_is_replayed_at_each_size_of_the_images():
    graphed = assert_graph_matches_eager(AIRBENCH, sides=[6] * len(SIZES) + [None] * len(SIZES))
    assert graphed.side is None


@pytest.mark.slow
def test_a_graph_holds_the_triton_kernels():
    model = {"network": "poincare_airbench", "head": "hnnpp", "widths": [2]}
    with use_kernels("triton"):
        assert_graph_matches_eager({"model": model, "backbone": None}, sides=[3] * (EAGER_STEPS + 2))


@pytest.mark.slow
def test_a_job_with_the_fast_recipe_captures_a_graph_for_each_size(tmp_path, monkeypatch):
    capture, sides = GraphedStep._capture, []
    monkeypatch.setattr(
        GraphedStep, "_capture", lambda self, batch: sides.append(self.side) or capture(self, batch)
    )
    words = ("recipe=fast", NARROW, "dataset.size=24", "batch_size=2", "shrink_until=0.5")
    result = run_cli(
        "train", *SMALL_JOB, *words, f"kernels={'auto' if IS_REAL else 'torch'}", folder=tmp_path
    )
    assert result.code == 0, result.out
    assert sides == [18, None]


@pytest.mark.parametrize(("worthwhile", "searches"), [(2, True), (3, False)])
def test_cudnn_searches_only_in_a_job_that_is_long_enough(worthwhile, searches, tmp_path, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "deterministic", False)
    monkeypatch.setattr("hypexp.training.loop.STEPS_WORTH_A_SEARCH", worthwhile)
    seen = set()
    monkeypatch.setattr(GraphedStep, "_run_eagerly", lambda *_: seen.add(torch.backends.cudnn.benchmark))
    run_cli("train", *SMALL_JOB, "kernels=torch", folder=tmp_path)
    assert seen == {searches}


COUNTING_LOSS = """
import torch.nn.functional as F
from hypexp import register

calls = []

@register.loss("counting")
def counting(logits, labels):
    calls.append(None)
    return F.cross_entropy(logits, labels, reduction="none") / len(calls)
"""


def test_a_plugins_python_runs_at_every_step_unless_a_graph_is_asked_for(tmp_path):
    (tmp_path / "counting.py").write_text(COUNTING_LOSS)
    words = (*SMALL_JOB, "batch_size=4", "kernels=torch", f"plugins={tmp_path / 'counting.py'}")
    for number, (word, replays) in enumerate(
        [("loss=cross_entropy", True), ("loss=counting", False), ("loss=counting cuda_graph=true", True)]
    ):
        result = run_cli("train", *words, *word.split(), folder=tmp_path / str(number))
        assert result.code == 0, result.out
        assert result.record["cuda_graph"] == replays


@pytest.mark.parametrize("optional", [True, False])
def test_only_an_optional_graph_is_given_up_for_lack_of_memory(optional, monkeypatch):
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda: (0, 2**34))
    step = make_step("cuda", epochs=3)
    graphed = GraphedStep(step, SIZES[0], optional)
    for batch, total in islice(batches(step), STEPS):
        graphed(batch, total)
    assert (graphed.captured is None, graphed.replays) == (optional, not optional)
    assert step.optimizer.steps_done.item() == STEPS


@pytest.mark.skipif(IS_REAL, reason="a failed capture can spoil the tests that follow")
def test_a_step_that_waits_is_refused_with_a_remedy():
    graphed = GraphedStep(lambda batch, *_: batch.labels.sum().item(), SIZES[0])
    with pytest.raises(UserError, match="cuda_graph=false"):
        for batch, total in batches(make_step("cuda")):
            graphed(batch, total)
