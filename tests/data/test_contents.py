"""The whole content of a large set is digested, and read once."""

import os
import shutil

import numpy as np
import pytest
import torch
from torchvision.datasets import ImageFolder

from hypexp.data.images.pixels import ImageFormat
from hypexp.data.loading.features import cached_features
from hypexp.data.readers import contents, file_source, index, torch_source
from hypexp.data.readers.file_source import FileSource
from hypexp.data.readers.torch_source import TorchSource
from tests.data.helpers import contents as pixels_of
from tests.data.helpers import encode, load, make_classes, make_splits, next_clock_tick, noise, write
from tests.evaluation.attacks.toys import TensorImages


@pytest.fixture(autouse=True)
def all_sets_are_large(monkeypatch):
    monkeypatch.setattr(index, "SAMPLE_FILES", 1)
    monkeypatch.setattr(file_source, "CACHED_ABOVE", 1)
    monkeypatch.setattr(torch_source, "READ_WHOLE_BYTES", 0)


@pytest.fixture
def hashed(monkeypatch):
    paths, read = [], contents._hash
    monkeypatch.setattr(contents, "_hash", lambda path, folder: paths.append(path) or read(path, folder))
    return paths


@pytest.mark.parametrize("modified", [0, 2**62], ids=["past", "future"])
def test_only_a_changed_file_of_a_list_is_read_again(root, tmp_path, data_dir, hashed, modified):
    def put(number, content):
        os.utime(write(root / f"{number}.bmp", encode(noise(content), "BMP")), ns=(modified, modified))

    def listed(folder):
        return FileSource.listed(folder, np.array([b"%d.bmp" % each for each in range(6)]), data_dir, "")

    for number in range(6):
        put(number, number)
    before = listed(root).digest()
    listed(root).take(np.arange(2, 5)).digest()
    assert len(hashed) == 6
    next_clock_tick()
    put(4, "other")
    after = listed(root).digest()
    assert after != before and len(hashed) == 7
    assert listed(shutil.copytree(root, tmp_path / "copy")).digest() == after


def test_threads_keep_the_files_in_order(root, tmp_path, monkeypatch):
    names = np.array([os.fsencode(write(root / str(size), b"x" * size).name) for size in range(60)])
    alone = contents.content_hashes(root, names, tmp_path / "one")
    monkeypatch.setattr(contents, "_FILES_AT_ONCE", 2)
    monkeypatch.setattr(contents, "_FILES_BETWEEN_SAVES", 50)
    monkeypatch.setattr(contents, "_SLOW_SECONDS_A_FILE", 0)
    assert contents.sizes_and_times(root, names)[0].tolist() == [*range(60)]
    assert contents.content_hashes(root, names, tmp_path / "two").tolist() == alone.tolist()


@pytest.mark.parametrize("lists_its_files", [True, False])
def test_one_changed_image_of_a_large_torch_dataset_is_seen(root, data_dir, hashed, lists_its_files):
    class Unlisted(list):
        targets = (0,) * 5 + (1,) * 5

    def digest():
        dataset = ImageFolder(root)
        return TorchSource.of(dataset if lists_its_files else Unlisted(dataset), "it", data_dir).digest()

    make_classes(root)
    before = digest()
    assert digest() == before and len(hashed) == (10 if lists_its_files else 0)
    next_clock_tick()
    write(root / "dog/003.png", encode(noise("other")))
    assert digest() != before


def test_pixels_are_decoded_again_when_the_decoding_changes(root, data_dir, monkeypatch):
    before, centre = pixels_of(load(make_splits(root), data_dir).test)[0], ImageFormat.centre
    monkeypatch.setattr(ImageFormat, "centre", lambda self, picture: 255 - centre(self, picture))
    assert torch.equal(pixels_of(load(root, data_dir).test)[0], 255 - before)


@pytest.mark.parametrize(("factor", "kept"), [(1 + 1e-6, True), (1.001, False)])
def test_cached_features_outlast_rounding_but_no_real_change(tmp_path, factor, kept):
    images, cpu = TensorImages(torch.rand(10, 1, 2, 2)), torch.device("cpu")
    first = cached_features(tmp_path / "f.npz", images, lambda x: x.flatten(1), 3, cpu).features
    second = cached_features(tmp_path / "f.npz", images, lambda x: factor * x.flatten(1), 3, cpu).features
    assert torch.equal(second, first if kept else factor * first)
