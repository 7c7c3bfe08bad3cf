from torch import Tensor

from hypexp import register


@register.score("origin", "distance from the origin", axis="distance", hyperbolic=True)
def origin(embedding: Tensor) -> Tensor:
    """exp₀(v) lies 2‖v‖ out. Clipped images are all equally far, and must tie in spite of rounding."""
    return (2 * embedding.norm(dim=1)).round(decimals=10)
