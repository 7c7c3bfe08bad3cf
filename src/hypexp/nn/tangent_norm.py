"""Batch norm in the tangent space of the ball's origin, with a variance for each channel."""

import torch
from torch import Tensor, distributed, nn
from torch.nn import functional as F

from hypexp import checks
from hypexp.kernels.ranks import SumOverRanks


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
        unit = 0.5 * self.num_features**-0.5
        weight, bias = unit * self.weight, unit * self.bias
        if self.synchronised and self.training and distributed.is_initialized():
            return self._standardised_over_ranks(input) * weight[:, None, None] + bias[:, None, None]
        from_batch = self.training or self.running_mean is None
        return F.batch_norm(
            input, self.running_mean, self.running_var, weight, bias, from_batch, self.momentum, self.eps
        )

    def _standardised_over_ranks(self, input: Tensor) -> Tensor:
        """Standardise by the statistics of all ranks. PyTorch's own synchronised norm runs on CUDA only."""
        count = SumOverRanks.apply(input.new_full((), input[:, 0].numel()))
        mean = SumOverRanks.apply(input.sum((0, 2, 3))) / count
        centred = input - mean[:, None, None]
        squares = SumOverRanks.apply(centred.square().sum((0, 2, 3)))
        if self.running_mean is not None and self.running_var is not None:
            self.running_mean.lerp_(mean.detach(), self.momentum)
            self.running_var.lerp_(squares.detach() / (count - 1).clamp_min(1), self.momentum)
        return centred * (squares / count + self.eps).rsqrt()[:, None, None]

    def extra_repr(self) -> str:
        return f"{self.num_features}, eps={self.eps}, momentum={self.momentum}"
