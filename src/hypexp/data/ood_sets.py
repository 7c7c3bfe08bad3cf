"""Unfamiliar images, with a run's own size and channels. Their labels mean nothing."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from hypexp.data import synthetic
from hypexp.data.download import Download, fetch_folder
from hypexp.data.file_source import FileSource
from hypexp.data.folders import require_folder
from hypexp.data.images import DataInfo, Images
from hypexp.data.named import read_cifar, read_mnist, read_svhn_test
from hypexp.data.pixels import View
from hypexp.data.placement import Placement, too_big_for_device
from hypexp.data.sources import DatasetSource, DrawnSource, Source, digest_of
from hypexp.data.subsets import cap
from hypexp.errors import UserError
from hypexp.settings.data import OOD_SETS


class ArchivedSet(NamedTuple):
    download: Download
    folder: str  # where the archive's top folder goes, under data_dir
    images: str = "."  # where the images are, inside that


_DROPBOX = "https://www.dropbox.com/s/raw"
ARCHIVED_SETS = {
    "textures": ArchivedSet(
        Download(
            "https://www.robots.ox.ac.uk/~vgg/data/dtd/download/dtd-r1.0.1.tar.gz",
            "fff73e5086ae6bdbea199a49dfb8a4c1",
        ),
        "dtd/dtd",
        "images",
    ),
    "places365": ArchivedSet(
        Download(
            "http://data.csail.mit.edu/places/places365/val_256.tar", "e27b17d8d44f4af9a78502beb927f808"
        ),
        "val_256",
    ),
    "lsun_crop": ArchivedSet(
        Download(f"{_DROPBOX}/fhtsw1m3qxlwj6h/LSUN.tar.gz", "458a0a0ab8e5f1cb4516d7400568e460"), "LSUN"
    ),
    "lsun_resize": ArchivedSet(
        Download(f"{_DROPBOX}/moqh2wh8696c3yl/LSUN_resize.tar.gz", "278b7b31c8cb7e804a1465a8ce03a2dc"),
        "LSUN_resize",
    ),
    "isun": ArchivedSet(
        Download(f"{_DROPBOX}/ssz7qxfqae0cca5/iSUN.tar.gz", "be77b0f2c26fda898afac5f99645ee70"), "iSUN"
    ),
}
ARRAY_SETS: dict[str, Callable[[Path], DatasetSource]] = {
    "svhn": read_svhn_test,
    "cifar10": lambda data_dir: read_cifar("CIFAR10", data_dir, train=False),
    "cifar100": lambda data_dir: read_cifar("CIFAR100", data_dir, train=False),
    "fashion_mnist": lambda data_dir: read_mnist("FashionMNIST", data_dir, train=False),
}
DRAWN_SETS = {  # how to draw each, and how many
    "letters": (synthetic.letters, 2_000),
    "photo_patches": (synthetic.photo_patches, 2_000),
    "gaussian": (synthetic.gaussian, 10_000),
    "uniform": (synthetic.uniform, 10_000),
}


def load_ood_set(
    name: str,
    info: DataInfo,
    data_dir: Path,
    device: torch.device | str,
    *,
    seed: int,
    limit: int,
    workers: int | None = None,
) -> Images:
    """`seed` picks the subset when `limit` (0 = all) is below the set's size, and draws the drawn sets."""
    if name not in OOD_SETS:
        raise UserError(f"The OOD set {name} is unknown. Choose from: {', '.join(OOD_SETS)}.")
    if name in DRAWN_SETS:
        info = replace(info, crop_fraction=1.0)  # Zooming in would smooth the noise.
        drawer, count = DRAWN_SETS[name]
        source = DrawnSource(drawer(View(info.size, info.channels)), seed, np.arange(count))
        return _place(source, info, device, seed, limit, workers)
    try:
        return _place(_read(name, data_dir), info, device, seed, limit, workers)
    except UserError as error:
        raise UserError(f"OOD set {name}: {error}") from error


def load_ood_folder(
    path: Path | str,
    info: DataInfo,
    data_dir: Path,
    device: torch.device | str,
    *,
    seed: int,
    limit: int,
    workers: int | None = None,
) -> Images:
    folder = Path(path).expanduser()
    require_folder(folder, "ood.path")
    return _place(_images_below(folder, data_dir), info, device, seed, limit, workers)


def digest_of_ood_set(name_or_folder: str | Path, data_dir: Path) -> str:
    """Of the whole set, since each seed takes another subset. A drawn set has no content but its name."""
    if isinstance(name_or_folder, Path):
        content = _images_below(name_or_folder, data_dir).digest()
    else:
        content = name_or_folder if name_or_folder in DRAWN_SETS else _read(name_or_folder, data_dir).digest()
    return digest_of(content)[:10]


def _read(name: str, data_dir: Path) -> DatasetSource:
    if name in ARRAY_SETS:
        return ARRAY_SETS[name](data_dir)
    archived = ARCHIVED_SETS[name]
    return _images_below(
        fetch_folder(archived.download, data_dir / archived.folder) / archived.images, data_dir
    )


def _images_below(folder: Path, data_dir: Path) -> FileSource:
    source = FileSource.below(folder, data_dir) if folder.is_dir() else None
    if source is None or not len(source.labels):
        raise UserError(f"There are no images in {folder}. Put them there, or in folders inside it.")
    return source


def _place(
    source: Source, info: DataInfo, device: torch.device | str, seed: int, limit: int, workers: int | None
) -> Images:
    source, view = cap(source, limit, seed), View(info.size, info.channels, info.crop_fraction)
    streamed = info.name == "imagenet" or too_big_for_device(view, source)
    placement = Placement(view, torch.device(device), streamed, workers)
    return placement.place(placement.prepare(source)[0])
