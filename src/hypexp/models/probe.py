"""A model's outputs on fixed, made-up images, which show later whether it still computes the same."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from hypexp.data.interface import DataInfo
from hypexp.data.loading.features import rows_agree
from hypexp.kernels.backend import use_kernels
from hypexp.kernels.cuda import use_tf32
from hypexp.models.classifier import Classifier
from hypexp.models.modes import evaluating

# Of an output vector's length. The outputs are computed in float32, with plain kernels and without TF32.
TOLERANCE = 1e-3
KEPT_COLUMNS = 16


@torch.no_grad()
def probe(model: Classifier, info: DataInfo, seed: int = 0) -> list[list[float]]:
    """Return some features and logits of two images. The model and the generators are left as they were."""
    device, draws = model.mean.device, np.random.RandomState(0)  # Its stream is frozen.
    grids = [torch.from_numpy(draws.rand(1, info.channels, side, side)).float() for side in (4, info.size)]
    pixels = torch.cat([F.interpolate(grid, info.size, mode="bilinear") for grid in grids]).to(device)
    buffers = [
        (module, name, buffer, buffer.clone())
        for module in model.modules()
        for name, buffer in module.named_buffers(recurse=False)
        if buffer.layout == torch.strided
    ]
    gpus = [device] if device.type == "cuda" else []
    precision = use_tf32(False if gpus else None)
    with torch.random.fork_rng(gpus), evaluating(model), use_kernels("torch"), precision:
        torch.default_generator.manual_seed(seed)
        features = model.features(pixels)
        logits = model.classify(features)
    for module, name, buffer, before in buffers:
        setattr(module, name, buffer)
        if not torch.equal(buffer, before):
            buffer.copy_(before)
    return [*_folded(features), *_folded(logits)]


def same_outputs(one: list[list[float]], other: list[list[float]]) -> bool:
    rows, other_rows = (torch.tensor(each, dtype=torch.float64).nan_to_num(0, 0, 0) for each in (one, other))
    return rows_agree(rows, other_rows, TOLERANCE)


def _folded(outputs: Tensor) -> list[list[float]]:
    """Add the columns up into a few, so that each one counts and run.json stays short."""
    padded = F.pad(outputs.flatten(1).float().cpu(), (0, -outputs[0].numel() % KEPT_COLUMNS))
    return padded.view(len(outputs), -1, KEPT_COLUMNS).sum(1).tolist()
