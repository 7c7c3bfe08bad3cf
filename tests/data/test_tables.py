import io
import json
import shutil
import unicodedata

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from hypexp.config.data import DatasetSettings
from hypexp.config.ood import OodSettings
from hypexp.config.plain import from_plain
from hypexp.config.table import TableFile
from hypexp.data.loading import placement
from hypexp.data.ood_sets import read_ood_path
from hypexp.data.readers import file_source
from hypexp.data.readers.image_tables import read_images
from hypexp.data.splits import load_splits
from tests.cli import PLAIN, run_cli
from tests.data.helpers import SIZE, assert_same_splits, contents, encode, noise, refused, write

# An image's id, its class and its split.
ROWS = [(f"{n:04d}", ("NA", "café")[n % 2], "train" if n < 6 else "test") for n in range(8)]


def lines(pattern="{}.png,{},{}\n", header="image,label,split\n", rows=ROWS):
    return header + "".join(pattern.format(*row) for row in rows)


def png(name):
    return encode(noise(name))


@pytest.fixture
def load(root, data_dir):
    for name, _, _ in ROWS:
        write(root / "images" / f"{name}.png", png(name))

    def load(content=None, path=root / "labels.csv", **settings):
        if content is not None:
            write(path, content.encode() if isinstance(content, str) else content)
        given = {"name": "table", "path": str(path), "size": SIZE, "workers": 0} | settings
        return load_splits(from_plain(DatasetSettings, given), data_dir, "cpu", overview=True)

    return load


def assert_holds_the_rows(splits, classes=("NA", "café")):
    assert splits.info.classes == classes
    for images, rows in ((splits.train, ROWS[:6]), (splits.test, ROWS[6:])):
        pixels, labels = contents(images)
        assert np.array_equal(pixels.permute(0, 2, 3, 1), [noise(name) for name, _, _ in rows])
        assert [classes[label] for label in labels] == [label for _, label, _ in rows]


def spreadsheet():
    pd.DataFrame(ROWS, columns=["id", "class", "set"]).to_excel(book := io.BytesIO(), engine="openpyxl")
    return book.getvalue()


@pytest.mark.parametrize(
    ("content", "settings"),
    [
        (lines(), {}),
        (lines("images/{}.png;{};{}\r\n", "\ufeffFile name;Class;Split\r\n"), {}),
        (lines(".\\images\\{}.PNG\t{}\t{}\n", "Pets\n\npath\tlabel\tsubset\n"), {}),
        (lines("{},{},{}\n", "id,breed,split\n"), {}),
        (lines("7,{2},{1},{0}.png\n", "id,split,label,filename\n"), {}),
        (lines("{2},{1},{0}\n", "Teil,Art,Bild\n"), {"image": "Bild", "label": "Art", "split": "Teil"}),
        (lines(header=""), {"image": 0, "label": 1, "split": 2}),
        (lines().replace("train", "Training").replace("test", "VALID"), {}),
        (unicodedata.normalize("NFD", lines()), {}),
        (lines().encode("cp1252"), {"encoding": "cp1252"}),
        (lines() + lines(), {}),
        (spreadsheet(), {}),
    ],
    ids=range(12),
)
def test_an_ordinary_table_reads_as_the_clean_one(load, content, settings):
    assert_holds_the_rows(load(content, **settings))


def test_paths_may_be_absolute_or_from_a_root(load, root, tmp_path):
    elsewhere = tmp_path / "elsewhere" / "labels.csv"
    assert_holds_the_rows(load(lines(f"{root}/images/{{}}.png,{{}},{{}}\n"), elsewhere))
    with refused("'0000.png'", "dataset.root=FOLDER"):
        load(lines(), elsewhere)
    assert_holds_the_rows(load(path=elsewhere, root=str(root / "images")))
    for folder in ("/kaggle/input/images/", "C:\\Users\\me\\"):
        assert_holds_the_rows(load(lines(folder + "{}.png,{},{}\n"), root=str(root / "images")))


