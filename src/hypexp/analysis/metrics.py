"""Which results a report shows, and what it calls them."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from hypexp import registry
from hypexp.analysis.sections import Section, distinct
from hypexp.config.ood import MEAN
from hypexp.evaluation.severity import CRM, tree_heading
from hypexp.report.papers import papers_scores
from hypexp.report.tables import Column
from hypexp.text import printable

OOD_METRICS = {"fpr95": "FPR95 ↓", "auroc": "AUROC ↑", "aupr": "AUPR ↑"}
CURVE_POINT = re.compile(r"attack/eps=(?P<label>.+?)/(?P<kind>robust|audit/worst)_top1")

# A heading, and the digits after the point.
KNOWN = {
    "test/top1": ("test top-1 %", 2),
    "test/balanced_top1": ("test balanced %", 2),
    "test/top5": ("test top-5 %", 2),
    "test/loss": ("test loss", 3),
    "test/ece": ("test ECE %", 2),
    "test/calibrated/ece": ("calibrated ECE %", 2),
    "test/calibrated/loss": ("calibrated loss", 3),
    "model/distortion": ("distortion", 3),
    "calibration/temperature": ("fitted temperature", None),
    "val/top1": ("validation top-1 %", 2),
    "val/balanced_top1": ("validation balanced %", 2),
    "val/loss": ("validation loss", 3),
    "epoch": ("kept epoch", 1),
    "train/top1": ("training top-1 %", 2),
    "train/loss": ("training loss", 3),
    "train/lr": ("learning rate", None),
    "train/seconds": ("seconds", 1),
    "model/parameters": ("parameters", 0),
    "geometry/backbone_grad_norm": ("backbone's gradient norm", None),
    "geometry/c": ("c", 3),
    "geometry/feature_norm": ("feature norm", 2),
    "geometry/embedding_norm": ("embedding norm", 3),
    "geometry/clipped_share": ("share clipped", 3),
    "geometry/boundary_share": ("share at the boundary", 3),
    "attack/clean_top1": ("clean top-1 %", 2),
    "attack/robust_top1": ("robust top-1 %", 2),
    "attack/audit/worst_top1": ("worst-case top-1 %", 2),
    "attack/zero_gradient_percent": ("zero gradient %", 1),
    "embed/map": ("mAP", 3),
    "embed/mean_rank": ("mean rank", 2),
    "embed/loss": ("loss", 3),
    "embed/seconds": ("seconds", 1),
}


def column(metric: str) -> Column:
    if point := CURVE_POINT.fullmatch(metric):
        kind = "top-1 %" if point["kind"] == "robust" else "worst case %"
        return Column(metric, f"{kind} at ε={point['label']}", True, 2)
    match metric.split("/"):
        case ["ood", name, score, kind] if kind in OOD_METRICS:
            return Column(metric, f"{OOD_METRICS[kind]}, {score}, {name}", True, 2)
    if metric not in KNOWN and (heading := tree_heading(metric)):
        return Column(
            metric, heading + ", after CRM" * metric.startswith(CRM), True, 2 if "%" in heading else 3
        )
    heading, digits = KNOWN.get(metric, (metric, None))
    return Column(metric, heading, True, digits)


def title(metric: str) -> str:
    return printable(column(metric).heading)


def in_percent(metric: str) -> bool:
    return "%" in title(metric) or (metric.startswith("ood/") and metric.rpartition("/")[2] in OOD_METRICS)


def present(section: Section, wanted: Iterable[str]) -> list[str]:
    return [metric for metric in wanted if any(group.values(metric) for group in section.groups)]


def curve_points(results: Mapping[str, Any], kind: str = "robust") -> dict[str, float]:
    """The eps of each accuracy that a list of eps gave, by the accuracy's key."""
    matches = (match for key in results if (match := CURVE_POINT.fullmatch(key)) and match["kind"] == kind)
    return {match[0]: results[f"attack/eps={match['label']}/eps"] for match in matches}


def robust_metrics(section: Section, kind: str = "robust") -> list[str]:
    points = {
        key: eps for group in section.groups for key, eps in curve_points(group.runs[0].results, kind).items()
    }
    above_zero = sorted((key for key in points if points[key] > 0), key=points.__getitem__)
    return present(section, [f"attack/{kind}_top1", *above_zero])


def ood_scores(section: Section) -> dict[str, str]:
    """The title of each score that the runs have results for, whether or not its plugin is loaded."""
    titles = registry.titles("score", section.parts)
    found = (re.fullmatch(rf"ood/{MEAN}/([^/]+)/auroc", key) for key in section.metrics())
    scores = [match[1] for match in found if match]
    return {score: printable(titles.get(score, score)) for score in [*titles, *scores] if score in scores}


def main_scores(section: Section) -> list[str]:
    """Those that the papers report, and the user's own. If the runs have neither, all."""
    scores, own = ood_scores(section), [part["name"] for part in section.parts if part["kind"] == "score"]
    return [score for score in scores if score in (*papers_scores(), *own)] or list(scores)


def balanced(section: Section, split: str) -> list[str]:
    """Balanced accuracy, if any run was trained or chosen for it."""
    asked = {*distinct(section.groups, "balance"), *distinct(section.groups, "objective")}
    return [f"{split}/balanced_top1"] * bool(asked - {"none", "val/top1"})


def headline_metrics(section: Section) -> list[str]:
    """What models are compared on."""
    ood = [f"ood/{MEAN}/{score}/auroc" for score in main_scores(section)]
    return present(
        section,
        [
            "test/top1",
            *balanced(section, "test"),
            "test/mistake_severity",
            "embed/map",
            *robust_metrics(section),
            *ood,
        ],
    )
