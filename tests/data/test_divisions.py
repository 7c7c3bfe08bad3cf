"""The sets that are published with a division of their classes."""

import io
import zipfile
from collections import Counter

import numpy as np
import pytest

from hypexp import registry
from hypexp.config.data import DatasetSettings
from hypexp.config.plain import from_plain
from hypexp.config.unseen import RetrievalSettings
from hypexp.data.datasets import omniglot
from hypexp.data.datasets.download import fetch_folder
from hypexp.data.splits import load_splits
from hypexp.data.unseen import UnseenClasses
from tests.data.helpers import encode, files_below, make_classes, md5, noise, refused

CHARACTERS = {
    "images_background": ["Latin/character01", "Hebrew/character01"],
    "images_evaluation": ["Gurmukhi/character41", "Gurmukhi/character42", "ULOG/character03"],
}


def zip_of(members):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name, member in members.items():
            archive.writestr(name, member)
    return content.getvalue()


def divided(data_dir, **options):
    settings = from_plain(DatasetSettings, {"test_fraction": 0, "workers": 0} | options)
    splits = load_splits(settings, data_dir, "cpu")
    classes = UnseenClasses(settings, data_dir, splits.info)
    return splits, classes, classes.apart(RetrievalSettings())


def test_omniglot_is_downloaded_turned_and_divided(server, data_dir, monkeypatch):
    monkeypatch.setattr(omniglot, "_SITE", server.url)
    for half, characters in CHARACTERS.items():
        names = [f"{half}/{character}/{number}.png" for character in characters for number in range(3)]
        archive = zip_of({name: encode(noise(name, (28, 28))) for name in names})
        server.offer(f"{half}.zip", archive)
        monkeypatch.setitem(omniglot._HALVES, half, md5(archive))
    splits, classes, test = divided(data_dir, name="omniglot")
    assert len(splits.train) == 24 and splits.info.classes[3:5] == (
        "Latin/character01/rot270",
        "Gurmukhi/character41/rot000",
    )
    assert set(classes.families(classes.validation())) == {"Hebrew/character01"}
    assert Counter(classes.families(test)) == {"Gurmukhi/character42": 4, "ULOG/character03": 4}
    drawing = noise("images_evaluation/ULOG/character03/0.png", (28, 28))
    first = np.flatnonzero(test.labels == test.classes.index("ULOG/character03/rot090"))[0]
    assert np.array_equal(test.source().picture(first), np.rot90(drawing))

    splits, classes, _ = divided(data_dir, name="omniglot", train_on_val=True)
    assert len(splits.train) == 36 and classes.validation() is None


def test_cifar_fs_takes_both_halves_of_each_class(tmp_path, data_dir):
    for half, count in (("train", 2), ("test", 1)):
        make_classes(
            tmp_path / "copy" / half, registry.get("dataset", "cifar100").traits["classes"], count, half
        )
    splits, classes, test = divided(data_dir, name="cifar_fs", path=str(tmp_path / "copy"))
    parts = (splits.info.classes, classes.validation().classes, test.classes)
    assert [len(part) for part in parts] == [64, 16, 20] and len({*parts[0], *parts[1], *parts[2]}) == 100
    assert (len(splits.train), len(test)) == (3 * 64, 3 * 20) and classes.are_unseen(test)


@pytest.mark.parametrize(
    "content", [zip_of({"set/../../outside": b"1"}), b"no archive"], ids=["outside", "damaged"]
)
def test_a_bad_zip_leaves_nothing(content, server, data_dir):
    with refused("Cannot unpack"):
        fetch_folder(server.offer("set.zip", content), data_dir / "set")
    assert files_below(data_dir) == ["set.zip"]
