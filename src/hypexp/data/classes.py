"""A split's class folders, and their labels."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from hypexp.console import say
from hypexp.data.file_source import FileSource
from hypexp.data.listing import as_text, first_few, images_in, subfolders
from hypexp.errors import UserError


class Classes(NamedTuple):
    names: tuple[str, ...]
    owner: str  # whose they are, for a message
    published: bool = False  # if so, a label means the same in every copy

    def labels_of(self, found: Sequence[str], place: Path | str) -> np.ndarray:
        """The label of each of the distinct names in a split, which may be only some of the classes.

        Copies name a class in another case, with spaces for underscores, or by its published label.
        """
        exact = {name: label for label, name in enumerate(self.names)}
        loose = {_loose(name): label for name, label in exact.items()}
        loose = loose if len(loose) == len(exact) else {}
        labels = [exact.get(name, loose.get(_loose(name), -1)) for name in found]
        numbers = {str(label) for label in exact.values()}
        # All of them, since a copy that has only some may have numbered those afresh.
        if self.published and -1 in labels and sorted(map(_loose, found)) == sorted(numbers):
            labels = [int(name) for name in found]
        uses = Counter(labels)
        if extra := [name for name, label in zip(found, labels, strict=True) if label < 0 or uses[label] > 1]:
            missing = [name for name, label in exact.items() if label not in uses]
            listed = f"missing: {first_few(missing)}; " * bool(missing) + f"extra: {first_few(extra)}"
            raise UserError(
                f"The classes in {place} differ from those of {self.owner} ({listed}). "
                "Rename or remove the extra ones."
            )
        return np.array(labels, np.int64)


def class_names(split: Path) -> tuple[str, ...]:
    names = tuple(_class_folders(split))
    if len(names) == 1:
        raise UserError(
            f"{split} has one class folder, {names[0]}, and a classifier needs two or more. "
            "Add the others, or point dataset.path at the folder that holds the classes."
        )
    return names


def read_split(split: Path, classes: Classes, data_dir: Path) -> FileSource:
    """The images of a split, which may have only some of the classes."""
    found = _class_folders(split)
    labels = classes.labels_of([*found], split)
    folders = [folder for _, folder in sorted(zip(labels, found.values(), strict=True))]
    if loose := images_in(split):
        say(f"Leaving out the images in {split} that are in no class folder: {first_few(loose)}")
    source = FileSource.below(split, data_dir, folders)
    counts = np.bincount(source.labels, minlength=len(folders))
    if empty := [folder for folder, count in zip(folders, counts, strict=True) if not count]:
        raise UserError(
            f"These class folders in {split} are empty of images: {first_few(empty)}. Fill or remove them."
        )
    return replace(source, labels=np.sort(labels)[source.labels])


def _class_folders(split: Path) -> dict[str, str]:
    """Each class's name, and its folder's name on disk."""
    found: dict[str, str] = {}
    for folder in subfolders(split):
        name = as_text(folder.name)
        if found.setdefault(name, folder.name) != folder.name:
            raise UserError(f"{split} has two folders called {name}, encoded differently. Merge them.")
    if not found:
        raise UserError(
            f"{split} has no class folders. Put each class's images in a folder of their own, "
            f"such as {split / 'cat'}. Images without labels cannot be trained or tested on: move them away."
        )
    return found


def _loose(name: str) -> str:
    return str(int(name)) if name.isdecimal() else re.sub(r"[ _-]+", "_", name.strip().casefold())
