"""Any Euclidean backbone under any head."""

from collections.abc import Callable

from torch import nn

from hypexp import register
from hypexp.nn.heads import Head


@register.network("hybrid", "backbone and head")
def hybrid(backbone: Callable[[], nn.Module], head: Callable[[nn.Module], Head]) -> tuple[nn.Module, Head]:
    body = backbone()
    return body, head(body)
