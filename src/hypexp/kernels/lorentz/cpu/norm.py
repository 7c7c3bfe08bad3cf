"""The norm as one operation: kernels for the pixels, and NumPy in float64 for the vectors in between.

Under autograd, the hundreds of small operations on those vectors would take half as long as the kernels.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from hypexp.kernels.lorentz import plain
from hypexp.kernels.lorentz.cpu import norm_kernels as kernels
from hypexp.kernels.lorentz.cpu.launcher import Launcher, channels_last
from hypexp.kernels.lorentz.plain import NormOperands, NormOptions
from hypexp.kernels.simd.launch import Bound

# Below this, sinh θ/θ is 1 to the last bit.
_MIN_THETA = 1e-8


def normalise(operands: NormOperands, options: NormOptions) -> tuple[Tensor, Tensor]:
    inputs, c, weight, bias, shortcut, mean, spread = operands
    shortcut = None if shortcut is None else channels_last(shortcut)
    return _Norm.apply(options, channels_last(inputs), c, weight, bias, shortcut, mean, spread)


def _in_float64(tensor: Tensor) -> Any:
    """Return a copy as an array, or as a number if the tensor has no axes."""
    return tensor.detach().numpy().astype(np.float64)[()]


def _centre(launcher: Launcher, s: float, mu: np.ndarray) -> Bound:
    return launcher.bind(kernels.Centre, inputs=launcher.inputs, s=s, mu=mu, mu_square=mu @ mu)


class _Midpoints:
    """The midpoints (X₀, X) of `count` points each, from their `sums` on the last axis."""

    def __init__(self, sums: np.ndarray, count: float) -> None:
        self.signs = np.append(1, -np.ones(sums.shape[-1] - 1))
        # The sum of n points is at least n long, which rounding could undo.
        self.lengths = np.sqrt(np.maximum(sums**2 @ self.signs, count**2))[..., None]
        self.points = sums / self.lengths

    def backward(self, grad: np.ndarray) -> np.ndarray:
        """Return the gradient of the sums, given one gradient that all the midpoints share."""
        return (grad - (self.points @ grad)[..., None] * self.signs * self.points) / self.lengths


class _BatchStatistics:
    """The batch's μ, which is the midpoint of the images' midpoints, and the mean distance from it."""

    def __init__(self, launcher: Launcher, s: float, synchronise: bool) -> None:
        self.s, self.synchronise = s, synchronise
        batch, _, height, width = launcher.inputs.shape
        numbers, vectors = launcher.run(kernels.sum_points, inputs=launcher.inputs, s=s)
        self.of_images = _Midpoints(np.hstack([numbers[:, :1], vectors[:, 0]]), height * width)
        sums = self._total(np.append(self.of_images.points.sum(0), [batch, batch * height * width]))
        self.of_batch, self.pixels = _Midpoints(sums[:-2], sums[-2]), sums[-1]
        self.mu = self.of_batch.points[1:]
        numbers, _ = launcher.run(kernels.sum_distances, centre=_centre(launcher, s, self.mu))
        self.spread = self._total(numbers[:, 0].sum()) / (self.pixels * s)

    def backward(
        self, launcher: Launcher, grad_mu: Any, grad_spread: float, delta_by_mu: Any, grad_inputs: Tensor
    ) -> float:
        """Add the statistics' share to `grad_inputs`, and return their share of the gradient of log s."""
        grad_delta = self._total(grad_spread) / (self.pixels * self.s)
        grad_point = self._total(np.append(0, grad_mu + grad_delta * delta_by_mu))
        numbers, _ = launcher.run(
            kernels.statistics_backward,
            centre=_centre(launcher, self.s, self.mu),
            grad_delta=grad_delta,
            grad_sums=self.of_images.backward(self.of_batch.backward(grad_point)),
            grad_inputs=grad_inputs,
        )
        return numbers[:, 0].sum() - grad_spread * self.spread

    def _total(self, sums: Any) -> Any:
        """Add the other ranks' sums, if the norm is synchronised."""
        if not self.synchronise:
            return sums
        total = torch.tensor(sums, device="cpu")
        torch.distributed.all_reduce(total)
        return _in_float64(total)


class _Bias:
    """β = sinh θ·v/θ, for the vector v = s·bias of the length θ."""

    def __init__(self, vector: np.ndarray) -> None:
        self.vector, self.theta = vector, np.maximum(np.sqrt(vector @ vector), _MIN_THETA)
        self.gain, self.time = np.sinh(self.theta) / self.theta, np.cosh(self.theta)
        self.beta = self.gain * vector

    def backward(self, grad: np.ndarray) -> np.ndarray:
        return self.gain * grad + (self.time - self.gain) * (grad @ self.vector) / self.theta**2 * self.vector


