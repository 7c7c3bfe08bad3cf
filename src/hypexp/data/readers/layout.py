"""Which splits a data set has and how to read each, whatever its component returned."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import torch

from hypexp import registry
from hypexp.checks import require
from hypexp.config.data import DatasetSettings, reader_of
from hypexp.data.images.sources import DatasetSource
from hypexp.data.readers.advice import LayoutError
from hypexp.data.readers.classes import Classes, classes_in, read_split
from hypexp.data.readers.folders import find_splits, require_folder, unwrapped, without_unlabelled
from hypexp.data.readers.table_folders import holds_split_tables
from hypexp.data.readers.torch_source import Indexable, TorchSource, picture_and_label
from hypexp.registry.outputs import blamed_on, require_type

# A set that names no size keeps its images' own, up to ImageNet's.
LARGEST_NATURAL_SIZE = 224


class Split(NamedTuple):
    origin: str  # for results.json: "standard", or the split's folder
    read: Callable[[Classes], DatasetSource]  # labelled in the order of those classes


@dataclass(frozen=True)
class Layout:
    """A data set's splits, as returned by a component that takes no `split`. Test images may be missing."""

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
    """Return the splits that the settings name, at dataset.path and at the two paths beside it."""
    layout = _layout_at_path(settings, data_dir)
    if not settings.test_path:
        layout = with_val_as_test(layout)
    splits = dict(layout.splits)
    for split, path in (("val", settings.val_path), ("test", settings.test_path)):
        if path:
            splits[split] = _split_at(Path(path), split, settings, data_dir)
    return replace(layout, splits=splits)


def layout_for_testing(settings: DatasetSettings, data_dir: Path) -> Layout:
    """Return a layout with the test split of `layout_of`, without opening what lies apart from that."""
    if not settings.test_path:
        return with_val_as_test(_layout_at_path(settings, data_dir))
    path = Path(settings.test_path)
    splits = {"test": _split_at(path, "test", settings, data_dir)}
    return Layout(f"test images at {path}", path, splits, lambda: Classes((), str(path)))


def with_val_as_test(layout: Layout) -> Layout:
    """Let the val split stand in for a missing test split."""
    splits = dict(layout.splits)
    if "val" in splits and "test" not in splits:
        splits["test"] = splits.pop("val")
    return replace(layout, splits=splits)


def _split_at(path: Path, split: str, settings: DatasetSettings, data_dir: Path) -> Split:
    """Return the images that dataset.val_path or dataset.test_path names."""
    key = f"dataset.{split}_path"
    require(path.exists(), f"There is nothing at {path}. Check {key}.")
    # Only the user's own readers: a published set's or a plugin's would look for its whole layout there.
    own = settings if settings.name in ("folder", "table", "arrays") else DatasetSettings("folder", str(path))
    splits = _layout_at_path(settings_at(path, own), data_dir).splits
    name = split if split in splits else next(iter(splits))
    require(
        name == split or len(splits) == 1,
        f"{path} has several splits, and none is called {split}. Point {key} at one of them.",
    )
    return splits[name]._replace(origin=path.name)


def settings_at(path: Path, settings: DatasetSettings, **changes: Any) -> DatasetSettings:
    """Return the settings that read the images at another path, which may be kept in another way."""
    name, own = settings.name, registry.find("dataset", settings.name)
    if own and own.built_in:  # A plugin reads its paths itself.
        if reader := reader_of(path):
            name = reader.name
        elif own.traits["files"] and path.is_dir():
            name = "table" if holds_split_tables(path) else "folder"
    if name != settings.name:  # A table's headings are no keys of arrays.
        changes |= {key: None for key in ("image", "label", "group", "root") if hasattr(settings, key)}
    return replace(settings, name=name, path=str(path), val_path=None, test_path=None, **changes)


