"""Folders as people really keep them give a clean folder's images, or a message."""

import os
import shutil
import unicodedata

import numpy as np
import pytest
from PIL import Image

from hypexp.data.readers import file_source, index
from hypexp.data.splits import load_splits
from tests.data import helpers
from tests.data.helpers import contents, encode, load, make_classes, make_splits, noise, refused, write

PICTURE = encode(noise("stray"))
BOTH_STORAGES = pytest.mark.parametrize("augment", ["none", "imagenet"], ids=["device", "streamed"])


@pytest.fixture
def clean(tmp_path, data_dir):
    return load(make_splits(tmp_path / "clean"), data_dir)


def test_a_clean_folder_gives_its_own_pixels_and_labels(clean):
    pixels, labels = contents(clean.train)
    assert clean.info.classes == ("cat", "dog") and labels.tolist() == [0] * 5 + [1] * 5
    expected = [noise(("train", label, number)) for label in range(2) for number in range(5)]
    np.testing.assert_array_equal(pixels.permute(0, 2, 3, 1), expected)


@pytest.mark.parametrize(
    "stray",
    [
        ".DS_Store",
        "train/cat/._000.png",
        "__MACOSX/train/cat/000.png",
        "train/__MACOSX/cat/000.png",
        "train/.ipynb_checkpoints/000-checkpoint.png",
        "test/cat/.ipynb_checkpoints/000-checkpoint.png",
        "train/cat/@eaDir/000.png/SYNOFILE_THUMB_M.jpg",
        "train/cat/Thumbs.db",
    ],
)
def test_clutter_changes_nothing_and_is_not_mentioned(root, data_dir, clean, stray, capsys):
    write(make_splits(root) / stray, PICTURE)
    splits = load(root, data_dir)
    helpers.assert_same_splits(splits, clean)
    assert splits.info == clean.info and not capsys.readouterr().out


@pytest.mark.parametrize(
    ("stray", "content", "mentioned"),
    [
        ("train/cat/boxes [1].xml", b"<box/>", "cat/boxes [1].xml"),
        ("train/cover.png", PICTURE, "cover.png"),
        ("unlabelled/1.png", PICTURE, "unlabelled"),
    ],
    ids=["not an image", "in no class", "in no split"],
)
def test_what_is_left_out_is_mentioned(root, data_dir, clean, stray, content, mentioned, capsys):
    write(make_splits(root) / stray, content)
    helpers.assert_same_splits(load(root, data_dir), clean)
    assert mentioned in capsys.readouterr().out


@pytest.mark.parametrize("name", ["{}.PNG", "{}.jpg", "{}", "{}.php?id=3", "{} à l'été [1] (copy).png"])
def test_file_names_change_nothing(root, data_dir, clean, name):
    for path in list(make_splits(root).rglob("*.png")):
        path.rename(path.with_name(name.format(path.stem)))
    splits = load(root, data_dir)
    helpers.assert_same_splits(splits, clean)
    assert splits.info == clean.info


@pytest.mark.parametrize(
    ("train", "test"),
    [
        ("train", "val"),
        ("Train", "TEST"),
        ("training", "validation"),
        ("train", "valid"),
        ("training_set", "test_set"),
        ("trainset", "testset"),
        ("TrainData", "TestData"),
        ("festivaltrain", "festivaltest"),
        ("train2017", "val2017"),
        ("seg_train/seg_train", "seg_test/seg_test"),
        ("train/train", "test/test"),
        ("pets/train", "pets/test"),
    ],
)
def test_splits_go_by_their_usual_names(root, data_dir, clean, train, test):
    helpers.assert_same_splits(load(make_splits(root, train, test), data_dir), clean)


@pytest.mark.parametrize(
    "classes",
    [("car", "train"), ("car", "test", "train"), ("bullet_train", "test_tube"), ("tester", "trainer")],
)
def test_classes_may_be_named_like_splits(root, data_dir, classes):
    assert load(make_classes(root, classes), data_dir).info.classes == classes


def test_accents_from_macos_and_other_cases_name_the_same_classes(root, data_dir, clean):
    classes = ("chat noir", "élan")
    make_classes(root / "train", [unicodedata.normalize("NFD", name) for name in classes], 5, "train")
    make_classes(root / "test", ("Chat_Noir", "élan"), 2, "test")
    splits = load(root, data_dir)
    helpers.assert_same_splits(splits, clean)
    assert splits.info.classes == classes


