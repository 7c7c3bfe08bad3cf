"""One update, against the plain PyTorch that it stands for."""

from contextlib import contextmanager, nullcontext
from copy import deepcopy
from itertools import islice
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from sklearn.utils.class_weight import compute_class_weight
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from hypexp.config.plain import from_plain
from hypexp.config.train import TrainConfig
from hypexp.data.splits import load_splits
from hypexp.errors import UserError
from hypexp.kernels.backend import use_kernels
from hypexp.models.build import build_model
from hypexp.training.batching import batch_sizes, shuffled_batches
from hypexp.training.graph import GraphedStep
from hypexp.training.optimizer import ScheduledOptimizer
from hypexp.training.schedule import learning_rates
from hypexp.training.step import Step

SIZES = [16, 16, 16, 16, 16, 16, 4]
POINCARE = {"network": "poincare", "head": "hnnpp", "depth": 8, "widths": [3, 4, 5], "learn_c": True}
GRAPHED = {
    "clipped": {"model": {"clip": True, "riemannian_gradient": True}, "optimizer": "sgd"},
    "poincare": {"model": POINCARE, "backbone": None, "optimizer": "adam", "lr": 0.01},
    "adversarial": {"adversarial": {"name": "fgsm"}, "accumulate": 2, "precision": "bfloat16"},
    "float16": {"precision": "float16"},
    "options": {
        "dataset": {"limit": sum(SIZES), "augment": ["crop_flip", "mixup_or_cutmix"]},
        "loss": {"label_smoothing": 0.1},
        **{"balance": "weights", "max_grad_norm": 0.1, "backbone_lr_factor": 0.5},
    },
}
FREE_POINTS = {"point_lr_factor": 1.0, "point_limit": 0.0}  # The head's points are plain parameters.


def make_step(device="cpu", **settings):
    dataset = {"limit": sum(SIZES), "augment": "crop_flip"}
    config = from_plain(TrainConfig, {"dataset": dataset, "epochs": 2, "batch_size": 16} | settings)
    splits = load_splits(config.dataset, config.data_dir, device)
    torch.manual_seed(0)
    model = build_model(config, splits.info).to(device)
    return Step(model, splits.train, ScheduledOptimizer(model, config, len(SIZES)), config)


def batches(step):
    for epoch in (1, 2):
        yield from zip(
            step.images.training_batches(shuffled_batches(SIZES, 0, epoch), 0, epoch), SIZES, strict=True
        )


@pytest.mark.parametrize(
    ("settings", "make_optimizer"),
    [
        ({"nesterov": True}, lambda p: torch.optim.SGD(p, 0.01, 0.9, weight_decay=0.1, nesterov=True)),
        ({"momentum": 0.0, "accumulate": 3}, lambda p: torch.optim.SGD(p, 0.01, weight_decay=0.1)),
        ({"optimizer": "adam"}, lambda p: torch.optim.Adam(p, 0.01, weight_decay=0.1)),
        ({"optimizer": "adamw"}, lambda p: torch.optim.AdamW(p, 0.01, weight_decay=0.1)),
    ],
    ids=["nesterov", "accumulated", "adam", "adamw"],
)
def test_training_is_the_textbook_loop(settings, make_optimizer):
    model = {"norm_penalty": 0.01, "temperature": 2.0} | FREE_POINTS
    step = make_step(lr=0.01, weight_decay=0.1, model=model, **settings)
    step.model.double()
    step.optimizer = ScheduledOptimizer(step.model, step.config, len(SIZES))
    plain = deepcopy(step.model)
    optimizer = make_optimizer(plain.parameters())
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 2 * len(SIZES))
    for batch, total in batches(step):
        step(batch, total)
        features = plain.features(step.images.augment(batch)[0])
        loss = (
            F.cross_entropy(plain.head(features) / 2, batch.labels) + 0.01 * features.square().sum(1).mean()
        )
        optimizer.zero_grad()
        group = optimizer.param_groups[0]
        exact, group["lr"] = group["lr"], torch.tensor(group["lr"], dtype=torch.float32).item()
        loss.backward()
        optimizer.step()
        group["lr"] = exact
        schedule.step()
    torch.testing.assert_close(step.model.state_dict(), plain.state_dict(), rtol=1e-5, atol=1e-7)


