"""`python -m scripts.measure_unseen` times few-shot learning, retrieval and their losses."""

import resource
import time
from collections.abc import Callable
from functools import partial

import torch

from hypexp.config.unseen import FewshotSettings, RetrievalSettings
from hypexp.evaluation.unseen.embedded import embed
from hypexp.evaluation.unseen.protocol import measure
from hypexp.models.backbones.conv4 import conv4
from hypexp.nn.heads import GaneaHead
from hypexp.training.losses.pairwise import pairwise
from hypexp.training.losses.prototypical import prototypical

IMAGES, DIM, BATCH = 60_000, 128, 240


def seconds(work: Callable[[], object], repeats: int = 1) -> float:
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


def time_evaluations(head: GaneaHead) -> None:
    for classes in (10, 2000):
        labels = torch.arange(IMAGES) % classes
        features = (torch.randn(classes, DIM)[labels] + 2 * torch.randn(IMAGES, DIM)) / DIM**0.5
        embedded = embed(features, head, "own", labels.numpy(), torch.arange(IMAGES).numpy())
        for settings in (FewshotSettings(), RetrievalSettings()):
            print(
                f"{settings.prefix}, {classes} classes: {seconds(partial(measure, embedded, settings)):.1f} s"
            )
    print(f"Peak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20:.2f} GiB")


def time_losses(head: GaneaHead) -> None:
    network = conv4(1, DIM).to(memory_format=torch.channels_last)
    pixels, labels = torch.rand(BATCH, 1, 28, 28), torch.arange(BATCH)
    of_network = seconds(lambda: network(pixels).sum().backward(), 5)
    features = network(pixels).detach().requires_grad_()
    for loss in (prototypical, pairwise):
        of_loss = seconds(lambda loss=loss: loss(features, labels, head).sum().backward(), 20)
        print(f"{loss.__name__}: {of_loss / (of_loss + of_network):.1%} of conv4's step on Omniglot's images")


if __name__ == "__main__":
    torch.manual_seed(0)
    ball = GaneaHead(DIM, 2, c=0.1, clip_radius=2.3)
    time_evaluations(ball)
    time_losses(ball)
