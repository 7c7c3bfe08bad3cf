"""The published far-OOD sets. Their labels mean nothing."""

from pathlib import Path

from hypexp import register
from hypexp.data.download import Download, damaged, fetch, fetch_folder
from hypexp.data.ood_sets import images_below
from hypexp.data.sources import ArraySource, Source

_DROPBOX = "https://www.dropbox.com/s/raw"
ARCHIVES = {  # by the folder under data_dir that each is unpacked to
    "dtd/dtd": Download(
        "https://www.robots.ox.ac.uk/~vgg/data/dtd/download/dtd-r1.0.1.tar.gz",
        "fff73e5086ae6bdbea199a49dfb8a4c1",
    ),
    "val_256": Download(
        "http://data.csail.mit.edu/places/places365/val_256.tar", "e27b17d8d44f4af9a78502beb927f808"
    ),
    "LSUN": Download(f"{_DROPBOX}/fhtsw1m3qxlwj6h/LSUN.tar.gz", "458a0a0ab8e5f1cb4516d7400568e460"),
    "LSUN_resize": Download(
        f"{_DROPBOX}/moqh2wh8696c3yl/LSUN_resize.tar.gz", "278b7b31c8cb7e804a1465a8ce03a2dc"
    ),
    "iSUN": Download(f"{_DROPBOX}/ssz7qxfqae0cca5/iSUN.tar.gz", "be77b0f2c26fda898afac5f99645ee70"),
}


def _unpacked(data_dir: Path, folder: str, images: str = ".") -> Source:
    return images_below(fetch_folder(ARCHIVES[folder], data_dir / folder) / images, data_dir)


@register.dataset("svhn", "SVHN", ood_only=True)
def svhn(data_dir: Path) -> Source:
    from torchvision.datasets import SVHN

    url, _, md5 = SVHN.split_list["test"]
    path = fetch(Download(url, md5), data_dir)
    try:
        split = SVHN(data_dir, split="test")
    except RuntimeError as error:
        raise damaged(path) from error
    return ArraySource(split.data, split.labels)


@register.dataset("textures", "Textures", ood_only=True)
def textures(data_dir: Path) -> Source:
    return _unpacked(data_dir, "dtd/dtd", "images")


@register.dataset("places365", "Places365", ood_only=True)
def places365(data_dir: Path) -> Source:
    return _unpacked(data_dir, "val_256")


@register.dataset("lsun_crop", "LSUN, cropped", ood_only=True)
def lsun_crop(data_dir: Path) -> Source:
    return _unpacked(data_dir, "LSUN")


@register.dataset("lsun_resize", "LSUN, resized", ood_only=True)
def lsun_resize(data_dir: Path) -> Source:
    return _unpacked(data_dir, "LSUN_resize")


@register.dataset("isun", "iSUN", ood_only=True)
def isun(data_dir: Path) -> Source:
    return _unpacked(data_dir, "iSUN")
