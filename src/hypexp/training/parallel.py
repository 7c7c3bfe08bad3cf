"""What data parallelism does to a model's batch norms."""

import torch
from torch import nn

from hypexp import distributed
from hypexp.models.classifier import Classifier
from hypexp.models.modes import batch_norms
from hypexp.nn import synchronise_batch_norm
from hypexp.settings.checks import require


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
    """Give every rank the first one's, so that all evaluate the model that is saved."""
    if distributed.world_size() > 1:
        for norm in batch_norms(model):
            for buffer in norm.buffers(recurse=False):
                torch.distributed.broadcast(buffer, src=0)
