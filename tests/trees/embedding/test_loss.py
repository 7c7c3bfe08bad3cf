import pytest
import torch

from hypexp.trees.embedding import batches
from hypexp.trees.embedding.batches import make_batches
from hypexp.trees.embedding.chart import BALL
from hypexp.trees.embedding.loss import Objective
from hypexp.trees.embedding.sampling import Sampler
from hypexp.trees.hierarchy import build_hierarchy
from tests.trees.embedding.graphs import CPU, ancestors_of, ball_distance, random_hierarchy


def evaluate(hierarchy, curved, points, temperature):
    objective = Objective(points, curved, temperature)
    sampler, drawn = Sampler(len(hierarchy), 0, torch.Generator().manual_seed(0)), []
    for batch in make_batches(hierarchy, len(points), 6, CPU):
        drawn.append(sampler.uniform(batch, 6))
        objective.add(batch, drawn[-1])
    return objective, torch.cat(drawn, 1)


@pytest.mark.parametrize("curved", [False, True])
@pytest.mark.parametrize("temperature", [1, 0.3])
def test_loss_and_gradient_are_autograds(monkeypatch, curved, temperature):
    monkeypatch.setitem(batches.VALUES_AT_ONCE, "cpu", 200)
    hierarchy = random_hierarchy(25)
    points = BALL.clip(torch.randn(25, 3, generator=torch.Generator().manual_seed(1)).double() / 2, 0.9).T
    objective, negatives = evaluate(hierarchy, curved, points, temperature)

    x, loss = objective.chart.coordinates.T.clone().requires_grad_(), 0
    for node in range(25):
        ancestors = ancestors_of(hierarchy, node)
        for ancestor in ancestors:
            others = x[[ancestor, *(other for other in negatives[:, node].tolist() if other != node)]]
            distances = ball_distance(others, x[node]) if curved else (others - x[node]).norm(dim=1)
            loss = loss - (-distances / temperature).log_softmax(0)[0] / len(ancestors)
    loss.backward()
    torch.testing.assert_close(objective.loss, loss.detach(), rtol=1e-10, atol=0)
    torch.testing.assert_close(objective.gradient(), x.grad.T / objective.chart.scale, rtol=1e-9, atol=1e-11)


@pytest.mark.parametrize("curved", [False, True])
@pytest.mark.parametrize("place", [0, 0.4])
def test_coinciding_points_have_a_finite_gradient(curved, place):
    objective, _ = evaluate(
        random_hierarchy(12), curved, torch.full((2, 12), place, dtype=torch.float64), 0.1
    )
    assert objective.loss.isfinite()
    assert objective.gradient().abs().max() == 0


def test_a_node_without_negatives_adds_nothing():
    points = torch.tensor([[0.1, 0.5], [0.2, 0.0]], dtype=torch.float64)
    objective, _ = evaluate(build_hierarchy([("b", "a")]), True, points, 0.2)
    assert objective.loss == 0
    assert objective.gradient().abs().max() < 1e-80
