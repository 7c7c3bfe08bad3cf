"""What a job says of its images before it trains."""

import shutil

import numpy as np
import pytest

from hypexp.data.duplicates import identical_images
from hypexp.data.images.sources import ArraySource
from hypexp.data.readers import file_source, index
from hypexp.data.readers.file_source import FileSource
from hypexp.data.readers.torch_source import TorchSource
from tests.data.helpers import encode, make_classes, make_splits, noise, overview, write


def test_a_clean_folder_gets_one_line(root, data_dir, capsys):
    out = overview(make_splits(root, classes=("cat", "[red]\x1b")), data_dir, capsys, val_fraction=0.2)
    assert out == "2 classes (train/validation/test images): [red]\\x1b (4/1/2), cat (4/1/2)\n"


def test_many_classes_are_shown_briefly(root, data_dir, capsys):
    names = [f"c{number:02d}" for number in range(30)]
    make_classes(make_classes(root / "train", names, 1), ["c17"], 3, "more")
    make_classes(root / "test", names[:2], 1, "test")
    counts, absent = overview(root, data_dir, capsys).splitlines()
    assert counts.startswith("30 classes (train/test images), largest first: c17 (3/0), c00 (1/1),")
    assert (
        len(counts) < 200 and absent == "The test split has no image of c02, c03, c04, c05, c06 and 23 more."
    )


@pytest.mark.parametrize(
    ("folders", "inside"),
    [
        (["images", "annotations/trimaps"], "annotations holds trimaps/; images holds 000.png, 001.png."),
        (
            ["Learn/cat", "Learn/dog", "Exam/cat", "Exam/dog"],
            "Exam holds cat/, dog/; Learn holds cat/, dog/.",
        ),
        (["cat/train", "cat/test", "dog/train", "dog/test"], "cat holds test/, train/; dog holds"),
        (["A", "B", "copy/A", "copy/B"], "may not be classes: copy holds A/, B/."),
    ],
)
def test_folders_that_do_not_look_like_classes_are_pointed_out(root, data_dir, capsys, folders, inside):
    assert inside in overview(make_classes(root, folders, 2), data_dir, capsys)


def test_a_nested_copy_is_pointed_out(root, tmp_path, data_dir, capsys):
    shutil.copytree(make_classes(tmp_path / "both"), root)
    shutil.copytree(tmp_path / "both", root / "copy")
    assert "10 images have identical copies in two classes" in overview(root, data_dir, capsys)


@pytest.mark.parametrize("size", ["small", "heavy", "long"])
def test_a_test_split_that_repeats_the_training_images_is_pointed_out(
    root, data_dir, capsys, monkeypatch, size
):
    if size != "small":
        monkeypatch.setattr(file_source, "READ_WHOLE_BYTES", 0)
        monkeypatch.setattr(index, "SAMPLE_FILES", 4)
    if size == "long":
        monkeypatch.setattr(index, "CACHED_ABOVE", 5)
    shutil.copytree(make_classes(root / "train"), root / "test")
    out = overview(root, data_dir, capsys)
    assert f"{4 if size == 'long' else 10} images have identical copies in two splits" in out
    assert "two classes" not in out


def test_a_copy_counts_once_it_is_held_out_or_has_another_label(root, data_dir, capsys):
    for path in (make_splits(root) / "train/cat").iterdir():
        path.write_bytes(encode(noise("same")))
    assert "identical" not in overview(root, data_dir, capsys)
    assert "One image has identical copies in two splits" in overview(
        root, data_dir, capsys, val_fraction=0.2
    )
    write(root / "train/dog/x.png", encode(noise("same")))
    out = overview(root, data_dir, capsys)
    assert "in two classes. For example, cat/000.png (train, cat) is dog/x.png (train, dog)." in out


@pytest.mark.parametrize("kind", ["files", "arrays", "torch"])
def test_images_that_differ_in_one_pixel_are_no_copies(root, data_dir, kind):
    images = np.stack([noise(0, (3, 48, 48))] * 3)
    images[1, 0, -1, 0] += 1  # A BMP begins with the last row, so the files end alike.
    labels = np.zeros(3, np.int64)
    for number, image in enumerate(images):
        write(root / f"{number}.bmp", encode(image.transpose(1, 2, 0), "BMP"))
    source = {
        "files": lambda: FileSource.below(root, data_dir),
        "arrays": lambda: ArraySource(images, labels),
        "torch": lambda: TorchSource.of([*zip(images, labels, strict=True)], "it"),
    }[kind]()
    assert identical_images({"train": source})["row"].tolist() == [0, 2]
