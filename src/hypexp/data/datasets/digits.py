"""The 8 × 8 digits that ship with scikit-learn."""

import numpy as np

from hypexp import register
from hypexp.data.images.sources import ArraySource
from hypexp.data.subsets import hold_out


@register.dataset(
    "digits", "Digits", classes=tuple("0123456789"), size=8, channels=1, mean=(0.305,), std=(0.376,),
    eps={"linf": "0.1"}, ood_sets=("letters", "photo_patches", "uniform"),
)  # fmt: skip
def digits(split: str) -> ArraySource:
    from sklearn.datasets import load_digits

    data = load_digits()
    images = np.round(data.images * (255 / 16)).astype(np.uint8)[:, None]
    train, test = hold_out(ArraySource(images, data.target.astype(np.int64)), 0.2, seed=0)
    return train if split == "train" else test
