"""Out-of-distribution images, before and after they get a run's size and channels."""

from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import torch

from hypexp import registry
from hypexp.config.data import reader_of
from hypexp.config.ood import OodSettings
from hypexp.data.cache import read_once
from hypexp.data.images.sources import DatasetSource, DrawnSource, Source
from hypexp.data.interface import DataInfo, Images
from hypexp.data.loading.placement import Placement, too_big_for_device
from hypexp.data.readers.file_source import FileSource
from hypexp.data.readers.folders import require_folder
from hypexp.data.readers.reading import call_for_rows, is_read_by_split, read_component
from hypexp.data.readers.wanted import Wanted
from hypexp.errors import UserError


def read_ood_set(name: str, info: DataInfo, data_dir: Path, seed: int) -> DatasetSource | DrawnSource:
    """Read any data set's test images. `seed` draws those that are made up."""
    component = registry.get("dataset", name, "ood.sets")
    image_format = SimpleNamespace(size=info.size, channels=info.channels)
    if component.traits["ood_only"] or is_read_by_split(component):
        return read_once(read_component)(component, image_format, data_dir, "test", seed)
    return _test_images(component, data_dir, image_format)


@read_once
def read_ood_path(path: Path, settings: OodSettings, data_dir: Path) -> DatasetSource:
    """Return a folder's images, or those of a set in one file, such as a table."""
    if component := reader_of(path):
        return _test_images(component, data_dir, SimpleNamespace(path=str(path)), settings)
    require_folder(path, "ood.path")
    return images_below(path, data_dir)


def _test_images(component: registry.Component, data_dir: Path, *settings: object) -> DatasetSource:
    """Read a set's test images, or all its images if it has no test split."""
    (rows,) = call_for_rows(component, data_dir, Wanted("ood.path"), *settings).values()
    return rows.source()


def images_below(folder: Path, data_dir: Path) -> FileSource:
    source = FileSource.below(folder, data_dir) if folder.is_dir() else None
    if source is None or not len(source.labels):
        raise UserError(f"There are no images in {folder}. Put them there, or in folders inside it.")
    return source


def like_test_images(
    source: Source, info: DataInfo, device: torch.device | str, workers: int | None, lazily: bool = False
) -> Images:
    image_format = info.image_format
    if isinstance(source, DrawnSource):  # Zooming in on what is drawn would smooth its noise.
        image_format = replace(image_format, crop_fraction=1.0)
    trained_on = registry.find("dataset", info.name)
    streamed = bool(trained_on and trained_on.traits["streamed"]) or too_big_for_device(
        image_format, len(source.labels)
    )
    placement = Placement(image_format, torch.device(device), streamed or lazily, workers)
    return placement.place(placement.prepare(source)[0])
