"""Loss, top-1 and top-5 over a set, with each image counted once however many ranks share the work."""

import torch
import torch.nn.functional as F
from torch import nn

from hypexp import distributed
from hypexp.data.images import Images, shuffled_order
from hypexp.models.modes import device_of, use_statistics


@torch.no_grad()
def measure_accuracy(
    model: nn.Module,
    images: Images,
    split: str,
    batch_size: int,
    statistics: str,
    seed: int,
    shared: bool = True,
) -> dict[str, float]:
    """Always in float32, so that a saved run repeats its figure whatever precision trained it."""
    count = len(images)
    batch_size = min(batch_size, count)
    order = torch.arange(count)
    if statistics == "batch":
        # Sets are often sorted by class, which batch statistics would give away. Uncounted images fill the
        # last batch. Attacks make the same batches, so their clean accuracy is this one.
        order = shuffled_order(count, count, seed, batch_size)
    places = torch.arange(len(order))
    if shared:
        places = places[places // batch_size % distributed.world_size() == distributed.rank()]

    sums = torch.zeros(3, dtype=torch.float64, device=device_of(model))
    with use_statistics(model.eval(), statistics):
        for number, (pixels, labels) in enumerate(images.batches(batch_size, order[places])):
            counted = count - int(places[number * batch_size])
            logits, labels = model(pixels)[:counted], labels[:counted]
            right = logits.argmax(1) == labels
            among_five = (logits.topk(min(5, logits.shape[1])).indices == labels[:, None]).any(1) | right
            loss = F.cross_entropy(logits.double(), labels, reduction="sum")
            sums += torch.stack([100 * right.sum().double(), 100 * among_five.sum().double(), loss])
    top1, top5, loss = (total / count for total in (distributed.reduce(sums) if shared else sums).tolist())
    return {f"{split}/top1": top1, f"{split}/top5": top5, f"{split}/loss": loss}
