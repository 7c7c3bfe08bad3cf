"""Which of a section's results are compared and shown when the user names none."""

import re

from hypexp import registry
from hypexp.analysis.metrics import curve_points, users_metrics
from hypexp.analysis.sections import Section, distinct
from hypexp.config.ood import MEAN
from hypexp.config.unseen import evaluation_of
from hypexp.text import printable

STANDARD_SCORES = ("msp", "energy")
# `knn` would credit a clipped model with the normalising that clipping does on the way.
FAIR_KNN = "knn_normalised"


def headline_metrics(section: Section) -> list[str]:
    """Return the results that sum a model up, the most important first."""
    return section.present(
        [
            *accuracies(section, "test"),
            *(key for key in unseen_metrics(section) if not re.search("recall@[^1]", key)),
            "test/mistake_severity",
            "embed/map",
            *robust_metrics(section),
            *map(_mean_auroc, main_scores(section)),
            *users_metrics(section.components),
        ]
    )


def compared_metrics(section: Section) -> list[str]:
    """Return the results that get a verdict: the headline ones, calibration, and the fair kNN score."""
    chosen = accuracies(section, "test")
    # Without a fitted temperature, a verdict on calibration would only judge the logits' scale.
    if section.present(["test/calibrated/ece"]):
        chosen += ["test/calibrated/ece", "test/ece"]
    chosen += [key for key in headline_metrics(section) if key != _mean_auroc("knn")]
    chosen.append(_mean_auroc(FAIR_KNN))
    return section.present(dict.fromkeys(chosen))


def accuracies(section: Section, split: str) -> list[str]:
    """Return the key of top-1 accuracy, and of balanced accuracy if any run was trained or chosen for it."""
    asked = {*distinct(section.groups, "balance"), *distinct(section.groups, "objective")}
    if asked <= {"none", "val/top1"}:
        return [f"{split}/top1"]
    return [f"{split}/top1", f"{split}/balanced_top1"]


def unseen_metrics(section: Section) -> list[str]:
    """Return the keys of the test results of few-shot learning and retrieval."""
    return [key for key in section.metrics() if evaluation_of(key) and section.metric(key).direction]


def robust_metrics(section: Section, kind: str = "robust") -> list[str]:
    """Return the keys of the accuracies under attack, from the smallest eps to the largest."""
    points: dict[str, float] = {}
    for group in section.groups:
        points |= curve_points(group.runs[0].results, kind)
    above_zero = sorted((key for key in points if points[key] > 0), key=points.__getitem__)
    return section.present([f"attack/{kind}_top1", *above_zero])


def ood_scores(section: Section) -> dict[str, str]:
    """Return the title of each OOD score that the runs measured, whether or not its plugin is loaded."""
    titles = registry.titles("score", section.components)
    matches = (re.fullmatch(_mean_auroc("([^/]+)"), key) for key in section.metrics())
    scores = [match[1] for match in matches if match]
    return {score: printable(titles.get(score, score)) for score in [*titles, *scores] if score in scores}


def main_scores(section: Section) -> list[str]:
    """Return the standard OOD scores and the user's own. If the runs have neither, return all."""
    scores = ood_scores(section)
    own = [component["name"] for component in section.components if component["kind"] == "score"]
    return [score for score in scores if score in (*STANDARD_SCORES, *own)] or list(scores)


def _mean_auroc(score: str) -> str:
    return f"ood/{MEAN}/{score}/auroc"
