"""The 8 × 8 digits that ship with scikit-learn."""

import numpy as np

from hypexp import register
from hypexp.data.draws import held_out_mask
from hypexp.data.images.sources import ArraySource


@register.dataset(
    "digits", "Digits", classes=tuple("0123456789"), size=8, channels=1, mean=(0.305,), std=(0.376,),
    eps={"linf": "0.1"}, ood_sets=("letters", "photo_patches", "uniform"),
)  # fmt: skip
def digits(split: str) -> ArraySource:
    from sklearn.datasets import load_digits

    data = load_digits()
    images = np.round(data.images * (255 / 16)).astype(np.uint8)[:, None]
    labels = data.target.astype(np.int64)
    held = held_out_mask(labels, np.arange(len(labels)), 0.2, seed=0)
    return ArraySource(images, labels).take(np.flatnonzero(held if split == "test" else ~held))
