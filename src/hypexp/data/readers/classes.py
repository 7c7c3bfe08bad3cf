"""A split's class folders, and their labels."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from difflib import get_close_matches
from pathlib import Path
from typing import NamedTuple

import numpy as np

from hypexp.checks import require
from hypexp.console import log_once
from hypexp.data.readers.advice import LayoutError, doubt_about, refuse_masks
from hypexp.data.readers.file_source import FileSource
from hypexp.data.readers.listing import as_text, first_few, images_in, subfolders, walk
from hypexp.data.readers.masks import images_and_masks, is_mask_folder
from hypexp.data.readers.tables.cells import whole_number
from hypexp.errors import UserError


class Classes(NamedTuple):
    names: tuple[str, ...]
    owner: str  # whose they are, for a message
    published: bool = False  # if so, a label means the same in every copy
    doubt: str = ""  # for the user, if they do not look like classes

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
                f"dataset.classes={wanted} is more than the {count:,} classes of {self.owner}. Lower it.",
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


def classes_in(split: Path, leaves: bool, masks: str | None) -> Classes:
    if masks is None:
        refuse_masks(split)
    folders = _class_folders(split, leaves, masks == "skip")
    if len(folders) == 1:
        raise LayoutError(
            f"{split} has one class folder, {next(iter(folders))}, and a classifier needs two or more.",
            "Add the others, or point dataset.path at the folder that holds the classes.",
        )
    return Classes(
        tuple(folders), str(split), doubt="" if leaves else doubt_about(split, [*folders.values()])
    )


def read_split(split: Path, classes: Classes, data_dir: Path, leaves: bool, skip_masks: bool) -> FileSource:
    """Return the images of a split, which may have only some of the classes."""
    found = _class_folders(split, leaves, skip_masks)
    labels = classes.labels_of([*found], split)
    folders = [folder for _, folder in sorted(zip(labels, found.values(), strict=True))]
    for outer in sorted({split / parent for folder in folders for parent in Path(folder).parents}):
        if loose := images_in(outer):
            log_once(f"Leaving out the images in {outer} that are in no class folder: {first_few(loose)}")
    source = FileSource.below(split, data_dir, folders)
    if empty := absent_classes(source.labels, folders):
        raise LayoutError(
            f"These class folders in {split} are empty of images: {first_few(empty)}.", "Fill or remove them."
        )
    return replace(source, labels=np.sort(labels)[source.labels])


def _class_folders(split: Path, leaves: bool, skip_masks: bool) -> dict[str, str]:
    """Return each class's name, and its folder's path from `split`."""
    found: dict[str, str] = {}
    if leaves:
        paths = [each.folder for each in walk(split) if not each.subfolders and each.folder != split]
    else:
        paths = subfolders(split)
    for path in paths:
        folder = path.relative_to(split).as_posix()
        name = as_text(folder)
        if skip_masks and is_mask_folder(path) and images_and_masks(path.parent):
            continue
        if skip_masks and (pair := images_and_masks(path)):
            folder = pair[0].relative_to(split).as_posix()
        if found.setdefault(name, folder) != folder:
            raise UserError(f"{split} has two folders called {name}, encoded differently. Merge them.")
    if not found:
        raise LayoutError(
            f"{split} has no class folders.",
            f"Put each class's images in a folder of their own, such as {split / 'cat'}. "
            "Images without labels cannot be trained or tested on: move them away.",
        )
    return found


def loose_name(name: str) -> str:
    name = whole_number(name)
    return str(int(name)) if name.isdecimal() else re.sub(r"[ _-]+", "_", name.strip().casefold())
