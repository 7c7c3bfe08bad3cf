"""The published far-OOD sets. Their labels mean nothing."""

from pathlib import Path

from hypexp import register
from hypexp.data.datasets.download import Download, damaged, fetch, fetch_folder
from hypexp.data.images.sources import ArraySource, Source
from hypexp.data.ood_sets import images_below

_DROPBOX = "https://www.dropbox.com/s/raw"
_DTD = "https://www.robots.ox.ac.uk/~vgg/data/dtd/download/dtd-r1.0.1.tar.gz"
_PLACES = "http://data.csail.mit.edu/places/places365/val_256.tar"
_LSUN_RESIZE = f"{_DROPBOX}/moqh2wh8696c3yl/LSUN_resize.tar.gz"
_LSUN, _ISUN = f"{_DROPBOX}/fhtsw1m3qxlwj6h/LSUN.tar.gz", f"{_DROPBOX}/ssz7qxfqae0cca5/iSUN.tar.gz"
# The archive, where its top folder goes under data_dir, and where the images are inside that.
ARCHIVES = {
    "textures": (Download(_DTD, "fff73e5086ae6bdbea199a49dfb8a4c1"), "dtd/dtd", "images"),
    "places365": (Download(_PLACES, "e27b17d8d44f4af9a78502beb927f808"), "val_256", "."),
    "lsun_crop": (Download(_LSUN, "458a0a0ab8e5f1cb4516d7400568e460"), "LSUN", "."),
    "lsun_resize": (Download(_LSUN_RESIZE, "278b7b31c8cb7e804a1465a8ce03a2dc"), "LSUN_resize", "."),
    "isun": (Download(_ISUN, "be77b0f2c26fda898afac5f99645ee70"), "iSUN", "."),
}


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


@register.dataset("isun", "iSUN", ood_only=True)
@register.dataset("lsun_resize", "LSUN, resized", ood_only=True)
@register.dataset("lsun_crop", "LSUN, cropped", ood_only=True)
@register.dataset("places365", "Places365", ood_only=True)
@register.dataset("textures", "Textures", ood_only=True)
def archived(name: str, data_dir: Path) -> Source:
    download, folder, images = ARCHIVES[name]
    return images_below(fetch_folder(download, data_dir / folder) / images, data_dir)
