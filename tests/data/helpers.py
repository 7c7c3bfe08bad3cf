"""Small folders, archives and checks that the data tests share."""

import hashlib
import io
import resource
import tarfile
import threading
import time
import zlib
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from hypexp.config.data import DatasetSettings
from hypexp.data.datasets.download import Download
from hypexp.data.draws import held_out_mask
from hypexp.data.leaks import clusters_of
from hypexp.data.manifest import Manifest
from hypexp.data.splits import load_splits
from hypexp.errors import UserError

SIZE = 8


class Server:
    """What the loopback server offers, and what it was asked for."""

    def __init__(self, url):
        self.url, self.files, self.announced, self.requests = url, {}, {}, []
        self.go = threading.Event()  # While clear, a response stalls after its headers.
        self.go.set()

    def offer(self, name, content):
        self.files[name] = content
        return Download(f"{self.url}/{name}", md5(content))


def md5(content):
    return hashlib.md5(content).hexdigest()


def noise(key, shape=(SIZE, SIZE, 3)):
    return np.random.default_rng(zlib.crc32(str(key).encode())).integers(256, size=shape, dtype=np.uint8)


def encode(pixels, format="PNG", **options):
    file = io.BytesIO()
    (pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)).save(file, format, **options)
    return file.getvalue()


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    return path


def make_classes(folder, classes=("cat", "dog"), count=5, key="", shape=(SIZE, SIZE, 3)):
    """An image's pixels depend on `key`, its class's place and its number, and not on any name."""
    for label, name in enumerate(classes):
        for number in range(count):
            write(folder / name / f"{number:03d}.png", encode(noise((key, label, number), shape)))
    return folder


def make_splits(root, train="train", test="test", classes=("cat", "dog")):
    make_classes(root / train, classes, 5, "train")
    make_classes(root / test, classes, 2, "test")
    return root


def settings_for(root, name="folder", **options):
    return DatasetSettings(name, root and str(root), **{"size": SIZE, "workers": 0} | options)


def load(root, data_dir, name="folder", **options):
    return load_splits(settings_for(root, name, **options), data_dir, "cpu")


def overview(root, data_dir, capsys, name="folder", **options):
    """What a job prints of its data."""
    capsys.readouterr()
    load_splits(settings_for(root, name, **options), data_dir, "cpu", overview=True)
    return capsys.readouterr().out


def contents(images, batch_size=7):
    """A set's pixels as uint8, and its labels."""
    pixels, labels = zip(*images.batches(batch_size), strict=True)
    return (torch.cat(pixels) * 255).round().byte(), torch.cat(labels)


def assert_same_images(one, other):
    for ours, theirs in zip(contents(one), contents(other), strict=True):
        assert torch.equal(ours, theirs)


def assert_same_splits(one, other):
    assert_same_images(one.train, other.train)
    assert_same_images(one.test, other.test)


def as_set(images):
    return {image.numpy().tobytes() for image in contents(images)[0]}


@contextmanager
def refused(*words):
    """Expect a message of one or two lines that holds each of `words`."""
    with pytest.raises(UserError) as caught:
        yield
    message = str(caught.value)
    assert len(message.splitlines()) <= 2, message
    for word in words:
        assert str(word) in message


def tar_of(members):
    """`members` maps a name to its bytes, or to a TarInfo that stands as it is."""
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode="w:gz") as tar:
        for name, content in members.items():
            if isinstance(content, tarfile.TarInfo):
                content.name = name
                tar.addfile(content)
            else:
                member = tarfile.TarInfo(name)
                member.size = len(content)
                tar.addfile(member, io.BytesIO(content))
    return file.getvalue()


def files_below(folder):
    """Every file but the locks, which stay behind, empty."""
    paths = (path for path in Path(folder).rglob("*") if path.is_file() and path.suffix != ".lock")
    return sorted(str(path.relative_to(folder)) for path in paths)


@contextmanager
def disk_full_after(size):
    """The system itself refuses to write past `size` bytes of any file."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.005)


def next_clock_tick():
    """File times come from a clock that moves every few milliseconds."""
    time.sleep(0.02)


def manifest_of(source, groups=None):
    return Manifest.joined({"train": Manifest.of(source, (), groups)})


def hold_out(source, fraction, seed, groups=None):
    """The rest of a source, and what is held out of it."""
    held = held_out_mask(
        source.labels, clusters_of(manifest_of(source, groups), copies=False), fraction, seed
    )
    return source.take(np.flatnonzero(~held)), source.take(np.flatnonzero(held))
