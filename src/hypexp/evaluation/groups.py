"""The uncertainty of a mean over test images that come in groups, such as the frames of one patient.

The images of a group tend to be right or wrong together, so only the groups are independent of each other.
"""

import numpy as np


def group_numbers(groups: np.ndarray) -> np.ndarray:
    """Number the groups from 0, and return each image's number."""
    return np.unique(groups, return_inverse=True)[1]


def effective_count(numbers: np.ndarray, weights: np.ndarray) -> float:
    """Return how many equal groups would give as steady a mean as these do (Kish's effective size)."""
    totals = np.bincount(numbers, weights)
    return float(totals.sum() ** 2 / np.square(totals).sum())


def group_influence(influence: np.ndarray, numbers: np.ndarray, strata: np.ndarray) -> np.ndarray:
    """Sum the images' influences by group, so that their squares add up to the jackknife's variance.

    The result being measured is a mean of each stratum's mean. An image in stratum −1 does not count.
    A large group pulls the mean towards itself and so hides its own deviation, which leaving it out undoes.
    """
    stratum = group_numbers(strata)
    cell = group_numbers(numbers * (stratum.max() + 1) + stratum)
    rest = 1 - np.bincount(cell)[cell] / np.bincount(stratum)[stratum]
    left_out = np.divide(influence, rest, out=np.zeros(len(rest)), where=rest > 0)
    count = len(np.unique(numbers[strata >= 0]))
    return np.sqrt((count - 1) / count) * np.bincount(numbers, left_out)


def degrees_of_freedom(effective_groups: float) -> float:
    return max(1.0, effective_groups - 1)


def grouped_interval(flags: np.ndarray, groups: np.ndarray, confidence: float) -> tuple[float, float]:
    """Return Wilson's interval for the share that is true, on the number of images that the groups are worth.

    That number is Korn and Graubard's effective sample size. If the groups are equally large, it is at least
    their number, which is what the images are worth if those of a group always agree.
    """
    from scipy.special import ndtri, stdtrit  # One run's report does without SciPy's import.

    numbers, share = group_numbers(groups), flags.mean()
    fewest = effective_count(numbers, np.ones(len(flags)))
    influence = group_influence((flags - share) / len(flags), numbers, np.zeros(len(flags), int))
    # One imagined group is added, since it proves little if a few groups happen to agree.
    variance = np.square(influence).sum() + 1 / fewest**2
    level = (1 + confidence) / 2
    z, t = ndtri(level), stdtrit(degrees_of_freedom(fewest), level)
    # Where a few large groups dominate, the share is skewed, and their effective number flatters it.
    least = fewest * (stdtrit(degrees_of_freedom(numbers.max() + 1), level) / t) ** 2
    count = np.clip(share * (1 - share) / variance * (z / t) ** 2, least, len(flags))

    centre = (count * share + z**2 / 2) / (count + z**2)
    half = z * np.sqrt(count * share * (1 - share) + z**2 / 4) / (count + z**2)
    return float(np.clip(centre - half, 0, share)), float(np.clip(centre + half, share, 1))
