"""Tiny-ImageNet, as Stanford's CS231n publishes it. Its classes are WordNet ids."""

from pathlib import Path

import numpy as np

from hypexp import register
from hypexp.checks import require
from hypexp.data.datasets.published import UNPACK_AGAIN, listed_files, published_root, read_pairs
from hypexp.data.readers.file_source import FileSource
from hypexp.data.readers.layout import Layout
from hypexp.data.readers.listing import subfolders
from hypexp.data.readers.named_classes import ImagesAndClasses, named_layout


@register.dataset("tiny_imagenet", "Tiny-ImageNet", size=64, channels=3, augment="crop_flip")
def tiny_imagenet(path: str | None, data_dir: Path, section: str) -> Layout:
    """Find its splits. Its test images have no labels, so `val` is the test split."""
    root = published_root(path, data_dir, section, "tiny-imagenet-200", "wnids.txt")

    def class_folders(split: str) -> ImagesAndClasses:
        lacking = f"{root / split} lacks the images of some classes. {UNPACK_AGAIN}"
        folders = [each for each in subfolders(root / split) if each.name != "images"]
        require(bool(folders), lacking)
        # Beside each images/ lies a list of boxes.
        inner = [f"{each.name}/images" if (each / "images").is_dir() else each.name for each in folders]
        source = FileSource.below(root / split, data_dir, inner)
        require(len(np.unique(source.labels)) == len(folders), lacking)
        return ImagesAndClasses(source, np.array([each.name for each in folders], object)[source.labels])

    def validation() -> ImagesAndClasses:
        if not any((root / "val" / "images").glob("*.*")):  # A popular script sorts them into class folders.
            return class_folders("val")
        classes = read_pairs(root / "val" / "val_annotations.txt", "tab")
        return ImagesAndClasses(
            listed_files(root / "val" / "images", [*classes.index], data_dir), classes.to_numpy()
        )

    splits = {"train": lambda: class_folders("train"), "val": validation}
    return named_layout("tiny_imagenet", root, section, splits)
