"""A split's class folders, and their labels."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from hypexp.console import say
from hypexp.data.file_source import FileSource
from hypexp.data.listing import as_text, first_few, images_in, subfolders
from hypexp.errors import UserError


def class_names(split: Path) -> tuple[str, ...]:
    names = tuple(_class_folders(split))
    if len(names) == 1:
        raise UserError(
            f"{split} has one class folder, {names[0]}, and a classifier needs two or more. "
            "Add the others, or point dataset.path at the folder that holds the classes."
        )
    return names


def read_split(split: Path, classes: Sequence[str], owner: str, data_dir: Path, numbered: bool) -> FileSource:
    """The images of a split, labelled by the order of `classes`. `owner` says whose classes those are."""
    folders = _in_class_order(split, classes, owner, numbered)
    if loose := images_in(split):
        say(f"Leaving out the images in {split} that are in no class folder: {first_few(loose)}")
    source = FileSource.below(split, data_dir, folders)
    counts = np.bincount(source.labels, minlength=len(folders))
    if empty := [folder for folder, count in zip(folders, counts, strict=True) if not count]:
        raise UserError(
            f"These class folders in {split} are empty of images: {first_few(empty)}. Fill or remove them."
        )
    return source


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


def _in_class_order(split: Path, classes: Sequence[str], owner: str, numbered: bool) -> list[str]:
    """Copies name a class's folder in other cases, with spaces for underscores, or by its label."""
    found = _class_folders(split)
    if set(found) == set(classes):
        return [found[name] for name in classes]
    if len(found) == len(classes):
        loosely = {_loose(name): folder for name, folder in found.items()}
        spellings = [[_loose(name) for name in classes]]
        if numbered:  # Only a published set's labels mean the same in every copy.
            spellings.append([str(label) for label in range(len(classes))])
        for names in spellings:
            if sorted(loosely) == sorted(names):
                return [loosely[name] for name in names]
    differences = {"missing": set(classes) - set(found), "extra": set(found) - set(classes)}
    listed = "; ".join(f"{kind}: {first_few(names)}" for kind, names in differences.items() if names)
    raise UserError(
        f"The classes in {split} differ from those of {owner} ({listed}). Make the folders match."
    )


def _loose(name: str) -> str:
    return str(int(name)) if name.isdecimal() else re.sub(r"[ _-]+", "_", name.strip().casefold())
