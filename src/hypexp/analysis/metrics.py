"""The table of metrics: what each result is called, which way is better, and how much of it matters."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from hypexp.config.ood import MEAN
from hypexp.registry.table import Recorded
from hypexp.text import printable


class Metric(NamedTuple):
    heading: str  # over a table's column, or on an axis
    digits: int | None = None  # after the point; None means three significant digits
    percent: bool = False
    name: str = ""  # in a sentence, where the heading will not do
    direction: int = 0  # HIGHER or LOWER is better; with 0, it gets no verdict
    # The largest difference that counts as equivalence. None means the `margin` setting, which is in points.
    margin: float | None = None
    # The same result after temperature scaling. A win counts only if that one shows it too.
    control: str | None = None


HIGHER, LOWER = 1, -1
LOSS_MARGIN = 0.02
LEVELS_MARGIN = 0.05  # for results that count levels of the taxonomy
OOD_METRICS = {"fpr95": "FPR95 ↓", "auroc": "AUROC ↑", "aupr": "AUPR ↑"}
CURVE_POINT = re.compile(r"attack/eps=(?P<label>.+?)/(?P<kind>robust|audit/worst)_top1")


def _percent(heading: str, name: str = "", direction: int = 0, control: str | None = None) -> Metric:
    return Metric(heading, 2, True, name, direction, control=control)


def _levels(heading: str) -> Metric:
    return Metric(heading, 3, direction=LOWER, margin=LEVELS_MARGIN)


def _loss(heading: str, name: str, control: str | None = None) -> Metric:
    return Metric(heading, 3, name=name, direction=LOWER, margin=LOSS_MARGIN, control=control)


# By a pattern of result keys. The first that matches applies, and the texts may use its groups.
METRICS = {
    "test/top1": _percent("test top-1 %", "accuracy", HIGHER),
    "test/balanced_top1": _percent("test balanced %", "balanced accuracy", HIGHER),
    "test/top5": _percent("test top-5 %", "top-5 accuracy", HIGHER),
    "test/loss": _loss("test loss", "log loss as trained", "test/calibrated/loss"),
    "test/ece": _percent("test ECE %", "calibration error as trained", LOWER, "test/calibrated/ece"),
    "test/calibrated/loss": _loss("calibrated loss", "log loss after temperature scaling"),
    "test/calibrated/ece": _percent("calibrated ECE %", "calibration error after temperature scaling", LOWER),
    "calibration/temperature": Metric("fitted temperature"),
    "val/top1": _percent("validation top-1 %", "validation accuracy"),
    "val/balanced_top1": _percent("validation balanced %", "balanced validation accuracy"),
    "val/loss": Metric("validation loss", 3),
    "val/calibrated/loss": Metric("calibrated validation loss", 3),
    "val/mistake_severity": Metric("validation severity", 3),
    "epoch": Metric("kept epoch", 1),
    "train/top1": _percent("training top-1 %", "training accuracy"),
    "train/loss": Metric("training loss", 3),
    "train/lr": Metric("learning rate"),
    "train/seconds": Metric("seconds", 1),
    "model/parameters": Metric("parameters", 0),
    "model/distortion": Metric("distortion", 3),
    "geometry/backbone_grad_norm": Metric("backbone's gradient norm"),
    "geometry/c": Metric("c", 3),
    "geometry/feature_norm": Metric("feature norm", 2),
    "geometry/embedding_norm": Metric("embedding norm", 3),
    "geometry/clipped_share": Metric("share clipped", 3),
    "geometry/boundary_share": Metric("share at the boundary", 3),
    "geometry/theta_q10": Metric("θ, 10th percentile", 2),
    "geometry/theta_median": Metric("θ, median", 2),
    "geometry/theta_q90": Metric("θ, 90th percentile", 2),
    "geometry/at_clip_percent": Metric("at the clip %", 1, percent=True),
    "geometry/own_length_top1": _percent("top-1 %"),
    "geometry/one_length_top1": _percent("top-1 % at one length"),
    "geometry/delta_rel": Metric("relative δ", 3),
    "geometry/delta_rel_gaussian": Metric("a Gaussian's δ", 3),
    "test/mistake_severity": _levels("mistake severity"),
    r"test/tree_distance/top(\d+)": _levels(r"tree distance at \1"),
    r"test/level(\d+)/top1": _percent(r"top-1 % at level \1"),
    "test/crm/top1": _percent("top-1 %, after CRM", "accuracy after CRM", HIGHER),
    "test/crm/mistake_severity": _levels("mistake severity after CRM"),
    r"test/crm/tree_distance/top(\d+)": _levels(r"tree distance at \1 after CRM"),
    r"test/crm/level(\d+)/top1": _percent(r"top-1 % at level \1, after CRM"),
    "attack/clean_top1": _percent("clean top-1 %"),
    "attack/robust_top1": _percent("robust top-1 %", "robust accuracy", HIGHER),
    "attack/audit/worst_top1": _percent("worst-case top-1 %"),
    "attack/eps=(.+)/robust_top1": _percent(r"top-1 % at ε=\1", r"robust accuracy at ε=\1", HIGHER),
    "attack/eps=(.+)/audit/worst_top1": _percent(r"worst case % at ε=\1"),
    "attack/zero_gradient_percent": Metric("zero gradient %", 1, percent=True),
    f"ood/{MEAN}/([^/]+)/auroc": _percent(rf"AUROC ↑, \1, {MEAN}", r"OOD detection (AUROC of \1)", HIGHER),
    "ood/([^/]+)/([^/]+)/auroc": _percent(r"AUROC ↑, \2, \1", r"detecting \1 (AUROC of \2)", HIGHER),
    f"ood/{MEAN}/([^/]+)/fpr95": _percent(rf"FPR95 ↓, \1, {MEAN}", r"OOD detection (FPR95 of \1)", LOWER),
    "ood/([^/]+)/([^/]+)/fpr95": _percent(r"FPR95 ↓, \2, \1", r"detecting \1 (FPR95 of \2)", LOWER),
    "ood/([^/]+)/([^/]+)/aupr": _percent(r"AUPR ↑, \2, \1"),
    r"fewshot/(\d+)way_(\d+)shot/top1": _percent(r"\1-way \2-shot %", r"\1-way \2-shot accuracy", HIGHER),
    r"val/fewshot/(\d+)way_(\d+)shot/top1": _percent(
        r"validation \1-way \2-shot %", r"\1-way \2-shot accuracy on the validation classes"
    ),
    r"retrieval/recall@(\d+)": _percent(r"Recall@\1 %", r"Recall@\1", HIGHER),
    r"val/retrieval/recall@(\d+)": _percent(
        r"validation Recall@\1 %", r"Recall@\1 on the validation classes"
    ),
    "retrieval/map@r": _percent("MAP@R %", "MAP@R", HIGHER),
    "val/retrieval/map@r": _percent("validation MAP@R %", "MAP@R on the validation classes"),
    "embed/map": Metric("mAP", 3, direction=HIGHER, margin=0.01),
    "embed/mean_rank": Metric("mean rank", 2),
    "embed/loss": Metric("loss", 3),
    "embed/seconds": Metric("seconds", 1),
}


def get_metric(key: str, recorded: Recorded = ()) -> Metric:
    """Describe the result with this key. `recorded` is what runs saved about their plugins' components."""
    if own := users_metrics(recorded).get(key):
        return own
    for pattern, metric in METRICS.items():
        if match := re.fullmatch(pattern, key):
            heading = printable(match.expand(metric.heading))
            return metric._replace(heading=heading, name=printable(match.expand(metric.name)) or heading)
    return Metric(printable(key), name=printable(key))


def users_metrics(recorded: Recorded) -> dict[str, Metric]:
    """Return the metrics that users registered, by their result keys."""
    metrics = {}
    for component in recorded:
        if component["kind"] == "metric":
            title = printable(component["title"])
            direction = HIGHER if component["higher_is_better"] else LOWER
            # Its units are unknown, so without a margin of its own no difference is small enough to ignore.
            margin = component["margin"] or 0.0
            metrics[f"test/{component['name']}"] = Metric(
                title, name=title, direction=direction, margin=margin
            )
    return metrics


def curve_points(results: Mapping[str, Any], kind: str = "robust") -> dict[str, float]:
    """Return the eps of each accuracy that a list of eps gave, by the accuracy's key."""
    points = {}
    for key in results:
        match = CURVE_POINT.fullmatch(key)
        if match and match["kind"] == kind:
            points[key] = results[f"attack/eps={match['label']}/eps"]
    return points
