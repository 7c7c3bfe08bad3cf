"""Two ranks train a model that leaves parameters unused, as one process would."""

import pytest
import torch

from tests.cli import HYPEXP, PLAIN, run_process
from tests.models.test_hugging_face import save
from tests.training.test_ranks import SHARED, torchrun

PLUGIN = """
import torch
from torch import nn
from hypexp import register

class Branches(nn.Module):
    def __init__(self):
        super().__init__()
        self.always, self.never, self.rarely = (nn.Linear(64, 16) for _ in range(3))

    def forward(self, images):
        pixels = images.flatten(1)
        features = self.always(pixels)
        # A few images only, so that a step, a rank or a piece of its batch may have none.
        chosen = pixels[:, 33] > 0.6
        if chosen.any():
            features = features + chosen[:, None] * self.rarely(pixels)
        return features.relu()

@register.backbone("branches")
def branches():
    return Branches()

@register.head("spare")
def spare(in_features, num_classes):
    head = nn.Linear(in_features, num_classes)
    head.for_the_loss = nn.Parameter(torch.ones(()))
    return head

@register.loss("scaled")
def scaled(logits, labels, head):
    return nn.functional.cross_entropy(logits * head.module.for_the_loss, labels, reduction="none")
"""


@pytest.mark.slow
@pytest.mark.parametrize("backbone", ["plugin", "dinov2"])
def test_two_ranks_end_with_the_weights_of_one_process(backbone, tmp_path):
    if backbone == "plugin":
        (tmp_path / "my_parts.py").write_text(PLUGIN)
        words = ("plugins=my_parts", "backbone=branches", "model.head=spare", "loss=scaled", "accumulate=2")
    else:
        save("dinov2", tmp_path / "model")
        words = (f"backbone=hf/{tmp_path / 'model'}",)
    # Weight decay and momentum would move a parameter that got a gradient of zeros in place of none.
    words = ("train", *SHARED, *PLAIN, *words, "batch_size=16", "weight_decay=0.1")
    together = torchrun(*words, "hydra.run.dir=together", cwd=tmp_path)
    assert together.code == 0, together.out
    assert "Warning" not in together.out
    alone = run_process(HYPEXP, *words, "hydra.run.dir=alone", cwd=tmp_path)
    assert alone.code == 0, alone.out
    weights = [torch.load(tmp_path / run / "checkpoint.pt")["model"] for run in ("together", "alone")]
    torch.testing.assert_close(*weights, rtol=1e-4, atol=1e-5)
