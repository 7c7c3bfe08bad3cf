"""CIFAR-10, CIFAR-100, and CIFAR-FS, which divides the latter by its classes."""

from functools import reduce
from pathlib import Path

import numpy as np
import torch

from hypexp import register
from hypexp.data.datasets.download import Download, damaged, fetch_folder
from hypexp.data.images.pixels import ImageFormat
from hypexp.data.images.sources import ArraySource, Source, joined
from hypexp.data.loading.placement import Placement
from hypexp.data.manifest import Manifest
from hypexp.data.readers.classes import Classes
from hypexp.data.readers.folder import class_folders
from hypexp.data.readers.wanted import RowsBySplit, Wanted

_CIFAR10 = "airplane automobile bird cat deer dog frog horse ship truck"
_CIFAR100 = """
    apple aquarium_fish baby bear beaver bed bee beetle bicycle bottle bowl boy bridge bus butterfly camel can
    castle caterpillar cattle chair chimpanzee clock cloud cockroach couch crab crocodile cup dinosaur dolphin
    elephant flatfish forest fox girl hamster house kangaroo keyboard lamp lawn_mower leopard lion lizard
    lobster man maple_tree motorcycle mountain mouse mushroom oak_tree orange orchid otter palm_tree pear
    pickup_truck pine_tree plain plate poppy porcupine possum rabbit raccoon ray road rocket rose sea seal
    shark shrew skunk skyscraper snail snake spider squirrel streetcar sunflower sweet_pepper table tank
    telephone television tiger tractor train trout tulip turtle wardrobe whale willow_tree wolf woman worm
"""
_FEWSHOT_VALIDATION = """
    beaver beetle butterfly camel cattle crab crocodile flatfish lamp maple_tree motorcycle otter sea shark
    television tractor
"""
_FEWSHOT_TEST = """
    baby bed bicycle chimpanzee fox leopard man pickup_truck plain poppy rocket rose snail sweet_pepper table
    telephone wardrobe whale woman worm
"""
_FAR_SETS = ("svhn", "textures", "places365", "lsun_crop", "lsun_resize", "isun")


@register.dataset(
    "cifar10", "CIFAR-10", classes=_CIFAR10.split(), size=32, channels=3, augment="crop_flip",
    mean=(0.4914, 0.4822, 0.4465), std=(0.247, 0.2435, 0.2616), ood_sets=(*_FAR_SETS, "cifar100"),
)  # fmt: skip
@register.dataset(
    "cifar100", "CIFAR-100", classes=_CIFAR100.split(), size=32, channels=3, augment="crop_flip",
    mean=(0.5071, 0.4865, 0.4409), std=(0.2673, 0.2564, 0.2762), ood_sets=(*_FAR_SETS, "cifar10"),
)  # fmt: skip
def cifar(name: str, split: str, data_dir: Path) -> ArraySource:
    """Read one split. The files are pickles, and torchvision checks their MD5s before loading them."""
    from torchvision import datasets

    published = getattr(datasets, name.upper())
    folder = fetch_folder(Download(published.url, published.tgz_md5), data_dir / published.base_folder)
    try:
        found = published(data_dir, train=split == "train")
    except RuntimeError as error:
        raise damaged(folder) from error
    return ArraySource(found.data.transpose(0, 3, 1, 2), np.array(found.targets, np.int64))


def _fewshot_split(name: str) -> str:
    if name in _FEWSHOT_TEST.split():
        return "test"
    return "validation" if name in _FEWSHOT_VALIDATION.split() else "train"


@register.dataset(
    "cifar_fs", "CIFAR-FS", classes=_CIFAR100.split(), size=32, channels=3, augment="crop_flip",
    mean=(0.5071, 0.4865, 0.4409), std=(0.2673, 0.2564, 0.2762), division=_fewshot_split,
)  # fmt: skip
def cifar_fs(path: str | None, data_dir: Path, wanted: Wanted) -> RowsBySplit:
    """List all of CIFAR-100's images as one split, which Bertinetto et al. divide by class."""
    classes, halves = Classes(tuple(_CIFAR100.split()), "cifar_fs", published=True), ("train", "test")

    def read(split: str) -> Manifest:
        sources: list[Source]
        if path:
            copy = class_folders(Path(path), data_dir, Wanted(wanted.key, halves, classes))
            placement = Placement(ImageFormat(32, 3), torch.device("cpu"), streamed=False)
            sources = placement.prepare(*(rows.source() for rows in copy.values()))
        else:
            sources = [cifar("cifar100", half, data_dir) for half in halves]
        whole = reduce(joined, sources)
        assert isinstance(whole, ArraySource)
        return Manifest.of(whole, classes.names)

    return wanted.read(path or data_dir, ("all",), read)
