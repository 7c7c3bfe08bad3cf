"""Trains many copies of a head on the same features at once, each with settings of its own.

Each copy ends as a job with its settings would, but the copies share each step's overhead and its batch.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.func import functional_call, vmap
from torch.nn import functional as F

from hypexp.config.compare import TEMPERATURE
from hypexp.config.train import TrainConfig
from hypexp.data.loading.features import FeatureSet
from hypexp.kernels.backend import use_kernels
from hypexp.models.classifier import Classifier
from hypexp.nn.heads import FlatHead, GaneaHead, HNNPPHead, LinearHead, LorentzHead
from hypexp.optim.adam import adam_update
from hypexp.training.balance import class_weights
from hypexp.training.batching import batch_sizes, shuffled_batches
from hypexp.training.optimizer import ADAM, parameters_by_lr_factor
from hypexp.training.schedule import learning_rates

# The settings in which the copies may differ.
STACKED = ("lr", "weight_decay", "r", "c", TEMPERATURE)
_HEADS = (LinearHead, FlatHead, GaneaHead, HNNPPHead, LorentzHead)

Tensors = dict[str, Tensor]


def can_stack(config: TrainConfig, head: nn.Module) -> bool:
    """Tell whether a job is plain enough for `train_stack` to do all that it would."""
    return (
        config.on_cached_features
        and type(head) in _HEADS
        and (config.loss.name, config.optimizer) == ("cross_entropy", "adamw")
        and config.balance != "sampling"
        and not (config.keep_best or config.max_grad_norm or config.model.norm_penalty)
    )


def train_stack(
    model: Classifier,
    config: TrainConfig,
    copies: Sequence[Mapping[str, float]],
    train: FeatureSet,
    held: Tensor,
) -> Tensor:
    """Train a copy of the model for each set of values, and return their logits on the `held` features.

    The model takes features, and stays as it is. The result is (copies, images, classes).
    """
    stack = _Stack(model, config, copies)
    sizes = batch_sizes(len(train), config.batch_size, ranks=1)
    shares = iter((learning_rates(config, len(sizes)) / config.lr).tolist())
    weights = train.features.new_ones(len(train))
    if config.balance == "weights":
        weights = class_weights(train.labels, model.head.num_classes).to(weights)[train.labels]
    smoothing = vars(config.loss)["label_smoothing"]
    with use_kernels("torch"):
        for epoch in range(1, config.epochs + 1):
            for batch in shuffled_batches(sizes, config.seed, epoch):
                batch = batch.to(weights.device)
                logits = stack.logits(train.features[batch], training=True).flatten(0, 1)
                labels = train.labels[batch].repeat(len(copies))
                losses = F.cross_entropy(logits, labels, reduction="none", label_smoothing=smoothing)
                stack.step((losses.view(len(copies), -1) @ weights[batch]).sum() / len(batch), next(shares))
        with torch.no_grad():
            return stack.logits(held, training=False)


class _Copy(nn.Module):
    """Lets `functional_call` reach both a model's logits and its constraint."""

    def __init__(self, model: Classifier) -> None:
        super().__init__()
        self.model = model

    def forward(self, features: Tensor | None) -> Any:
        if features is None:
            vars(self.model.head)["after_step"]()
            return self.model.mean
        return self.model.head(self.model.features(features))


class _Stack:
    """The copies' parameters and AdamW's moments, each with the copies along its first axis."""

    def __init__(self, model: Classifier, config: TrainConfig, copies: Sequence[Mapping[str, float]]) -> None:
        self.copy, self.steps = _Copy(model), 0
        usual = (config.lr, config.weight_decay, config.r, config.c, config.model.temperature)
        self.settings = {
            key: model.mean.new_tensor([copy.get(key, value) for copy in copies])
            for key, value in zip(STACKED, usual, strict=True)
        }
        factors = {each: factor for factor, group in parameters_by_lr_factor(model).items() for each in group}
        named = dict(self.copy.named_parameters())
        self.factors = {name: factors[each] for name, each in named.items()}
        self.parameters = {
            name: torch.stack([each.detach()] * len(copies)).requires_grad_() for name, each in named.items()
        }
        self.moments = {
            name: (torch.zeros_like(each), torch.zeros_like(each)) for name, each in self.parameters.items()
        }

    def logits(self, features: Tensor, training: bool) -> Tensor:
        self.copy.train(training)
        return self._each(features) / self.settings[TEMPERATURE][:, None, None]

    def step(self, loss: Tensor, share: float) -> None:
        """Take a step of AdamW at this share of each copy's rate."""
        self.steps += 1
        gradients = torch.autograd.grad(loss, list(self.parameters.values()))
        betas = ADAM["beta1"], ADAM["beta2"]
        with torch.no_grad():
            for (name, values), gradient in zip(self.parameters.items(), gradients, strict=True):
                shape = (-1, *[1] * (values.dim() - 1))
                rate = share * self.factors[name] * self.settings["lr"].view(shape)
                update = adam_update(
                    self.moments[name], gradient, gradient.square(), self.steps, 1.0, betas, ADAM["eps"]
                )
                values.mul_(1 - rate * self.settings["weight_decay"].view(shape)).addcmul_(update, rate)
            if "after_step" in vars(self.copy.model.head):
                self._each(None)

    def _each(self, features: Tensor | None) -> Tensor:
        head: Any = self.copy.model.head
        radius = head.clip_radius

        def one(parameters: Tensors, r: Tensor, c: Tensor) -> Tensor:
            head.clip_radius = radius and r
            curvature = {"model.head.curvature.start": c} if head.curvature else {}
            return functional_call(self.copy, parameters | curvature, (features,))

        try:
            return vmap(one)(self.parameters, self.settings["r"], self.settings["c"])
        finally:
            head.clip_radius = radius
