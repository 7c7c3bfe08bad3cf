"""Random search, with no gradient (Andriushchenko et al., 2020)."""

from functools import partial

from torch import Tensor, nn

from hypexp import register
from hypexp.evaluation.attacks.plans import Attempt, Round
from hypexp.evaluation.attacks.target import Budget

# The library's Square in L2 starts from a grid of tiles, which fails to fit images of these sizes.
UNTILED_SIZES = {1, 2, 3, 4, 12, 14, 18, 19, 24}


@register.attack("square", "Square", training=False)
def black_box(round: Round, queries: int = 5000) -> list[Attempt]:
    return [partial(square, queries=queries, whole_batch=round.batch_statistics)]


def square(
    model: nn.Module, pixels: Tensor, labels: Tensor, budget: Budget, *, queries: int, whole_batch: bool
) -> Tensor:
    import torchattacks

    border = 0
    while budget.norm == "l2" and pixels.shape[-1] + border in UNTILED_SIZES:
        border += 1
    crop = nn.ZeroPad2d((0, -border, 0, -border))
    pixels = nn.functional.pad(pixels, (0, border, 0, border))
    attack = torchattacks.Square(
        nn.Sequential(crop, model), norm=budget.library_norm, eps=budget.eps, n_queries=queries
    )
    if whole_batch:
        # An image leaves the batch when its margin reaches 0. Report a margin that never does.
        measure = attack.margin_and_loss
        attack.margin_and_loss = lambda x, y: (x.new_ones(len(x)), measure(x, y)[1])
    attack.init_hyperparam(pixels)
    return crop(attack.attack_single_run(pixels, labels)[1])
