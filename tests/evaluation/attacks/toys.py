"""Small models and image sets whose right answers are known."""

import copy
from functools import cache

import torch
from sklearn.datasets import load_digits
from torch import nn

from hypexp import registry
from hypexp.config.attack import AttackSettings, parse_eps_list
from hypexp.config.ood import OodSettings
from hypexp.evaluation.attacks.evaluation import evaluate_attack
from hypexp.evaluation.attacks.robustness import AttackSetup
from hypexp.evaluation.ood.scoring import Scorer
from hypexp.models.classifier import Classifier
from hypexp.nn.heads import GaneaHead, LinearHead

ATTACKS = [*registry.components("attack")]


class TensorImages:
    """Remembers the size of every batch that it has given out."""

    def __init__(self, pixels, labels=None):
        self.pixels = pixels
        self.labels = torch.zeros(len(pixels), dtype=torch.int64) if labels is None else labels
        self.given = []

    def __len__(self):
        return len(self.pixels)

    def batches(self, batch_size, indices=None):
        for batch in (torch.arange(len(self)) if indices is None else indices).split(batch_size):
            self.given.append(len(batch))
            yield self.pixels[batch], self.labels[batch]


class Apply(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, values):
        return self.function(values)


def with_gradient(change):
    """A layer that passes values on, and `change(gradient)` back."""

    def forward(values):
        values = values.view_as(values)
        if values.requires_grad:
            values.register_hook(change)
        return values

    return Apply(forward)


def linear_setup(classes=3, count=48, size=5, channels=1, **changes):
    """A linear model, and mid-grey images that it classifies correctly."""
    generator = torch.Generator().manual_seed(classes)
    pixels = 0.3 + 0.4 * torch.rand(count, channels, size, size, generator=generator)
    layer = nn.Linear(pixels[0].numel(), classes).requires_grad_(False)
    layer.weight.normal_(generator=generator)
    layer.bias.copy_(-layer.weight.sum(1) / 2)
    model = nn.Sequential(nn.Flatten(), layer.requires_grad_())
    images = TensorImages(pixels, model(pixels).argmax(1))
    return AttackSetup(model, images, count, classes, **{"batch_size": count, "seed": 0} | changes)


@torch.no_grad()
def distance_to_a_mistake(setup, norm):
    """For a linear model, in the setup's order: the margin over the dual norm. Exact up to 0.3."""
    order = setup.order()
    pixels, labels = setup.images.pixels[order], setup.images.labels[order]
    logits, weight = setup.model(pixels).double(), setup.model[1].weight.double()
    margins = logits.gather(1, labels[:, None]) - logits
    slopes = (weight[labels, None] - weight).norm(p=1 if norm == "linf" else 2, dim=2)
    return (margins / slopes).nan_to_num(torch.inf).amin(1)


@cache
def digits():
    data = load_digits()
    pixels = torch.tensor(data.images, dtype=torch.float32)[:, None] / 16
    labels = torch.tensor(data.target)
    return TensorImages(pixels[:1500], labels[:1500]), TensorImages(pixels[1500:], labels[1500:])


def small_classifier(hyperbolic=True, norm=False):
    torch.manual_seed(0)
    backbone = nn.Sequential(
        nn.Flatten(), nn.Linear(64, 32), nn.BatchNorm1d(32) if norm else nn.Identity(), nn.ReLU()
    )
    head = GaneaHead(32, 10, clip_radius=1.0, riemannian_gradient=True) if hyperbolic else LinearHead(32, 10)
    return Classifier(backbone, head, [0.3], [0.4])


def fit(model, steps=100, change=lambda pixels, labels: pixels):
    train, _ = digits()
    optimizer = torch.optim.Adam(model.parameters(), 0.02)
    for batch in torch.randint(len(train), (steps, 128), generator=torch.Generator().manual_seed(0)):
        pixels, labels = train.pixels[batch], train.labels[batch]
        nn.functional.cross_entropy(model(change(pixels, labels)), labels).backward()
        optimizer.step()
        optimizer.zero_grad()
    return model.eval()


@cache
def _trained(hyperbolic, norm):
    return fit(small_classifier(hyperbolic, norm))


def trained(hyperbolic=True, norm=False):
    return copy.deepcopy(_trained(hyperbolic, norm))


def digits_setup(model, count=128, **changes):
    return AttackSetup(model, digits()[1], count, 10, **{"batch_size": 128, "seed": 0} | changes)


def evaluate(setup, eps, name="pgd", **settings):
    settings = AttackSettings(name, **{"steps": 10, "queries": 20} | settings)
    return evaluate_attack(setup, settings, parse_eps_list(eps, settings.norm))


def survivors(setup, eps, name="pgd", **settings):
    return evaluate(setup, eps, name, **settings).outcome.robust[-1]


def scorer(model, batch_size=64, train=None, **settings):
    """With every score that applies. Those that are fitted need `train`."""
    made = Scorer(
        model, OodSettings("default", **{"bank": len(train or ()), "scores": "all"} | settings), batch_size
    )
    made.fit(lambda: train, seed=0)
    return made
