"""Label files are read as they are published, and the advice in each refusal works when it is typed."""

import io

import numpy as np
import pandas as pd
import pytest

from hypexp.config.data import DatasetSettings, reader_of
from hypexp.config.plain import from_plain
from hypexp.data.readers.reading import settings_at
from hypexp.data.splits import load_splits
from hypexp.runs.migrate import migrate_config
from tests.data.helpers import SIZE, contents, encode, noise, refused, write

ALL, TRAIN, TEST = range(12), range(9), range(9, 12)
ABC, PLANES = ("a", "b", "c"), ("A300", "Cessna 172", "Cessna 208")


def images(pattern="{n}.png", numbers=ALL):
    return {pattern.format(**fields(n)): encode(noise(n)) for n in numbers}


def fields(n):
    hot = [int(n % 3 == place) for place in range(3)]
    return {
        "n": n,
        "label": ABC[n % 3],
        "number": n % 3,
        "plane": PLANES[n % 3],
        "hot": ",".join(map(str, hot)),
        "floats": ",".join(map(str, map(float, hot))),
        "exponents": ",".join(f"{each:.18e}" for each in hot),  # as numpy.savetxt writes them
        "split": "train" if n in TRAIN else "test",
        "usage": "Training" if n in TRAIN else "PublicTest",
        "held": n in TEST,
    }


def rows(pattern, numbers=ALL, header=""):
    return "\n".join([header, *(pattern.format(**fields(n)) for n in numbers)]).lstrip()


def by_split(name, pattern, header=""):
    return {
        name.format(split): rows(pattern, each, header) for split, each in (("train", TRAIN), ("test", TEST))
    }


def parquet(numbers):
    table = pd.DataFrame(
        {"image": [encode(noise(n)) for n in numbers], "label": [ABC[n % 3] for n in numbers]}
    )
    return table.to_parquet()


def npz(**arrays):
    np.savez(file := io.BytesIO(), **arrays)
    return file.getvalue()


def workbook():
    with pd.ExcelWriter(file := io.BytesIO(), engine="openpyxl") as book:
        pd.DataFrame({"id": ALL, "label": ABC * 4}).to_excel(book, sheet_name="labels")
        pd.DataFrame({"note": ["none"]}).to_excel(book, sheet_name="notes")
    return file.getvalue()


def table(pattern, header=""):
    return images() | {"t.csv": rows(pattern, header=header)}


X, Y = np.stack([noise(n) for n in ALL]), np.arange(12) % 3
IN_SPLITS, NUMBERS = images("{split}/{n}.png"), ("0", "1", "2")
JSON_LINE = '{{"file_name": "{n}.png", "label": "{label}", "boxes": [1]}}'
GROCERY = images("{split}/Fruit/{label}/{n}.png") | by_split(
    "{}.txt", "{split}/Fruit/{label}/{n}.png, {number}, 0"
)
GROCERY |= {"classes.csv": "Class Name,Class ID,Iconic Image Path\na,0,/icons/a.png\nb,1,/icons/b.png"}
HUB = {"plain_text/train-00000-of-00001.parquet": parquet(TRAIN)}
HUB |= {"plain_text/test-00000-of-00001.parquet": parquet(TEST)}
DEEP_WEEDS = images("images/{n}.png") | by_split("labels/{}_subset0.csv", "{n}.png,{label}", "Filename,Label")
DEEP_WEEDS |= by_split("labels/{}_subset1.csv", "{n}.png,{label}", "Filename,Label")


@pytest.fixture
def load(root, data_dir):
    def load(files, path="", **settings):
        for name, content in files.items():
            write(root / name, content.encode() if isinstance(content, str) else content)
        given = {"name": "table", "path": str(root / path), "size": SIZE, "workers": 0} | settings
        return load_splits(from_plain(DatasetSettings, given), data_dir, "cpu")

    return load


def numbers_in(split):
    """Check that each image has its own label, and return the images' numbers."""
    pixels, labels = contents(split)
    numbers = [
        [each.tobytes() for each in X].index(image.permute(1, 2, 0).numpy().tobytes()) for image in pixels
    ]
    assert labels.tolist() == [n % 3 for n in numbers]
    return sorted(numbers)


def assert_read(splits, classes=ABC, held_out=False):
    train, test = numbers_in(splits.train), numbers_in(splits.test)
    assert (splits.info.classes, splits.info.held_out, sorted(train + test)) == (classes, held_out, [*ALL])
    assert held_out or test == [*TEST]


WITH_SPLITS = {
    "roboflow": (IN_SPLITS | by_split("{}/_classes.csv", "{n}.png, {hot}", "filename, a, b, c"), ABC),
    "numbered 0/1 columns": (
        IN_SPLITS | by_split("{}/_classes.csv", "{n}.png,{hot}", "filename,0,1,2"),
        NUMBERS,
    ),
    "metadata.csv": (IN_SPLITS | by_split("{}/metadata.csv", "{n}.png,{label}", "file_name,label"), ABC),
    "metadata.jsonl": (IN_SPLITS | by_split("{}/metadata.jsonl", JSON_LINE), ABC),
    "json lines": (images() | by_split("{}.jsonl", JSON_LINE), ABC),
    "grocery store": (GROCERY, NUMBERS),
    "lists of numbers": (images() | by_split("{}.txt", "{n}.png {number} 7"), NUMBERS),
    "aircraft": (images("images/{n}.png") | by_split("images_variant_{}.txt", "{n} {plane}"), PLANES),
    "a split column in train.csv": (
        images() | {"train.csv": rows("{n},{label},{split}", header="id,y,fold")},
        ABC,
    ),
    "hub": (HUB, ABC),
    "prefixed parquet": ({"mnist-train.parquet": parquet(TRAIN), "mnist-test.parquet": parquet(TEST)}, ABC),
    "1 and 1.0": (
        images()
        | by_split("{}.csv", "{n}.png,{number}", "id,label")
        | {"test.csv": rows("{n}.png,{number}.0", TEST, "id,label")},
        NUMBERS,
    ),
}


