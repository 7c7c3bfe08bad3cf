"""One pass over a set, which keeps a few numbers for each image."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from hypexp import distributed, registry
from hypexp.checks import require
from hypexp.console import progress_bar
from hypexp.data.interface import Images, shuffled_order
from hypexp.errors import DIVERGED
from hypexp.evaluation.calibration import expected_calibration_error, fit_temperature, row_blocks
from hypexp.evaluation.curvature import FeatureSample
from hypexp.evaluation.metrics import metric_columns, metric_results
from hypexp.evaluation.mistakes import MistakeHeights
from hypexp.evaluation.severity import severity
from hypexp.models.classifier import Classifier
from hypexp.models.modes import device_of, use_statistics
from hypexp.models.tested import ModelUnderTest
from hypexp.trees.taxonomy import Taxonomy

# (images,) each, in the set's own order. A user's metric may give one number instead.
Columns = dict[str, np.ndarray]
TEMPERATURE, BOUND = "calibration/temperature", "calibration/bound"
GIVEN = "given"  # the bound of a temperature that was not fitted


class PredictedBatch(NamedTuple):
    indices: Tensor  # of the images that count, which come first
    pixels: Tensor
    labels: Tensor  # of the images that count


def evaluation_batches(
    images: Images, batch_size: int, statistics: str, seed: int, shared: bool = False
) -> Iterator[PredictedBatch]:
    """Yield batches in which each image counts once; if `shared`, on only one of the ranks."""
    count = len(images)
    batch_size = min(batch_size, count)
    order = torch.arange(count)
    if statistics == "batch":
        # Sets are often sorted by class, which batch statistics would give away. Uncounted images fill the
        # last batch. Attacks make the same batches, so their clean accuracy is this one.
        order = shuffled_order(count, count, seed, batch_size)
    places = torch.arange(len(order))
    if shared:
        places = places[places // batch_size % distributed.world_size() == distributed.rank()]
    with progress_bar() as bar:
        task = bar.add_task("Evaluating", total=len(places))
        for number, (pixels, labels) in enumerate(images.batches(batch_size, order[places])):
            start = int(places[number * batch_size])
            indices = order[start : min(start + batch_size, count)]
            yield PredictedBatch(indices, pixels, labels[: len(indices)])
            bar.advance(task, len(labels))


def judge(logits: Tensor, labels: Tensor) -> dict[str, Tensor]:
    """Return whether each image's label is the first guess, or among the first five, and its loss."""
    correct = logits.argmax(1) == labels
    among_five = (logits.topk(min(5, logits.shape[1])).indices == labels[:, None]).any(1) | correct
    loss = F.cross_entropy(logits.double(), labels, reduction="none")
    return {"correct": correct, "top5": among_five, "loss": loss}


def balanced_accuracy(correct: np.ndarray, images: np.ndarray) -> float:
    """Return the mean accuracy, in percent, of the classes that have images, from each one's counts."""
    return 100 * float(np.mean(correct[images > 0] / images[images > 0]))


def predict(
    tested: ModelUnderTest,
    temperature: float | None = None,
    taxonomy: Taxonomy | None = None,
    sample: FeatureSample | None = None,
) -> Columns:
    """Return the test images' columns of the run's table, and fill the `sample` on the way."""
    mistakes = MistakeHeights(taxonomy, device_of(tested.model)) if taxonomy else None

    def columns(logits: Tensor, labels: Tensor) -> dict[str, Tensor]:
        judged = {"label_index": labels, "prediction_index": logits.argmax(1), **judge(logits, labels)}
        judged["confidence"] = _confidence(logits)
        if registry.components("metric"):
            judged["logits"] = logits.float()
        if temperature is not None:
            judged |= _calibrated(logits, labels, temperature)
        return judged if mistakes is None else judged | mistakes.columns(logits, labels)

    found = _collect(
        columns, tested.model, tested.test, tested.batch_size, tested.statistics, tested.seed, sample
    )
    if "logits" in found:
        found |= metric_columns(found.pop("logits"), found["label_index"])
    return found


