"""Muon (Jordan et al., 2024), in the form that airbench uses for its filters."""

import torch
from torch import Tensor

# Five steps of this quintic take every singular value above a five-hundredth of the norm to about 1.
_QUINTIC, _STEPS = (3.4445, -4.775, 2.0315), 5


def orthogonalise(matrix: Tensor) -> Tensor:
    """Return the matrix with its singular vectors kept, and its singular values moved towards 1."""
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalise(matrix.T).T
    first, third, fifth = _QUINTIC
    for _ in range(_STEPS):
        gram = matrix @ matrix.T
        matrix = torch.addmm(
            matrix, torch.addmm(gram, gram, gram, beta=third, alpha=fifth), matrix, beta=first
        )
    return matrix


@torch.no_grad()
def muon_step(weight: Tensor, velocity: Tensor, rate: Tensor, momentum: float, dtype: torch.dtype) -> None:
    """Turn a layer's weight along its orthogonalised Nesterov momentum, by about `rate` radians.

    The weight keeps its norm, so the rate means the same in every layer, and no weight decay is needed.
    `dtype` is that of the matrix products.
    """
    assert weight.grad is not None
    torch.add(weight.grad, velocity, alpha=momentum, out=velocity)
    update = _as_matrix((momentum * velocity).add_(weight.grad))
    tiny = torch.finfo(update.dtype).tiny
    # In two steps, since the squares of a vanishing gradient would underflow.
    update /= update.abs().max().clamp_min(tiny)
    update /= update.norm().clamp_min(tiny)
    direction = orthogonalise(update.to(dtype))
    norm = weight.norm()
    norm = torch.where(
        norm > 0, norm, len(weight) ** 0.5
    )  # A weight that starts at 0 must be able to leave it.
    matrix = _as_matrix(weight)
    matrix.addcmul_(direction, -rate * norm / min(matrix.shape) ** 0.5)
    weight.div_(weight.norm().clamp_min(tiny)).mul_(norm)


def _as_matrix(weight: Tensor) -> Tensor:
    """Return a view with a row for each output. The order of the columns does not matter."""
    if not weight.is_contiguous():
        weight = weight.movedim(1, -1)  # Channels last.
    return weight.view(len(weight), -1)