def _layout_at_path(settings: DatasetSettings, data_dir: Path) -> Layout:
    component = registry.get("dataset", settings.name)
    names = component.traits["classes"]
    published = Classes(tuple(names), component.name, published=True) if names else None
    if settings.path and not component.takes("path"):
        source = f"copy of {component.name} at {settings.path}"
        return class_folders(Path(settings.path), data_dir, source, published)
    if not is_read_by_split(component):
        return call_for_layout(component, data_dir, "dataset", settings)
    read = cache(partial(read_component, component, settings, data_dir))

    def labelled(split: str, classes: Classes) -> DatasetSource:
        source = read(split)
        return source.labelled_as(classes) if isinstance(source, TorchSource) else source

    splits = {split: Split("standard", partial(labelled, split)) for split in ("train", "test")}
    return Layout(
        component.name,
        component.name,
        splits,
        lambda: published or Classes(read("train").classes, "its training split"),
    )


def is_read_by_split(component: registry.Component) -> bool:
    return component.takes("split") and "split" not in component.settings


def call_for_layout(component: registry.Component, data_dir: Path, section: str, *settings: object) -> Layout:
    """Call a component for its layout. `section` holds its settings: "dataset", or "ood" (no labels)."""
    layout = component.bind(*settings)(name=component.name, data_dir=data_dir, section=section)
    require_type(component, layout, Layout, 'a Dataset for each split: give it the parameter "split"')
    return layout


def read_component(
    component: registry.Component, settings: object, data_dir: Path, split: str, seed: int = 0
) -> Any:
    """Read one split of a component, as a source."""
    with _calling(component, settings, data_dir, split, seed) as found:
        if hasattr(found, "picture"):
            return found
        return TorchSource.of(found, f"the {split} split of {component.name}", data_dir)


def natural_format(settings: DatasetSettings, data_dir: Path) -> dict[str, int]:
    """Return the first training image's size and channels."""
    component = registry.get("dataset", settings.name)
    if is_read_by_split(component) and (component.takes("path") or not settings.path):
        with _calling(component, settings, data_dir, "train") as found:  # A source would read every label.
            what = f"the train split of {component.name}"
            picture = found.picture(0) if hasattr(found, "picture") else picture_and_label(found, 0, what)[0]
    else:
        layout = layout_of(settings, data_dir)
        picture = layout.training_split().read(layout.classes()).picture(0)
    return {"size": min(*picture.size, LARGEST_NATURAL_SIZE), "channels": len(picture.getbands())}


@contextmanager
def _calling(
    component: registry.Component, settings: object, data_dir: Path, split: str, seed: int = 0
) -> Iterator[Any]:
    """Yield what a component returns for a split. Its draws from torch are the same in every job."""
    with torch.random.fork_rng(devices=[]), blamed_on(component):
        torch.default_generator.manual_seed(int(split == "test"))
        found = component.bind(settings)(name=component.name, split=split, data_dir=data_dir, seed=seed)
        if not hasattr(found, "picture"):
            require_type(component, found, Indexable, "a Dataset with a length, of (image, label) pairs")
            require(len(found) > 0, f"There are no images in the {split} split of {component.name}.")
        yield found


def class_folders(
    path: Path,
    data_dir: Path,
    source: str,
    classes: Classes | None = None,
    unlabelled_test: bool = False,
    leaves: bool = False,
    masks: str | None = "keep",
) -> Layout:
    """Read a folder of class folders, or of splits that hold them.

    With `leaves`, the classes are the innermost folders, and are named by their paths. `masks` is as
    dataset.masks.
    """
    require_folder(path, "dataset.path")
    root = unwrapped(path)
    folders = find_splits(root)
    if "val" in folders and unlabelled_test:
        folders.pop("test", None)
    else:
        folders = without_unlabelled(folders)

    def read(folder: Path, classes: Classes) -> DatasetSource:
        return read_split(unwrapped(folder, classes.names), classes, data_dir, leaves, masks == "skip")

    splits = {
        name: Split(f"{each.name}/", partial(read, each)) for name, each in (folders or {"all": root}).items()
    }
    return Layout(
        source,
        root,
        splits,
        lambda: classes or classes_in(unwrapped(folders.get("train", root)), leaves, masks),
    )
