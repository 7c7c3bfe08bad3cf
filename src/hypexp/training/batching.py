"""Chooses the images of each update, from the seed and the epoch alone."""

import numpy as np
import torch
from torch import Tensor

from hypexp.checks import require


def batch_sizes(images: int, batch_size: int, ranks: int) -> list[int]:
    """Return the size of each of an epoch's batches, counted over all ranks."""
    require(
        min(images, batch_size) >= ranks,
        f"A batch of {min(images, batch_size)} images is too small for {ranks} ranks. "
        "Raise batch_size, which counts the images of all ranks.",
    )
    full, rest = divmod(images, batch_size)
    sizes = [batch_size] * full
    # A scrap joins the batch before it: batch norm needs two images on every rank. The eighth makes that
    # the same choice for any usual number of ranks.
    if sizes and rest < max(2 * ranks, batch_size // 8):
        sizes[-1] += rest
    else:
        sizes.append(rest)
    return sizes


def shuffled_batches(sizes: list[int], seed: int, epoch: int) -> tuple[Tensor, ...]:
    generator = torch.Generator().manual_seed(derived_seed(seed, epoch))
    return torch.randperm(sum(sizes), generator=generator).split(sizes)


def derived_seed(*parts: int) -> int:
    # The length goes in too, because SeedSequence ignores trailing zeros.
    return int(np.random.SeedSequence([len(parts), *parts]).generate_state(1)[0])