@pytest.mark.parametrize("augment", ["none", "mixup"])
def test_class_weights_clipping_and_the_backbones_rate_are_torchs(augment):
    data, model = (
        {"limit": sum(SIZES), "augment": augment, "mixup_alpha": 5.0},
        {"embedding_dim": 8} | FREE_POINTS,
    )
    options = {"balance": "weights", "max_grad_norm": 0.3, "backbone_lr_factor": 0.25, "accumulate": 2}
    step = make_step(dataset=data, model=model, momentum=0.0, schedule="constant", lr=0.5, **options)
    step.images.labels.clamp_(max=3)
    step = Step(step.model, step.images, step.optimizer, step.config)
    weights = compute_class_weight("balanced", classes=np.arange(4), y=step.images.labels.numpy())
    plain = deepcopy(step.model)
    new = [*plain.backbone.projection.parameters(), *plain.head.parameters()]
    optimizer = torch.optim.SGD(
        [{"params": plain.backbone.network.parameters(), "lr": 0.125}, {"params": new}], 0.5
    )
    for seed, (batch, total) in enumerate(islice(batches(step), 3)):
        torch.manual_seed(seed)
        step(batch, total)
        torch.manual_seed(seed)
        pixels, labels = step.images.augment(batch)
        optimizer.zero_grad()
        weight = F.pad(torch.tensor(weights).float(), (0, 6))
        (F.cross_entropy(plain(pixels), labels, weight, reduction="sum") / total).backward()
        assert torch.nn.utils.clip_grad_norm_(plain.parameters(), 0.3) > 0.3
        optimizer.step()
    torch.testing.assert_close(step.model.state_dict(), plain.state_dict())


def test_label_smoothing_is_torchs():
    step = make_step(loss={"label_smoothing": 0.2})
    batch, total = next(batches(step))
    expected = torch.nn.CrossEntropyLoss(label_smoothing=0.2)(
        step.model(next(step.inputs(batch, total))), batch.labels
    )
    step(batch, total)
    assert step.metrics.take_means(total)["train/loss"] == pytest.approx(expected.item())


def test_float16_clips_the_unscaled_gradient_and_skips_one_that_overflowed():
    model = torch.nn.Linear(4, 1, bias=False)
    config = TrainConfig(precision="float16", max_grad_norm=1.0, lr=1.0, momentum=0.0, schedule="constant")
    optimizer = ScheduledOptimizer(model, config, 3)
    for gradient, moved in ((0.25, 0.25), (float("inf"), 0.0), (3.0, 0.5)):
        before = model.weight.detach().clone()
        optimizer.scaler.scale(gradient * model.weight.sum()).backward()
        optimizer.step()
        torch.testing.assert_close(before - model.weight, torch.full((1, 4), moved))


def test_the_diagnostics_are_means_over_images():
    step = make_step(model={"clip": True, "riemannian_gradient": True}, r=0.46, accumulate=2)
    plain = deepcopy(step.model)
    batch, total = next(batches(step))
    step(batch, total)
    features = plain.features(step.images.augment(batch)[0])
    losses = F.cross_entropy(plain.head(features), batch.labels, reduction="none")
    (gradient,) = torch.autograd.grad(losses.sum(), features)
    norms = features.detach().norm(dim=1)
    means = step.metrics.take_means(total)
    assert means["train/loss"] == pytest.approx(losses.mean().item())
    assert means["geometry/backbone_grad_norm"] == pytest.approx(gradient.norm(dim=1).mean().item())
    assert means["geometry/feature_norm"] == pytest.approx(norms.mean().item())
    assert means["geometry/embedding_norm"] == pytest.approx(norms.clamp_max(0.46).mean().item())
    assert means["geometry/clipped_share"] == (norms > 0.46).float().mean().item()


