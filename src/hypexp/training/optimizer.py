"""The optimiser and its schedule, both of which live on the device."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.adam import adam
from torch.optim.sgd import sgd

from hypexp.checks import require
from hypexp.config.train import TrainConfig
from hypexp.kernels.cuda import run_on_streams
from hypexp.models.backbones.backbone import Backbone
from hypexp.optim.muon import muon_step
from hypexp.training.schedule import learning_rates

ADAM: dict[str, Any] = {"beta1": 0.9, "beta2": 0.999, "eps": 1e-8, "amsgrad": False, "maximize": False}
# A filter's update is some fifty kernels, each of which leaves most of a GPU idle.
MUON_STREAMS = 6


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
    """An optimiser that reads each step's rate from a table, and so needs nothing from the host.

    It calls PyTorch's fused functions. Their classes would import the compiler, which takes seconds.
    """

    def __init__(self, model: nn.Module, config: TrainConfig, steps_per_epoch: int) -> None:
        self.config = config
        # On cached features, the model is only what follows the backbone.
        self.groups = parameters_by_lr_factor(
            model, 1 if config.on_cached_features else config.backbone_lr_factor
        )
        # A module may constrain its parameters, with a function called `after_step`.
        self.constraints = [
            vars(each)["after_step"] for each in model.modules() if "after_step" in vars(each)
        ]
        self.parameters = [parameter for group in self.groups.values() for parameter in group]
        self.state = {parameter: self._starting_state(parameter) for parameter in self.parameters}
        device = self.parameters[0].device
        self.rates = learning_rates(config, steps_per_epoch).to(device)
        self.steps_done = torch.zeros(1, dtype=torch.int64, device=device)
        self.lr = self.rates[0].clone()
        precision = config.precision_on(device)
        self.scaler = torch.amp.GradScaler(device.type, enabled=precision == "float16")
        self.muon_dtype = torch.bfloat16 if precision == "bfloat16" else torch.float32
        is_muon_on_gpu = config.optimizer == "muon" and device.type == "cuda"
        self.streams = [torch.cuda.Stream(device) for _ in range(MUON_STREAMS if is_muon_on_gpu else 0)]
        self._for_scaler: Any = _ScaledStep(self.parameters, self._update)

    def _rule(self, parameter: Tensor) -> str:
        """Return how the parameter is updated. Muon is for the filters, and leaves the rest to AdamW."""
        if self.config.optimizer == "muon" and parameter.dim() != 4:
            return "adamw"
        return self.config.optimizer

    def _starting_state(self, parameter: Tensor) -> dict[str, Tensor]:
        if self._rule(parameter) in ("sgd", "muon"):
            return {"momentum_buffer": torch.zeros_like(parameter)}
        return {
            "step": parameter.new_zeros((), dtype=torch.float32),
            "exp_avg": torch.zeros_like(parameter),
            "exp_avg_sq": torch.zeros_like(parameter),
        }

    def step(self) -> None:
        self.lr.copy_(self.rates.index_select(0, self.steps_done).squeeze(0))
        self.scaler.unscale_(self._for_scaler)
        if self.config.max_grad_norm:
            nn.utils.clip_grad_norm_(self.parameters, self.config.max_grad_norm)
        self.scaler.step(self._for_scaler)
        self.scaler.update()
        for constrain in self.constraints:
            constrain()
        for parameter in self.parameters:
            parameter.grad = None
        self.steps_done += 1

    @torch.no_grad()
    def _update(self, overflowed: Tensor | None) -> None:
        """Update each parameter that has a gradient, unless the gradients `overflowed` in float16."""
        rules = {"sgd": self._sgd, "adam": self._adam, "adamw": self._adam, "muon": self._muon}
        for factor, group in self.groups.items():
            rate = self.lr if factor == 1 else self.lr * factor
            for name, rule in rules.items():
                if chosen := [each for each in group if each.grad is not None and self._rule(each) == name]:
                    rule(chosen, rate, overflowed)

    def _states(self, parameters: list[Any], name: str) -> list[Any]:
        return [self.state[parameter][name] for parameter in parameters]

    def _sgd(self, parameters: list[Any], rate: Any, overflowed: Tensor | None) -> None:
        config = self.config
        sgd(
            parameters,
            [parameter.grad for parameter in parameters],
            self._states(parameters, "momentum_buffer") if config.momentum else [None] * len(parameters),
            fused=True,
            found_inf=overflowed,
            weight_decay=config.weight_decay,
            momentum=config.momentum,
            lr=rate,
            dampening=0.0,
            nesterov=config.nesterov,
            maximize=False,
        )

    def _adam(self, parameters: list[Any], rate: Tensor, overflowed: Tensor | None) -> None:
        adam(
            parameters,
            [parameter.grad for parameter in parameters],
            self._states(parameters, "exp_avg"),
            self._states(parameters, "exp_avg_sq"),
            [],
            self._states(parameters, "step"),
            fused=True,
            found_inf=overflowed,
            decoupled_weight_decay=self.config.optimizer != "adam",
            lr=rate,
            weight_decay=self.config.weight_decay,
            **ADAM,
        )

    def _muon(self, parameters: list[Any], rate: Tensor, overflowed: Tensor | None) -> None:
        rate = rate * self.config.muon_lr_factor
        if overflowed is not None:
            rate = torch.where(overflowed > 0, 0, rate)
            for parameter in parameters:
                parameter.grad.masked_fill_(overflowed > 0, 0)
        steps = [
            partial(muon_step, parameter, velocity, rate, self.config.momentum, self.muon_dtype)
            for parameter, velocity in zip(
                parameters, self._states(parameters, "momentum_buffer"), strict=True
            )
        ]
        run_on_streams(steps, self.streams)

    def state_dict(self) -> dict[str, Any]:
        return {"optimizer": dict(enumerate(self.state.values())), "scaler": self.scaler.state_dict()}

    def load_state_dict(self, state: dict[str, Any], steps_done: int) -> None:
        for index, saved in state["optimizer"].items():
            for name, value in saved.items():
                self.state[self.parameters[index]][name].copy_(value)
        self.scaler.load_state_dict(state["scaler"])
        self.steps_done.fill_(steps_done)


class _ScaledStep:
    """What `GradScaler` needs of an optimiser, in order to skip a step without waiting for the device."""

    _step_supports_amp_scaling = True

    def __init__(self, parameters: list[nn.Parameter], update: Callable[[Tensor | None], None]) -> None:
        self.param_groups, self.update = [{"params": parameters}], update

    def step(self) -> None:
        self.update(getattr(self, "found_inf", None))
