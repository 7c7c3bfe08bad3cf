"""The chosen loss, as the training step calls it."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from hypexp import distributed, registry
from hypexp.config.train import TrainConfig
from hypexp.data.interface import DataInfo
from hypexp.kernels.ranks import SumOverRanks
from hypexp.models.build import taxonomy_for_components
from hypexp.models.classifier import Classifier
from hypexp.registry.outputs import blamed_on, require_shape


class Objective:
    def __init__(self, config: TrainConfig, info: DataInfo | None, model: Classifier) -> None:
        self.component = component = registry.get("loss", config.loss.name)
        self.inputs = {"info": info, "taxonomy": taxonomy_for_components(config, info), "head": model.head}
        self.function: Callable[..., Tensor] = component.bind(config.loss, config)
        if not (component.takes("logits") or component.takes("labels")):
            with blamed_on(component):
                made = self.function(**self.inputs)
            is_module = isinstance(made, nn.Module)
            self.function = registry.call_by_name(made.to(model.mean.device) if is_module else made)
        self.learns_distances = bool(config.loss.images_per_class())
        self.gathers = config.loss.needs_whole_batch() and distributed.world_size() > 1

    def __call__(self, logits: Tensor, labels: Tensor, features: Tensor, total: int) -> Tensor:
        """Return the loss of each of this rank's images, from a batch that has `total` over all ranks."""
        if self.gathers:
            own = _own_rows(total)
            losses = self._losses(*(_gathered(each, own, total) for each in (logits, labels, features)))[own]
        else:
            losses = self._losses(logits, labels, features)
        if self.learns_distances:
            # The head learns beside the distances, so that the run can still classify. The logged loss is
            # that of the distances alone.
            of_head = F.cross_entropy(logits, labels, reduction="none")
            losses = losses + (of_head - of_head.detach())
        return losses

    def _losses(self, logits: Tensor, labels: Tensor, features: Tensor) -> Tensor:
        with blamed_on(self.component):
            losses = self.function(logits=logits, labels=labels, features=features, **self.inputs)
        return require_shape(self.component, losses, (len(logits),), "each image's loss, as a tensor")


def _own_rows(total: int) -> slice:
    rows = torch.arange(total).tensor_split(distributed.world_size())[distributed.rank()]
    return slice(int(rows[0]), int(rows[-1]) + 1)


def _gathered(values: Tensor, own: slice, total: int) -> Tensor:
    whole = values.new_zeros(total, *values.shape[1:])
    whole[own] = values
    return SumOverRanks.apply(whole)
