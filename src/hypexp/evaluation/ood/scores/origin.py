from torch import Tensor

from hypexp import register


@register.score("origin", "distance from the origin", axis="distance", hyperbolic=True)
def origin(embedding: Tensor) -> Tensor:
    """Return the distance 2‖v‖ of exp₀(v) from the origin, rounded so that clipped images tie."""
    return (2 * embedding.norm(dim=1)).round(decimals=10)
