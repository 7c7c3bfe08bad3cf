"""The 8 × 8 digits that ship with scikit-learn."""

from importlib.util import find_spec
from pathlib import Path

import numpy as np

from hypexp import register
from hypexp.data.draws import held_out_mask
from hypexp.data.images.sources import ArraySource


def scikit_learn_file(name: str) -> Path:
    """Return the path of a data file that ships with scikit-learn, whose import would take a second."""
    package = find_spec("sklearn")
    assert package and package.origin
    return Path(package.origin).parent / "datasets" / name


@register.dataset(
    "digits", "Digits", classes=tuple("0123456789"), size=8, channels=1, mean=(0.305,), std=(0.376,),
    eps={"linf": "0.1"}, ood_sets=("letters", "photo_patches", "uniform"), undivided=True,
)  # fmt: skip
def digits(split: str) -> ArraySource:
    table = np.loadtxt(scikit_learn_file("data/digits.csv.gz"), np.int64, delimiter=",")
    images = np.round(table[:, :-1] * (255 / 16)).astype(np.uint8).reshape(-1, 1, 8, 8)
    labels = table[:, -1]
    if split == "all":
        return ArraySource(images, labels)
    held = held_out_mask(labels, np.arange(len(labels)), 0.2, seed=0)
    return ArraySource(images, labels).take(np.flatnonzero(held if split == "test" else ~held))
