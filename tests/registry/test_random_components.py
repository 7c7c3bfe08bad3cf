"""A model must give one image one answer."""

import pytest

import hypexp
from tests.cli import TINY, run_cli

CODE = """
import random
import numpy as np

class Layer(nn.Module):
    def forward(self, x):
        return {}

@register.backbone("mine")
def backbone():
    return nn.Sequential(nn.Flatten(), Layer())

@register.network("whole")
def whole(num_classes):
    return nn.Sequential(nn.Flatten(), Layer(), nn.Linear(64, num_classes))

@register.head("top")
def top(in_features, num_classes):
    return nn.Sequential(Layer(), nn.Linear(in_features, num_classes))
"""
DROPOUT = "nn.functional.dropout(x, 0.1)"


@pytest.mark.parametrize(
    ("result", "choice"),
    [
        (DROPOUT, "backbone=mine"),
        (DROPOUT, "model=whole"),
        (DROPOUT, "model.head=top"),
        ("x.flip(1) if torch.rand(()) < 0.5 else x", "backbone=mine"),
        ("x * random.random()", "backbone=mine"),
        ("x + np.random.default_rng().normal()", "backbone=mine"),
    ],
)
def test_a_component_that_is_random_in_evaluation_mode_is_refused(result, choice, plugin, tmp_path):
    job = run_cli("train", plugin(CODE.format(result)), choice, *TINY, folder=tmp_path / "run")
    job.assert_refused(f"{choice.partition('=')[2]} is random in evaluation mode", "model.allow_random=true")


@pytest.mark.parametrize(
    ("result", "words"),
    [
        (DROPOUT, ["model.allow_random=true"]),
        ("nn.functional.dropout(x, 0.1, self.training)", []),
        ("x * 0 if torch.rand(()) < 0.5 and self.training else x", []),
        ("x.add_(1)", []),
    ],
)
def test_one_that_repeats_or_is_allowed_trains_and_opens(result, words, plugin, tmp_path):
    job = run_cli(
        "train", plugin(CODE.format(result)), "backbone=mine", *words, *TINY, folder=tmp_path / "run"
    )
    assert job.results["epoch"] == 1
    assert len(hypexp.load(job.folder).classes) == 10
