"""Finds the features of single images among those that the cache holds of other sets."""

from collections.abc import Callable, Collection, Iterable
from functools import cache
from pathlib import Path

import numpy as np

from hypexp.data.cache import Arrays, read_arrays


class KnownFeatures:
    """The features in those of the files that it can `trust`, by the hashes of the images' pixels."""

    def __init__(self, files: Iterable[Path], trust: Callable[[Arrays], bool]) -> None:
        def trusted(file: Path, without: Collection[str] = ()) -> Arrays | None:
            arrays = read_arrays(file, without)
            return arrays if arrays and "hashes" in arrays and trust(arrays) else None

        self._read, self._places = cache(trusted), dict[int, tuple[Path, int]]()
        for file in files:
            # Most files share no image with the set, so their features are never read.
            if index := trusted(file, without=["features"]):
                self._places |= {key: (file, row) for row, key in enumerate(index["hashes"].tolist())}

    def get(self, key: int) -> np.ndarray | None:
        if key not in self._places:
            return None
        file, row = self._places[key]
        arrays = self._read(file)  # Another job may have replaced the file since.
        return arrays["features"][row] if arrays and arrays["hashes"][row] == key else None
