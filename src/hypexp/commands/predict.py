"""`hypexp predict`."""

import os
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from hypexp import registry
from hypexp.checks import require
from hypexp.commands.saved import open_model, temperature_for_new_images
from hypexp.config.ood import OodSettings
from hypexp.config.plain import from_plain
from hypexp.config.predict import PredictConfig
from hypexp.console import log, print_table, progress_bar
from hypexp.data.datasets.synthetic import gaussian, uniform
from hypexp.data.images.augment import to_pixels
from hypexp.data.images.decoding import Decoder, batches_of, decode_batches
from hypexp.data.images.pixels import ImageFormat
from hypexp.data.readers.file_source import FileSource
from hypexp.data.readers.listing import first_few
from hypexp.data.readers.unlabelled import find_images
from hypexp.errors import DIVERGED, UserError
from hypexp.evaluation.ood.bank import Bank, outputs_of
from hypexp.evaluation.ood.scoring import Outputs, Scorer
from hypexp.evaluation.ranking import top_classes
from hypexp.models import gradcam
from hypexp.models.classifier import Classifier
from hypexp.models.trained import TrainedRun
from hypexp.models.verify import MAX_IMAGES, Pass, verify_where_untested
from hypexp.runs import prediction_files as files
from hypexp.runs.image_table import text_cells
from hypexp.runs.job import Job

SHOWN_CLASSES = 10
# Of each kind. Noise images score much alike, and a large backbone takes long for each.
NOISE_IMAGES = 3
SMALLEST_PICTURE = 224  # pixels a side, of a Grad-CAM map


class ReadImages(NamedTuple):
    """The images that could be read."""

    indices: np.ndarray
    images: Tensor  # uint8, (batch, channels, size, size), on the host


def run(config: PredictConfig, job: Job) -> None:
    trained, source = open_model(config, job), find_images(config)
    model = trained.model.requires_grad_(False).to(job.device)
    batch_size = config.batch_size or trained.config.evaluation_batch_size(ranks=1)
    unreadable: dict[int, str] = {}
    batches = _readable(source, model.image_format, batch_size, config.dataset.workers, unreadable)
    if (first := next(batches, None)) is None:
        raise UserError(f"No image could be read. {next(iter(unreadable.values()))}")
    labeller = _Labeller(trained, config, first, job.folder)

    name_type = f"U{source.names.itemsize}"
    with (
        files.growing_table(job.folder / files.PREDICTIONS) as add_rows,
        files.growing_arrays(job.folder / files.EMBEDDINGS, c=labeller.c) as add_arrays,
    ):
        for batch in chain([first], batches):
            names = [os.fsdecode(name) for name in source.names[batch.indices]]
            columns, embeddings = labeller.label(batch, names)
            add_rows(columns)
            add_arrays(files=np.array(names, name_type), embeddings=embeddings)

    job.add_results({"predict/count": int(labeller.counts.sum()), "predict/unreadable": len(unreadable)})
    labeller.show_counts()
    if unreadable:
        _list_unreadable(source, unreadable, job.folder / files.UNREADABLE)
    log(f"Predictions: {job.folder / files.PREDICTIONS}")
    log(f"Embeddings: {job.folder / files.EMBEDDINGS}")
    if labeller.feature_map:
        layer, _, side = labeller.feature_map
        log(f"Grad-CAM, from the {side} × {side} cells of {layer}: {job.folder / files.GRADCAM}")


def _readable(
    source: FileSource,
    image_format: ImageFormat,
    batch_size: int,
    workers: int | None,
    unreadable: dict[int, str],
) -> Iterator[ReadImages]:
    """Yield batches of the images that can be read. The others go into `unreadable` with their causes."""
    count = len(source.labels)
    batches = batches_of(count, batch_size)
    with progress_bar() as bar:
        task = bar.add_task("Predicting", total=count)
        decoded = decode_batches(Decoder(source, image_format), batches, workers)
        for indices, (images, failures) in zip(batches, decoded, strict=True):
            unreadable |= failures
            if (read := ~np.isin(indices, [*failures])).any():
                yield ReadImages(indices[read], images[torch.from_numpy(read)])
            bar.advance(task, len(indices))


