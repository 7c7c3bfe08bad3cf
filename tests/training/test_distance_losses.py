"""The losses that learn distances, against their formulas written as loops, and their batches."""

from copy import deepcopy
from itertools import permutations

import geoopt
import numpy as np
import pytest
import torch
import torch.nn.functional as F

from hypexp.data.draws import distinct_draws
from hypexp.nn.heads import FlatHead, GaneaHead, SphericalHead
from hypexp.training.class_batches import class_batch_sizes, class_sample
from hypexp.training.losses.pairwise import pairwise
from hypexp.training.losses.prototypical import prototypical
from tests.training.test_step import make_step

CLASSES, PER_CLASS, DIM, C, R = 4, 3, 6, 0.5, 1.5
BALL = geoopt.PoincareBallExact(C)
LABELS = torch.arange(CLASSES).repeat_interleave(PER_CLASS)


def clipped(v):
    return v * (R / v.norm(dim=-1, keepdim=True)).clamp_max(1)


def flat(u, v):
    return 2 * (u - v).norm()


# Each head, with the point that a feature vector stands for, the distance, and the midpoint.
SPACES = {
    "ball": (GaneaHead(DIM, 2, C, R), lambda v: BALL.expmap0(clipped(v)), BALL.dist, BALL.weighted_midpoint),
    "flat": (FlatHead(DIM, 2, R), clipped, flat, lambda points: points.mean(0)),
    "sphere": (SphericalHead(DIM, 2), lambda v: F.normalize(v, dim=-1), flat, lambda points: points.mean(0)),
}


def features():
    generator = torch.Generator().manual_seed(0)
    return (0.6 * torch.randn(CLASSES * PER_CLASS, DIM, generator=generator)).requires_grad_()


def assert_same_loss(found, expected, inputs):
    torch.testing.assert_close(found.mean(), expected.float(), rtol=1e-4, atol=0)
    gradients = (torch.autograd.grad(each, inputs)[0] for each in (found.mean(), expected))
    torch.testing.assert_close(*gradients, rtol=1e-3, atol=1e-5)


@pytest.mark.parametrize("space", SPACES)
@pytest.mark.parametrize(("shots", "squared"), [(1, False), (2, False), (2, True)])
def test_prototypical(space, shots, squared):
    (head, place, distance, midpoint), inputs = SPACES[space], features()
    points = place(inputs).view(CLASSES, PER_CLASS, DIM)
    prototypes, losses = [midpoint(own[:shots]) for own in points], []
    for label, own in enumerate(points):
        for query in own[shots:]:
            logits = torch.stack([-(distance(query, each) ** (1 + squared)) / 0.4 for each in prototypes])
            losses.append(-logits.log_softmax(0)[label])
    found = prototypical(inputs, LABELS, head, shots, PER_CLASS - shots, 0.4, squared)
    assert_same_loss(found, torch.stack(losses).mean(), inputs)


@pytest.mark.parametrize("space", SPACES)
def test_pairwise(space):
    (head, place, distance, _), inputs = SPACES[space], features()
    slices, losses = place(inputs).view(CLASSES, PER_CLASS, DIM).unbind(1), []
    for a, b in permutations(slices, 2):
        for i in range(CLASSES):
            others = [*b, *(a[k] for k in range(CLASSES) if k != i)]
            weights = torch.stack([(-distance(a[i], other) / 0.2).exp() for other in others])
            losses.append(-(weights[i] / weights.sum()).log())
    assert_same_loss(pairwise(inputs, LABELS, head, PER_CLASS, 0.2), torch.stack(losses).mean(), inputs)


def test_distinct_draws_are_uniform_and_repeat_only_when_they_must():
    drawn = distinct_draws(np.full(24_000, 4), 3, np.random.RandomState(0))
    kinds, counts = np.unique(drawn, axis=0, return_counts=True)
    assert kinds.tolist() == [list(each) for each in permutations(range(4), 3)]
    assert abs(counts - 1000).max() < 120
    (few,) = distinct_draws(np.array([2]), 5, np.random.RandomState(0))
    assert sorted(few[:2]) == [0, 1] and few.tolist() == [*few[:2], *few[:2], few[0]]


def test_a_batch_holds_different_classes_with_different_images():
    labels = torch.tensor([0, 2, 5, 7, 9]).repeat(8)
    sizes = class_batch_sizes(labels, 14, 4, ranks=1)
    indices = class_sample(labels, sizes, 4, seed=0).reshape(3, 3, 4)
    assert sizes == [12] * 3
    for batch in indices:
        classes = labels[batch]
        assert (
            len(np.unique(batch)) == 12 and len(classes.unique()) == 3 and (classes == classes[:, :1]).all()
        )
    assert class_batch_sizes(labels, 1000, 4, ranks=1) == [20] * 2


def test_the_head_learns_beside_the_distances_without_moving_them():
    step = make_step(loss={"name": "pairwise"}, model={"clip": True})
    indices = class_sample(step.images.labels, [16], 2, seed=0)
    (batch,) = step.images.training_batches([torch.from_numpy(indices)], 0, 1)
    model, (pixels, labels) = deepcopy(step.model), step.images.augment(batch)
    found = model.features(pixels)
    pairwise(found, labels, model.head).mean().backward()
    F.cross_entropy(model.classify(found.detach()), labels).backward()
    step._add_gradients(pixels, labels, 16)
    for ours, theirs in zip(step.model.parameters(), model.parameters(), strict=True):
        torch.testing.assert_close(ours.grad, theirs.grad)
