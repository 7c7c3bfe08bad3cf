"""The Lorentz layers under autograd: the oracle for the CPU backend, and what a GPU runs.

Each step of the norm keeps a point in the span of itself, μ and β. So all its geometry is done on three
numbers a pixel, and the feature map meets only matrix products. Capitals, μ and β are points of the unit
hyperboloid: X = s·x, with s = √c.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from hypexp import checks
from hypexp.geometry import hyperboloid
from hypexp.geometry.elementary import dot
from hypexp.geometry.hyperboloid import time_part
from hypexp.kernels.pointwise import Padding
from hypexp.kernels.ranks import SumOverRanks

# The authors' cap on √c times a point's distance from the bias.
MAX_DELTA = 10.0


class Windows(NamedTuple):
    """Where a convolution's patches lie."""

    stride: Sequence[int]
    padding: Padding
    dilation: Sequence[int]

    def convolve(self, maps: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        return F.conv2d(maps, weight, bias, self.stride, self.padding, self.dilation)


class Filters(NamedTuple):
    """A convolution's parameters. It runs in `dtype`, and its geometry in the dtype of its inputs."""

    weight: Tensor
    bias: Tensor | None
    time_weight: Tensor
    dtype: torch.dtype

    def space_term(self, inputs: Tensor, windows: Windows) -> Tensor:
        """Return the ordinary convolution, in the dtype of the inputs."""
        bias = None if self.bias is None else self.bias.to(self.dtype)
        return windows.convolve(inputs.to(self.dtype), self.weight.to(self.dtype), bias).to(inputs.dtype)


class NormOperands(NamedTuple):
    """The norm's tensors, all of one dtype. Without a mean and a spread, it uses the batch's."""

    inputs: Tensor
    c: Tensor
    weight: Tensor  # the mean distance of the output from β
    bias: Tensor  # β, as a tangent vector
    shortcut: Tensor | None = None
    mean: Tensor | None = None
    spread: Tensor | None = None  # the mean distance of the inputs from their mean


class NormOptions(NamedTuple):
    eps: float
    synchronise: bool
    relu: bool


def as_rows(maps: Tensor) -> Tensor:
    """Reshape (batch, channels, height, width) to a row for each pixel."""
    return maps.movedim(1, -1).flatten(0, 2)


def _as_maps(rows: Tensor, like: Tensor) -> Tensor:
    return rows.view(like.shape[0], *like.shape[2:], rows.shape[1]).movedim(-1, 1)


class _SquaredNorms(torch.autograd.Function):
    """Computes squared norms in one pass each way. `square().sum()` takes several backward."""

    @staticmethod
    def forward(ctx: Any, vectors: Tensor) -> Tensor:
        ctx.save_for_backward(vectors)
        return torch.linalg.vector_norm(vectors, dim=1, keepdim=True).square()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        return ctx.saved_tensors[0] * (2 * grad)


def squared_norms(vectors: Tensor) -> Tensor:
    """Return the squared norms along axis 1, which is kept."""
    return _SquaredNorms.apply(vectors)


def convolve(inputs: Tensor, c: Tensor, filters: Filters, windows: Windows) -> Tensor:
    linear, box = filters.space_term(inputs, windows), inputs.new_ones(1, 1, *filters.weight.shape[2:])
    times = (windows.convolve(squared_norms(inputs), box) + 1 / c).sqrt()
    return _as_maps(torch.addmm(as_rows(linear), as_rows(times), filters.time_weight[None]), linear)


def normalise(operands: NormOperands, options: NormOptions) -> tuple[Tensor, Tensor]:
    """Return β ⊕ sinh τ·Z/‖Z‖ and the statistics, with Z = −μ ⊕ X, δ = asinh‖Z‖ and τ = δ·weight/spread."""
    inputs, c, weight, bias, shortcut, mean, spread = operands

    def total(rows: Tensor) -> Tensor:
        return SumOverRanks.apply(rows.sum(0)) if options.synchronise else rows.sum(0)

    rows, s = as_rows(inputs), c.sqrt()
    mu = _batch_mean(rows, inputs.shape[0], s, total) if mean is None else s * mean
    beta = hyperboloid.expmap0(bias / 2, c)
    anchors = torch.stack([mu, beta]) / s
    # D = X − μ. Products of X itself would cancel in a tight batch.
    offsets = rows + -anchors[0]  # A subtraction would negate the whole gradient.
    products = c * (offsets @ anchors.T)
    on_mu, on_beta = products[:, :1], products[:, 1:]
    sinh, mu_share = _centred(c * squared_norms(offsets), on_mu, mu)
    delta = sinh.asinh()
    if spread is None:
        spread = (total(delta) / total(torch.ones_like(delta))).squeeze() / s
    tau = (delta * (weight / (spread + options.eps))).clamp(-MAX_DELTA, MAX_DELTA)
    stretch = tau.sinh() / sinh
    beta_share = tau.cosh() + stretch * (on_beta + mu_share * (mu @ beta)) / (1 + time_part(beta))
    output = (stretch * offsets).addmm_(torch.cat([stretch * mu_share, beta_share], 1), anchors)
    if shortcut is not None:
        output += as_rows(shortcut)
    if options.relu:
        output.relu_()
    return _as_maps(output, inputs), torch.cat([mu, spread[None]]).detach()


def _batch_mean(rows: Tensor, batch: int, s: Tensor, total: Callable[[Tensor], Tensor]) -> Tensor:
    """Return the midpoint of the images' midpoints."""
    checks.float64_on(rows.device.type, "LorentzBatchNorm2d")
    times = (1 + s * s * squared_norms(rows)).sqrt()
    space, time = (part.unflatten(0, (batch, -1)).sum(1).double() for part in (rows, times))
    midpoints = midpoint_of_sum(time, s * space, len(rows) // batch)
    return hyperboloid.midpoint(midpoints, total=total).to(rows.dtype)


def midpoint_of_sum(time: Tensor, space: Tensor, count: int) -> Tensor:
    """Return the midpoint of `count` points from their sum. It cancels far out, so it wants float64."""
    # The sum of n points is at least n long, which rounding could undo.
    return space * (time.square() - dot(space, space)).clamp_min(count**2).rsqrt()


def _centred(squares: Tensor, on_mu: Tensor, mu: Tensor) -> tuple[Tensor, Tensor]:
    """Return ‖Z‖ and the k for which Z = D + kμ, given ‖D‖² and ⟨D, μ⟩."""
    mu_time = time_part(mu)
    growth = squares + 2 * on_mu  # X₀² − μ₀²
    time_sum = (growth + mu_time.square()).clamp_min(1).sqrt() + mu_time
    rise = growth / time_sum  # X₀ − μ₀
    # cosh δ − 1, floored where sinh(tδ)/sinh δ is t to the last bit.
    versine = ((mu_time * squares - on_mu * rise) / time_sum).clamp_min(torch.finfo(mu.dtype).eps ** 2)
    return (versine * (versine + 2)).sqrt(), on_mu / (1 + mu_time) - rise
