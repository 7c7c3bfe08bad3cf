import math

import pytest
import torch
import torch.nn.functional as F

from hypexp.trees.losses.hxe import hxe
from hypexp.trees.losses.soft_labels import soft_labels
from hypexp.trees.taxonomy import Taxonomy
from tests.trees.trees import PAIRS

LOGITS, A = torch.tensor([[0.35, 0.05, 0.32, 0.28]]).log(), torch.tensor([0])
UNEVEN = Taxonomy((("r", "x", "y", "a"), ("r", "b"), ("r", "x", "c"), ("r", "x", "y", "d")))


def test_soft_labels_give_the_worked_example():
    targets = torch.tensor([0.8533, 0.1155, 0.0156, 0.0156])
    logits = LOGITS.clone().requires_grad_()
    soft_labels(PAIRS, beta=4)(logits, A).backward()
    torch.testing.assert_close(LOGITS.exp()[0] - logits.grad[0], targets, atol=5e-5, rtol=0)


def test_hxe_gives_the_worked_example():
    assert hxe(PAIRS, alpha=0.5)(LOGITS, A).item() == pytest.approx(0.60488, abs=5e-6)


@pytest.mark.parametrize("scale", [1, 1000])
def test_hxe_without_its_discount_is_cross_entropy_even_where_probabilities_underflow(scale):
    logits, labels = (scale * torch.randn(8, 4)).requires_grad_(), torch.arange(8) % 4
    ours, theirs = hxe(UNEVEN, alpha=0)(logits, labels), F.cross_entropy(logits, labels, reduction="none")
    torch.testing.assert_close(ours, theirs)
    torch.testing.assert_close(*(torch.autograd.grad(each.sum(), logits) for each in (ours, theirs)))


def test_hxe_discounts_by_the_depth_in_an_uneven_tree():
    a, b, c, d = LOGITS.exp()[0].tolist()
    steps = [a + c + d, (a + d) / (a + c + d), a / (a + d)]
    expected = [
        -sum(math.exp(-depth) * math.log(p) for depth, p in enumerate(path, 1)) for path in (steps, [b])
    ]
    assert hxe(UNEVEN, alpha=1)(LOGITS.expand(2, -1), torch.arange(2)).tolist() == pytest.approx(expected)


@pytest.mark.parametrize("make", [soft_labels, hxe])
def test_blended_labels_blend_the_losses(make):
    loss, logits, shares = make(UNEVEN), torch.randn(3, 4), torch.randn(3, 4).softmax(1)
    each = torch.stack([loss(logits, torch.full((3,), label)) for label in range(4)], 1)
    torch.testing.assert_close(loss(logits, shares), (shares * each).sum(1))
