"""Which results get a verdict: what they are called in a sentence, which way is better, and by how much."""

import re
from typing import NamedTuple

from hypexp.analysis.metrics import balanced, headline_metrics, ood_scores, present
from hypexp.analysis.sections import Section
from hypexp.config.ood import MEAN
from hypexp.text import printable


class Criterion(NamedTuple):
    name: str
    direction: int  # 1 where higher is better, and −1 where lower is
    margin: float | None = None  # of equivalence; None means the `margin` setting, for a result in percent
    # A result that is free of the logits' scale. Where it shows no such win, neither does this one.
    control: str | None = None


LEVELS = 0.05  # the margin for a result in levels of the taxonomy
# By a pattern of result keys, whose groups the name may use.
CRITERIA = {
    r"test/top1": Criterion("accuracy", 1),
    r"test/balanced_top1": Criterion("balanced accuracy", 1),
    r"test/top5": Criterion("top-5 accuracy", 1),
    r"test/calibrated/ece": Criterion("calibration (ECE after temperature scaling)", -1),
    r"test/ece": Criterion("calibration (ECE as trained)", -1, control="test/calibrated/ece"),
    r"test/calibrated/loss": Criterion("log loss after temperature scaling", -1, 0.02),
    r"test/loss": Criterion("log loss as trained", -1, 0.02, "test/calibrated/loss"),
    r"test/mistake_severity": Criterion("mistake severity", -1, LEVELS),
    r"test/tree_distance/top(\d+)": Criterion(r"tree distance at \1", -1, LEVELS),
    r"test/crm/top1": Criterion("accuracy after CRM", 1),
    r"test/crm/mistake_severity": Criterion("mistake severity after CRM", -1, LEVELS),
    r"test/crm/tree_distance/top(\d+)": Criterion(r"tree distance at \1 after CRM", -1, LEVELS),
    r"attack/robust_top1": Criterion("robust accuracy", 1),
    r"attack/eps=(.+)/robust_top1": Criterion(r"robust accuracy at ε=\1", 1),
    rf"ood/{MEAN}/([^/]+)/auroc": Criterion(r"OOD detection (AUROC of \1)", 1),
    r"ood/([^/]+)/([^/]+)/auroc": Criterion(r"detecting \1 (AUROC of \2)", 1),
    r"ood/([^/]+)/([^/]+)/fpr95": Criterion(r"detecting \1 (FPR95 of \2)", -1),
    r"embed/map": Criterion("mAP", 1, 0.01),
}
# `knn` would credit a clipped model with the normalising that clipping does on the way.
FAIR_KNN = "knn_normalised"


def criterion(metric: str) -> Criterion | None:
    for pattern, found in CRITERIA.items():
        if match := re.fullmatch(pattern, metric):
            return found._replace(name=printable(match.expand(found.name)))
    return None


def compared_metrics(section: Section) -> list[str]:
    """The usual ones. Calibration needs a fitted temperature, or it would judge the logits' scale."""
    accuracy, *others = headline_metrics(section) or [""]
    calibration = ["test/calibrated/ece", "test/ece"] * bool(present(section, ["test/calibrated/ece"]))
    knn = [f"ood/{MEAN}/{FAIR_KNN}/auroc"] * (FAIR_KNN in ood_scores(section))
    plain_knn = f"ood/{MEAN}/knn/auroc"
    chosen = [accuracy, *balanced(section, "test"), *calibration, *others, *knn]
    return present(section, dict.fromkeys(each for each in chosen if each != plain_knn))
