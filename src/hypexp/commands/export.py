"""`hypexp export`."""

import json
from contextlib import ExitStack
from dataclasses import asdict

import torch
from torch import Tensor
from torch.nn import functional as F

from hypexp.checks import require
from hypexp.commands.saved import open_model, temperature_for_new_images
from hypexp.config.export import ExportConfig
from hypexp.console import log
from hypexp.data.images.pixels import ImageFormat
from hypexp.errors import DIVERGED
from hypexp.files import atomic_write
from hypexp.kernels.cuda import flags_for_export
from hypexp.models.export import to_onnx, to_pt2
from hypexp.runs.job import Job

TOLERANCE = 1e-4  # times the largest logit, where that is above 1


@torch.no_grad()
@flags_for_export()
def run(config: ExportConfig, job: Job) -> None:
    trained = open_model(config, job)
    model, image_format = trained.model.requires_grad_(False), trained.info.image_format
    metadata = {
        "classes": json.dumps(model.classes),
        "preprocessing": json.dumps(asdict(image_format)),
        "temperature": json.dumps(temperature_for_new_images(trained)),
    }
    pixels = _made_up_images(image_format)
    expected = model(pixels)
    require(bool(expected.isfinite().all()), f"The run's logits are not finite. {DIVERGED}")

    log(f"Converting to {config.format}.")
    convert = to_onnx if config.format == "onnx" else to_pt2
    exported = convert(model, pixels[:2].clone(), metadata)
    # Neither batch has the size that was traced.
    logits = torch.cat([exported.run(pixels[:1]), exported.run(pixels[1:])])
    error, allowed = float((logits - expected).abs().max()), TOLERANCE * max(1, expected.abs().max())
    require(
        error <= allowed,
        f"The exported logits are off by {error:.1e}, over {allowed:.1e}, so no file is kept.\n"
        "In eval mode, a model must draw no random numbers and treat each image alone.",
    )
    with ExitStack() as writes:  # No file appears before all are written.
        for name, content in exported.files.items():
            writes.enter_context(atomic_write(job.folder / name)).write(content)
    job.add_results({"export/logit_error": error})
    log(f"On {len(pixels)} made-up images, the file's logits are within {error:.1e} of the run's.")
    log(f"It takes pixels in [0, 1], of shape (batch, {', '.join(map(str, image_format.shape))}).")
    log(f"Model: {' and '.join(str(job.folder / name) for name in exported.files)}")


def _made_up_images(image_format: ImageFormat) -> Tensor:
    """Return noise from flat to fine-grained, so that the check needs none of the run's data."""
    channels, size = image_format.channels, image_format.size
    grids = (torch.rand(1, channels, cells, cells) for cells in (1, 2, 3, 4, 6, 8, 16, size))
    return torch.cat([F.interpolate(grid, size, mode="bilinear") for grid in grids])
