"""The head's one entry point."""

import torch
from torch import Tensor

from hypexp.kernels.backend import uses_triton
from hypexp.kernels.head import plain, triton
from hypexp.kernels.recording import recordable


@recordable
def hyperbolic_logits(
    features: Tensor,
    weight: Tensor,
    position: Tensor,
    c: Tensor,
    clip_radius: float | None = None,
    riemannian: bool = False,
) -> Tensor:
    """Clip `features` (…, n), map them into the ball, and score them against one hyperplane a class.

    `weight` is (classes, n). A `position` of the same shape holds Ganea's points, as tangent vectors; one
    of shape (classes,) holds the HNN++ offsets. `riemannian` multiplies the gradient of `features`, and no
    other, by (1 − c‖x‖²)²/4. The result is float32 or better, under autocast too.
    """
    dtype = torch.promote_types(torch.promote_types(features.dtype, weight.dtype), torch.float32)
    features, weight, position, c = (tensor.to(dtype) for tensor in (features, weight, position, c))
    logits = triton.logits if uses_triton(features.device) else plain.logits
    with torch.autocast(features.device.type, enabled=False):
        return logits(features, weight, position, c, clip_radius, riemannian)
