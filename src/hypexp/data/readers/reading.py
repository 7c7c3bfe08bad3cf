"""Calls the readers that the settings name, and joins their rows into one manifest."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from hypexp import registry
from hypexp.checks import require
from hypexp.config.data import DatasetSettings, reader_of
from hypexp.data.interface import DataInfo
from hypexp.data.manifest import Manifest
from hypexp.data.readers.advice import other_reader
from hypexp.data.readers.classes import Classes, LayoutError
from hypexp.data.readers.folder import class_folders
from hypexp.data.readers.listing import as_text, first_few
from hypexp.data.readers.table_folders import table_families
from hypexp.data.readers.torch_source import Indexable, TorchSource, picture_and_label
from hypexp.data.readers.wanted import RowsBySplit, Wanted
from hypexp.errors import UserError
from hypexp.registry.outputs import blamed_on, require_type

OWN_READERS = ("folder", "table", "arrays")  # of the user's own files
# A set that names no size keeps its images' own, up to ImageNet's.
LARGEST_NATURAL_SIZE = 224


def read_for_training(settings: DatasetSettings, data_dir: Path) -> tuple[Manifest, Classes]:
    """List the splits at dataset.path and at the two paths beside it, labelled by the training classes."""
    paths = {"test": settings.test_path, "val": settings.val_path}
    # The small splits first: their mistakes should not wait for the training set's index.
    splits = [split for split in ("test", "val", "train") if not paths.get(split)]
    if settings.val_fraction:
        splits.remove("val")
    names = registry.get("dataset", settings.name).traits["classes"]
    published = Classes(tuple(names), settings.name, published=True) if names else None
    found = _read(settings, data_dir, Wanted("dataset.path", tuple(splits), published))
    train = found["train"]
    classes = published or Classes(train.classes, f"the training split of {train.place}")
    require(
        len(classes.names) > 1,
        f"Every training image of {train.place} has the label {classes.names[0]!r}, and a classifier needs "
        "two or more. Add other images, or choose other labels.",
    )
    for split, path in paths.items():
        if path:
            wanted = Wanted(f"dataset.{split}_path", (split,), classes)
            found[split] = _read_apart(Path(path), settings, data_dir, wanted)
    named = {"test": found.get("test"), "validation": found.get("val"), "train": train}
    return _joined({split: rows for split, rows in named.items() if rows}, classes, settings), classes


def read_for_testing(settings: DatasetSettings, data_dir: Path, info: DataInfo) -> tuple[Manifest, bool]:
    """List the test split with a run's labels, or all the images if there is none. Tell whether there is."""
    published = bool(registry.get("dataset", settings.name).traits["classes"])
    classes = Classes(info.all_classes or info.classes, settings.name if published else "the run", published)
    if settings.test_path:
        path, wanted = Path(settings.test_path), Wanted("dataset.test_path", classes=classes)
        rows = _read_apart(path, settings, data_dir, wanted)
        split, rows = "test", replace(rows, description=f"test images at {path}")
    else:
        ((split, rows),) = _read(settings, data_dir, Wanted("dataset.path", classes=classes)).items()
    require(
        split != "train" or info.held_out,
        f"{rows.place} has no test or val split. Point dataset.path at a copy that has one.",
    )
    return _joined({"test": rows}, classes, settings), split == "test"


def read_with_own_classes(path: Path, key: str, settings: DatasetSettings, data_dir: Path) -> Manifest:
    """List the test images at a path, or all of them if it has no splits, whatever their classes are."""
    rows = _read_apart(path, settings, data_dir, Wanted(key))
    return _joined({"test": rows}, Classes(rows.classes, str(path)), settings)


def settings_at(path: Path, settings: DatasetSettings, **changes: Any) -> DatasetSettings:
    """Return the settings that read the images at another path, which may be kept in another way."""
    name, own = settings.name, registry.find("dataset", settings.name)
    if own and own.built_in:  # A plugin reads its paths itself.
        if reader := reader_of(path):
            name = reader.name
        elif own.traits["files"] and path.is_dir():
            name = "table" if table_families(path) else "folder"
    if {name, settings.name} == {"table", "arrays"}:  # A table's headings are no keys of arrays.
        changes |= {key: None for key in ("image", "label", "group", "root") if hasattr(settings, key)}
    return replace(settings, name=name, path=str(path), val_path=None, test_path=None, **changes)


def _read_apart(path: Path, settings: DatasetSettings, data_dir: Path, wanted: Wanted) -> Manifest:
    """List the images that dataset.val_path or dataset.test_path names."""
    require(path.exists(), f"There is nothing at {path}. Check {wanted.key}.")
    # A published set's reader, or a plugin, would look for all its splits there.
    if settings.name not in OWN_READERS:
        settings = replace(settings, name="folder", path=str(path))
    (rows,) = _read(settings_at(path, settings), data_dir, wanted).values()
    return replace(rows, title=path.name)


