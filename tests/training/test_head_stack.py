"""Heads that train at once end as the ordinary step and optimiser leave each of them."""

import pytest
import torch
from torch import nn

from hypexp.config.plain import from_plain, nested
from hypexp.config.train import TrainConfig
from hypexp.data.interface import DataInfo
from hypexp.data.loading.features import FeatureSet
from hypexp.models.build import build_model
from hypexp.training.batching import batch_sizes, shuffled_batches
from hypexp.training.frozen import HeadOnFeatures
from hypexp.training.head_stack import train_stack
from hypexp.training.optimizer import ScheduledOptimizer
from hypexp.training.step import Step

INFO = DataInfo("digits", tuple("abcd"), 1, 8, (0.5,), (0.5,))
RECIPE = {"optimizer": "adamw", "epochs": 3, "batch_size": 16, "model.embedding_dim": 6}
COPIES = [
    {"lr": 0.01, "weight_decay": 0.1, "r": 0.5, "c": 2.0, "model.temperature": 0.5},
    {"lr": 0.3, "weight_decay": 0.01, "r": 3.0, "c": 0.7, "model.temperature": 2.0},
]


def new_head(settings):
    config = from_plain(TrainConfig, nested(RECIPE | settings))
    torch.manual_seed(0)
    head = build_model(config, INFO).head
    return HeadOnFeatures(nn.Linear(5, 6), head, [0.0], [1.0], config.model.temperature), config


def trained_alone(settings, train):
    model, config = new_head(settings)
    sizes = batch_sizes(len(train), config.batch_size, 1)
    step = Step(model, train, ScheduledOptimizer(model, config, len(sizes)), config)
    for epoch in range(1, config.epochs + 1):
        for batch in train.training_batches(shuffled_batches(sizes, config.seed, epoch), config.seed, epoch):
            step(batch, len(batch.labels))
    return model.eval()


@pytest.mark.parametrize(
    "settings",
    [
        {"model.head": "linear", "balance": "weights", "loss.label_smoothing": 0.1},
        {"model.head": "flat", "model.clip": True, "warmup": 1},
        {"model.head": "ganea", "model.clip": True, "model.point_lr_factor": 1},
        {"model.head": "hnnpp", "model.riemannian_gradient": True, "model.learn_c": True},
        {"model.head": "lorentz", "model.clip": True, "schedule": "linear"},
    ],
)
def test_each_copy_ends_as_a_job_with_its_settings_would(settings):
    train, held = FeatureSet(torch.randn(50, 5), torch.randint(4, (50,))), torch.randn(7, 5)
    model, config = new_head(settings)
    before = model(held)
    together = train_stack(model, config, COPIES, train, held)
    for logits, values in zip(together, COPIES, strict=True):
        torch.testing.assert_close(
            logits, trained_alone(settings | values, train)(held), rtol=1e-3, atol=1e-4
        )
    assert torch.equal(model(held), before)
