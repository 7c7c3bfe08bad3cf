"""What a job says of its images before it trains."""

from tests.data.helpers import make_classes, make_splits, overview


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
