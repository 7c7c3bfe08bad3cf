"""Sets that are folders of class folders."""

from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Annotated

import numpy as np

from hypexp import register
from hypexp.checks import one_of
from hypexp.console import log_once
from hypexp.data.manifest import Manifest
from hypexp.data.readers.classes import Classes, LayoutError, absent_classes
from hypexp.data.readers.file_source import FileSource
from hypexp.data.readers.folders import find_splits, require_folder, unwrapped, without_unlabelled
from hypexp.data.readers.listing import as_text, first_few, images_in, subfolders, walk
from hypexp.data.readers.odd_folders import images_and_masks, refuse_masks, refuse_odd_folders
from hypexp.data.readers.wanted import RowsBySplit, Wanted
from hypexp.errors import UserError
from hypexp.registry.component import Example


@register.dataset("folder", size=64, channels=3, augment="crop_flip")
def folder(
    path: Annotated[str, Example("FOLDER, which holds a folder of images for each class")],
    data_dir: Path,
    wanted: Wanted,
    allow_doubtful_labels: bool,
    leaves: Annotated[
        bool,
        "Take the innermost folders as the classes, named as in animals/cat. Otherwise the outermost folders "
        "are the classes.",
    ] = False,
    masks: Annotated[
        str | None,
        "What to do with a folder of masks beside a folder of images: skip leaves the masks out, and keep "
        "reads them as images. null stops the job.",
    ] = None,
) -> RowsBySplit:
    if masks is not None:
        one_of("dataset.masks", masks, ("skip", "keep"))
    return class_folders(
        Path(path), data_dir, wanted, leaves, masks, doubting=not (allow_doubtful_labels or leaves)
    )


def class_folders(
    path: Path,
    data_dir: Path,
    wanted: Wanted,
    leaves: bool = False,
    masks: str | None = "keep",
    doubting: bool = False,
    unlabelled_test: bool = False,
) -> RowsBySplit:
    """List a folder of class folders, or of splits that hold them."""
    require_folder(path, wanted.key)
    root = unwrapped(path)
    splits = find_splits(root) or {"all": root}
    if "val" in splits and unlabelled_test:
        splits.pop("test", None)
    else:
        splits = without_unlabelled(splits)

    @cache
    def training_classes() -> Classes:
        split = unwrapped(splits.get("train", root))
        if masks is None:
            refuse_masks(split)
        found = _class_folders(split, leaves, masks == "skip")
        names = tuple(found)
        if len(names) == 1:
            raise LayoutError(
                f"{split} has one class folder, {names[0]}, and a classifier needs two or more.",
                "Add the others, or point dataset.path at the folder that holds the classes.",
            )
        if doubting:
            refuse_odd_folders(split, [*found.values()])
        return Classes(names, str(split))

    def read(name: str) -> Manifest:
        classes = wanted.classes or training_classes()
        split = unwrapped(splits[name], classes.names)
        if masks is None and wanted.classes:
            refuse_masks(split)
        source = _images(split, _class_folders(split, leaves, masks == "skip"), classes, data_dir)
        return Manifest.of(source, classes.names, title=f"{splits[name].name}/")

    return wanted.read(path, splits, read)


def _images(split: Path, found: dict[str, str], classes: Classes, data_dir: Path) -> FileSource:
    """Return the images of a split's class folders, in the order of their labels."""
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
    masks_in = cache(lambda parent: images_and_masks(subfolders(parent))[1:])
    for path in paths:
        folder = path.relative_to(split).as_posix()
        name = as_text(folder)
        if skip_masks and path in masks_in(path.parent):
            continue
        if skip_masks and (pair := images_and_masks(subfolders(path))):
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