def test_a_name_that_two_folders_have_is_not_guessed(load, root):
    shutil.copytree(root / "images", root / "masks")
    with refused("images/0000.png, masks/0000.png", "dataset.root=FOLDER"):
        load(lines())
    (root / "masks" / "0000.png").unlink()
    with refused("7 rows with a name that fits several", "dataset.root=FOLDER"):
        load()
    assert_holds_the_rows(load(root=str(root / "images")))


def test_a_folder_of_tables_gives_the_splits(load, root):
    write(root / "train.csv", lines("{},{}\n", "id,label\n", ROWS[:6]).encode())
    write(root / "test.csv", lines("{},{}\n", "id,label\n", ROWS[6:]).encode())
    assert_holds_the_rows(load(path=root))


def test_each_table_of_a_folder_means_the_images_of_its_split(load, root):
    for split, rows in (("train", ROWS[:6]), ("test", ROWS[6:])):
        for number, (name, _, _) in enumerate(rows):
            write(root / split / f"{number}.png", png(name))
        numbered = [(number, label) for number, (_, label, _) in enumerate(rows)]
        write(root / f"{split}.csv", lines("{},{}\n", "id,breed\n", numbered).encode())
    assert_holds_the_rows(load(path=root))


@pytest.mark.parametrize(
    "test", ["id\n0006\n0007\n", "id,site\n0006,NA\n0007,NA\n", "id,breed\n6,-1\n7,-1\n"]
)
@pytest.mark.parametrize("settings", [{}, {"image": "id", "label": "breed"}, {"label": 1}])
def test_a_test_table_without_labels_is_left_out(load, root, capsys, test, settings):
    write(root / "train.csv", lines("{},{}\n", "id,breed\n", ROWS[:6]).encode())
    write(root / "test.csv", test.encode())
    assert load(path=root, **settings).info.held_out
    assert "Leaving out the 2 test images" in capsys.readouterr().out


def test_bad_rows_are_counted_named_and_left_out_on_request(load, root, capsys):
    for name in ("empty.png", "twice.png", "both.png", "both.jpg", "fold.png"):
        write(root / "images" / name, png(name))
    bad = "gone,NA,train\nlost,NA,test\nempty,,train\ntwice,NA,train\ntwice.png,café,test\n"
    bad += "both,NA,test\nfold,NA,3\n"
    faults = (
        "2 rows with no such file",
        "labels.csv:10 'gone', labels.csv:11 'lost'",
        "1 row with no label (labels.csv:12 'empty')",
        "2 rows with an image that has two labels (labels.csv:13",
        "fits several files (labels.csv:15",
        "train, val or test (labels.csv:16",
    )
    with refused(*faults, "dataset.skip_bad_rows=true"):
        load(lines() + bad + "0000,NA,train\n")
    assert_holds_the_rows(load(skip_bad_rows=True))
    out = capsys.readouterr().out
    assert all(words in out for words in (*faults, "1 row with the image of an earlier row (labels.csv:17"))


@pytest.mark.parametrize(
    ("content", "settings", "cause"),
    [
        ("image,label\n", {}, "no rows"),
        (lines("{},{},pet\n", "image,fine,coarse\n"), {}, "dataset.label=COLUMN"),
        (lines(), {"label": "kind"}, "'kind'"),
        (lines(), {"group": "patient"}, "without it with dataset.group=''"),
        (lines() + 'a,"cat,train\nb,dog",train\n', {}, "row 10: the name"),
        (lines(), {"label": 7}, "dataset.label=7 is none of its columns"),
        (lines(), {"label": "split", "split": "label"}, "not train, val or test"),
        (lines(), {"image": "image", "label": 0}, "are one column"),
        (lines("{0},cat,{2}\n"), {}, "two or more"),
        (lines().replace("train", "test"), {}, "no training images"),
        (lines().replace("café,test", "dog,test"), {}, "extra: dog"),
    ],
    ids=range(11),
)
def test_a_mistake_is_named(load, content, settings, cause):
    with refused("labels.csv", cause):
        load(content, **settings)


