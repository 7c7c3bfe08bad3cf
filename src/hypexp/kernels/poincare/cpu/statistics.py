"""The part of batch norm that is the same for every pixel: a few vectors in float64, between the kernels.

It is written in NumPy, whose operations on a few numbers take a fifth of the time of PyTorch's.
"""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from hypexp.kernels.poincare.arguments import (
    FRECHET_STEPS,
    MIN_GAMMA,
    Gradients,
    Operands,
    Options,
    total_over_ranks,
)
from hypexp.kernels.poincare.cpu import batch_norm
from hypexp.kernels.poincare.frechet import solve_hessian
from hypexp.kernels.simd.launch import Bound, bind
from hypexp.kernels.simd.plan import Plan


def _exact(tensor: Tensor) -> np.ndarray:
    return tensor.detach().numpy().astype(np.float64)


class BallPoint(NamedTuple):
    """A point of the unit ball, with its conformal factor λ = 1 + X₀."""

    point: np.ndarray
    factor: float

    @classmethod
    def expmap0(cls, tangent: np.ndarray, max_theta: float) -> "BallPoint":
        """For a tangent vector of length θ."""
        length = np.maximum(np.sqrt(tangent @ tangent), 1e-15)
        theta = np.minimum(length, max_theta)
        return cls(tangent * (np.tanh(theta / 2) / length), 1 + np.cosh(theta))

    def logmap0(self) -> np.ndarray:
        sinh = np.maximum(self.factor * np.sqrt(self.point @ self.point), 1e-15)
        return self.point * (self.factor * np.arcsinh(sinh) / sinh)

    def translate(self, space: np.ndarray, time: float) -> tuple[np.ndarray, float]:
        """The linear map that takes the hyperboloid's origin here."""
        along = self.factor * (space @ self.point)
        return space + self.point * (self.factor * time + along), (self.factor - 1) * time + along


class Transport:
    """The isometry that takes a point seen from the mean, m, to the same point seen from the bias, b.

    Transport from m to b is the rotation gyr[b, −m], and the translation by b follows. Both act in the plane
    of m and b alone. For a point (Y, Y₀), `mixing` takes (⟨m, Y⟩, ⟨b, Y⟩, Y₀) to the multiples of m and b
    that are added to Y, and to the new time part.
    """

    def __init__(self, centre: BallPoint, bias: BallPoint) -> None:
        self.plane = np.array([centre.point, bias.point])
        (mm, mb), (_, bb) = self.plane @ self.plane.T
        inverse = 2 / (1 - 2 * mb + mm * bb)
        self.rotation = inverse * np.array([[-bb, 1], [2 * mb - 1, -mm]])
        self.mixing = np.zeros((3, 3))
        self.mixing[:2, :2] = self.rotation
        # λ_b·⟨b, RY⟩, as a combination of ⟨m, Y⟩ and ⟨b, Y⟩.
        self.mixing[1:, :2] += bias.factor * inverse * np.array([bb * (mb - 1), (1 - mm * bb) / 2])
        self.mixing[1:, 2] = bias.factor, bias.factor - 1
        # (−m) ⊕ b. Moving either end by ξ turns the transport by ξ ∧ lever.
        self.lever = (inverse / 2) * np.array([2 * mb - 1 - bb, 1 - mm]) @ self.plane

    def rotate(self, vector: np.ndarray) -> np.ndarray:
        return vector + (self.rotation @ (self.plane @ vector)) @ self.plane


class Moments(NamedTuple):
    """What the backward pass needs of the batch: its mean, Σ Y·δ/sinh δ, Σ cosh δ and its size."""

    centre: BallPoint
    logarithms: np.ndarray
    length: float
    pixels: float

    def packed(self) -> Tensor:
        scalars = [self.centre.factor, self.length, self.pixels]
        return torch.from_numpy(np.concatenate([self.centre.point, self.logarithms, scalars]))

    @classmethod
    def unpacked(cls, tensor: Tensor) -> "Moments":
        numbers = tensor.numpy()
        (point, logarithms), (factor, length, pixels) = numbers[:-3].reshape(2, -1), numbers[-3:]
        return cls(BallPoint(point, factor), logarithms, length, pixels)


