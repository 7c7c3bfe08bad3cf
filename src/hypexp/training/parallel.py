"""What data parallelism does to a model's gradients and batch norms."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from functools import partial
from typing import Any

import torch
from torch import nn
from torch.autograd.graph import get_gradient_edge

from hypexp import distributed, registry
from hypexp.checks import require
from hypexp.config.train import TrainConfig
from hypexp.config.unused import plugin_components
from hypexp.models.classifier import Classifier
from hypexp.models.modes import batch_norms
from hypexp.nn import synchronise_batch_norm


def may_leave_parameters_unused(config: TrainConfig) -> bool:
    """Whether the job runs code from elsewhere. hypexp's own networks use every parameter in every step."""
    from_library = config.backbone and registry.get("backbone", config.backbone).takes("pretrained")
    return bool(from_library or plugin_components(asdict(config)))


class UnusedParameters:
    """Lets DDP train a network that leaves parameters unused, on any step or rank. Make it before DDP.

    DDP's own `find_unused_parameters` walks the graph and adds a collective to every step, and fails on a
    parameter that only the loss uses. Here the backward pass itself shows what it did not reach.
    """

    def __init__(self, network: nn.Module) -> None:
        self.parameters = [each for each in network.parameters() if each.requires_grad]
        self.ones = self.parameters[0].new_ones(len(self.parameters))
        # Its gradient says which parameters this rank used, and is averaged along with theirs.
        self.usage = nn.Parameter(torch.zeros_like(self.ones))
        network.register_parameter("usage", self.usage)
        self.reached: set[int] = set()
        # A hook lasts only as long as its node.
        self.nodes = [get_gradient_edge(each).node for each in self.parameters]
        for index, node in enumerate(self.nodes):
            node.register_hook(partial(_note, self.reached, index))

    @contextmanager
    def completing(self) -> Iterator[None]:
        """Complete the block's backward pass, the last of a step, so that DDP averages the gradients."""
        self.reached.clear()
        yield
        unreached = [each for index, each in enumerate(self.parameters) if index not in self.reached]
        unused = [index for index, each in enumerate(self.parameters) if each.grad is None]
        used = self.ones
        if unused:
            used = self.ones.clone()
            used[unused] = 0
        # DDP waits for a gradient of every parameter.
        torch.autograd.backward([*unreached, self.usage], [*map(torch.zeros_like, unreached), used])
        if unused:
            # What no rank used has no gradient, as in one process, so that the optimiser leaves it alone.
            assert self.usage.grad is not None
            for parameter, share in zip(self.parameters, self.usage.grad.tolist(), strict=True):
                if share == 0:
                    parameter.grad = None
        self.usage.grad = None


def _note(reached: set[int], index: int, *gradients: Any) -> None:
    reached.add(index)


def synchronise_norms(model: Classifier) -> None:
    """Make every batch norm take its statistics over all ranks' images."""
    if distributed.world_size() == 1:
        return
    if any(isinstance(norm, nn.BatchNorm2d) for norm in batch_norms(model)):
        require(
            model.mean.is_cuda,
            "PyTorch synchronises Euclidean batch norms on CUDA only. Pass sync_batch_norm=false.",
        )
        convert = nn.SyncBatchNorm.convert_sync_batchnorm
        if any(type(norm).__module__.startswith("timm.") for norm in batch_norms(model)):
            # Many of timm's norms hold their activation too, which PyTorch's converter would drop.
            from timm.layers import convert_sync_batchnorm as convert
        convert(model)
    elif batch_norms(model):
        synchronise_batch_norm(model)


def share_running_statistics(model: Classifier) -> None:
    """Give every rank the first rank's statistics, so that all evaluate the model that is saved."""
    if distributed.world_size() > 1:
        for norm in batch_norms(model):
            for buffer in norm.buffers(recurse=False):
                torch.distributed.broadcast(buffer, src=0)
