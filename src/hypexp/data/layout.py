"""Which splits a data set has and how to read each, whatever its part returned."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import torch

from hypexp import registry
from hypexp.checks import require
from hypexp.config.data import DatasetSettings
from hypexp.data.advice import LayoutError
from hypexp.data.classes import Classes, classes_in, read_split
from hypexp.data.folders import find_splits, require_folder, unwrapped
from hypexp.data.sources import DatasetSource
from hypexp.data.torch_source import Indexable, TorchSource, picture_and_label
from hypexp.registry.outputs import blamed_on, require_type

# A set that names no size keeps its images' own, up to ImageNet's.
LARGEST_NATURAL_SIZE = 224


class Split(NamedTuple):
    origin: str  # for results.json: "standard", or the split's folder
    read: Callable[[Classes], DatasetSource]  # labelled in the order of those classes


@dataclass(frozen=True)
class Layout:
    """What a data set's part returns if it takes no `split`. Missing test images are then held out for it."""

    source: str  # for results.json
    place: Path | str  # for messages
    splits: Mapping[str, Split]  # some of "train", "val" and "test"; or "all", if it is undivided
    classes: Callable[[], Classes]  # those of the training images

    def training_split(self) -> Split:
        if split := self.splits.get("train") or self.splits.get("all"):
            return split
        raise LayoutError(
            f"{self.place} has no train folder.",
            f"Put the training images' class folders in {self.place}/train.",
        )


def layout_of(settings: DatasetSettings, data_dir: Path) -> Layout:
    part = registry.get("dataset", settings.name)
    names = part.traits["classes"]
    published = Classes(tuple(names), part.name, published=True) if names else None
    if settings.path and not part.takes("path"):
        source = f"copy of {part.name} at {settings.path}"
        return class_folders(Path(settings.path), data_dir, source, published)
    if not is_read_by_split(part):
        return call_for_layout(part, data_dir, "dataset", settings)
    read = cache(partial(read_component, part, settings, data_dir))

    def labelled(split: str, classes: Classes) -> DatasetSource:
        source = read(split)
        return source.labelled_as(classes) if isinstance(source, TorchSource) else source

    splits = {split: Split("standard", partial(labelled, split)) for split in ("train", "test")}
    return Layout(
        part.name,
        part.name,
        splits,
        lambda: published or Classes(read("train").classes, "its training split"),
    )


def is_read_by_split(part: registry.Component) -> bool:
    return part.takes("split") and "split" not in part.settings


def call_for_layout(part: registry.Component, data_dir: Path, section: str, *settings: object) -> Layout:
    """`section` is where the user gives its settings: "dataset", or "ood", which needs no labels."""
    layout = part.bind(*settings)(name=part.name, data_dir=data_dir, section=section)
    require_type(part, layout, Layout, 'a Dataset for each split: give it the parameter "split"')
    return layout


def read_component(
    part: registry.Component, settings: object, data_dir: Path, split: str, seed: int = 0
) -> Any:
    """One split, as a source."""
    with _calling(part, settings, data_dir, split, seed) as found:
        if hasattr(found, "picture"):
            return found
        return TorchSource.of(found, f"the {split} split of {part.name}", data_dir)


def natural_format(settings: DatasetSettings, data_dir: Path) -> dict[str, int]:
    """The first training image's size and channels."""
    part = registry.get("dataset", settings.name)
    if is_read_by_split(part) and (part.takes("path") or not settings.path):
        with _calling(part, settings, data_dir, "train") as found:  # A source would read every label.
            what = f"the train split of {part.name}"
            picture = found.picture(0) if hasattr(found, "picture") else picture_and_label(found, 0, what)[0]
    else:
        layout = layout_of(settings, data_dir)
        picture = layout.training_split().read(layout.classes()).picture(0)
    return {"size": min(*picture.size, LARGEST_NATURAL_SIZE), "channels": len(picture.getbands())}


@contextmanager
def _calling(
    part: registry.Component, settings: object, data_dir: Path, split: str, seed: int = 0
) -> Iterator[Any]:
    """What the part draws from torch's generator is the same in every job."""
    with torch.random.fork_rng(devices=[]), blamed_on(part):
        torch.default_generator.manual_seed(int(split == "test"))
        found = part.bind(settings)(name=part.name, split=split, data_dir=data_dir, seed=seed)
        if not hasattr(found, "picture"):
            require_type(part, found, Indexable, "a Dataset with a length, of (image, label) pairs")
            require(len(found) > 0, f"There are no images in the {split} split of {part.name}.")
        yield found


def class_folders(
    path: Path,
    data_dir: Path,
    source: str,
    classes: Classes | None = None,
    unlabelled_test: bool = False,
    leaves: bool = False,
) -> Layout:
    """A folder of class folders, or of splits that hold them. `val` stands in for a missing `test`.

    With `leaves`, the classes are the innermost folders, and are named by their paths.
    """
    require_folder(path, "dataset.path")
    root = unwrapped(path)
    folders = find_splits(root)
    if "val" in folders and ("test" not in folders or unlabelled_test):
        folders["test"] = folders.pop("val")

    def read(folder: Path, classes: Classes) -> DatasetSource:
        return read_split(unwrapped(folder, classes.names), classes, data_dir, leaves)

    splits = {
        name: Split(f"{each.name}/", partial(read, each)) for name, each in (folders or {"all": root}).items()
    }
    return Layout(
        source, root, splits, lambda: classes or classes_in(unwrapped(folders.get("train", root)), leaves)
    )