def test_step_decay_and_warmup():
    config = TrainConfig(epochs=5, lr=1.0, schedule="step", milestones=[0.4, 0.8], decay=0.1, warmup=1.5)
    expected = [1 / 3, 2 / 3, 1, 1, 0.1, 0.1, 0.1, 0.1, 0.01, 0.01]
    assert learning_rates(config, 2).tolist() == pytest.approx(expected)


@pytest.mark.parametrize(
    ("images", "ranks", "sizes"),
    [(20, 1, [8, 8, 4]), (16, 1, [8, 8]), (17, 1, [8, 9]), (19, 2, [8, 11]), (5, 1, [5])],
)
def test_every_image_is_in_one_batch_and_none_is_left_alone(images, ranks, sizes):
    assert batch_sizes(images, 8, ranks) == sizes
    assert sorted(torch.cat(shuffled_batches(sizes, 0, 1)).tolist()) == list(range(images))


def test_a_batch_must_reach_every_rank():
    with pytest.raises(UserError, match="Raise batch_size"):
        batch_sizes(100, 2, 4)


class RecordedGraph(TorchDispatchMode):
    """A CUDA graph's rules on the CPU: the same operations on the same tensors, and no value for the host."""

    def __init__(self):
        super().__init__()
        self.calls, self.replays = [], 0

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        for_the_host = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & set(operation.tags)
        assert not for_the_host, f"{operation} would wait for the device."
        assert operation is not torch.ops.aten.lift_fresh.default, "A tensor is copied from the host."
        result = operation(*args, **(kwargs or {}))
        only_a_view = operation.is_view or torch.Tag.inplace_view in operation.tags
        if not only_a_view and operation.namespace != "profiler":
            # A graph holds memory, not tensors, whose shapes may yet change in place.
            memory = tree_map_only(torch.Tensor, lambda tensor: tensor.data, (args, kwargs or {}, result))
            self.calls.append((operation, *memory))
        return result

    @torch.no_grad()
    def replay(self):
        self.replays += 1
        # Unlike a capture, recording ran the operations, and so was the first replay.
        for operation, args, kwargs, result in self.calls if self.replays > 1 else []:
            for old, new in zip(tree_leaves(result), tree_leaves(operation(*args, **kwargs)), strict=True):
                if isinstance(old, torch.Tensor):
                    old.copy_(new)


@pytest.mark.parametrize(
    "name", ["clipped", pytest.param("poincare", marks=pytest.mark.slow), "adversarial", "options"]
)
def test_a_replayed_step_trains_as_the_eager_one(name, monkeypatch):
    @contextmanager
    def capture(graph, **_):
        with graph:
            yield

    stream = SimpleNamespace(wait_stream=lambda other: None)
    stand_ins = {"Stream": lambda: stream, "current_stream": lambda: stream, "stream": nullcontext}
    for attribute, stand_in in (stand_ins | {"CUDAGraph": RecordedGraph, "graph": capture}).items():
        monkeypatch.setattr(torch.cuda, attribute, stand_in)
    # The compiled CPU kernels run outside PyTorch's dispatcher, where the stand-in cannot record them.
    with use_kernels("torch"):
        graphed = assert_graph_matches_eager("cpu", GRAPHED[name], rtol=0, atol=0)
    assert graphed.captured[0].replays == 10


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("name", GRAPHED)
def test_a_cuda_graph_trains_as_the_eager_step(name):
    with torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=False):
        assert_graph_matches_eager("cuda", GRAPHED[name], rtol=1e-3, atol=1e-4)


def assert_graph_matches_eager(device, settings, **tolerance):
    eager, inner = (make_step(device, epochs=3, **settings) for _ in range(2))
    graphed = GraphedStep(inner, 16)
    for step in (eager, graphed):
        torch.manual_seed(0)
        for batch, total in batches(eager):
            step(batch, total)
    torch.testing.assert_close(inner.model.state_dict(), eager.model.state_dict(), **tolerance)
    torch.testing.assert_close(inner.metrics.sums, eager.metrics.sums, **tolerance)
    inner.model.mean.fill_(float("nan"))
    graphed(*next(batches(eager)))
    assert inner.metrics.first_bad_step() == 2 * len(SIZES)
    return graphed
