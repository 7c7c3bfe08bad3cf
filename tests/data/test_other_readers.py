"""`dataset=folder` on another layout gives advice that works as it is printed."""

import io
import shlex

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from hypexp.errors import UserError
from tests.data.helpers import encode, load, make_splits, noise, overview, refused, write

LABELS = "aabbaabb"
PICTURES = [encode(noise(number)) for number in range(8)]
TABLE = ("id,label\n" + "".join(f"{number},{label}\n" for number, label in enumerate(LABELS))).encode()


def images(folder):
    return {f"{folder}{number}.png": picture for number, picture in enumerate(PICTURES)}


def parquet(rows):
    pq.write_table(pa.table({"image": PICTURES[rows], "label": [*LABELS[rows]]}), file := io.BytesIO())
    return file.getvalue()


def npz():
    np.savez(file := io.BytesIO(), images=[*map(noise, range(8))], labels=[*LABELS])
    return file.getvalue()


def numbered(values):
    return "".join(f"{number} {value}\n" for number, value in enumerate(values, 1)).encode()


TRAIN, TEST = parquet(slice(6)), parquet(slice(6, 8))
TINY_IMAGENET = {
    "wnids.txt": b"a\nb\n",
    **{f"train/{label}/images/{number}.JPEG": PICTURES[number] for number, label in enumerate(LABELS[:7])},
    "val/images/7.JPEG": PICTURES[7],
    "val/val_annotations.txt": b"7.JPEG\tb\t0\t0\t8\t8\n",
    "test/images/0.JPEG": PICTURES[0],
}
CUB = {
    **{f"images/{label}/{number}.jpg": PICTURES[number] for number, label in enumerate(LABELS)},
    "parts/parts.txt": b"1 back\n",
    "classes.txt": numbered("ab"),
    "images.txt": numbered(f"{label}/{number}.jpg" for number, label in enumerate(LABELS)),
    "image_class_labels.txt": numbered("11221122"),
    "train_test_split.txt": numbered("11111100"),
}
LAYOUTS = {
    "flat": images("") | {"labels.csv": TABLE},
    "images beside a table": images("images/") | {"README.txt": b"Hello", "ground truth.csv": TABLE},
    "kaggle": images("train/")
    | {"test/9.png": PICTURES[0], "sample_submission.csv": b"", "train.csv": TABLE},
    "hub": {"data/train-00000-of-00001.parquet": TRAIN, "data/test-00000-of-00001.parquet": TEST},
    "converted hub": {"default/train/0000.parquet": TRAIN, "default/test/0000.parquet": TEST},
    "one parquet": {"scans.parquet": parquet(slice(8))},
    "arrays": {"blood.npz": npz()},
    "tiny imagenet": TINY_IMAGENET,
    "cub": {f"CUB_200_2011/{name}": content for name, content in CUB.items()},
}


def assert_works(advice, data_dir):
    name, path = (word.partition("=")[2] for word in shlex.split(advice.partition(", use ")[2]))
    splits = load(path, data_dir, name, augment="none")
    assert splits.info.classes == ("a", "b") and len(splits.train) + len(splits.test) == 8


@pytest.mark.parametrize(
    ("layout", "inner"), [*((name, "") for name in LAYOUTS), ("flat", "labels.csv"), ("arrays", "blood.npz")]
)
def test_a_refusal_names_the_data_set_that_reads_the_layout(tmp_path, data_dir, layout, inner):
    root = tmp_path / "Ana's set"
    for name, content in LAYOUTS[layout].items():
        write(root / name, content)
    with pytest.raises(UserError) as caught:
        load(root / inner, data_dir)
    assert_works(str(caught.value), data_dir)


def test_the_pieces_of_a_download_are_doubted_as_classes(root, data_dir):
    write(root / "metadata.csv", TABLE)
    for number, picture in enumerate(PICTURES):
        write(root / f"images_part_{number % 2}" / f"{number}.png", picture)
    with pytest.raises(UserError, match="may not be classes") as caught:
        load(root, data_dir)
    assert_works(str(caught.value), data_dir)


def test_a_reader_is_not_offered_for_its_own_refusal(root, data_dir):
    for name, content in images("").items():
        write(root / name, content)
    path = write(root / "labels.csv", b"id,label,split\n0,a,train\n1,b,train\n2,c,test\n")
    with refused("extra: c", "Rename or remove"):
        load(path, data_dir, "table")


def test_class_folders_beside_a_table_are_read_as_ever(root, data_dir, capsys):
    write(make_splits(root) / "labels.csv", TABLE)
    assert "labels.csv" not in overview(root, data_dir, capsys)