def test_names_in_an_old_encoding_stay_text(root, data_dir, clean, capsys):
    latin = os.fsdecode(b"caf\xe9")
    write(make_splits(root, classes=(latin, "dog")) / "train" / latin / "notes.txt", b"?")
    splits = load(root, data_dir)
    helpers.assert_same_splits(splits, clean)
    assert splits.info.classes == ("caf\\xe9", "dog") and "caf\\xe9/notes.txt" in capsys.readouterr().out


def test_a_class_keeps_its_nested_and_linked_images_but_not_a_loop(root, tmp_path, data_dir, clean):
    cats = make_splits(root) / "train/cat"
    (cats / "004.png").rename(write(cats / "indoors/2020/004.png", b""))
    (cats / "000.png").rename(tmp_path / "kept elsewhere.png")
    (cats / "000.png").symlink_to(tmp_path / "kept elsewhere.png")
    (root / "train/dog").rename(tmp_path / "dogs")
    (root / "train/dog").symlink_to(tmp_path / "dogs")
    (cats / "itself").symlink_to(".")
    (cats / "up").symlink_to("..")
    helpers.assert_same_splits(load(root, data_dir), clean)


@pytest.mark.parametrize("working_folder", [".", "..", "cat"])
def test_runs_written_among_the_classes_are_no_class(root, data_dir, monkeypatch, working_folder):
    def classes():
        return load(os.path.relpath(root), data_dir).info.classes

    monkeypatch.chdir(make_classes(root) / working_folder)
    (root / "outputs/run").mkdir(parents=True)
    assert classes() == ("cat", "dog")
    write(root / "outputs/run/figures/disk.png", PICTURE)
    record = write(root / "outputs/run/run.json", b"{}")
    assert classes() == ("cat", "dog")
    record.unlink()  # Now it is somebody's class.
    assert classes() == ("cat", "dog", "outputs")


def test_the_innermost_folders_are_the_classes_on_request(root, data_dir, capsys):
    leaves = ("animals/cat", "animals/wild/fox", "car")
    make_classes(root / "train", leaves)
    make_classes(root / "test", ["animals/wild/fox"], 2, "test")
    write(root / "train/animals/stray.png", PICTURE)
    (root / "train/car/up").symlink_to("..")
    settings = helpers.settings_for(root)
    assert load_splits(settings, data_dir, "cpu").info.classes == ("animals", "car")
    settings.leaves = True
    splits = load_splits(settings, data_dir, "cpu")
    assert splits.info.classes == leaves and "stray.png" in capsys.readouterr().out
    assert contents(splits.train)[1].tolist() == [0] * 5 + [1] * 5 + [2] * 5
    assert contents(splits.test)[1].tolist() == [1, 1]


@BOTH_STORAGES
def test_mixed_sizes_and_modes_get_one_shape(root, data_dir, augment):
    for number, (mode, size) in enumerate(
        [("L", (1, 1)), ("RGB", (300, 7)), ("RGBA", (9, 40)), ("1", (8, 8))]
    ):
        for name, colour in (("black", "black"), ("white", "white")):
            write(root / name / f"{number}.png", encode(Image.new(mode, size, colour)))
    pixels, labels = contents(load(root, data_dir, augment=augment).train)
    assert pixels.shape == (6, 3, 8, 8) and (pixels == 255 * labels.view(-1, 1, 1, 1)).all()


def test_a_copy_of_a_named_set_gets_the_published_labels(root, tmp_path, data_dir):
    names = "airplane automobile bird cat deer dog frog horse ship truck"
    by_name = load(make_splits(root, classes=names.title().split()), data_dir, "cifar10")
    by_label = load(make_splits(tmp_path / "numbers", classes="0123456789"), data_dir, "cifar10")
    assert by_name.info.classes == tuple(names.split())
    helpers.assert_same_images(by_name.train, by_label.train)
    assert by_name.record["data/source"] == f"copy of cifar10 at {root}"
    with refused("differ from those of cifar100", "missing: apple"):
        load(root, data_dir, "cifar100")
    shutil.rmtree(root / "train/Bird")
    with refused("lack classes of cifar10: bird", "dataset.classes"):
        load(root, data_dir, "cifar10")
    assert load(root, data_dir, "cifar10", classes=["dog", "cat"]).info.classes == ("cat", "dog")


