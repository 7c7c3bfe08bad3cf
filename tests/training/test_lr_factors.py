"""The parameters that learn at a rate of their own."""

import pytest
import torch
import torch.nn.functional as F

from hypexp.config.plain import from_plain
from hypexp.config.train import TrainConfig
from hypexp.data.interface import DataInfo
from hypexp.errors import UserError
from hypexp.models import PoincareResNet
from hypexp.models.build import build_model
from hypexp.models.classifier import Classifier
from hypexp.models.heads import ganea
from hypexp.nn.curvature import Curvature
from hypexp.nn.heads import ModuleHead
from hypexp.training.optimizer import ScheduledOptimizer, parameters_by_lr_factor


def trained(steps, **settings):
    """Train Ganea's head by Adam, on wide features that share a direction, as a ReLU network's do."""
    torch.manual_seed(0)
    labels = torch.randint(20, (steps + 8, 32))
    features = (torch.randn(20, 512)[labels] / 3 + torch.randn(*labels.shape, 512)).relu()
    head = ganea(512, 20, Curvature(1.0), False, **settings)
    head.clip_radius, start = 1.0, {name: each.clone() for name, each in head.state_dict().items()}
    optimizer = ScheduledOptimizer(head, TrainConfig(optimizer="adam", lr=0.1, epochs=1), steps)
    for step in range(steps):
        F.cross_entropy(head(features[step]), labels[step]).backward()
        optimizer.step()
    correct = head(features[steps:].flatten(0, 1)).argmax(1) == labels[steps:].flatten()
    return head, start, correct.float().mean()


def test_the_factor_scales_the_points_step_alone():
    head, start, _ = trained(steps=1, point_limit=0)
    assert (head.weight - start["weight"]).abs().max().item() == pytest.approx(0.1, rel=1e-3)
    assert (head.point - start["point"]).abs().max().item() == pytest.approx(0.005, rel=1e-3)


def test_by_default_the_points_stay_near_the_origin_and_the_head_is_more_accurate():
    (free, _, before), (held, _, after) = trained(60, point_lr_factor=1, point_limit=0), trained(60)
    assert 2 * free.point.norm(dim=1).max() > free.max_theta
    assert 2 * held.point.norm(dim=1).max() <= 1 + 1e-5
    assert after > before + 0.1


def head_under_sgd(r, c, **settings):
    """Return a head, and its logits after steps of SGD at the temperature that makes up for its radius."""
    torch.manual_seed(0)
    model = {"clip": True, "embedding_dim": 16, **settings}
    config = from_plain(
        TrainConfig,
        {"model": model, "r": r, "c": c, "optimizer": "sgd", "lr": 1.0, "weight_decay": 0.0, "epochs": 1},
    )
    head = build_model(config, DataInfo("made", tuple("abcde"), 1, 28, (0.5,), (0.5,))).head
    labels = torch.randint(5, (64,))
    features = torch.randn(5, 16)[labels] + torch.randn(64, 16)
    optimizer = ScheduledOptimizer(head, config, 20)
    for _ in range(20):
        F.cross_entropy(head(features) / r, labels).backward()
        optimizer.step()
    return head, head(features) / r


@pytest.mark.parametrize("head", ["ganea", "flat"])
def test_under_sgd_a_small_radius_trains_as_a_flatter_ball_does(head):
    (_, small), (_, usual) = head_under_sgd(0.1, 1.0, head=head), head_under_sgd(1.0, 0.01, head=head)
    torch.testing.assert_close(small, usual, rtol=1e-3, atol=1e-3)


def test_the_papers_free_points_keep_their_rate_at_a_small_radius():
    head, _ = head_under_sgd(0.1, 1.0, head="ganea", point_limit=0, point_lr_factor=1)
    assert list(parameters_by_lr_factor(head)) == [1]


def test_a_curvature_that_the_head_shares_keeps_the_full_rate():
    model = PoincareResNet(3, (2, 2, 2), 8, learn_c=True)
    groups = parameters_by_lr_factor(model, 0.1)
    assert {*groups[1.0]} == {*model.head.parameters()} > {model.head.curvature.log_ratio}
    assert len(groups[0.1]) + len(groups[1.0]) == len([*model.parameters()])


@pytest.mark.parametrize(("norm", "per_layer"), [("midpoint", 2), ("tangent", 1)])
def test_the_bias_factor_slows_the_biases_that_lie_on_the_ball(norm, per_layer):
    settings = {"network": "poincare", "depth": 8, "norm": norm, "bias_lr_factor": 0.1}
    config = from_plain(TrainConfig, {"model": settings, "backbone": None})
    model = build_model(config, DataInfo("made", ("a", "b"), 3, 8, (0.5,), (0.5,)))
    slow = {*parameters_by_lr_factor(model)[0.1]}
    names = [name for name, parameter in model.named_parameters() if parameter in slow]
    # Seven convolutions with their norms, two shortcuts and the head.
    assert len(names) == 7 * per_layer + 3 and all(name.endswith(".bias") for name in names)


def test_a_model_that_is_all_backbone_is_refused_a_slower_one():
    model = Classifier(torch.nn.Linear(2, 2), ModuleHead(torch.nn.Identity(), 2, 2, None), [0.0], [1.0])
    with pytest.raises(UserError, match="leave backbone_lr_factor out"):
        parameters_by_lr_factor(model, 0.1)