@pytest.mark.parametrize("name", WITH_SPLITS)
def test_a_published_folder_keeps_its_splits(load, name):
    files, classes = WITH_SPLITS[name]
    assert_read(load(files), classes)


@pytest.mark.parametrize(
    ("files", "classes", "held_out"),
    [
        (table("{n},{floats},0.0", "image,MEL,NV,BCC,UNK"), ("MEL", "NV", "BCC"), True),
        (table("{n},{exponents}", "image,a,b,c"), ABC, True),
        (table("{n},{hot}", "image,Y,train,set"), ("Y", "train", "set"), True),
        (table("{n},{hot},{split}", "image,a,b,c,phase"), ABC, False),
        (table("{n},{label},{split}", "image,breed,phase"), ABC, False),
        (table("{n},{label},site,{split}", "image,label,dataset,Usage"), ABC, False),
        (table("{n}.png,{label},{split}"), ABC, False),
    ],
    ids=range(7),
)
def test_a_table_is_read_by_its_values(load, files, classes, held_out):
    assert_read(load(files, "t.csv"), classes, held_out)


def test_each_split_may_number_its_images_from_zero(load):
    files = {f"test/{n - 9}.png": encode(noise(n)) for n in TEST} | images("train/{n}.png", TRAIN)
    files["train/metadata.csv"] = rows("{n}.png,{label}", TRAIN, "file_name,label")
    files["test/metadata.csv"] = rows("{n}.png,{label}", range(3), "file_name,label")
    assert_read(load(files))


def test_a_row_that_begins_with_a_hash_is_kept_if_it_fits(load):
    files = images() | {"#12.png": encode(noise(12))}
    files["t.csv"] = rows("{n},{label}", header="id,label") + "\n#12,rare\n# checked, twice"
    assert load(files, "t.csv").info.classes == (*ABC, "rare")


UNLABELLED = images("test/new{n}.png", range(20, 23))


@pytest.mark.parametrize(
    ("files", "settings"),
    [
        (images("train/{label}/{n}.png") | UNLABELLED, {"name": "folder"}),
        (images("train/{label}/{n}.png") | images("test/unknown/{n}.png", [20]), {"name": "folder"}),
        (images() | UNLABELLED | {"train.txt": rows("{n}.png {label}"), "test.txt": "test/new20.png"}, {}),
        (
            {"s.npz": npz(x_train=X, y_train=Y, x_test=X[:2], y_test=[-1, -1], classes=ABC)},
            {"name": "arrays", "path": "s.npz"},
        ),
    ],
    ids=range(4),
)
def test_every_reader_leaves_out_a_test_split_without_labels(load, capsys, files, settings):
    assert_read(load(files, **settings), held_out=True)
    assert "Leaving out" in capsys.readouterr().out


@pytest.mark.parametrize("labels", [Y, np.eye(3)[Y]])
def test_numbers_are_positions_in_the_classes(load, labels):
    files = {"s.npz": npz(x=X, y=labels, classes=["2", "0", "1"])}
    assert_read(load(files, "s.npz", name="arrays"), ("2", "0", "1"), held_out=True)


def test_a_saved_run_keeps_the_names_of_its_numbers(load):
    saved = migrate_config({"model": {}, "dataset": {"name": "arrays"}})["dataset"]
    files = {"s.npz": npz(x=X, y=np.array([2, 0, 1])[Y], classes=["2", "0", "1"])}
    assert_read(load(files, "s.npz", **saved), ("2", "0", "1"), held_out=True)


def test_numbers_that_are_no_positions_are_names_in_every_split(load):
    files = {"s.npz": npz(x_train=X[:9], y_train=Y[:9] + 1, x_test=X[9:11], y_test=[1, 2], classes=[*"123"])}
    assert numbers_in(load(files, "s.npz", name="arrays").test) == [9, 10]


@pytest.mark.parametrize("name", ["hub", "prefixed parquet"])
def test_every_command_knows_a_hub_repository(load, root, name):
    load(WITH_SPLITS[name][0])
    assert reader_of(root).name == settings_at(root, DatasetSettings("folder", str(root))).name == "table"


def test_class_folders_beside_a_parquet_table_are_no_repository(load, root):
    assert_read(load(images("{split}/{label}/{n}.png") | {"train.parquet": parquet(TRAIN)}, name="folder"))
    assert reader_of(root) is None


def test_a_saved_run_keeps_the_split_that_it_drew(load, root):
    saved = migrate_config({"model": {}, "dataset": {"name": "table"}})["dataset"]
    assert_read(load(table("{n},{label},{split}", "image,label,phase"), "t.csv", **saved), held_out=True)


def test_a_broken_line_of_json_is_named(load):
    with refused("t.jsonl", "row 13 is not a JSON object"):
        load(images() | {"t.jsonl": rows(JSON_LINE) + "\n{"}, "t.jsonl")
