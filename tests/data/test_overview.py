"""What a job says of its images before it trains."""

import shutil

import pytest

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


def test_a_copy_with_another_label_is_pointed_out(root, data_dir, capsys):
    for path in (make_splits(root) / "train/cat").iterdir():
        path.write_bytes(encode(noise("same")))
    assert "identical" not in overview(root, data_dir, capsys)
    write(root / "train/dog/x.png", encode(noise("same")))
    out = overview(root, data_dir, capsys)
    assert "in two classes. For example, cat/000.png (train, cat) is dog/x.png (train, dog)." in out
