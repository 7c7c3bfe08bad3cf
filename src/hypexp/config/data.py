"""Which images a run learns from, and how they are prepared."""

import math
import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from mimetypes import guess_type
from pathlib import Path
from typing import Any

from hypexp import registry
from hypexp.checks import at_least, fraction, one_of, positive, require
from hypexp.config.job import WORKERS_TEXT
from hypexp.config.plain import absolute, as_texts
from hypexp.config.sections import ComponentSettings
from hypexp.config.setting import setting
from hypexp.errors import UserError
from hypexp.registry import Component

MAX_SIZE = 2048
DEFAULT_SIZE = 64
SEARCHED_ENTRIES = 50  # of each folder, for Parquet shards
RESIZES = ("crop", "stretch")
INTERPOLATIONS = ("bilinear", "bicubic", "lanczos", "nearest")
PREPROCESSING = ("size", "channels", "mean", "std", "crop_fraction", "resize", "interpolation", "bit_depth")


def training_sets() -> list[str]:
    return [
        name for name, component in registry.components("dataset").items() if not component.traits["ood_only"]
    ]


def reader_of(path: Path) -> Component | None:
    """Return the data set that reads a file with this suffix, or a folder of Hugging Face's shards."""
    if path.is_dir():
        return next(map(reader_of, _hub_shards(path)), None)
    components = registry.components("dataset").values()
    return next(
        (component for component in components if path.suffix.lower() in component.traits["files"]), None
    )


def _hub_shards(folder: Path) -> list[Path]:
    """Return the Parquet files that are named after splits, unless they only describe images beside them."""
    names = [*_first_files(folder, depth=2)]
    tables = [name for name in names if name.endswith(".parquet")]
    shards = [name for name in tables if "-of-" in name]
    # A repository may have a picture for its README, but it has no folders of them.
    if not any("/" in name and (guess_type(name)[0] or "").startswith("image/") for name in names):
        shards += [name for name in tables if re.search("train|val|test", name.lower())]
    return [folder / name for name in shards]


def _first_files(folder: Path, depth: int) -> Iterator[str]:
    """Yield the relative paths of a folder's first few files. Listing all of a large set would be slow."""
    with suppress(OSError), os.scandir(folder) as entries:
        for entry in islice(entries, SEARCHED_ENTRIES):
            if entry.name.startswith("."):
                continue
            if not entry.is_dir():
                yield entry.name
            elif depth:
                yield from (f"{entry.name}/{name}" for name in _first_files(Path(entry), depth - 1))


