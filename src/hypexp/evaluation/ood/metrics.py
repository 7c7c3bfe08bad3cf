"""Detection metrics in percent, from scores that are higher for in-distribution images."""

import numpy as np
from sklearn.metrics import auc, average_precision_score, roc_curve

# The papers' protocol sets all the test images against a fifth as many OOD ones.
TEST_IMAGES_PER_OOD_IMAGE = 5


def draw_size(test_count: int) -> int:
    return max(1, test_count // TEST_IMAGES_PER_OOD_IMAGE)


def roc(positive: np.ndarray, negative: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the false and true positive rates at every threshold."""
    false_rate, true_rate, _ = roc_curve(*_labelled(positive, negative), drop_intermediate=False)
    return false_rate, true_rate


def protocol_metrics(in_distribution: np.ndarray, ood: np.ndarray) -> dict[str, float]:
    """Return FPR95, AUROC and AUPR, with the test images as the positive class.

    AUPR depends on the ratio of the classes, so a set too small for a whole draw is weighted up to one.
    """
    false_rate, true_rate = roc(in_distribution, ood)
    labels, scores = _labelled(in_distribution, ood)
    weights = np.where(labels, 1, draw_size(len(in_distribution)) / len(ood))
    return {
        "fpr95": _fpr95(false_rate, true_rate),
        "auroc": 100 * float(auc(false_rate, true_rate)),
        "aupr": 100 * float(average_precision_score(labels, scores, sample_weight=weights)),
    }


def ood_positive_metrics(in_distribution: np.ndarray, ood: np.ndarray) -> dict[str, float]:
    """Return FPR95 and AUPR with the OOD images as the positive class, as in OpenOOD."""
    return {
        "fpr95_ood_positive": _fpr95(*roc(-ood, -in_distribution)),
        "aupr_ood_positive": 100 * float(average_precision_score(*_labelled(-ood, -in_distribution))),
    }


def _labelled(positive: np.ndarray, negative: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    scores = np.concatenate([positive, negative])
    return np.arange(len(scores)) < len(positive), scores


def _fpr95(false_rate: np.ndarray, true_rate: np.ndarray) -> float:
    """Return the false positive rate where 95% of the positives pass. Negatives that tie there pass too."""
    return 100 * float(false_rate[np.searchsorted(true_rate, 0.95)])
