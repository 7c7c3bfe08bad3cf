"""A set's classes, and how the names in a split are matched to them."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from difflib import get_close_matches
from pathlib import Path
from typing import NamedTuple

import numpy as np

from hypexp.checks import require
from hypexp.data.readers.listing import first_few
from hypexp.data.readers.tables.cells import whole_number
from hypexp.errors import UserError

ALLOW_DOUBTS = "dataset.allow_doubtful_labels=true"


class LayoutError(UserError):
    """A refusal of how images are arranged. If another reader can take them, that replaces the remedy."""

    def __init__(self, cause: str, remedy: str = "") -> None:
        super().__init__(cause, remedy)
        self.cause, self.remedy = cause, remedy

    def __str__(self) -> str:
        return f"{self.cause}\n{self.remedy}".strip()


class Classes(NamedTuple):
    names: tuple[str, ...]
    owner: str  # whose they are, for a message
    published: bool = False  # if so, a label means the same in every copy

    def labels_of(self, found: Sequence[str], place: Path | str) -> np.ndarray:
        """Return the label of each of the distinct names in a split, which may be only some of the classes.

        Copies name a class in another case, with spaces for underscores, or by its published label.
        """
        labels, numbers = self._matching(found), map(str, range(len(self.names)))
        # All of them, since a copy that has only some may have numbered those afresh.
        if self.published and -1 in labels and sorted(map(loose_name, found)) == sorted(numbers):
            labels = [int(name) for name in found]
        uses = Counter(labels)
        if extra := [name for name, label in zip(found, labels, strict=True) if label < 0 or uses[label] > 1]:
            missing = [name for label, name in enumerate(self.names) if label not in uses]
            listed = f"extra: {first_few(extra)}"
            if missing:
                listed = f"missing: {first_few(missing)}; {listed}"
            raise LayoutError(
                f"The classes in {place} differ from those of {self.owner} ({listed}).",
                "Rename or remove the extra ones.",
            )
        return np.array(labels, np.int64)

    def chosen(self, wanted: Sequence[str] | int | None, seed: int) -> tuple[str, ...]:
        """Return the classes that dataset.classes names, or a draw of so many, in their own order."""
        if wanted is None:
            return self.names
        if isinstance(wanted, int):
            count = len(self.names)
            require(
                wanted <= count,
                f"dataset.classes={wanted} is more than the {count:,} classes of {self.owner}. "
                "Lower it, or take them all with dataset.classes=null",
            )
            # RandomState's stream is frozen.
            labels = np.random.RandomState(seed).permutation(count)[: max(wanted, 0)].tolist()
        else:
            labels = self._matching(wanted)
            if unknown := [name for name, label in zip(wanted, labels, strict=True) if label < 0]:
                alike = get_close_matches(unknown[0], self.names) or self.names
                raise UserError(
                    f"dataset.classes names {first_few(unknown)}, which {self.owner} does not have. "
                    f"Choose from its classes, such as {first_few(alike)}."
                )
        require(
            len({*labels}) > 1,
            "A classifier needs two classes or more. Write dataset.classes as a list, such as [cat,dog], "
            "or as the number of classes to draw.",
        )
        return tuple(self.names[label] for label in sorted({*labels}))

    def _matching(self, names: Sequence[str]) -> list[int]:
        """Return each name's label, or -1."""
        exact = {name: label for label, name in enumerate(self.names)}
        loose = {loose_name(name): label for name, label in exact.items()}
        loose = loose if len(loose) == len(exact) else {}
        return [exact.get(name, loose.get(loose_name(name), -1)) for name in names]


def absent_classes(labels: np.ndarray, names: Sequence[str]) -> list[str]:
    counts = np.bincount(labels, minlength=len(names))
    return [name for name, count in zip(names, counts, strict=True) if not count]


def loose_name(name: str) -> str:
    name = whole_number(name)
    return str(int(name)) if name.isdecimal() else re.sub(r"[ _-]+", "_", name.strip().casefold())


def share_no_class(names: Iterable[str], others: Iterable[str]) -> bool:
    return {*map(loose_name, names)}.isdisjoint(map(loose_name, others))
