"""A result's queries, counted by class, and how far each class moves that result."""

from dataclasses import dataclass

import numpy as np


@dataclass
class Tally:
    """Each array has a number for each class."""

    queries: np.ndarray
    missed: np.ndarray  # by the class's own queries
    caused: np.ndarray  # how much more the others' queries would have scored without it

    @classmethod
    def of(cls, classes: int, labels: np.ndarray, rivals: np.ndarray, scores: np.ndarray) -> "Tally":
        """Count queries by two scores from 0 to 1: with their nearest wrong class, and without it."""
        scored, unrivalled = scores.T.astype(float)
        return cls(
            np.bincount(labels, minlength=classes),
            np.bincount(labels, 1 - scored, classes),
            np.bincount(rivals, unrivalled - scored, classes),
        )

    @property
    def percent(self) -> float:
        return 100 * float(1 - self.missed.sum() / self.queries.sum())

    def influence(self) -> np.ndarray:
        """Return how far each class moves the result, as a share, from what an average class would give.

        A miss takes two classes, so a class counts both as the query's and as the one that misleads it. Of
        only two classes, each would then have every miss.
        """
        blame = self.missed + self.caused if np.count_nonzero(self.queries) > 2 else self.missed
        shares = self.queries / self.queries.sum()
        return (blame.sum() * shares - blame) / self.queries.sum()
