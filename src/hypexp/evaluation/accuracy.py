"""Loss and accuracies over a set, with each image counted once however many ranks share the work."""

import torch
from torch import nn

from hypexp import distributed
from hypexp.data.interface import Images
from hypexp.evaluation.predictions import balanced_accuracy, evaluation_batches, judge
from hypexp.models.modes import device_of, use_statistics


@torch.no_grad()
def measure_accuracy(
    model: nn.Module,
    images: Images,
    split: str,
    batch_size: int,
    statistics: str,
    seed: int,
    num_classes: int,
) -> dict[str, float]:
    """Return the loss and accuracies, in float32 so that they repeat whatever precision trained the run."""
    sums = torch.zeros(3, dtype=torch.float64, device=device_of(model))
    counts = sums.new_zeros(num_classes, 2)  # of each class's correct images, and of all its images
    with use_statistics(model.eval(), statistics):
        for _, pixels, labels in evaluation_batches(images, batch_size, statistics, seed, shared=True):
            judged = judge(model(pixels)[: len(labels)], labels)
            sums += torch.stack([100.0 * judged["correct"], 100.0 * judged["top5"], judged["loss"]]).sum(1)
            counts.index_add_(
                0, labels, torch.stack([judged["correct"], torch.ones_like(labels)], 1).double()
            )
    top1, top5, loss = (total / len(images) for total in distributed.reduce(sums).tolist())
    balanced = balanced_accuracy(*distributed.reduce(counts).numpy().T)
    metrics = {"top1": top1, "balanced_top1": balanced, "top5": top5, "loss": loss}
    return {f"{split}/{name}": value for name, value in metrics.items()}