def test_numbered_classes_stay_text_in_the_order_of_their_numbers(load):
    classes = load(lines().replace("NA", "10").replace("café", "0007")).info.classes
    assert classes == ("0007", "10")


def test_no_group_straddles_the_held_out_split(load):
    rows = [(name, label, f"patient{int(name) // 2}") for name, label, _ in ROWS]
    splits = load(lines(header="image,label,patient\n", rows=rows), group="patient", test_fraction=0.25)
    train, test = ({int(name[-8:-4]) // 2 for name in each.names} for each in (splits.train, splits.test))
    assert test and not train & test


def test_a_file_of_another_kind_gets_its_own_reader(load, root):
    with refused("dataset=arrays"):
        load(b"", root / "set.npz")


def test_the_fingerprint_follows_the_content(load, root, tmp_path):
    first = load(lines()).info.fingerprint
    copy = shutil.copytree(root, tmp_path / "copy")
    assert load(lines("{};{};{}\n", "id;class;set\n"), copy / "other.csv").info.fingerprint == first
    assert load(lines().replace("0000.png,NA", "0000.png,café")).info.fingerprint != first
    write(root / "images" / "0007.png", png("another"))
    assert load(lines()).info.fingerprint != first


def test_a_long_table_streams(load, monkeypatch):
    monkeypatch.setattr(file_source, "CACHED_ABOVE", 1)
    monkeypatch.setattr(placement, "MAX_RESIDENT_BYTES", 0)
    splits = load(lines())
    assert splits.train.source.sizes is None
    assert_holds_the_rows(splits)


def test_images_need_no_labels_to_be_predicted_or_scored(load, root, data_dir):
    path = write(root / "new.csv", b"id\n0003\ngone\n0001\n")
    source = read_images(TableFile(str(path), "dataset."), data_dir)
    assert np.array_equal(source.picture(2), noise("0001"))
    with refused("gone"):
        source.picture(1)
    settings = {"name": "folder", "path": str(path)}
    with refused("'gone'", "ood.skip_bad_rows=true"):
        read_ood_path(path, from_plain(OodSettings, settings), data_dir)
    assert (
        len(read_ood_path(path, from_plain(OodSettings, settings | {"skip_bad_rows": True}), data_dir).labels)
        == 2
    )


def shard(path, rows, names=("café", "NA"), labelled=True):
    """As Hugging Face's datasets writes it."""
    features = {"img": {"_type": "Image"}, "label": {"names": names, "_type": "ClassLabel"}}
    table = pa.table(
        {
            "img": [{"bytes": png(name), "path": None} for name, _, _ in rows],
            "label": [("café", "NA").index(label) if labelled else -1 for _, label, _ in rows],
        },
        metadata={"huggingface": json.dumps({"info": {"features": features}})},
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(table, path, row_group_size=2)
    return path


@pytest.fixture
def hub(tmp_path):
    folder = tmp_path / "hub"
    shard(folder / "data" / "train-00000-of-00002.parquet", ROWS[:3])
    shard(folder / "data" / "train-00001-of-00002.parquet", ROWS[3:6])
    shard(folder / "data" / "validation-00000-of-00001-9f3a.parquet", ROWS[6:])
    shard(folder / "data" / "test-00000-of-00001.parquet", ROWS[:1], labelled=False)
    return folder


def test_shards_are_read_as_the_hub_ships_them(load, hub, data_dir, monkeypatch, capsys):
    held = load(path=hub)
    assert_holds_the_rows(held, ("café", "NA"))
    assert "Leaving out the 1 test images" in capsys.readouterr().out
    monkeypatch.setattr(placement, "MAX_RESIDENT_BYTES", 0)
    streamed = load(path=hub / "data")
    assert streamed.record["data/storage"] == "streamed"
    assert_same_splits(held, streamed)
    assert "Unpacking" not in capsys.readouterr().out
    ood = read_ood_path(hub, from_plain(OodSettings, {"name": "folder", "path": str(hub)}), data_dir)
    assert np.array_equal(ood.picture(0), noise("0000"))


def test_a_changed_shard_is_unpacked_again_and_a_missing_one_is_named(load, hub, data_dir, capsys):
    first = load(path=hub).info.fingerprint
    shard(hub / "data" / "train-00001-of-00002.parquet", [("new", "NA", ""), *ROWS[4:6]])
    changed = load(path=hub)
    assert changed.info.fingerprint != first
    assert np.array_equal(contents(changed.train)[0][3].permute(1, 2, 0), noise("new"))
    assert len([*data_dir.rglob("*.unpacked")]) == 3
    (hub / "data" / "train-00001-of-00002.parquet").unlink()
    with refused("only 1 of the 2 shards", "dataset.allow_missing_shards=true"):
        load(path=hub)
    load(path=hub, allow_missing_shards=True)
    assert "only 1 of the 2 shards" in capsys.readouterr().out


def test_two_configurations_are_not_mixed(load, hub):
    shard(hub / "full" / "train" / "0000.parquet", ROWS)
    with refused("several sets", "dataset.path"):
        load(path=hub)
    assert len(load(path=hub / "full").train) == 6


def test_classes_that_share_a_name_stay_apart(load, tmp_path):
    path = shard(tmp_path / "birds.parquet", ROWS, names=("crane", "crane"))
    assert load(path=path).info.classes == ("crane (0)", "crane (1)")


def test_a_broken_file_or_image_is_named(load, tmp_path):
    path = tmp_path / "all.parquet"
    files = [b"broken", None, *(png(name) for name, _, _ in ROWS[2:])]
    pq.write_table(pa.table({"image": files, "label": [label for _, label, _ in ROWS]}), path)
    with refused("all.parquet/row 1", "all.parquet/row 2"):
        load(path=path)
    with refused("Cannot read", path):
        load(path.read_bytes()[:-9], path)


@pytest.mark.slow
def test_a_run_is_evaluated_on_another_table_or_a_folder(load, root, tmp_path):
    grouped = lines("{0},{1},{2},{0}\n", "image,label,split,n° (é)\n")
    words = [f"dataset.path={write(root / 'labels.csv', grouped.encode())}", f"dataset.size={SIZE}"]
    words += ["dataset.workers=0", "backbone=resnet8", "model=euclidean", "epochs=1", "report=false", *PLAIN]
    run = run_cli(
        "train",
        "dataset=table",
        "dataset.group=n° (é)",
        f"dataset.root={root}",
        *words,
        folder=tmp_path / "run",
    )
    assert run.code == 0, run.out
    other = write(
        tmp_path / "other" / "list.tsv", lines("{}\t{}\t{}\n", "Bild\tArt\tOrt\n", ROWS[:3]).encode()
    )
    words = [f"run={run.folder}", f"dataset.path={other}", "dataset.image=Bild", "dataset.label=Art", *PLAIN]
    words.append("dataset.allow_leaks=true")  # They are the training images.
    run_cli("eval", *words, "dataset.group=", folder=tmp_path / "rootless").assert_refused("dataset.root=")
    result = run_cli("eval", *words, f"dataset.root={root}", "dataset.group=", folder=tmp_path / "table")
    assert result.results["data/test_count"] == 3, result.out
    write(tmp_path / "folders" / "NA" / "0.png", png(0))
    write(tmp_path / "folders" / "café" / "1.png", png(1))
    np.savez(tmp_path / "set.npz", x=[noise(0), noise(1)], y=["NA", "café"])
    write(root / "test.csv", lines("{},{},a\n", "image,label,n° (é)\n", ROWS[:2]).encode())
    for path in (tmp_path / "folders", tmp_path / "set.npz", root):
        result = run_cli(
            "eval", words[0], words[-1], f"dataset.path={path}", folder=tmp_path / f"on {path.name}"
        )
        assert result.results["data/test_count"] == 2, result.out


def test_a_missing_table_is_not_called_a_folder(tmp_path):
    result = run_cli("train", "dataset=table", "dataset.path=gone.csv", folder=tmp_path / "run")
    result.assert_refused("no file", "dataset.path=FILE")
