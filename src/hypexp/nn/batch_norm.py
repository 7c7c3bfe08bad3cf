"""Batch norm on the ball."""

import torch
from torch import Tensor, distributed, nn

from hypexp import checks
from hypexp.geometry.hyperboloid import DEFAULT_MAX_THETA
from hypexp.nn.curvature import Curvature
from hypexp.nn.lorentz_norm import LorentzBatchNorm2d
from hypexp.nn.poincare import NormStage, PoincareModule
from hypexp.nn.tangent_norm import TangentBatchNorm2d

MEANS = ("midpoint", "frechet")


class PoincareBatchNorm(PoincareModule):
    """Move the batch's mean to exp₀(`bias`), and scale its mean squared distance from there to |`weight`|.

    `weight` is one number. `method` chooses the mean: the "midpoint", or the slower "frechet" mean.
    `running_mean` is a tangent vector and `running_var` one number. Where they are None, evaluation too
    uses the batch's statistics.
    """

    _dimensions: tuple[int, ...]
    weight: Tensor
    bias: Tensor
    running_mean: Tensor | None
    running_var: Tensor | None
    num_batches_tracked: Tensor

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-6,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
        *,
        c: float | Curvature = 1.0,
        max_theta: float = DEFAULT_MAX_THETA,
        method: str = "midpoint",
    ) -> None:
        super().__init__(c, max_theta)
        checks.at_least("num_features", num_features, 1)
        checks.positive("eps", eps)
        checks.one_of("method", method, MEANS)
        self.num_features, self.eps, self.momentum, self.method = num_features, eps, momentum, method
        self.affine, self.track_running_stats = affine, track_running_stats
        self.synchronised = False
        for name, start in (("weight", torch.ones(())), ("bias", torch.zeros(num_features))):
            if affine:
                self.register_parameter(name, nn.Parameter(start))
            else:
                self.register_buffer(name, start, persistent=False)
        self.register_buffer("running_mean", torch.zeros(num_features) if track_running_stats else None)
        self.register_buffer("running_var", torch.ones(()) if track_running_stats else None)
        self.register_buffer("num_batches_tracked", torch.tensor(0) if track_running_stats else None)
        self.to(device=device, dtype=dtype)

    def forward(self, input: Tensor) -> Tensor:
        self._check_input(input, self.num_features, self._dimensions)
        images = input.reshape(*input.shape, *[1] * (4 - input.dim()))
        return self._run(images, norm=self.stage(images)).reshape(input.shape)

    def reset_running_stats(self) -> None:
        if self.running_mean is not None and self.running_var is not None:
            self.running_mean.zero_()
            self.running_var.fill_(1)
            self.num_batches_tracked.zero_()

    def stage(self, images: Tensor) -> NormStage:
        """Return this norm as a stage of the fused operation, for a batch as large as `images`."""
        synchronise = self.synchronised and self.training and distributed.is_initialized()
        stage = NormStage(self.weight, self.bias, eps=self.eps)
        if images.shape[0] == 0 and not synchronise:
            # An empty batch has no statistics, and any will do for it.
            return stage._replace(mean=torch.zeros_like(self.bias), variance=torch.ones_like(self.weight))
        if not self.training and self.running_mean is not None:
            return stage._replace(mean=self.running_mean, variance=self.running_var)
        return stage._replace(method=self.method, synchronise=synchronise, track=self.track)

    def track(self, statistics: Tensor) -> None:
        if (
            not (self.training and self.track_running_stats)
            or self.running_mean is None
            or self.running_var is None
        ):
            return
        self.num_batches_tracked.add_(1)
        statistics = statistics.detach().to(self.running_mean.dtype)
        share = self.momentum
        if share is None:
            share = self.num_batches_tracked.to(statistics.dtype).reciprocal()  # type: ignore[assignment]
        self.running_mean.lerp_(statistics[:-1], share)  # type: ignore[arg-type]
        self.running_var.lerp_(statistics[-1], share)  # type: ignore[arg-type]

    def extra_repr(self) -> str:
        return f"{self.num_features}, eps={self.eps}, momentum={self.momentum}, method={self.method}"


class PoincareBatchNorm1d(PoincareBatchNorm):
    """Poincaré batch norm on tangent vectors (batch, channels) or (batch, channels, length)."""

    _dimensions = (2, 3)


class PoincareBatchNorm2d(PoincareBatchNorm):
    """Poincaré batch norm on tangent vectors (batch, channels, height, width)."""

    _dimensions = (4,)


def synchronise_batch_norm(model: nn.Module) -> nn.Module:
    """Make the model's hyperbolic norms train on the statistics of all the default process group's ranks."""
    for module in model.modules():
        if isinstance(module, PoincareBatchNorm | LorentzBatchNorm2d | TangentBatchNorm2d):
            module.synchronised = True
    return model
