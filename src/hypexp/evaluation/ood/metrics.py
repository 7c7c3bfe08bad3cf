"""Detection metrics in percent, from scores that are higher for in-distribution images.

They are scikit-learn's. Its import and its checks of each draw would take longer than scoring a small set.
"""

import numpy as np

# The papers' protocol sets all the test images against a fifth as many OOD ones.
TEST_IMAGES_PER_OOD_IMAGE = 5


def draw_size(test_count: int) -> int:
    return max(1, test_count // TEST_IMAGES_PER_OOD_IMAGE)


def roc(positive: np.ndarray, negative: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the false and true positive rates at every threshold."""
    thresholds = np.unique(np.concatenate([positive, negative]))[::-1]

    def passing(scores: np.ndarray) -> np.ndarray:
        counts = len(scores) - np.searchsorted(np.sort(scores), thresholds)
        return np.append(0, counts) / len(scores)

    return passing(negative), passing(positive)


def protocol_metrics(in_distribution: np.ndarray, ood: np.ndarray) -> dict[str, float]:
    """Return FPR95, AUROC and AUPR, with the test images as the positive class.

    AUPR depends on the ratio of the classes, so a set too small for a whole draw is weighted up to one.
    """
    false_rate, true_rate = roc(in_distribution, ood)
    ood_per_test_image = draw_size(len(in_distribution)) / len(in_distribution)
    return {
        "fpr95": _fpr95(false_rate, true_rate),
        "auroc": 100 * float(np.diff(false_rate) @ (true_rate[1:] + true_rate[:-1]) / 2),
        "aupr": _average_precision(false_rate, true_rate, ood_per_test_image),
    }


def ood_positive_metrics(in_distribution: np.ndarray, ood: np.ndarray) -> dict[str, float]:
    """Return FPR95 and AUPR with the OOD images as the positive class, as in OpenOOD."""
    false_rate, true_rate = roc(-ood, -in_distribution)
    return {
        "fpr95_ood_positive": _fpr95(false_rate, true_rate),
        "aupr_ood_positive": _average_precision(false_rate, true_rate, len(in_distribution) / len(ood)),
    }


def _average_precision(false_rate: np.ndarray, true_rate: np.ndarray, negatives_per_positive: float) -> float:
    precision = true_rate[1:] / (true_rate[1:] + negatives_per_positive * false_rate[1:])
    return 100 * float(np.diff(true_rate) @ precision)


def _fpr95(false_rate: np.ndarray, true_rate: np.ndarray) -> float:
    """Return the false positive rate where 95% of the positives pass. Negatives that tie there pass too."""
    return 100 * float(false_rate[np.searchsorted(true_rate, 0.95)])
