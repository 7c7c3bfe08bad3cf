import numpy as np
import pytest

from hypexp.config.data import DatasetSettings
from hypexp.data.ood_sets import read_ood_set
from hypexp.data.splits import load_splits
from tests.data.helpers import SIZE, contents, encode, noise, refused, write

WNIDS = ("n01443537", "n02124075")
BIRDS = ("001.Black_footed_Albatross", "002.Laysan_Albatross")


@pytest.fixture
def load(data_dir):
    def load(name, path=None):
        settings = DatasetSettings(name, path and str(path), size=SIZE, augment="none", workers=0)
        return load_splits(settings, data_dir, "cpu")

    return load


def assert_holds(images, keys, labels):
    pixels, found = contents(images)
    assert np.array_equal(pixels.permute(0, 2, 3, 1), [*map(noise, keys)]) and found.tolist() == labels


def test_tiny_imagenet_is_tested_on_its_annotated_val(load, data_dir):
    root = data_dir / "tiny-imagenet-200"
    with refused("tiny-imagenet-200/wnids.txt", "dataset.path=FOLDER"):
        load("tiny_imagenet")
    write(root / "wnids.txt", "\n".join(WNIDS[::-1]).encode())
    write(root / "test" / "images" / "test_0.JPEG", encode(noise("unlabelled")))
    for number, wnid in enumerate(WNIDS):
        write(root / "train" / wnid / "images" / f"{wnid}_0.JPEG", encode(noise(wnid)))
        write(root / "train" / wnid / f"{wnid}_boxes.txt", b"")
        write(root / "val" / "images" / f"val_{number}.JPEG", encode(noise(number)))
    rows = [f"val_{number}.JPEG\t{wnid}\t0\t32\t44\t62\n" for number, wnid in enumerate(WNIDS[::-1])]
    write(root / "val" / "val_annotations.txt", "".join(rows).encode())

    splits = load("tiny_imagenet")
    assert splits.info.classes == WNIDS
    assert_holds(splits.train, WNIDS, [0, 1])
    assert_holds(splits.test, [0, 1], [1, 0])
    assert len(read_ood_set("tiny_imagenet", splits.info, data_dir, 0).labels) == 2

    for number, wnid in enumerate(WNIDS[::-1]):
        (root / "val" / wnid).mkdir()
        (root / "val" / "images" / f"val_{number}.JPEG").rename(root / "val" / wnid / "val.JPEG")
    assert_holds(load("tiny_imagenet", root).test, [1, 0], [0, 1])


def test_cub_keeps_its_published_split(load, tmp_path):
    root = tmp_path / "birds" / "CUB_200_2011"
    files = [f"{BIRDS[number // 2]}/Bird_{number}.jpg" for number in range(4)]
    lists = {"classes": BIRDS, "images": files, "image_class_labels": "1122", "train_test_split": "0110"}
    for name, values in lists.items():
        write(root / f"{name}.txt", "".join(f"{n} {value}\n" for n, value in enumerate(values, 1)).encode())
    for number, file in enumerate(files):
        write(root / "images" / file, encode(noise(number)))

    splits = load("cub", root.parent)
    assert splits.info.classes == BIRDS
    assert_holds(splits.train, [1, 2], [0, 1])
    assert_holds(splits.test, [0, 3], [0, 1])

    (root / "images" / files[0]).unlink()
    with refused("lacks 1 of its images", files[0]):
        load("cub", root)
    write(root / "train_test_split.txt", b"1 0\n2 1\n")
    with refused("a class and a split"):
        load("cub", root)
