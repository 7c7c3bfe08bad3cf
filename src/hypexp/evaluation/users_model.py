"""Checks that a model which was handed to `hypexp.evaluate` returns logits."""

from itertools import chain

import torch
from torch import Tensor, nn

from hypexp.checks import require
from hypexp.data.interface import Images
from hypexp.errors import UserError
from hypexp.models.modes import device_of

# Enough that logits do not look like probabilities by chance.
PROBED_IMAGES = 8


def example_parameter(model: nn.Module) -> Tensor:
    """Return a tensor with the model's device and floating-point type."""
    floats = (each for each in chain(model.parameters(), model.buffers()) if each.is_floating_point())
    return next(floats, torch.empty(0, device=device_of(model)))


@torch.no_grad()
def first_logits(model: nn.Module, images: Images) -> Tensor:
    """Return the logits of the first images, or refuse a model that returns anything else."""
    pixels, _ = next(images.batches(PROBED_IMAGES))
    logits = model(pixels)
    if not isinstance(logits, Tensor):
        raise _not_logits(f"a {type(logits).__name__}", len(pixels))
    if logits.dim() != 2 or len(logits) != len(pixels) or logits.shape[1] < 2:
        raise _not_logits(f"the shape {tuple(logits.shape)}", len(pixels))
    remedy = "Pass the model without that last step, so that it returns logits."
    require(
        not are_probabilities(logits),
        f"The model returns probabilities, as if it ended in a softmax. {remedy}",
    )
    *_, last = model.modules()
    require(
        not (isinstance(last, nn.Sigmoid) and bool(((logits >= 0) & (logits <= 1)).all())),
        f"The model returns probabilities, since it ends in a sigmoid. {remedy}",
    )
    return logits


def are_probabilities(rows: Tensor) -> bool:
    """Tell whether each row has no negative number and sums to 1, up to its type's rounding."""
    rounding = 8 * torch.finfo(rows.dtype).eps if rows.is_floating_point() else 0
    return bool((rows >= 0).all() and ((rows.double().sum(1) - 1).abs() <= max(rounding, 1e-5)).all())


def _not_logits(given: str, images: int) -> UserError:
    return UserError(
        f"The model returned {given} for {images} images. "
        f"It must return logits of shape ({images}, classes), for two classes or more."
    )
