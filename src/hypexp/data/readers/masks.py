"""Folders of segmentation masks, which look like images but are no examples of a class."""

import re
from pathlib import Path

from hypexp.data.readers.listing import subfolders

_MASKS = re.compile(r"(.*[ _-])?(masks?|segmentations?|trimaps?|ground[ _-]?truths?)", re.IGNORECASE)
_IMAGES = re.compile(r"(.*[ _-]|jpeg)?(images?|imgs?|inputs?|photos?)", re.IGNORECASE)


def is_mask_folder(folder: Path) -> bool:
    return bool(_MASKS.fullmatch(folder.name))


def images_and_masks(folder: Path) -> tuple[Path, Path] | None:
    """Return the folder of images and the folder of masks that lie side by side in a folder, if any do."""
    inner = subfolders(folder)
    images = [each for each in inner if _IMAGES.fullmatch(each.name)]
    masks = [each for each in inner if is_mask_folder(each)]
    return (images[0], masks[0]) if images and masks else None