def _scorer(model: Classifier, config: PredictConfig, bank: Bank | None) -> Scorer:
    """Set up the score that the user named, or else those that suit this model."""
    train = outputs_of(model, bank) if bank else None

    def scorer_of(*names: str) -> Scorer:
        scoring = {"name": "default", "scores": list(names), "centre_logits": config.centre_logits}
        scorer = Scorer(model, from_plain(OodSettings, scoring), NOISE_IMAGES)
        scorer.fit_on(train)
        return scorer

    if config.score:
        score = registry.get("score", config.score)
        require(
            model.head.curvature is not None or not score.traits["hyperbolic"],
            f"score={score.name} needs a hyperbolic head. Leave score out.",
        )
        require(
            train is not None or not score.takes("train"),
            f"score={score.name} needs the features of training images, and this run has kept none. "
            "Add score=energy",
        )
        return scorer_of(score.name)
    if train is None:
        return scorer_of("energy")
    if _prefers_noise(scorer_of("energy"), model, train):
        log("This model's energy score is higher for noise than for its training images, so it is left out.")
        return scorer_of("knn_normalised")
    return scorer_of("energy", "knn_normalised")


@torch.no_grad()
def _prefers_noise(scorer: Scorer, model: Classifier, train: Outputs) -> bool:
    """Tell whether the scorer's one score ranks either kind of noise above most training images."""
    (familiar,) = scorer.score_outputs(train.logits.double(), train.embedding.double()).values()
    image_format = model.image_format
    for noise in (uniform, gaussian):
        source = noise(image_format.size, image_format.channels, 0)
        pixels = torch.stack([model.preprocess(source.picture(index)) for index in range(NOISE_IMAGES)])
        (scores,) = scorer.score_batch(pixels).values()
        if scores.median() >= familiar.median():
            return True
    return False


class _Labeller:
    def __init__(self, trained: TrainedRun, config: PredictConfig, first: ReadImages, folder: Path) -> None:
        model = trained.model
        self.model, self.temperature, self.folder = model, temperature_for_new_images(trained), folder
        self.top, self.classes = min(config.top, len(model.classes)), text_cells(model.classes)
        self.counts = np.zeros(len(model.classes), int)
        self.c = float(model.head.curvature()) if model.head.curvature else 0.0
        self.scorer = _scorer(model, config, trained.progress.get("bank"))
        pixels = to_pixels(first.images[:MAX_IMAGES].to(model.mean.device))
        passes = [Pass("evaluation"), Pass("attack")] if config.gradcam else [Pass("evaluation")]
        verify_where_untested(model, lambda most: pixels[:most], passes)
        self.feature_map = gradcam.last_feature_map(model, pixels) if config.gradcam else None

    @torch.no_grad()
    def label(self, batch: ReadImages, names: list[str]) -> tuple[dict[str, Any], np.ndarray]:
        """Return the batch's columns of predictions.csv, and its embeddings."""
        pixels = to_pixels(batch.images.to(self.model.mean.device))
        features = self.model.features(pixels)
        logits, embeddings = self.model.classify(features).double(), self.model.head.embedding(features)
        require(bool(logits.isfinite().all()), f"The run's logits are not finite. {DIVERGED}")
        ranked = top_classes(logits, self.top)
        probabilities = (logits / self.temperature).softmax(1).gather(1, ranked).cpu().numpy()
        best = ranked.cpu().numpy()
        self.counts += np.bincount(best[:, 0], minlength=len(self.counts))

        columns = {"file": text_cells(names)}
        for place in range(self.top):
            suffix = f"_{place + 1}" if place else ""
            columns[f"class{suffix}"] = self.classes[best[:, place]]
            columns[f"probability{suffix}"] = probabilities[:, place]
        for name, values in self.scorer.score_outputs(logits, embeddings.double()).items():
            columns[f"ood/{name}"] = values.cpu().numpy()
        if self.feature_map:
            relevance = gradcam.relevance(self.model, self.feature_map, pixels, ranked[:, 0])
            heat = gradcam.heat_maps(relevance.cpu(), max(SMALLEST_PICTURE, pixels.shape[-1])).numpy()
            drawn = zip(batch.indices, names, batch.images.numpy(), heat, strict=True)
            columns["gradcam"] = np.array([files.save_gradcam(self.folder, *each) for each in drawn])
        return columns, embeddings.float().cpu().numpy()

    def show_counts(self) -> None:
        commonest = np.argsort(-self.counts, kind="stable")[
            : min(SHOWN_CLASSES, np.count_nonzero(self.counts))
        ]
        rows = [[self.model.classes[label], f"{self.counts[label]:,}"] for label in commonest]
        if rest := self.counts.sum() - self.counts[commonest].sum():
            rows.append(["(the others)", f"{rest:,}"])
        print_table("", ["predicted class", "images"], rows)


def _list_unreadable(source: FileSource, causes: dict[int, str], path: Path) -> None:
    names = [os.fsdecode(name) for name in source.names[[*causes]]]
    with files.growing_table(path) as add_rows:
        add_rows({"file": text_cells(names), "cause": text_cells([*causes.values()])})
    log(f"{len(names):,} of {len(source.labels):,} images could not be read: {first_few(names)}")
    log(f"The causes: {path}")
