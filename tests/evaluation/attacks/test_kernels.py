"""Attacks and OOD scores take the Triton kernels, and ask them for no weight gradient."""

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from hypexp.evaluation.attacks.robustness import AttackSetup
from hypexp.evaluation.ood.scoring import select
from hypexp.kernels.backend import use_kernels
from hypexp.models.modes import use_statistics
from hypexp.models.poincare_resnet import PoincareResNet
from tests.evaluation.attacks import toys
from tests.kernels.harness import DEVICE, recorded_launches


class GradientShapes(TorchDispatchMode):
    """The shapes of what the backward passes of convolutions return."""

    def __init__(self):
        super().__init__()
        self.shapes = []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        result = operator(*args, **(kwargs or {}))
        if operator.name() == "aten::convolution_backward":
            self.shapes += [gradient.shape for gradient in result if gradient is not None]
        return result


def poincare_resnet():
    torch.manual_seed(0)
    return PoincareResNet(10, (4, 4, 4), 8, in_channels=1, learn_c=True).eval()


@pytest.mark.parametrize(
    ("build", "statistics"),
    [
        (toys.trained, "running"),
        pytest.param(poincare_resnet, "running", marks=pytest.mark.slow),
        pytest.param(poincare_resnet, "batch", marks=pytest.mark.slow),
    ],
)
def test_the_triton_backend_is_used_and_agrees(build, statistics):
    model, pixels = build().to(DEVICE), toys.digits()[1].pixels[:3].to(DEVICE)
    with use_statistics(model, statistics):
        with use_kernels("torch"):
            images = toys.TensorImages(pixels, model(pixels).argmax(1))
            setup = AttackSetup(model, images, 3, 10, 3, 0, statistics == "batch")
            expected = toys.evaluate(setup, 0.5, "fgsm", norm="l2", worst_case=False).outcome.examples
            (expected_scores,) = toys.scorer(model, 3).score([select(images)], 0, "")
        with use_kernels("triton"):
            with recorded_launches() as attacking, GradientShapes() as gradients:
                found = toys.evaluate(setup, 0.5, "fgsm", norm="l2", worst_case=False).outcome.examples
            with recorded_launches() as scoring:
                (scores,) = toys.scorer(model, 3).score([select(images)], 0, "")

    launched = {launch.name for launch in attacking}
    assert set() < {launch.name for launch in scoring} < launched
    assert "planes_backward_kernel" not in launched  # It finds the gradients of a head's parameters.
    assert gradients.shapes or "logits_backward_kernel" in launched
    # Only an activation's gradient has one row for each of the three images.
    assert all(shape[:1] == (3,) for shape in gradients.shapes)
    assert not torch.equal(found.adversarial, found.clean)
    torch.testing.assert_close(found.adversarial, expected.adversarial, rtol=0, atol=1e-3)
    for name, values in expected_scores.items():
        np.testing.assert_allclose(scores[name], values, atol=1e-3)
