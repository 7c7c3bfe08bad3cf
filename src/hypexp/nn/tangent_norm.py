"""Batch norm in the tangent space of the ball's origin, with a variance for each channel."""

import torch
from torch import Tensor, distributed, nn
from torch.nn import functional as F

from hypexp import checks
from hypexp.kernels.poincare.arguments import tangent_unit
from hypexp.kernels.poincare.plain import normalise_tangents
from hypexp.nn.poincare import NormStage


class TangentBatchNorm2d(nn.Module):
    """`nn.BatchNorm2d` on tangent vectors, divided by 2√`num_features`.

    Its points then start at a mean squared distance of 1 from the origin, as the Poincaré norm's do. Unit
    variance in every channel would put them at the boundary. Where `running_mean` and `running_var` are
    None, evaluation too uses the batch's statistics.
    """

    running_mean: Tensor | None
    running_var: Tensor | None

    def __init__(self, num_features: int, eps: float = 1e-5, momentum: float = 0.1) -> None:
        super().__init__()
        checks.at_least("num_features", num_features, 1)
        checks.positive("eps", eps)
        self.num_features, self.eps, self.momentum, self.synchronised = num_features, eps, momentum, False
        self.weight = nn.Parameter(torch.ones(num_features))
        self.bias = nn.Parameter(torch.zeros(num_features))
        self.register_buffer("running_mean", torch.zeros(num_features))
        self.register_buffer("running_var", torch.ones(num_features))

    def forward(self, input: Tensor) -> Tensor:
        checks.require(
            input.dim() == 4 and input.shape[1] == self.num_features,
            f"TangentBatchNorm2d takes 4 axes, with {self.num_features} channels on axis 1.",
        )
        if self._synchronises():
            # PyTorch's own synchronised norm runs on CUDA only.
            output, statistics = normalise_tangents(input, self.weight, self.bias, None, None, self.eps, True)
            self.track(statistics)
            return output
        unit = tangent_unit(self.num_features)
        weight, bias = unit * self.weight, unit * self.bias
        from_batch = self.training or self.running_mean is None
        return F.batch_norm(
            input, self.running_mean, self.running_var, weight, bias, from_batch, self.momentum, self.eps
        )

    def stage(self, images: Tensor) -> NormStage:
        """Return this norm as a stage of the fused operation, for a batch as large as `images`."""
        stage = NormStage(self.weight, self.bias, method="given tangent", eps=self.eps)
        if images.shape[0] == 0 and not self._synchronises():
            # An empty batch has no statistics, and any will do for it.
            return stage._replace(mean=torch.zeros_like(self.bias), variance=torch.ones_like(self.weight))
        if not self.training and self.running_mean is not None:
            return stage._replace(mean=self.running_mean, variance=self.running_var)
        return stage._replace(method="tangent", synchronise=self._synchronises(), track=self.track)

    def track(self, statistics: Tensor) -> None:
        """Move the running statistics towards a batch's."""
        if self.running_mean is not None and self.running_var is not None:
            mean, _, unbiased_variance = statistics.detach().to(self.running_mean.dtype)
            self.running_mean.lerp_(mean, self.momentum)
            self.running_var.lerp_(unbiased_variance, self.momentum)

    def _synchronises(self) -> bool:
        return self.synchronised and self.training and distributed.is_initialized()

    def extra_repr(self) -> str:
        return f"{self.num_features}, eps={self.eps}, momentum={self.momentum}"
