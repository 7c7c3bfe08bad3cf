"""`hypexp export`."""

import json
from dataclasses import asdict
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from torch import Tensor
from torch.nn import functional as F

from hypexp.commands.saved import open_model, temperature_for_new_images
from hypexp.console import say
from hypexp.data.pixels import ImageFormat
from hypexp.models.export import save_onnx, save_pt2
from hypexp.ood.scoring import DIVERGED
from hypexp.runs.job import Job
from hypexp.settings.checks import require
from hypexp.settings.export import ExportConfig

TOLERANCE = 1e-4  # times the largest logit, where that is above 1


@torch.no_grad()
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

    say(f"Converting to {config.format}. A fully hyperbolic network takes a minute or two.")
    save, name = save_onnx if config.format == "onnx" else save_pt2, f"model.{config.format}"
    with TemporaryDirectory(prefix=".unchecked-", dir=job.folder) as unchecked:
        exported = save(model, pixels[:2].clone(), metadata, Path(unchecked, name))
        # Neither batch has the size that was traced.
        logits = torch.cat([exported(pixels[:1]), exported(pixels[1:])])
        error, allowed = float((logits - expected).abs().max()), TOLERANCE * max(1, expected.abs().max())
        require(
            error <= allowed,
            f"The exported logits are off by {error:.1e}, over {allowed:.1e}, so no file is kept.\n"
            "In eval mode, a model must draw no random numbers and treat each image alone.",
        )
        written = [file.replace(job.folder / file.name) for file in sorted(Path(unchecked).iterdir())]
    job.add_results({"export/logit_error": error})
    say(f"On {len(pixels)} made-up images, the file's logits are within {error:.1e} of the run's.")
    say(f"It takes pixels in [0, 1], of shape (batch, {', '.join(map(str, image_format.shape))}).")
    say(f"Model: {' and '.join(map(str, written))}")


def _made_up_images(image_format: ImageFormat) -> Tensor:
    """Noise from flat to fine-grained, so that the check needs none of the run's data."""
    channels, size = image_format.channels, image_format.size
    grids = (torch.rand(1, channels, cells, cells) for cells in (1, 2, 3, 4, 6, 8, 16, size))
    return torch.cat([F.interpolate(grid, size, mode="bilinear") for grid in grids])
