"""What a classifier with two features makes of its test images, saved so that a report needs no model."""

import math
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from hypexp.data.interface import DataInfo, Images, shuffled_order
from hypexp.files import atomic_write
from hypexp.geometry import PoincareBall
from hypexp.models.classifier import Classifier
from hypexp.models.modes import evaluating
from hypexp.runs.folder import DISK

POINTS = 2000
BATCH_SIZE = 250
RINGS, SPOKES = 80, 361
FAR = 1e6


@torch.no_grad()
def save_disk(model: Classifier, images: Images, info: DataInfo, folder: Path) -> Path:
    """Save the points and the decision regions of a head that takes two features."""
    with evaluating(model):
        arrays = _sample(model, images)
    with atomic_write(folder / DISK) as file:
        np.savez_compressed(file, classes=np.array(info.classes), **arrays)
    return folder / DISK


def _sample(model: Classifier, images: Images) -> dict:
    """Return test images as points, and the winning class on a polar grid over all the head can reach."""
    head = model.head
    c = 0.0 if head.curvature is None else float(head.curvature())
    order = shuffled_order(len(images), min(POINTS, len(images)), seed=0)
    batches = [(model.features(pixels), labels) for pixels, labels in images.batches(BATCH_SIZE, order)]
    features, labels = (torch.cat(parts) for parts in zip(*batches, strict=True))
    points = _to_plane(head.embedding(features), c)

    if c or head.clip_radius is not None:
        reach = float(_to_plane(head.embedding(features.new_tensor([[FAR, 0.0]])), c).norm())
    else:
        # The plane is drawn as a square, and the grid must reach its corners.
        reach = 1.5 * float(points.abs().max()) or 1.0
    radii = torch.linspace(0, reach, RINGS, dtype=torch.float64)
    angles = torch.linspace(0, 2 * math.pi, SPOKES, dtype=torch.float64)
    lengths = (PoincareBall(c).logmap0(radii[:, None])[:, 0] if c else radii) / head.tangent_scale
    grid = (lengths[:, None, None] * torch.stack([angles.cos(), angles.sin()], dim=1)).to(features)
    best = [head(rings.flatten(0, 1)).topk(min(2, head.num_classes)) for rings in grid.split(10)]
    logits, winners = (torch.cat(parts).cpu().view(RINGS, SPOKES, -1) for parts in zip(*best, strict=True))
    tree = {}
    if hasattr(head, "nodes"):
        tree = {
            "nodes": _to_plane(head.get_buffer("nodes"), c).numpy(),
            "leaves": head.get_buffer("leaves").cpu().numpy(),
        }
    return tree | {
        "points": points.float().numpy(),
        "labels": labels.cpu().numpy(),
        "c": c,
        "clipped": head.clip_radius is not None,
        "radii": radii.numpy(),
        "angles": angles.numpy(),
        "winners": winners[..., 0].int().numpy(),
        "margins": (logits[..., 0] - logits[..., -1]).float().numpy(),
    }


def _to_plane(tangents: Tensor, c: float) -> Tensor:
    """Map tangent vectors into the ball. A Euclidean head, whose c is 0, keeps its vectors."""
    tangents = tangents.cpu().double()
    return PoincareBall(c).expmap0(tangents) if c else tangents
