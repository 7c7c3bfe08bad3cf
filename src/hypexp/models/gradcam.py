"""Grad-CAM (Selvaraju et al., 2017), on the last feature map of any network."""

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from hypexp.errors import UserError
from hypexp.models.classifier import Classifier

# Class and register tokens, which stand before a transformer's patches.
MAX_EXTRA_TOKENS = 8


class FeatureMap(NamedTuple):
    layer: str  # the module whose output it is
    shape: torch.Size  # of that output, without the batch
    side: int

    def cells(self, output: Tensor) -> Tensor:
        """Return the layer's output as (batch, side², channels)."""
        if output.shape[2:] == (self.side, self.side):
            return output.flatten(2).mT
        return output.flatten(1, -2)[:, -(self.side**2) :]


def last_feature_map(model: Classifier, pixels: Tensor) -> FeatureMap:
    """Return the backbone's last output that has several cells, and whose cells reach the logits."""
    found: list[tuple[FeatureMap, Tensor]] = []

    def note(layer: str, output: Tensor) -> None:
        side = _side(output.shape[1:], found[-1][0].side if found else pixels.shape[-1])
        if side > 1 and output.requires_grad and len(output) == 1:
            found.append((FeatureMap(layer, output.shape[1:], side), output))

    with torch.enable_grad(), _watching(dict(model.backbone.named_modules(prefix="backbone")), note):
        best = model(pixels[:1].clone().requires_grad_()).max()
    outputs = [output for _, output in found]
    gradients = torch.autograd.grad(best, outputs, materialize_grads=True) if found else ()
    for (feature_map, _), gradient in reversed([*zip(found, gradients, strict=True)]):
        if feature_map.cells(gradient).any():
            return feature_map
    raise UserError("This network has no feature map for Grad-CAM to weigh. Leave gradcam=true out.")


def relevance(model: Classifier, feature_map: FeatureMap, pixels: Tensor, classes: Tensor) -> Tensor:
    """Return Σ_c a_c A_c, (batch, side, side), where a_c is the mean of ∂logit/∂A_c over the cells."""
    maps: list[Tensor] = []

    def cut(layer: str, output: Tensor) -> Tensor | None:
        if output.shape[1:] != feature_map.shape:  # The module serves in several places.
            return None
        maps.append(output.detach().requires_grad_())
        return maps[-1].clone()  # What follows may work in place.

    with torch.enable_grad(), _watching({"": model.get_submodule(feature_map.layer)}, cut):
        chosen = model(pixels).gather(1, classes[:, None]).sum()
    weights = feature_map.cells(torch.autograd.grad(chosen, maps[-1])[0]).mean(1, keepdim=True)
    weighted = weights * feature_map.cells(maps[-1].detach())
    return weighted.sum(2).unflatten(1, (feature_map.side, feature_map.side))


def heat_maps(relevances: Tensor, size: int) -> Tensor:
    """Return the positive relevances, upsampled to (batch, size, size) and scaled to [0, 1]."""
    maps = F.interpolate(relevances.relu()[:, None], size, mode="bilinear")[:, 0]
    return maps / maps.amax((1, 2), keepdim=True).clamp_min(torch.finfo(maps.dtype).tiny)


def _side(shape: torch.Size, previous: int) -> int:
    """Return the side of the grid in (channels, h, w), (h, w, channels) or (tokens, channels), or 0.

    It never exceeds the `previous` one, which tells a grid from a matrix of attention.
    """
    if len(shape) == 3:
        return shape[1] if shape[1] in (shape[0], shape[2]) and shape[1] <= previous else 0
    if len(shape) == 2:
        side = min(math.isqrt(shape[0]), previous)
        return side if shape[0] - side**2 <= MAX_EXTRA_TOKENS else 0
    return 0


@contextmanager
def _watching(modules: Mapping[str, nn.Module], see: Callable[[str, Tensor], Any]) -> Iterator[None]:
    """Call `see` with each module's name and output. What it returns, if anything, replaces that."""

    def hook(name: str, module: nn.Module, inputs: Any, output: Any) -> Any:
        return see(name, output) if isinstance(output, Tensor) else None

    with ExitStack() as hooks:
        for name, module in modules.items():
            hooks.enter_context(module.register_forward_hook(partial(hook, name)))
        yield
