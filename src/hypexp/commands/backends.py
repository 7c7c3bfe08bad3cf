"""Names the layers that have no fast backend, so that the job's choice of kernels promises nothing false."""

from torch import nn

from hypexp.console import log
from hypexp.runs.job import Job


def note_plain_layers(model: nn.Module, job: Job) -> None:
    names = {type(layer).__name__ for layer in model.modules() if getattr(layer, "reference_only", False)}
    if names:
        job.describe(plain_layers=sorted(names))
        log(f"These layers have no fast kernel, and run on PyTorch's own: {', '.join(sorted(names))}.")