@BOTH_STORAGES
@pytest.mark.parametrize("split", ["train", "test"])
def test_a_corrupt_image_is_named_before_training(root, data_dir, split, augment):
    path = write(make_splits(root) / split / "dog/001.png", PICTURE[:100])
    with refused(path):
        load(root, data_dir, augment=augment)
    path.unlink()
    splits = load(root, data_dir, augment=augment)
    assert len(splits.train) + len(splits.test) == 13


@pytest.mark.parametrize("content", [b"?", b""], ids=["corrupt", "empty"])
def test_several_bad_images_are_named_at_once(root, data_dir, content):
    for name in ("cat/a.png", "cat/b.png", "dog/c.png"):
        write(make_splits(root) / "train" / name, content)
    with refused("cat/a.png", "cat/b.png", "dog/c.png"):
        load(root, data_dir)


def test_bad_images_in_a_folder_without_splits_are_named_at_once(root, data_dir):
    make_classes(root, count=2)
    paths = [write(root / "cat" / f"{number:03d}.png", b"?") for number in range(2)]
    with refused(*(f"cat/{path.name}" for path in paths)):
        load(root, data_dir)


def test_many_corrupt_images_are_listed_in_a_file(root, data_dir):
    paths = [write(make_splits(root) / f"train/cat/bad{number}.png", b"?") for number in range(9)]
    with refused("and 3 more", "unreadable.txt"):
        load(root, data_dir)
    (listed,) = data_dir.rglob("unreadable.txt")
    assert listed.read_text().splitlines() == [str(path) for path in paths]


@pytest.mark.parametrize("workers", [0, 2])
def test_a_corrupt_image_in_a_big_set_is_named_when_it_is_met(root, data_dir, monkeypatch, workers):
    monkeypatch.setattr(file_source, "READ_WHOLE_BYTES", 0)
    monkeypatch.setattr(index, "SAMPLE_FILES", 2)
    path = write(make_splits(root) / "train/dog/003.png", b"?")
    splits = load(root, data_dir, "imagenet", workers=workers)
    with refused(path):
        contents(splits.train)


def unmount(folder):
    shutil.rmtree(folder)
    folder.symlink_to("/no/such/disk")


MISTAKES = {
    "empty class": (lambda root: [(root / split / "owl").mkdir() for split in ("train", "test")], "owl"),
    "class of notes": (
        lambda root: [write(root / split / "owl/todo.txt", b"later") for split in ("train", "test")],
        "empty of images: owl",
    ),
    "class only in test": (lambda root: make_classes(root / "test", ["owl"]), "extra: owl"),
    "class renamed": (lambda root: (root / "test/dog").rename(root / "test/dogs"), "dog; extra: dogs"),
    "one class": (lambda root: shutil.rmtree(root / "train/dog"), "one class folder, cat"),
    "no train": (lambda root: shutil.rmtree(root / "train"), "no training images"),
    "two names for a split": (lambda root: make_classes(root / "testing"), "both test and testing"),
    "two sets of splits": (lambda root: make_splits(root, "train_v2", "test_v2"), "train_v2"),
    "split or class": (lambda root: (root / "test").rename(root / "bus"), "could be a split, or a class"),
    "twin accents": (lambda root: make_classes(root / "train", ["é", "e\u0301"]), "two folders called é"),
    "dangling link": (lambda root: (root / "train/cat/gone.png").symlink_to("nowhere"), "gone.png"),
    "unmounted test": (lambda root: unmount(root / "test"), "test is a link to"),
    "unmounted class": (lambda root: unmount(root / "train/dog"), "dog is a link to"),
    "unmounted test class": (lambda root: unmount(root / "test/dog"), "dog is a link to"),
    "unmounted part of a class": (lambda root: (root / "train/cat/2020").symlink_to("/no/disk"), "/no/disk"),
    "link to itself": (lambda root: (root / "train/owl").symlink_to("owl"), "owl is a link to"),
    "one class twice": (lambda root: make_classes(root / "test", ["Dog"]), "extra: Dog, dog"),
    "no folder": (shutil.rmtree, "There is no folder"),
    "empty folder": (lambda root: [shutil.rmtree(root), root.mkdir()], "no class folders"),
    "archive": (lambda root: [shutil.rmtree(root), write(root, b"PK")], "unpack it first"),
}


@pytest.mark.parametrize("mistake", MISTAKES)
def test_a_mistake_is_named(root, data_dir, mistake):
    spoil, words = MISTAKES[mistake]
    spoil(make_splits(root))
    with refused(words, root):
        load(root, data_dir)