class _Norm(torch.autograd.Function):
    @staticmethod
    @np.errstate(all="ignore")  # A NaN passes without a warning, as it does in PyTorch.
    def forward(ctx: Any, options: NormOptions, *tensors: Any) -> tuple[Tensor, Tensor]:
        inputs, c, weight, bias, shortcut, mean, spread = tensors
        launcher, s = Launcher(inputs), np.sqrt(_in_float64(c))
        if mean is None:
            ctx.batch = _BatchStatistics(launcher, s, options.synchronise)
            mu, spread = ctx.batch.mu, ctx.batch.spread
        else:
            ctx.batch = None
            mu, spread = s * _in_float64(mean), _in_float64(spread)
        ctx.options, ctx.s, ctx.mu, ctx.spread = options, s, mu, spread
        ctx.scale, ctx.bias = _in_float64(weight) / (spread + options.eps), _Bias(s * _in_float64(bias))
        output = torch.empty_like(inputs)
        launcher.run(
            kernels.move, **_frame(ctx, launcher), shortcut=shortcut, relu=options.relu, output=output
        )
        statistics = torch.from_numpy(np.append(mu, spread)).to(inputs.dtype)
        ctx.save_for_backward(inputs, c, weight, bias, output if options.relu else None)
        ctx.mark_non_differentiable(statistics)
        return output, statistics

    @staticmethod
    @np.errstate(all="ignore")
    def backward(ctx: Any, grad: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
        if torch.is_grad_enabled():
            return None, *_plain_gradients(ctx, grad), None, None
        inputs, *_, relu_output = ctx.saved_tensors
        launcher, s = Launcher(inputs), ctx.s
        grad_inputs = torch.empty_like(inputs)
        grad_shortcut = torch.empty_like(inputs) if ctx.needs_input_grad[5] else None
        numbers, vectors = launcher.run(
            kernels.move_backward,
            **_frame(ctx, launcher),
            from_batch=ctx.batch is not None,
            relu_output=relu_output,
            grad_output=channels_last(grad),
            grad_inputs=grad_inputs,
            grad_shortcut=grad_shortcut,
        )
        grad_log_s, grad_scale = numbers[:, :2].sum(0) / s
        grad_mu, grad_beta = vectors[:, :2].sum(0) / s
        grad_weight, grad_vector = grad_scale / (ctx.spread + ctx.options.eps), ctx.bias.backward(grad_beta)
        grad_log_s += grad_vector @ ctx.bias.vector
        if ctx.batch is None:
            grad_log_s += grad_mu @ ctx.mu
        else:
            grad_spread, delta_by_mu = -grad_weight * ctx.scale, vectors[:, 2].sum(0)
            grad_log_s += ctx.batch.backward(launcher, grad_mu, grad_spread, delta_by_mu, grad_inputs)
        others = [
            inputs.new_tensor(each) for each in (grad_log_s / (2 * s * s), grad_weight, s * grad_vector)
        ]
        return None, grad_inputs, *others, grad_shortcut, None, None


def _frame(ctx: Any, launcher: Launcher) -> dict[str, Bound]:
    """Return the arguments that say where the kernels move the points from, and where to."""
    beta, time = ctx.bias.beta, ctx.bias.time
    target = launcher.bind(
        kernels.Target, scale=ctx.scale, beta=beta, beta_time=time, mu_on_beta=ctx.mu @ beta
    )
    return {"centre": _centre(launcher, ctx.s, ctx.mu), "target": target}


def _plain_gradients(ctx: Any, grad: Tensor) -> list[Tensor | None]:
    """Return the first five operands' gradients by the plain backend, which has second derivatives."""
    *saved, relu_output = ctx.saved_tensors
    if relu_output is not None:
        grad = grad * (relu_output > 0)
    # The inputs may depend on c. A gradient by a view leaves out such paths, which autograd follows later.
    views = [tensor.view_as(tensor) for tensor in saved]
    operands = NormOperands(*views)
    if ctx.batch is None:
        operands = operands._replace(mean=grad.new_tensor(ctx.mu / ctx.s), spread=grad.new_tensor(ctx.spread))
    output, _ = plain.normalise(operands, ctx.options._replace(relu=False))
    wanted = [view for view in views if view.requires_grad]
    found = iter(torch.autograd.grad(output, wanted, grad, create_graph=True) if wanted else [])
    return [
        *(next(found) if view.requires_grad else None for view in views),
        grad if ctx.needs_input_grad[5] else None,
    ]