def _read(settings: DatasetSettings, data_dir: Path, wanted: Wanted) -> RowsBySplit:
    """List the images at dataset.path. If they are not laid out as its reader needs, look for another."""
    try:
        return _call_reader(settings, data_dir, wanted)
    except LayoutError as error:
        if not settings.path:
            raise
        path = Path(settings.path)
        is_free = "train" not in wanted.splits  # The user names the reader of the training images only.
        if is_free and settings.name != "table" and path.is_dir() and table_families(path):
            return _call_reader(replace(settings, name="table"), data_dir, wanted)
        if advice := other_reader(path, settings.name, wanted):
            raise UserError(f"{error.cause}\n{advice}") from error
        raise


def _call_reader(settings: DatasetSettings, data_dir: Path, wanted: Wanted) -> RowsBySplit:
    component = registry.get("dataset", settings.name)
    if settings.path and not component.takes("path"):
        found = class_folders(Path(settings.path), data_dir, wanted)
        description = f"copy of {component.name} at {settings.path}"
    elif is_read_by_split(component):
        found, description = _read_by_split(component, settings, data_dir, wanted), component.name
    else:
        found = call_for_rows(component, data_dir, wanted, settings)
        description = f"{component.name} at {next(iter(found.values())).place}"
    return {split: replace(rows, description=description) for split, rows in found.items()}


def is_read_by_split(component: registry.Component) -> bool:
    return component.takes("split") and "split" not in component.settings


def call_for_rows(
    component: registry.Component, data_dir: Path, wanted: Wanted, *settings: object
) -> RowsBySplit:
    """Call a component that lists all its splits at once."""
    found = component.bind(*settings)(name=component.name, data_dir=data_dir, wanted=wanted)
    expected = dict if component.built_in else ()  # Only hypexp's own readers list rows.
    require_type(component, found, expected, 'a Dataset for each split: give it the parameter "split"')
    return found


def _read_by_split(
    component: registry.Component, settings: DatasetSettings, data_dir: Path, wanted: Wanted
) -> RowsBySplit:
    classes = wanted.classes

    def read(split: str) -> Manifest:
        nonlocal classes
        source = read_component(component, settings, data_dir, split)
        if isinstance(source, TorchSource):
            rows = source.manifest(classes)
        else:
            rows = Manifest.of(source, component.traits["classes"])
        classes = classes or Classes(rows.classes, "its training split")
        return replace(rows, title="standard")

    is_whole = component.traits.get("undivided") and (settings.folds or not settings.test_fraction)
    given = ("all",) if is_whole else ("train", "test")
    # The training split first, since it says which classes there are.
    return replace(wanted, splits=wanted.splits[::-1]).read(component.name, given, read)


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
        picture = _read(settings, data_dir, Wanted("dataset.path", ("train",)))["train"].source().picture(0)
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


def _joined(splits: RowsBySplit, classes: Classes, settings: DatasetSettings) -> Manifest:
    """Join the splits, with the labels of the same classes and the groups of dataset.group_pattern."""
    for split, rows in splits.items():
        if rows.classes != classes.names:
            labels = classes.labels_of(rows.classes, f"the {split} images of {rows.place}")
            rows = rows.relabelled(classes.names, labels)
        splits[split] = _grouped(rows, settings.group_pattern) if settings.group_pattern else rows
    return Manifest.joined(splits)


def _grouped(manifest: Manifest, pattern: str) -> Manifest:
    """Give each image the group that the pattern's parentheses match in its name.

    Only a pattern with a slash sees the folders: (.+)_ must not give a patient one group in each class.
    """
    remedy, paths = "dataset.group_pattern=''", getattr(manifest.source(), "names", None)
    require(not manifest.has_groups, f"This data set names its groups already. Use those with {remedy}")
    if paths is None:
        raise UserError(f"This data set has no file names to search. Do without groups with {remedy}")
    names = [path if "/" in pattern else path.rpartition("/")[2] for path in map(as_text, paths.tolist())]
    groups = [_matched(match) for match in map(re.compile(pattern).search, names)]
    if unmatched := [name for name, group in zip(names, groups, strict=True) if not group]:
        raise UserError(
            f"The pattern {pattern} finds no group in {first_few(unmatched)}. Only a pattern that holds a / "
            "is searched for in the folders' names too.\n"
            f"Change it or those names, or do without groups with {remedy}"
        )
    return replace(manifest, rows=manifest.rows.assign(group=groups))


def _matched(match: re.Match[str] | None) -> str:
    return " ".join(filter(None, match.groups() or [match[0]])) if match else ""
