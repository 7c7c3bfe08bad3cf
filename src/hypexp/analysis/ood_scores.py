"""Reads the scores that a job saved in `ood_scores.npz`."""

from pathlib import Path

import numpy as np

from hypexp.config.ood import IN_DISTRIBUTION


def read_score_pairs(path: Path) -> dict[str, dict[str, tuple[np.ndarray, np.ndarray]]]:
    """Return the test images' and each set's scores, by score and set."""
    with np.load(path) as file:
        arrays = dict(file)
    pairs: dict[str, dict[str, tuple[np.ndarray, np.ndarray]]] = {}
    for key, values in arrays.items():
        name, _, score = key.partition("/")
        if name != IN_DISTRIBUTION:
            mixed_key = f"{IN_DISTRIBUTION}/{key}"
            test = arrays[mixed_key if mixed_key in arrays else f"{IN_DISTRIBUTION}/{score}"]
            pairs.setdefault(score, {})[name] = (test, values)
    return pairs
