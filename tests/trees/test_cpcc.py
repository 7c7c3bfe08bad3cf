from itertools import combinations

import geoopt
import pytest
import torch
import torch.nn.functional as F
from scipy.stats import pearsonr

from hypexp.trees.losses.cpcc import cpcc
from tests.trees.trees import PAIRS

BALL = geoopt.PoincareBallExact(1.0)
DISTANCES = {
    "ball": lambda u, v: BALL.dist(BALL.expmap0(u), BALL.expmap0(v)),
    "flat": lambda u, v: (u - v).norm(),
    "sphere": lambda u, v: (u / u.norm() - v / v.norm()).norm(),
}


def batch(labels):
    generator = torch.Generator().manual_seed(0)
    logits, features = (torch.randn(len(labels), size, generator=generator).double() for size in (4, 5))
    return logits, torch.tensor(labels), (0.4 * features).requires_grad_()


def edges(one, other):
    shared = sum(a == b for a, b in zip(one, other, strict=False))
    return len(one) + len(other) - 2 * shared


@pytest.mark.parametrize("space", DISTANCES)
@pytest.mark.parametrize("labels", [[0, 1, 2, 3, 0, 1, 3], [0, 1, 1, 3]], ids=["every class", "one absent"])
@torch.no_grad()
def test_the_loss_is_the_papers(space, labels):
    logits, labels, features = batch(labels)
    under = {}
    for label, vector in zip(labels, features, strict=True):
        for depth in (1, 2, 3):
            under.setdefault(PAIRS.lineages[label][:depth], []).append(vector)
    centres = {node: torch.stack(vectors).mean(0) for node, vectors in under.items()}
    pairs = [
        (float(DISTANCES[space](centres[a], centres[b])), edges(a, b)) for a, b in combinations(centres, 2)
    ]
    expected = F.cross_entropy(logits, labels) + 2 * (1 - pearsonr(*zip(*pairs, strict=True))[0])
    expected += 0.01 * BALL.expmap0(features.mean(0)).norm()
    assert cpcc(PAIRS, 2.0, space)(logits, labels, features).mean() == pytest.approx(
        float(expected), rel=1e-6
    )


def test_probabilities_stand_for_labels():
    (logits, labels, features), loss = batch([0, 1, 2, 3, 0]), cpcc(PAIRS, 1.0)
    torch.testing.assert_close(
        loss(logits, F.one_hot(labels).double(), features), loss(logits, labels, features)
    )


def test_one_class_gives_a_finite_gradient_and_a_bad_feature_is_not_hidden():
    logits, labels, features = batch([2, 2, 2])
    cpcc(PAIRS)(logits, labels, features).sum().backward()
    assert features.grad.abs().max() < 0.1
    assert cpcc(PAIRS)(logits, labels, features * torch.nan).isnan().all()
