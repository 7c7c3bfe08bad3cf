"""The named sets, from small files in the published formats."""

import gzip
import io
import pickle
import struct

import numpy as np
import pytest
import scipy.io
import torch
from sklearn.datasets import load_digits
from torchvision import datasets

from hypexp.config.data import DatasetSettings
from hypexp.data.datasets import mnist, ood_archives
from hypexp.data.splits import load_splits, load_test
from tests.data.helpers import as_set, assert_same_images, contents, md5, noise, refused, tar_of, write


def load(name, data_dir, **options):
    return load_splits(DatasetSettings(name, **options), data_dir, "cpu")


def idx(array):
    return struct.pack(f">{1 + array.ndim}I", 0x800 + array.ndim, *array.shape) + array.tobytes()


MNIST_FILES = {
    f"{prefix}-{kind}-ubyte": idx(array)
    for prefix, count in (("train", 20), ("t10k", 10))
    for kind, array in (
        ("images-idx3", noise(prefix, (count, 28, 28))),
        ("labels-idx1", np.arange(count, dtype=np.uint8) % 10),
    )
}


@pytest.fixture
def mnist_folder(data_dir):
    for name, content in MNIST_FILES.items():
        write(data_dir / "MNIST/raw" / name, content)
    return data_dir / "MNIST/raw"


def test_the_digits_are_scikit_learns_in_two_fixed_parts(data_dir):
    splits, digits = load("digits", data_dir), load_digits()
    assert (len(splits.train), len(splits.test), splits.info.fingerprint) == (
        1438,
        359,
        "1203c452eb-2e370662bd",
    )
    assert not as_set(splits.train) & as_set(splits.test) and not data_dir.exists()
    pixels, labels = map(torch.cat, zip(contents(splits.train), contents(splits.test), strict=True))
    ours = np.column_stack([(pixels.flatten(1) / 255 * 16).round(), labels])
    assert sorted(ours.tolist()) == sorted(np.column_stack([digits.data, digits.target]).tolist())
    assert (pixels / 255).mean() == pytest.approx(splits.info.mean[0], abs=1e-3)
    assert (pixels / 255).std() == pytest.approx(splits.info.std[0], abs=1e-3)
    assert_same_images(load("digits", data_dir, split_seed=1, val_fraction=0.1).test, splits.test)


def test_a_named_set_takes_another_size_and_channel_count(data_dir):
    settings = DatasetSettings("digits", size=16, channels=3, limit=20)
    splits = load_splits(settings, data_dir, "cpu")
    assert contents(splits.train)[0].shape == (20, 3, 16, 16) and len(splits.info.mean) == 3
    assert_same_images(load_test(settings, data_dir, "cpu", splits.info)[0], splits.test)


@pytest.mark.parametrize("train", [True, False])
def test_mnist_is_read_as_torchvision_reads_it(data_dir, mnist_folder, train):
    splits, theirs = load("mnist", data_dir), datasets.MNIST(data_dir, train)
    pixels, labels = contents(splits.train if train else splits.test)
    assert torch.equal(pixels[:, 0], theirs.data) and torch.equal(labels, theirs.targets)


@pytest.mark.parametrize("kind", ["MNIST", "FashionMNIST"])
def test_a_missing_mnist_is_downloaded_once(server, data_dir, tmp_path, monkeypatch, kind):
    offered = [server.offer(f"{name}.gz", gzip.compress(content)) for name, content in MNIST_FILES.items()]
    published = getattr(datasets, kind)
    assert sorted(dict(published.resources)) == sorted(server.files)
    monkeypatch.setattr(published, "mirrors", [f"{server.url}/"])
    monkeypatch.setattr(published, "resources", [(each.filename, each.md5) for each in offered])
    monkeypatch.setattr(mnist, "DEBIAN_FASHION_MNIST", tmp_path / "absent")
    for _ in range(2):
        np.testing.assert_array_equal(
            mnist.read_mnist(kind, data_dir, False).images[:, 0], noise("t10k", (10, 28, 28))
        )
    assert len(server.requests) == 2 and (data_dir / kind / "raw/t10k-images-idx3-ubyte.gz").exists()


def test_a_failed_download_says_what_to_put_where(server, data_dir, monkeypatch):
    monkeypatch.setattr(datasets.MNIST, "mirrors", [f"{server.url}/"])
    with refused(data_dir / "MNIST/raw/train-images-idx3-ubyte.gz", "other .gz files"):
        load("mnist", data_dir)


