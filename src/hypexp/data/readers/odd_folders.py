"""Folders that lie where classes do, but may hold masks, splits or the pieces of a download."""

import re
from pathlib import Path

from hypexp.config.table import TABLE_SUFFIXES
from hypexp.console import log_once
from hypexp.data.readers.classes import ALLOW_DOUBTS, LayoutError
from hypexp.data.readers.listing import first_few, subfolders
from hypexp.data.readers.split_names import SPLIT_WORDS

_MASKS = re.compile(r"(.*[ _-])?(masks?|segmentations?|trimaps?|ground[ _-]?truths?)", re.IGNORECASE)
_IMAGES = re.compile(r"(.*[ _-]|jpeg)?(images?|imgs?|inputs?|photos?)", re.IGNORECASE)
# What people call a folder of one kind of file, or a piece of a download.
_NO_CLASS = re.compile(
    r"(jpeg)?images|imgs?|data|annotations|labels|segmentations|.*(images|part|batch|fold)[ _-]*\d+",
    re.IGNORECASE,
)
_FOLDERS_SEARCHED = 20


def images_and_masks(inner: list[Path]) -> tuple[Path, ...]:
    """Return the folder of images and the folders of masks, if there are both among a folder's subfolders."""
    images = [each for each in inner if _IMAGES.fullmatch(each.name)]
    masks = [each for each in inner if _MASKS.fullmatch(each.name)]
    return (images[0], *masks) if images and masks else ()


def refuse_masks(split: Path) -> None:
    """Refuse a folder of masks beside one of images, among the classes or inside the first few of them."""
    for folder in [split, *subfolders(split)[:_FOLDERS_SEARCHED]]:
        if found := images_and_masks(subfolders(folder)):
            cause = f"{found[1]} seems to hold masks for the images in {found[0].name}."
            if folder != split:
                cause += " To leave them out, add dataset.masks=skip."
            raise LayoutError(f"{cause} If they are images to classify, add dataset.masks=keep")


def refuse_odd_folders(split: Path, names: list[str]) -> None:
    """Refuse class folders that are not named like a class, or that seem to hold splits or classes."""
    answered = {each.name for each in images_and_masks(subfolders(split))}  # by dataset.masks
    odd = {*filter(_NO_CLASS.fullmatch, names)} - answered
    listed = {name: subfolders(split / name) for name in names[:_FOLDERS_SEARCHED]}
    inner = {
        name: frozenset(each.name for each in folders)
        for name, folders in listed.items()
        if not images_and_masks(folders)
    }
    nested = [name for name in inner if len(inner[name]) > 1]
    # Up to three folders with the same folders inside may be splits under other names.
    are_alike = len(nested) == len(names) <= 3 and len({*inner.values()}) == 1
    beside = split.parent.glob(f"{split.name}.*") if split.name.lower() in SPLIT_WORDS else ()
    is_listed = any(file.suffix in TABLE_SUFFIXES for file in beside)
    for name in nested:
        splits = {SPLIT_WORDS[each.lower()] for each in inner[name] if each.lower() in SPLIT_WORDS}
        if are_alike or is_listed or len(splits) > 1 or len(inner[name].intersection(names)) > 1:
            odd.add(name)
    if odd:
        raise LayoutError(
            f"These folders in {split} may not be classes: {first_few(odd)}. If they are, add {ALLOW_DOUBTS}",
            "Otherwise, arrange the images as CLASS/IMAGE, or as train/CLASS/IMAGE and test/CLASS/IMAGE.",
        )
    if nested:
        log_once(
            f"Each folder in {split} is one class, so {nested[0]} includes {first_few(inner[nested[0]])}. "
            "To take the innermost folders as the classes, add dataset.leaves=true"
        )
