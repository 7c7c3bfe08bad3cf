"""Loss, top-1 and top-5 over a set, with each image counted once however many ranks share the work."""

import torch
from torch import nn

from hypexp import distributed
from hypexp.data.images import Images
from hypexp.measures.predictions import evaluation_batches, judge
from hypexp.models.modes import device_of, use_statistics


@torch.no_grad()
def measure_accuracy(
    model: nn.Module, images: Images, split: str, batch_size: int, statistics: str, seed: int
) -> dict[str, float]:
    """Always in float32, so that a saved run repeats its figure whatever precision trained it."""
    sums = torch.zeros(3, dtype=torch.float64, device=device_of(model))
    with use_statistics(model.eval(), statistics):
        for _, pixels, labels in evaluation_batches(images, batch_size, statistics, seed, shared=True):
            judged = judge(model(pixels)[: len(labels)], labels)
            sums += torch.stack([100.0 * judged["correct"], 100.0 * judged["top5"], judged["loss"]]).sum(1)
    top1, top5, loss = (total / len(images) for total in distributed.reduce(sums).tolist())
    return {f"{split}/top1": top1, f"{split}/top5": top5, f"{split}/loss": loss}
