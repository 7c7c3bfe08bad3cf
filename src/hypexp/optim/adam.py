"""Riemannian Adam (Bécigneul and Ganea, 2019), with the exact exponential map and parallel transport."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.optim.optimizer import ParamsT

from hypexp import checks
from hypexp.geometry import PoincareBall
from hypexp.geometry.elementary import dot


def adam_update(
    moments: tuple[Tensor, Tensor],
    gradient: Tensor,
    square: Tensor,
    step: int,
    lr: float,
    betas: tuple[float, float],
    eps: float,
) -> Tensor:
    """Advance the moments in place, and return the vector to move by. `step` counts from 1."""
    mean, mean_square = moments
    mean.lerp_(gradient, 1 - betas[0])
    mean_square.lerp_(square, 1 - betas[1])
    deviation = (mean_square / (1 - betas[1] ** step)).sqrt() + eps
    return mean * (-lr / (1 - betas[0] ** step) / deviation)


def update_parameter(parameter: Tensor, state: dict[str, Any], group: dict[str, Any]) -> None:
    """Move a parameter by one step, under a group's settings. `state` starts empty, and keeps its moments."""
    assert parameter.grad is not None
    checks.require(not parameter.grad.is_sparse, "RiemannianAdam takes dense gradients. Set sparse=False.")
    ball = group["ball"]
    gradient = parameter.grad.add(parameter, alpha=group["weight_decay"])
    if ball is None:
        square = gradient.square()
    else:
        metric = ball.conformal_factor(parameter).unsqueeze(-1).square()
        gradient, square = gradient / metric, dot(gradient, gradient) / metric
    if not state:
        state.update(step=0, exp_avg=torch.zeros_like(gradient), exp_avg_sq=torch.zeros_like(square))
    state["step"] += 1
    moments = state["exp_avg"], state["exp_avg_sq"]
    update = adam_update(moments, gradient, square, state["step"], group["lr"], group["betas"], group["eps"])
    if ball is None:
        parameter.add_(update)
    else:
        moved = ball.expmap(parameter, update)
        state["exp_avg"].copy_(ball.transport(parameter, moved, state["exp_avg"]))
        parameter.copy_(moved)


class RiemannianAdam(torch.optim.Optimizer):
    """Adam for points of a Poincaré ball and ordinary parameters together.

    The tensors of a group that has a `ball` are points, with their coordinates on the last axis. Each point
    has one second moment, so `lr` is about the distance that it moves in a step. Other groups take the steps
    of `torch.optim.Adam`. As there, `weight_decay` adds a multiple of the parameter to its gradient.
    """

    def __init__(
        self,
        params: ParamsT,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.0,
        *,
        ball: PoincareBall | None = None,
    ) -> None:
        defaults = {"lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay, "ball": ball}
        super().__init__(params, defaults)

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        super().add_param_group(param_group)
        group = self.param_groups.pop()
        for key in ("lr", "eps", "weight_decay"):
            checks.at_least(key, group[key], 0)
        for beta in group["betas"]:
            checks.fraction("betas", beta)
        if group["ball"] is not None:
            _check_points(group["params"], group["ball"])
        self.param_groups.append(group)

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        with torch.enable_grad():
            loss = closure() if closure else None
        with torch.no_grad():
            # A learned c is an ordinary parameter. Points move on the ball that gave them their gradients,
            # and are then drawn into the new one.
            curved = [group for group in self.param_groups if group["ball"] is not None]
            for group in curved + [group for group in self.param_groups if group["ball"] is None]:
                for parameter in group["params"]:
                    if parameter.grad is not None:
                        update_parameter(parameter, self.state[parameter], group)
            for group in curved:
                for points in group["params"]:
                    points.copy_(group["ball"].project(points))
        return loss

    def state_dict(self) -> dict[str, Any]:
        """Return the state without the balls, which belong to the model and which `weights_only` refuses."""
        state = super().state_dict()
        for group in state["param_groups"]:
            del group["ball"]
        return state

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        balls = [group["ball"] for group in self.param_groups]
        super().load_state_dict(state_dict)
        for group, ball in zip(self.param_groups, balls, strict=True):
            group["ball"] = ball


def _check_points(tensors: list[Tensor], ball: object) -> None:
    if not isinstance(ball, PoincareBall):
        raise ValueError(f"ball must be a hypexp.geometry.PoincareBall or None, not {ball!r}.")
    for points in tensors:
        checks.require(
            points.dim() > 0 and points.dtype in (torch.float32, torch.float64),
            "Points need an axis of coordinates, and float32 or float64, "
            f"not the shape {tuple(points.shape)} in {points.dtype}. Put others in a group with no ball.",
        )
        checks.require(
            bool((ball.c * dot(points, points) < 1).all()),
            f"A tensor of shape {tuple(points.shape)} has points outside the ball. "
            "Start from ball.expmap0(vectors), or put it in a group with no ball.",
        )
