"""Tiny-ImageNet, as Stanford's CS231n publishes it. Its classes are WordNet ids."""

from pathlib import Path

import numpy as np

from hypexp import register
from hypexp.checks import require
from hypexp.data.datasets.published import UNPACK_AGAIN, listed_files, published_root, read_pairs
from hypexp.data.manifest import Manifest
from hypexp.data.readers.file_source import FileSource
from hypexp.data.readers.listing import subfolders
from hypexp.data.readers.wanted import RowsBySplit, Wanted


@register.dataset("tiny_imagenet", "Tiny-ImageNet", size=64, channels=3, augment="crop_flip")
def tiny_imagenet(path: str | None, data_dir: Path, wanted: Wanted) -> RowsBySplit:
    """Find its splits. Its test images have no labels, so `val` is the test split."""
    root = published_root(path, data_dir, wanted.section, "tiny-imagenet-200", "wnids.txt")

    def read(split: str) -> Manifest:
        # A popular script sorts the validation images into class folders.
        if split == "val" and any((root / "val" / "images").glob("*.*")):
            classes = read_pairs(root / "val" / "val_annotations.txt", "tab")
            return wanted.labelled(listed_files(root / "val" / "images", [*classes.index], data_dir), classes)
        lacking = f"{root / split} lacks the images of some classes. {UNPACK_AGAIN}"
        folders = [each for each in subfolders(root / split) if each.name != "images"]
        require(bool(folders), lacking)
        # Beside each images/ lies a list of boxes.
        inner = [f"{each.name}/images" if (each / "images").is_dir() else each.name for each in folders]
        source = FileSource.below(root / split, data_dir, inner)
        require(len(np.unique(source.labels)) == len(folders), lacking)
        return wanted.labelled(source, np.array([each.name for each in folders], object)[source.labels])

    return wanted.read(root, ("train", "val"), read)
