"""MNIST and Fashion-MNIST. Their IDX files are read where they lie, gzipped or not, as torchvision cannot."""

import gzip
import math
import zlib
from pathlib import Path

import numpy as np

from hypexp import register
from hypexp.data.datasets.download import Download, damaged, fetch
from hypexp.data.images.sources import ArraySource
from hypexp.errors import UserError

DEBIAN_FASHION_MNIST = Path("/usr/share/datasets/fashion-mnist")


@register.dataset(
    "mnist", "MNIST", classes=tuple("0123456789"), size=28, channels=1, mean=(0.1307,), std=(0.3081,),
    augment="shift", eps={"linf": "0.1", "l2": "2"}, ood_sets=("fashion_mnist",),
)  # fmt: skip
def mnist(split: str, data_dir: Path) -> ArraySource:
    return read_mnist("MNIST", data_dir, split == "train")


@register.dataset("fashion_mnist", "Fashion-MNIST", ood_only=True)
def fashion_mnist(data_dir: Path) -> ArraySource:
    return read_mnist("FashionMNIST", data_dir, train=False)


def read_mnist(kind: str, data_dir: Path, train: bool) -> ArraySource:
    prefix = "train" if train else "t10k"
    images = _read_idx(_find_idx(kind, data_dir, f"{prefix}-images-idx3-ubyte"), dimensions=3)
    labels_path = _find_idx(kind, data_dir, f"{prefix}-labels-idx1-ubyte")
    labels = _read_idx(labels_path, dimensions=1)
    if len(labels) != len(images) or labels.max() > 9:
        raise damaged(labels_path)
    return ArraySource(images[:, None], labels.astype(np.int64))


def _find_idx(kind: str, data_dir: Path, name: str) -> Path:
    folder = data_dir / kind / "raw"
    places = [folder / name, folder / f"{name}.gz"]
    if kind == "FashionMNIST":
        places.append(DEBIAN_FASHION_MNIST / f"{name}.gz")
    for path in places:
        if path.exists():
            return path

    from torchvision import datasets

    mnist = getattr(datasets, kind)
    try:
        return fetch(Download(f"{mnist.mirrors[0]}{name}.gz", dict(mnist.resources)[f"{name}.gz"]), folder)
    except UserError as error:
        raise UserError(f"{error} The set's other .gz files go beside it.") from error


def _read_idx(path: Path, dimensions: int) -> np.ndarray:
    try:
        content = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        magic, *shape = np.frombuffer(content, ">u4", 1 + dimensions).tolist()
    except (gzip.BadGzipFile, EOFError, ValueError, zlib.error) as error:
        raise damaged(path) from error
    values = np.frombuffer(content, np.uint8, offset=4 * (1 + dimensions))
    if magic != 0x800 + dimensions or not 0 < len(values) == math.prod(shape):
        raise damaged(path)
    return values.reshape(shape).copy()
