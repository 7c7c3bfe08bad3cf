"""Muon against the singular value decomposition, and against PyTorch's own."""

import pytest
import torch
from torch import nn
from torch.nn.functional import cosine_similarity

from hypexp.config.train import TrainConfig
from hypexp.optim.muon import muon_step, orthogonalise
from hypexp.training.optimizer import ScheduledOptimizer


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def stepped(weight, gradients, rate=0.1):
    weight, velocity = nn.Parameter(weight.clone()), torch.zeros_like(weight)
    for gradient in gradients:
        weight.grad = gradient.clone()
        muon_step(weight, velocity, torch.tensor(rate), 0.6, weight.dtype)
    return weight.detach()


@pytest.mark.parametrize("shape", [(8, 30), (30, 8)])
def test_orthogonalising_applies_the_quintic_to_each_singular_value(shape):
    matrix = torch.randn(shape, dtype=torch.float64)
    matrix /= matrix.norm()
    left, values, right = torch.linalg.svd(matrix, full_matrices=False)
    for _ in range(5):
        values = 3.4445 * values - 4.775 * values**3 + 2.0315 * values**5
    torch.testing.assert_close(orthogonalise(matrix), left * values @ right)
    assert 0.6 < values.min() < values.max() < 1.25


def test_the_directions_are_those_of_pytorchs_muon():
    ours, gradients = torch.randn(8, 3, 3, 3), torch.randn(3, 8, 3, 3, 3)
    theirs = nn.Parameter(torch.zeros(8, 27))
    optimizer = torch.optim.Muon([theirs], lr=1.0, weight_decay=0, momentum=0.6, ns_steps=5)
    for gradient in gradients:
        theirs.grad = gradient.flatten(1)
        optimizer.step()
    moved = (stepped(ours.double(), gradients.double(), 1e-6) - ours).flatten()
    # Ours keeps the norm, so it has no part along the weight.
    along, expected = (ours / ours.norm()).flatten(), theirs.detach().flatten()
    assert cosine_similarity(moved, expected - (expected @ along) * along, dim=0) > 0.999


def test_a_step_turns_the_filters_by_about_the_rate_and_keeps_their_norm():
    before = 7 * torch.randn(16, 8, 3, 3)
    after = stepped(before, torch.randn(1, *before.shape))
    torch.testing.assert_close(after.norm(), before.norm())
    assert cosine_similarity(before.flatten(), after.flatten(), dim=0).acos().item() == pytest.approx(
        0.1, rel=0.25
    )


@pytest.mark.parametrize("scale", [1e-30, 1e20])
def test_neither_the_gradients_size_nor_the_memory_format_matters(scale):
    weight, gradients = torch.randn(6, 4, 3, 3), torch.randn(2, 6, 4, 3, 3)
    last = weight.contiguous(memory_format=torch.channels_last)
    torch.testing.assert_close(stepped(last, scale * gradients), stepped(weight, gradients))


def test_a_zero_gradient_changes_nothing_and_a_zero_weight_can_grow():
    weight = torch.randn(6, 4, 3, 3)
    torch.testing.assert_close(stepped(weight, [torch.zeros_like(weight)]), weight)
    assert stepped(torch.zeros_like(weight), [weight]).norm() > 1
    assert not stepped(torch.zeros(64, 4, 3, 3), torch.zeros(1, 64, 4, 3, 3)).any()


def test_the_other_parameters_follow_adamw_and_an_overflow_moves_nothing():
    layer, bias = nn.Conv2d(2, 3, 3), nn.Parameter(torch.zeros(3))
    bias.data.copy_(layer.bias)
    settings = {"lr": 0.01, "weight_decay": 0.1}
    config = TrainConfig(optimizer="muon", schedule="constant", precision="float16", **settings)
    ours, theirs = ScheduledOptimizer(layer, config, 3), torch.optim.AdamW([bias], **settings)
    for size in (1.0, float("inf"), 0.5):
        before = layer.weight.detach().clone()
        ours.scaler.scale(size * (layer.bias.sum() + layer.weight.sum())).backward()
        ours.step()
        assert torch.equal(layer.weight, before) == (size == float("inf"))
        if size < float("inf"):
            bias.grad = torch.full((3,), size)
            theirs.step()
    torch.testing.assert_close(layer.bias, bias)
