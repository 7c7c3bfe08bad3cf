"""CIFAR-10 and CIFAR-100."""

from pathlib import Path

import numpy as np

from hypexp import register
from hypexp.data.datasets.download import Download, damaged, fetch_folder
from hypexp.data.images.sources import ArraySource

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
