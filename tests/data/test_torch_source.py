import numpy as np
import pytest
import torch
from PIL import Image

from hypexp.data.readers import torch_source
from hypexp.data.readers.classes import Classes
from hypexp.data.readers.torch_source import TorchSource
from tests.data.helpers import noise, refused

PIXELS = noise(0, (5, 6, 3))


@pytest.mark.parametrize(
    "convert",
    [
        Image.fromarray,
        lambda pixels: Image.fromarray(pixels).convert("RGBA"),
        lambda pixels: pixels,
        lambda pixels: pixels.transpose(2, 0, 1) / 255,
        lambda pixels: torch.from_numpy(pixels).permute(2, 0, 1),
        lambda pixels: torch.from_numpy(pixels).permute(2, 0, 1) / 255,
    ],
)
@pytest.mark.parametrize("label", [1, np.array([1]), torch.tensor(1)])
def test_every_usual_type_gives_the_same_picture_and_digest(convert, label):
    source = TorchSource.of([(convert(PIXELS), label)], "it")
    np.testing.assert_array_equal(source.picture(0), PIXELS)
    assert source.digest() == TorchSource.of([(PIXELS, 1)], "it").digest()
    assert source.digest() not in [
        TorchSource.of([item], "it").digest() for item in ((PIXELS, 0), (PIXELS // 2, 1))
    ]


class Counted:
    def __init__(self, targets, random=False):
        self.targets, self.random, self.reads = targets, random, 0

    def __len__(self):
        return 1000

    def __getitem__(self, index):
        self.reads += 1
        return torch.rand(1, 2, 2) if self.random else PIXELS, index % 3


@pytest.mark.parametrize("offset", [0, 1])
def test_a_large_set_is_sampled_only_if_its_targets_are_its_labels(offset, monkeypatch):
    monkeypatch.setattr(torch_source, "READ_WHOLE_BYTES", 1000)
    dataset = Counted(np.arange(1000) % 3 + offset)
    assert TorchSource.of(dataset, "it").labels.tolist() == [index % 3 for index in range(1000)]
    assert (dataset.reads < 1000) == (offset == 0)


def test_a_random_transform_is_refused():
    with refused("changes from one reading", "dataset.augment"):
        TorchSource.of(Counted(None, random=True), "it")


def test_a_split_takes_the_given_classes_unless_it_names_its_own():
    class Birds(list):
        classes = ("owl", "hen")

    items, given = [(PIXELS, 0), (PIXELS, 1)], Classes(("cat", "hen", "owl"), "the run")
    assert TorchSource.of(Birds(items), "it").manifest(given).classes == Birds.classes
    assert TorchSource.of(items, "it").manifest(given).classes == given.names
    assert TorchSource.of(items, "it").manifest(None).classes == ("0", "1")
    with refused("The label 3 in it is beyond its 3 classes"):
        TorchSource.of([(PIXELS, 3)], "it").manifest(given)