@dataclass
class DatasetSettings(ComponentSettings):
    prefix, kinds = "dataset", ("dataset", "augmentation")

    name: str = setting(
        "digits", "The data set's name. dataset=NAME sets it, and also brings that set's recipe."
    )
    path: str | None = setting(
        None,
        "Where your images are: a folder of class folders, a table or an .npz file. For a published set, it "
        "names a copy to read in place of the one under data_dir.",
    )
    val_path: str | None = setting(
        None,
        "Validation images that lie apart from dataset.path: class folders, a table or an .npz file. They "
        "replace any val split there.",
    )
    test_path: str | None = setting(
        None,
        "Test images that lie apart from dataset.path: class folders, a table or an .npz file. They replace "
        "any test split there.",
    )
    classes: Any = setting(
        None,
        "Train on these classes only: a list such as [cat,dog], or a number of classes to draw. The others "
        "become the OOD set other_classes. null means all classes.",
    )
    val_classes: int = setting(
        0,
        "The number of training classes that are held out whole, to validate fewshot= and retrieval= on. A "
        "set with a published division has its own.",
    )
    size: int | None = setting(
        None,
        "The side, in pixels, of the square that the model sees, up to 2048. null means the size of the "
        "pretrained weights, or else the data set's: 64 for your own files.",
    )
    channels: int | None = setting(
        None,
        "1 for grey images, or 3 for colour. null means that of the pretrained weights, or else the data "
        "set's.",
    )
    mean: list[float] | None = setting(
        None,
        "What the model subtracts from pixels that run from 0 to 1: a list of one value, or of one for each "
        "channel. null means the pretrained weights', or else the set's own, or else ImageNet's.",
    )
    std: list[float] | None = setting(
        None,
        "What the model divides the pixels by, after subtracting the mean. It is written and chosen as "
        "dataset.mean is.",
    )
    augment: Any = setting(
        None,
        "How training images are varied: none, one augmentation, or a list such as [crop_flip,mixup], "
        "applied in turn. null means the data set's own: crop_flip for your files, shift for arrays. The "
        "fast recipe has shift_flip in place of crop_flip.",
    )
    alternate_flips: bool = setting(
        False,
        "Mirror each image in every other epoch, and not at random, so that two epochs show both of its "
        "sides. Any other choice between two values in an augmentation's draws alternates too.",
    )
    crop_fraction: float | None = setting(
        None,
        "The share of a test image's shorter side that is kept. If left out, it is that of the pretrained "
        "weights, or else the augmentation's. Typed as null, it is always the augmentation's.",
    )
    resize: str | None = setting(
        None,
        "How an image is made square: crop keeps its centre, and stretch keeps all of it. null means as the "
        "pretrained weights expect, or else crop.",
    )
    interpolation: str | None = setting(
        None,
        "The filter that resizes images: bilinear, bicubic, lanczos or nearest. null means as the pretrained "
        "weights expect, or else bilinear.",
    )
    bit_depth: int | None = setting(
        None,
        "How many bits of each 16-bit grey image are in use, from 8 to 16. With 12, the value 4095 is white. "
        "null means 16, but the job asks if the images would then be nearly black.",
    )
    val_fraction: float = setting(
        0.0,
        "The share of each class's training images that is held out for validation. If the data has both a "
        "val and a test split, these images replace its val split. 0 holds none out.",
    )
    val_seed: int | None = setting(
        None, "The seed that draws the validation images. null means dataset.split_seed."
    )
    val_first: bool = setting(
        False, "Draw the validation images before the folds, so that no fold tests them."
    )
    train_on_val: bool = setting(
        False, "Train on the validation images and classes too, once they have served to choose the settings."
    )
    test_fraction: float = setting(
        0.2,
        "The share of each class that is held out for testing, if the data set has neither a test split nor "
        "a val split. 0 trains on every image, and tests on none.",
    )
    folds: int = setting(
        0,
        "Divide a data set that has no test split into this many folds, and test on dataset.fold. Each class "
        "is spread evenly, and groups and copies stay whole. 0 holds out dataset.test_fraction instead.",
    )
    fold: int = setting(0, "The fold that is held out for testing, from 0 to dataset.folds minus 1.")
    fold_seed: int | None = setting(None, "The seed that draws the folds. null means dataset.split_seed.")
    group_pattern: str | None = setting(
        None,
        "A regular expression that finds an image's group, such as its patient, in its file name: (.+)_ "
        "takes p7 from p7_left.png. Groups are held out whole. Only a pattern with a / sees the folders.",
    )
    limit: int = setting(
        0,
        "Use at most this many images of each split, or of all the folds together, from every class in "
        "proportion. 0 means all of them.",
    )
    shots: int = setting(
        0,
        "Train on at most this many images of each class. The validation and test images stay the same, and "
        "a smaller draw lies within a larger one. 0 means all of them.",
    )
    allow_leaks: bool = setting(
        False,
        "Validate and test even on images that are copies of training images, share a group with one in your "
        "own splits, or were seen by the run behind init=. The results are then too good.",
    )
    new_groups: bool = setting(
        False,
        "The groups are new, even if the run behind init= trained on groups with the same names, as when two "
        "studies both number their patients from 1. Otherwise such a group is never held out.",
    )
    allow_doubtful_labels: bool = setting(
        False,
        "Take the labels as they are, even if they do not look like classes, are spelt almost alike, or "
        "differ between copies of an image. Otherwise those stop the job, except that a few such copies are "
        "only left out of the evaluation.",
    )
    split_seed: int = setting(
        0,
        "The seed that draws the held-out images, the folds, dataset.classes, dataset.shots and "
        "dataset.limit. It is separate from seed, so runs with different seeds share one split.",
    )
    workers: int | None = setting(None, WORKERS_TEXT)

    def __post_init__(self) -> None:
        component = registry.get("dataset", self.name, "dataset.name", training_sets())
        self.path, self.val_path, self.test_path = (
            absolute(path) if path else None for path in (self.path, self.val_path, self.test_path)
        )
        if component.traits.get("files") and self.path and (reader := reader_of(Path(self.path))):
            require(reader.name == component.name, f"{self.path} is read with dataset={reader.name}")
        self._fill_image_format(component.traits)
        names = as_texts(component.traits.get("augment") if self.augment is None else self.augment) or [
            "none"
        ]
        self.augment = names[0] if len(names) == 1 else names
        self.complete_for(component, *self.augmentations())
        if self.crop_fraction is not None:
            require(
                0 < self.crop_fraction <= 1,
                f"dataset.crop_fraction must be above 0 and at most 1, not {self.crop_fraction}.",
            )
        if not isinstance(self.classes, int | None):
            self.classes = sorted({*as_texts(self.classes)})
        try:
            re.compile(self.group_pattern or "")
        except re.error as error:
            raise UserError(
                f"dataset.group_pattern is not a regular expression: {error}. "
                "For files such as p07_left.png, write 'dataset.group_pattern=(.+)_'"
            ) from error
        fraction("dataset.val_fraction", self.val_fraction)
        require(
            not (self.val_path and self.val_fraction),
            "dataset.val_path and dataset.val_fraction cannot go together. Add dataset.val_fraction=0",
        )
        require(
            self.folds == 0 or self.folds > 1, f"dataset.folds must be 0, or 2 or more, not {self.folds}."
        )
        require(
            0 <= self.fold < max(self.folds, 1),
            f"dataset.fold={self.fold} needs more folds than dataset.folds={self.folds}. Folds count from 0.",
        )
        at_least("dataset.shots", self.shots, 0)
        at_least("dataset.val_classes", self.val_classes, 0)
        fraction("dataset.test_fraction", self.test_fraction)
        at_least("dataset.limit", self.limit, 0)
        at_least("dataset.workers", self.workers or 0, 0)
        for key in ("split_seed", "fold_seed", "val_seed"):
            seed = getattr(self, key) or 0
            require(0 <= seed < 2**32, f"dataset.{key} must be between 0 and 2^32 - 1, not {seed}.")
        require(
            not self.val_first or bool(self.folds and self.val_fraction),
            "dataset.val_first=true needs dataset.folds and dataset.val_fraction. Add "
            "dataset.val_first=false",
        )

    def published_division(self) -> Callable[[str], str] | None:
        """Return what gives each class its split, if the set says and the user has chosen no classes."""
        return registry.get("dataset", self.name).traits.get("division") if self.classes is None else None

    def seed_of(self, split: str) -> int:
        """Return the seed that draws the "validation" or the "test" images."""
        own = self.val_seed if split == "validation" else self.fold_seed if self.folds else None
        return self.split_seed if own is None else own

    def augmentations(self) -> list[Component]:
        choices = ["none", *registry.components("augmentation")]
        names = (name for name in as_texts(self.augment) if name != "none")
        return [registry.get("augmentation", name, choices=choices) for name in names]

    def test_crop_fraction(self) -> float:
        return self.crop_fraction or implied_crop(self.augment)

    def describe_images(self) -> str:
        return (
            f"{self.channels} × {self.size} × {self.size}, resize {self.resize}, crop fraction "
            f"{self.test_crop_fraction():.3g}, {self.interpolation}, mean {self.mean}, std {self.std}"
        )

    def _fill_image_format(self, own: Any) -> None:
        if self.size is None:
            self.size = own.get("size") or DEFAULT_SIZE
        require(1 <= self.size <= MAX_SIZE, f"dataset.size must be from 1 to {MAX_SIZE}, not {self.size}.")
        if self.channels is None:
            self.channels = own.get("channels") or 3
        require(self.channels in (1, 3), f"dataset.channels must be 1 (grey) or 3, not {self.channels}.")
        self.resize = self.resize or RESIZES[0]
        self.interpolation = self.interpolation or INTERPOLATIONS[0]
        one_of("dataset.resize", self.resize, RESIZES)
        one_of("dataset.interpolation", self.interpolation, INTERPOLATIONS)
        require(
            self.bit_depth is None or 8 <= self.bit_depth <= 16,
            f"dataset.bit_depth must be from 8 to 16, not {self.bit_depth}.",
        )
        self.mean = _per_channel("dataset.mean", self.mean, own.get("mean"), self.channels)
        self.std = _per_channel("dataset.std", self.std, own.get("std"), self.channels)
        for value in self.mean:
            require(0 <= value <= 1, f"dataset.mean is for pixels from 0 to 1, so {value} is out of range.")
        for value in self.std:
            positive("dataset.std", value)


def implied_crop(augment: Any) -> float:
    """Return what a dataset.crop_fraction of None stands for: that of these augmentations."""
    components = filter(None, (registry.find("augmentation", name) for name in as_texts(augment)))
    return min((component.traits["crop_fraction"] for component in components), default=1.0)


def for_channels(values: Sequence[float], channels: int) -> list[float]:
    """Return a mean or deviation for that many channels. One given for another number is averaged."""
    if len(values) == channels:
        return list(values)
    return [round(math.fsum(values) / len(values), 4)] * channels


def _per_channel(key: str, given: list[float] | None, own: Sequence[float], channels: int) -> list[float]:
    if given is None:
        return for_channels(own, channels)
    require(
        len(given) in (1, channels),
        f"{key} has {len(given)} values, but dataset.channels is {channels}. Give one, or one a channel.",
    )
    return list(given) * (channels // len(given))
