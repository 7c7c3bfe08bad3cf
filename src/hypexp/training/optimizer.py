"""The optimiser and its schedule, both of which live on the device."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from hypexp.checks import require
from hypexp.config.train import TrainConfig
from hypexp.models.backbones.backbone import Backbone


def learning_rates(config: TrainConfig, steps_per_epoch: int) -> Tensor:
    """Return the rate at every step of the run."""
    total = config.epochs * steps_per_epoch
    steps = torch.arange(total, dtype=torch.float64)
    factor = torch.ones_like(steps)
    if config.schedule == "cosine":
        factor = (1 + torch.cos(math.pi * steps / total)) / 2
    elif config.schedule == "step":
        for share in config.milestones:
            factor[round(share * total) :] *= config.decay
    if config.warmup:
        factor *= ((steps + 1) / (config.warmup * steps_per_epoch)).clamp_max(1)
    return (config.lr * factor).float()


def parameters_by_lr_factor(
    model: nn.Module, backbone_factor: float = 1.0
) -> dict[float, list[nn.Parameter]]:
    """Group the parameters by their share of the rate, which a module sets by name in `lr_factors`."""
    factors = {
        module.get_parameter(name): factor
        for module in model.modules()
        for name, factor in getattr(module, "lr_factors", {}).items()
    }
    if backbone_factor != 1:
        factors |= {each: backbone_factor * factors.get(each, 1.0) for each in _backbone_parameters(model)}
    groups: dict[float, list[nn.Parameter]] = {}
    for parameter in (each for each in model.parameters() if each.requires_grad):
        groups.setdefault(factors.get(parameter, 1.0), []).append(parameter)
    return groups


def _backbone_parameters(model: nn.Module) -> set[nn.Parameter]:
    """Return the backbone's parameters, without the embedding's layer or a curvature that the head shares."""
    body, head = model.get_submodule("backbone"), model.get_submodule("head")
    found = {*(body.network if isinstance(body, Backbone) else body).parameters()} - {*head.parameters()}
    require(
        found != {*model.parameters()},
        "All of this model's parameters are its backbone's. Lower lr, and leave backbone_lr_factor out.",
    )
    return found


class ScheduledOptimizer:
    """An optimiser that reads each step's rate from a table, and so needs nothing from the host."""

    def __init__(self, model: nn.Module, config: TrainConfig, steps_per_epoch: int) -> None:
        # On cached features, the model is only what follows the backbone.
        by_factor = parameters_by_lr_factor(
            model, 1 if config.on_cached_features else config.backbone_lr_factor
        )
        # A module may constrain its parameters, with a function called `after_step`.
        self.constraints = [
            vars(each)["after_step"] for each in model.modules() if "after_step" in vars(each)
        ]
        self.max_grad_norm = config.max_grad_norm
        self.parameters = parameters = [parameter for each in by_factor.values() for parameter in each]
        device = parameters[0].device
        self.rates = learning_rates(config, steps_per_epoch).to(device)
        self.steps_done = torch.zeros(1, dtype=torch.int64, device=device)
        self.lr = self.rates[0].clone()
        self.group_rates = {factor: self.lr if factor == 1 else self.lr * factor for factor in by_factor}
        groups = [{"params": each, "lr": self.group_rates[factor]} for factor, each in by_factor.items()]
        self.scaler = torch.amp.GradScaler(device.type, enabled=config.precision == "float16")
        self.optimizer: torch.optim.Optimizer
        shared: dict[str, Any] = {"lr": self.lr, "weight_decay": config.weight_decay, "fused": True}
        if config.optimizer == "sgd":
            self.optimizer = torch.optim.SGD(
                groups, momentum=config.momentum, nesterov=config.nesterov, **shared
            )
            # Fused SGD leaves these uninitialised if the loss scaler skips its first step.
            if config.momentum:
                for parameter in parameters:
                    self.optimizer.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)
        else:
            kind = torch.optim.Adam if config.optimizer == "adam" else torch.optim.AdamW
            self.optimizer = kind(groups, capturable=device.type == "cuda", **shared)

    def step(self) -> None:
        self.lr.copy_(self.rates.index_select(0, self.steps_done).squeeze(0))
        for factor, rate in self.group_rates.items():
            if factor != 1:
                rate.copy_(self.lr * factor)
        if self.max_grad_norm:
            self.scaler.unscale_(self.optimizer)
            nn.utils.clip_grad_norm_(self.parameters, self.max_grad_norm)
        self.scaler.step(self.optimizer)
        self.scaler.update()
        for constrain in self.constraints:
            constrain()
        self.optimizer.zero_grad()
        self.steps_done += 1

    def state_dict(self) -> dict[str, Any]:
        return {"optimizer": self.optimizer.state_dict()["state"], "scaler": self.scaler.state_dict()}

    def load_state_dict(self, state: dict[str, Any], steps_done: int) -> None:
        # The groups come from the config and this device, not from the machine that saved the state.
        groups = self.optimizer.state_dict()["param_groups"]
        self.optimizer.load_state_dict({"state": state["optimizer"], "param_groups": groups})
        for group, rate in zip(self.optimizer.param_groups, self.group_rates.values(), strict=True):
            group["lr"] = rate
        self.scaler.load_state_dict(state["scaler"])
        self.steps_done.fill_(steps_done)