def summarise(columns: Columns) -> dict[str, float]:
    """Return the test images' accuracies, loss and calibration error, as the keys of results.json."""
    results = {
        "test/top1": 100 * int(columns["correct"].sum()) / len(columns["correct"]),
        "test/balanced_top1": balanced_accuracy(
            np.bincount(columns["label_index"], columns["correct"]), np.bincount(columns["label_index"])
        ),
        "test/top5": 100 * int(columns["top5"].sum()) / len(columns["top5"]),
        "test/loss": float(columns["loss"].mean()),
        "test/ece": expected_calibration_error(columns["confidence"], columns["correct"]),
        **metric_results(columns),
    }
    return results | (_calibrated_results("test", columns) if "calibrated_loss" in columns else {})


def calibrate(
    model: nn.Module,
    validation: Images,
    batch_size: int,
    statistics: str,
    seed: int,
    taxonomy: Taxonomy | None = None,
) -> dict[str, Any]:
    """Fit the temperature, and return it with the validation images' keys of results.json."""
    found = _collect(
        lambda logits, labels: {"logits": logits.float(), "labels": labels},
        model,
        validation,
        batch_size,
        statistics,
        seed,
    )
    temperature = fit_temperature(found["logits"], found["labels"])
    logits, labels = torch.from_numpy(found["logits"]), torch.from_numpy(found["labels"])
    blocks = [
        _calibrated(logits[rows], labels[rows], temperature.value) | {"confidence": _confidence(logits[rows])}
        for rows in row_blocks(*logits.shape)
    ]
    columns = {name: torch.cat([block[name] for block in blocks]) for name in blocks[0]}
    columns["correct"] = logits.argmax(1) == labels
    results = {
        TEMPERATURE: temperature.value,
        BOUND: temperature.bound,
        "val/ece": expected_calibration_error(columns["confidence"], columns["correct"]),
        **_calibrated_results("val", columns),
    }
    if taxonomy:
        heights = MistakeHeights(taxonomy, labels.device).between(labels, logits.argmax(1, keepdim=True))
        results["val/mistake_severity"] = severity(heights.numpy())
    return results


def _confidence(logits: Tensor) -> Tensor:
    return logits.double().softmax(1).amax(1)


def _calibrated(logits: Tensor, labels: Tensor, temperature: float) -> dict[str, Tensor]:
    scaled = logits.double() / temperature
    return {
        "calibrated_confidence": _confidence(scaled),
        "calibrated_loss": F.cross_entropy(scaled, labels, reduction="none"),
    }


def _calibrated_results(split: str, columns: Mapping[str, Any]) -> dict[str, float]:
    error = expected_calibration_error(columns["calibrated_confidence"], columns["correct"])
    loss = float(columns["calibrated_loss"].mean())
    return {f"{split}/calibrated/ece": error, f"{split}/calibrated/loss": loss}


@torch.no_grad()
def _collect(
    columns: Callable[[Tensor, Tensor], dict[str, Tensor]],
    model: nn.Module,
    images: Images,
    batch_size: int,
    statistics: str,
    seed: int,
    sample: FeatureSample | None = None,
) -> Columns:
    """Gather `columns` of each batch's logits and labels and, for hypexp's own models, the norms."""
    batches, order = [], []
    finite = torch.ones((), dtype=torch.bool, device=device_of(model))
    with use_statistics(model.eval(), statistics):
        for indices, pixels, labels in evaluation_batches(images, batch_size, statistics, seed):
            norms = {}
            if isinstance(model, Classifier):
                features = model.features(pixels)
                logits, features = model.classify(features), features[: len(indices)]
                norms["embedding_norm"] = model.head.embedding(features).double().norm(dim=1)
                norms["feature_norm"] = features.double().norm(dim=1)
                if sample:
                    sample.add(indices, features, labels)
            else:
                logits = model(pixels)
            finite &= logits.isfinite().all()
            batches.append(columns(logits[: len(indices)], labels) | norms)
            order.append(indices)
    require(bool(finite), f"The model's logits are not finite on some images. {DIVERGED}")
    back = torch.cat(order).argsort()
    return {name: torch.cat([each[name] for each in batches]).cpu()[back].numpy() for name in batches[0]}