def test_debians_fashion_mnist_needs_no_download(data_dir, tmp_path, monkeypatch):
    for name, content in MNIST_FILES.items():
        write(tmp_path / "debian" / f"{name}.gz", gzip.compress(content))
    monkeypatch.setattr(mnist, "DEBIAN_FASHION_MNIST", tmp_path / "debian")
    source = mnist.read_mnist("FashionMNIST", data_dir, False)
    np.testing.assert_array_equal(source.images, noise("t10k", (10, 28, 28))[:, None])
    assert source.labels.tolist() == list(range(10))


IMAGES, LABELS = "t10k-images-idx3-ubyte", "t10k-labels-idx1-ubyte"


@pytest.mark.parametrize(
    ("name", "content"),
    [
        (IMAGES, MNIST_FILES[IMAGES][:-1]),
        (IMAGES, b""),
        (IMAGES, MNIST_FILES[LABELS]),
        (f"{IMAGES}.gz", gzip.compress(MNIST_FILES[IMAGES])[:999]),
        (f"{IMAGES}.gz", b"<html>"),
        (LABELS, idx(np.zeros(9, np.uint8))),
        (LABELS, idx(np.full(10, 10, np.uint8))),
    ],
    ids=["cut", "empty", "another file", "cut archive", "web page", "too few labels", "eleven classes"],
)
def test_a_damaged_mnist_file_is_named(data_dir, mnist_folder, name, content):
    (mnist_folder / name.removesuffix(".gz")).unlink()
    with refused(write(mnist_folder / name, content), "damaged"):
        load("mnist", data_dir)


@pytest.fixture(params=["CIFAR10", "CIFAR100"])
def cifar(request, server, monkeypatch):
    """Serves a CIFAR of six images a file, and gives torchvision's class its checksums."""
    published, files = getattr(datasets, request.param), {}
    labels_key = "labels" if request.param == "CIFAR10" else "fine_labels"
    for attribute in ("train_list", "test_list"):
        names = [name for name, _ in getattr(published, attribute)]
        files |= {
            name: pickle.dumps({"data": noise(name, (6, 3072)), labels_key: [*range(6)]}) for name in names
        }
        monkeypatch.setattr(published, attribute, [[name, md5(files[name])] for name in names])
    files[published.meta["filename"]] = meta = pickle.dumps({published.meta["key"]: list("abcdef")})
    monkeypatch.setitem(published.meta, "md5", md5(meta))
    archive = tar_of({f"{published.base_folder}/{name}": content for name, content in files.items()})
    offered = server.offer(published.filename, archive)
    monkeypatch.setattr(published, "url", offered.url)
    monkeypatch.setattr(published, "tgz_md5", offered.md5)
    return published


def test_cifar_is_downloaded_into_torchvisions_layout(cifar, server, data_dir):
    splits = load(cifar.__name__.lower(), data_dir)
    pixels, labels = contents(splits.test)
    np.testing.assert_array_equal(pixels.flatten(1), noise(cifar.test_list[0][0], (6, 3072)))
    assert labels.tolist() == [*range(6)] and len(splits.train) == len(cifar(data_dir))
    assert len(server.requests) == 1
    assert len(set(splits.info.classes)) == int(cifar.__name__.removeprefix("CIFAR"))
    assert sorted(splits.info.classes) == list(splits.info.classes)


def test_a_changed_cifar_file_is_never_unpickled(cifar, data_dir, monkeypatch):
    load(cifar.__name__.lower(), data_dir)
    write(data_dir / cifar.base_folder / cifar.train_list[0][0], pickle.dumps("something else"))
    monkeypatch.setattr(pickle, "load", lambda *arguments, **options: pytest.fail("unpickled"))
    with refused(data_dir / cifar.base_folder, "damaged"):
        load(cifar.__name__.lower(), data_dir)


def test_svhn_is_downloaded_and_read_upright(server, data_dir, monkeypatch):
    pixels, file = noise("svhn", (32, 32, 3, 4)), io.BytesIO()
    scipy.io.savemat(file, {"X": pixels, "y": np.array([[1], [10], [3], [3]], np.uint8)})
    offered = server.offer("test_32x32.mat", file.getvalue())
    monkeypatch.setitem(datasets.SVHN.split_list, "test", [offered.url, offered.filename, offered.md5])
    np.testing.assert_array_equal(ood_archives.svhn(data_dir).picture(2), pixels[..., 2])
    with refused(write(data_dir / offered.filename, b"cut"), "damaged"):
        ood_archives.svhn(data_dir)
