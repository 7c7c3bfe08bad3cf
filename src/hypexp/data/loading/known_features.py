"""Finds the features of single images among those that the cache holds of other sets."""

from collections.abc import Callable, Iterable
from functools import cache
from pathlib import Path

import numpy as np

from hypexp.data.cache import Arrays, read_arrays


class KnownFeatures:
    """The features in those of the files that it can `trust`, by the hashes of the images' pixels."""

    def __init__(self, files: Iterable[Path], trust: Callable[[Arrays], bool]) -> None:
        self._trust, self._places = trust, dict[int, tuple[Path, int]]()
        self._read = cache(read_arrays)
        for file in files:
            # Most files share no image with the set, so their features are never read.
            index = read_arrays(file, without=["features"])
            if index and "hashes" in index and trust(index):
                self._places |= {key: (file, row) for row, key in enumerate(index["hashes"].tolist())}

    def get(self, key: int) -> np.ndarray | None:
        if key not in self._places:
            return None
        file, row = self._places[key]
        arrays = self._read(file)  # Another job may have replaced the file since.
        return (
            arrays["features"][row]
            if arrays and self._trust(arrays) and arrays["hashes"][row] == key
            else None
        )
