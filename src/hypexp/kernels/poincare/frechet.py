"""The linear system behind the Fréchet mean's gradient, which both fast backends solve alike."""

import torch
from torch import Tensor

# The series' ratio is below 1 − 1/δ ≤ 27/28, and (27/28)^1024 is below float64's rounding.
_SQUARINGS = 10


def solve_hessian(isotropic: Tensor, radial: Tensor, vector: Tensor) -> Tensor:
    """H⁻¹·vector, for the Hessian H = isotropic·I − radial of half the summed squared distances.

    `isotropic` is Σ δ coth δ and `radial` is Σ (δ coth δ − 1)·ŷŷᵀ. With M their ratio, (I − M)⁻¹ is the
    product of the I + M^(2^k). Unlike a solver, those few products can be captured in a CUDA graph.
    """
    ratio, solution = radial / isotropic, vector / isotropic
    for _ in range(_SQUARINGS):
        solution = torch.addmv(solution, ratio, solution)
        ratio = ratio @ ratio
    return solution
