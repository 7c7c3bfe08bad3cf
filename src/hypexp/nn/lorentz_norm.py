"""Batch norm on the hyperboloid (Bdeir, Schwethelm and Landwehr, 2024), under plain autograd.

Each step keeps a point in the span of itself, μ and β. So all the geometry is done on three numbers a pixel,
and the feature map meets only matrix products. Capitals are points of the unit hyperboloid: X = √c·x.
"""

import torch
from torch import Tensor, distributed, nn

from hypexp import checks
from hypexp.geometry import hyperboloid
from hypexp.geometry.hyperboloid import time_part
from hypexp.kernels.ranks import SumOverRanks
from hypexp.nn.curvature import Curvature, as_curvature
from hypexp.nn.lorentz import as_maps, as_rows, squared_norms

# The authors' cap on √c times a point's distance from the bias.
MAX_DELTA = 10.0


class LorentzBatchNorm2d(nn.Module):
    """Move the batch's mean μ to β = exp₀(`bias`), and scale the mean distance from there to `weight`.

    μ is the midpoint of the images' midpoints. `running_mean` is its space part, and `running_var` is the
    mean distance. Where they are None, evaluation too uses the batch's statistics.
    """

    reference_only = True
    running_mean: Tensor | None
    running_var: Tensor | None

    def __init__(
        self, num_features: int, eps: float = 1e-5, momentum: float = 0.1, *, c: float | Curvature = 1.0
    ) -> None:
        super().__init__()
        checks.at_least("num_features", num_features, 1)
        checks.positive("eps", eps)
        self.num_features, self.eps, self.momentum = num_features, eps, momentum
        self.curvature, self.synchronised = as_curvature(c), False
        self.weight = nn.Parameter(torch.ones(()))
        self.bias = nn.Parameter(torch.zeros(num_features))
        self.register_buffer("running_mean", torch.zeros(num_features))
        self.register_buffer("running_var", torch.ones(()))

    def forward(self, input: Tensor) -> Tensor:
        checks.require(
            input.dim() == 4 and input.shape[1] == self.num_features,
            f"LorentzBatchNorm2d takes 4 axes, with {self.num_features} channels on axis 1.",
        )
        with torch.autocast(input.device.type, enabled=False):
            return as_maps(self._normalise(as_rows(input), input.shape[0]), input)

    def _normalise(self, rows: Tensor, batch: int) -> Tensor:
        """β ⊕ sinh(tδ)·Ẑ, with Z = −μ ⊕ X and δ = asinh‖Z‖."""
        c = self.curvature()
        s = c.sqrt()
        mean, spread = (None, None) if self.training else (self.running_mean, self.running_var)
        mu = self._batch_mean(rows, batch, s) if mean is None else s * mean
        beta = hyperboloid.expmap0(self.bias / 2, c)
        anchors = torch.stack([mu, beta]) / s
        # D = X − μ. Products of X itself would cancel in a tight batch.
        offsets = rows + -anchors[0]  # A subtraction would negate the whole gradient.
        on_mu, on_beta = (c * (offsets @ anchors.T)).split(1, 1)
        sinh, mu_share = _centred(c * squared_norms(offsets), on_mu, mu)
        delta = sinh.asinh()
        spread = self._mean(delta) / s if spread is None else spread
        if self.training:
            self._track(mu, spread, s)
        tau = (delta * (self.weight / (spread + self.eps))).clamp(-MAX_DELTA, MAX_DELTA)
        stretch = tau.sinh() / sinh
        beta_share = tau.cosh() + stretch * (on_beta + mu_share * (mu @ beta)) / (1 + time_part(beta))
        return (stretch * offsets).addmm_(torch.cat([stretch * mu_share, beta_share], 1), anchors)

    def _batch_mean(self, rows: Tensor, batch: int, s: Tensor) -> Tensor:
        checks.float64_on(rows.device.type, "LorentzBatchNorm2d")
        times = (1 + s * s * squared_norms(rows)).sqrt()
        space, time = (part.unflatten(0, (batch, -1)).sum(1).double() for part in (rows, times))
        # The sum of n points is at least n long, which rounding could undo.
        squares = (time.square() - squared_norms(s * space)).clamp_min((len(rows) // batch) ** 2)
        midpoints = s * space * squares.rsqrt()
        return hyperboloid.midpoint(midpoints, total=self._total).to(rows.dtype)

    def _total(self, rows: Tensor) -> Tensor:
        over_ranks = self.synchronised and self.training and distributed.is_initialized()
        return SumOverRanks.apply(rows.sum(0)) if over_ranks else rows.sum(0)

    def _mean(self, column: Tensor) -> Tensor:
        return (self._total(column) / self._total(torch.ones_like(column))).squeeze()

    @torch.no_grad()
    def _track(self, mu: Tensor, spread: Tensor, s: Tensor) -> None:
        if self.running_mean is not None and self.running_var is not None:
            weights = torch.stack([s.new_full((1,), share) for share in (1 - self.momentum, self.momentum)])
            means = torch.stack([s * self.running_mean, mu])
            self.running_mean.copy_(hyperboloid.midpoint(means, weights) / s)
            self.running_var.lerp_(spread, self.momentum)

    def extra_repr(self) -> str:
        return f"{self.num_features}, eps={self.eps}, momentum={self.momentum}"


def _centred(squares: Tensor, on_mu: Tensor, mu: Tensor) -> tuple[Tensor, Tensor]:
    """Return ‖Z‖ and the k for which Z = D + kμ, given ‖D‖² and ⟨D, μ⟩."""
    mu_time = time_part(mu)
    growth = squares + 2 * on_mu  # X₀² − μ₀²
    time_sum = (growth + mu_time.square()).clamp_min(1).sqrt() + mu_time
    rise = growth / time_sum  # X₀ − μ₀
    # cosh δ − 1, floored where sinh(tδ)/sinh δ is t to the last bit.
    versine = ((mu_time * squares - on_mu * rise) / time_sum).clamp_min(torch.finfo(mu.dtype).eps ** 2)
    return (versine * (versine + 2)).sqrt(), on_mu / (1 + mu_time) - rise