class Statistics:
    """A norm's mean and variance: `measure` or `restore` sets them, and then `frame` serves the kernels."""

    def __init__(self, operands: Operands, options: Options, plan: Plan, record: Bound, ball: Bound) -> None:
        assert operands.gamma is not None and operands.bias is not None
        self.operands, self.options, self.plan = operands, options, plan
        self.points = {"tiles": plan.tiles, "record": record, "ball": ball}
        self.c, self.gamma = np.float64(operands.c.item()), operands.gamma.item()
        self.two_s, self.from_batch = 2 * np.sqrt(self.c), options.statistics != "given"
        self.bias = self.two_s * _exact(operands.bias)
        self.dtype = np.float32 if plan.dtype == torch.float32 else np.float64

    def measure(self, source: list[Bound]) -> Tensor:
        """log₀ μ, then σ². To measure the batch's own, this runs the `source`, which fills the record."""
        plan, channels = self.plan, self.plan.channels
        if self.operands.mean is not None and self.operands.variance is not None:
            centre = BallPoint.expmap0(self.two_s * _exact(self.operands.mean), self.options.max_theta)
            self.moments, self.variance = (
                Moments(centre, np.zeros(channels), 0, 0),
                self.operands.variance.item(),
            )
            return torch.cat([self.operands.mean, self.operands.variance[None]])
        sums = plan.sums(channels + 1)
        plan.run(*source, bind(batch_norm.sum_points, **self.points, totals=sums.argument))
        total = self._over_ranks(np.append(sums.result(), plan.batch * plan.pixels))
        (centre, length), pixels = self._mean(total[:channels], total[channels]), total[-1]
        total = self._distances(centre)
        for _ in range(FRECHET_STEPS[plan.dtype] if self.options.statistics == "frechet" else 0):
            # Summed as seen from the mean, where nothing cancels, and only then moved back.
            centre, length = self._mean(*centre.translate(total[:channels], total[channels]))
            total = self._distances(centre)
        self.moments = Moments(centre, total[:channels], length, pixels)
        statistics = np.append(centre.logmap0() / self.two_s, total[-1] / (pixels * self.c)).astype(
            self.dtype
        )
        self.variance = float(statistics[-1])
        return torch.from_numpy(statistics)

    def restore(self, statistics: Tensor, moments: Tensor) -> None:
        self.moments, self.variance = Moments.unpacked(moments), statistics[-1].item()

    def frame(self) -> Bound:
        self.spread = np.float64(self.variance + self.options.eps)
        self.t = np.sqrt(np.maximum(abs(self.gamma), MIN_GAMMA) / self.spread)
        bias = BallPoint.expmap0(self.bias, self.options.max_theta)
        self.transport = Transport(self.moments.centre, bias)
        self.centre = self._centre_argument(self.moments.centre)
        return bind(
            batch_norm.Frame,
            centre=self.centre,
            t=self.t,
            bias=bias.point.astype(self.dtype),
            lever=self.transport.lever.astype(self.dtype),
            mixing=self.transport.mixing.astype(self.dtype),
        )

    def centring_backward(
        self, gradients: Bound, totals: np.ndarray | None, hessian_rows: Tensor | None
    ) -> Bound:
        """The kernel that follows `output_backward`, given what that summed over the batch."""
        response = None
        if totals is not None:
            channels, total = self.plan.channels, self._over_ranks(totals.copy())
            rate = total[2 * channels] * self.t / (self.moments.pixels * self.spread * self.c)
            if hessian_rows is None:
                vector = (total[:channels] + rate * self.moments.logarithms) / self.moments.length
            else:
                # From the condition that defines the mean, Σ Y·δ/sinh δ = 0, and not the steps to it.
                products = torch.bmm(hessian_rows, hessian_rows.mT).numpy().sum(0, dtype=np.float64)
                system = (total[-1:], self._over_ranks(products), total[:channels])
                vector = solve_hessian(*map(torch.from_numpy, system)).numpy()
            frechet = hessian_rows is not None
            response = bind(batch_norm.Response, vector=vector.astype(self.dtype), rate=rate, frechet=frechet)
        return bind(
            batch_norm.centring_backward,
            **self.points,
            centre=self.centre,
            response=response,
            gradients=gradients,
        )

    def gradients(self, totals: np.ndarray) -> Gradients:
        """Of γ, β and the mean, from this rank's sums."""
        centre_step, bias_step = totals[:-2].reshape(2, -1)
        step = self.transport.rotate(bias_step)
        length = np.maximum(np.sqrt(self.bias @ self.bias), 1e-15)
        direction, sideways = self.bias / length, np.sinh(np.minimum(length, self.options.max_theta)) / length
        radial = (float(length < self.options.max_theta) - sideways) * (direction @ step)
        gamma, bias, centre = (
            torch.from_numpy(np.asarray(gradient, self.dtype))
            for gradient in (
                totals[-2] * np.sign(self.gamma) / (2 * self.t * self.spread),
                self.two_s * (sideways * step + radial * direction),
                centre_step,
            )
        )
        return Gradients(gamma=gamma, bias=bias, centre=centre)

    def _mean(self, space: np.ndarray, time: float) -> tuple[BallPoint, float]:
        """The point in the direction of a sum of points, and the sum's length."""
        # Rounding can leave the sum of equal points outside the cone; the mean never lies past the cap.
        least = (time / math.cosh(self.options.max_theta)) ** 2
        length = np.sqrt(np.maximum(time * time - space @ space, least))
        return BallPoint(space / (time + length), 1 + time / length), length

    def _distances(self, centre: BallPoint) -> np.ndarray:
        sums, argument = self.plan.sums(self.plan.channels + 2), self._centre_argument(centre)
        self.plan.run(bind(batch_norm.sum_distances, **self.points, centre=argument, totals=sums.argument))
        return self._over_ranks(sums.result())

    def _centre_argument(self, centre: BallPoint) -> Bound:
        return bind(batch_norm.Centre, point=centre.point.astype(self.dtype), factor=centre.factor)

    def _over_ranks(self, sums: np.ndarray) -> np.ndarray:
        return total_over_ranks(torch.from_numpy(sums), self.options).numpy()
