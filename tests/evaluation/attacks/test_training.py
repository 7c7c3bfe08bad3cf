import copy

import pytest
import torch
from torch import nn
from torch._subclasses import FakeTensorMode

from hypexp.config.attack import NORM_TITLES, AdversarialSettings
from hypexp.evaluation.attacks.training import perturb
from tests.evaluation.attacks import toys


@pytest.fixture
def batch():
    return next(toys.digits()[0].batches(32))


@pytest.mark.parametrize("norm", NORM_TITLES)
@pytest.mark.parametrize("name", ["fgsm", "pgd"])
def test_the_model_is_left_as_it_was(name, norm, batch):
    pixels, labels = batch
    model = toys.trained(norm=True).train()
    model.backbone[1].requires_grad_(False).eval()
    nn.functional.cross_entropy(model(pixels), labels).backward()

    def state():
        gradients = [None if each.grad is None else each.grad.clone() for each in model.parameters()]
        flags = [each.requires_grad for each in model.parameters()], [m.training for m in model.modules()]
        return copy.deepcopy(model.state_dict()), gradients, flags

    before = state()
    adversarial = perturb(model, pixels, labels, AdversarialSettings(name, norm, eps="16/255"))
    torch.testing.assert_close(state(), before, rtol=0, atol=0)

    assert not adversarial.requires_grad
    size = (adversarial - pixels).flatten(1).norm(torch.inf if norm == "linf" else 2, dim=1)
    assert 8 / 255 < size.max() <= 16 / 255 + 1e-6
    losses = [nn.functional.cross_entropy(model.eval()(images), labels) for images in (pixels, adversarial)]
    assert losses[1] > losses[0]


def test_autocast_and_no_grad_change_nothing(batch):
    model, settings = toys.trained().train(), AdversarialSettings("fgsm")
    expected = perturb(model, *batch, settings)
    with torch.autocast("cpu", torch.bfloat16), torch.no_grad():
        assert torch.equal(perturb(model, *batch, settings), expected)


def test_a_non_finite_gradient_spoils_the_batch(batch):
    model = nn.Sequential(toys.with_gradient(lambda gradient: gradient * torch.nan), toys.trained())
    assert perturb(model, *batch, AdversarialSettings("fgsm")).isnan().all()


@pytest.mark.parametrize("norm", NORM_TITLES)
@pytest.mark.parametrize("name", ["fgsm", "pgd"])
def test_no_value_is_read_on_the_host(name, norm, batch):
    """A CUDA graph forbids that. Fake tensors have no values, so reading one raises."""
    with FakeTensorMode() as mode:
        pixels, labels = map(mode.from_tensor, batch)
        adversarial = perturb(toys.small_classifier(), pixels, labels, AdversarialSettings(name, norm, 2))
    assert adversarial.shape == pixels.shape


@pytest.mark.parametrize("name", ["fgsm", "pgd"])
@pytest.mark.slow
def test_adversarial_training_buys_robustness(name):
    model, settings = toys.small_classifier(), AdversarialSettings(name, steps=2, eps=0.15)
    toys.fit(model, change=lambda pixels, labels: perturb(model, pixels, labels, settings))
    hardened, plain = (toys.survivors(toys.digits_setup(each), 0.15) for each in (model, toys.trained()))
    assert hardened.float().mean() > plain.float().mean() + 0.15
