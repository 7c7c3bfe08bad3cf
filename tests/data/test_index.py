import shutil

import pytest

from hypexp.data.readers import index
from hypexp.data.readers.file_source import FileSource
from tests.data.helpers import as_set, encode, load, make_classes, next_clock_tick, noise, refused, write

CLASSES = ["cat", "dog"]


@pytest.fixture
def listed(root, data_dir, monkeypatch):
    """Lists a folder that counts as long, and whose index is already in the cache."""
    monkeypatch.setattr(index, "CACHED_ABOVE", 3)
    write(make_classes(root, count=3) / "dog/deep/down/1.png", encode(noise(0)))
    FileSource.below(root, data_dir, CLASSES)
    next_clock_tick()
    return lambda folders=CLASSES: FileSource.below(root, data_dir, folders)


def test_a_long_list_is_read_from_the_cache(listed, monkeypatch):
    monkeypatch.setattr(index, "walk", lambda folder: pytest.fail(f"{folder} was listed again"))
    source = listed()
    assert source.names[[0, -1]].tolist() == [b"cat/000.png", b"dog/deep/down/1.png"]
    assert source.labels.tolist() == [0, 0, 0, 1, 1, 1, 1]


CHANGES = {
    "added": lambda root: write(root / "cat/new.png", encode(noise(1))),
    "added deep down": lambda root: write(root / "dog/deep/down/2.png", encode(noise(1))),
    "removed": lambda root: (root / "dog/001.png").unlink(),
    "folder removed": lambda root: shutil.rmtree(root / "dog/deep"),
    "moved to another class": lambda root: (root / "cat/000.png").rename(root / "dog/was a cat.png"),
    "rewritten in place": lambda root: write(root / "cat/001.png", encode(noise(1), "BMP")),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_changed_folder_is_listed_again(listed, root, tmp_path, change):
    before = listed()
    CHANGES[change](root)
    after, fresh = listed(), FileSource.below(root, tmp_path / "no cache", CLASSES)
    assert before.state != after.state == fresh.state
    assert after.labels.tolist() == fresh.labels.tolist()


def test_other_classes_do_not_get_the_cached_labels(listed):
    assert listed(["dog", "cat"]).labels.tolist() == [0, 0, 0, 0, 1, 1, 1]


def test_a_truncated_index_is_made_again(listed, data_dir):
    (path,) = data_dir.rglob("index.npz")
    whole = path.read_bytes()
    path.write_bytes(whole[:-30])
    assert len(listed().labels) == 7 and path.stat().st_size == len(whole)


def test_files_that_the_sample_missed_are_decoded_again(listed, root, data_dir, monkeypatch):
    monkeypatch.setattr(index, "SAMPLE_FILES", 1)
    load(root, data_dir)
    next_clock_tick()
    for path in (root / "dog").glob("*.png"):
        path.write_bytes(encode(noise(path.name)))
    after = load(root, data_dir)
    assert noise("001.png").transpose(2, 0, 1).tobytes() in as_set(after.train) | as_set(after.test)


def test_a_long_lists_digest_survives_a_copy_but_not_a_swap(listed, root, tmp_path, data_dir, monkeypatch):
    monkeypatch.setattr(index, "SAMPLE_FILES", 1)
    copy = shutil.copytree(root, tmp_path / "copy")
    assert FileSource.below(copy, data_dir, CLASSES).digest() == listed().digest()
    next_clock_tick()
    (copy / "dog/001.png").unlink()
    write(copy / "dog/new.png", encode(noise("new")))
    assert FileSource.below(copy, data_dir, CLASSES).digest() != listed().digest()


def test_an_empty_file_is_not_remembered_once_it_is_filled(listed, root, data_dir):
    path = write(root / "dog/empty.png", b"")
    with refused(path):
        load(root, data_dir, "imagenet")
    path.write_bytes(encode(noise(1)))
    splits = load(root, data_dir, "imagenet")
    assert len(as_set(splits.train) | as_set(splits.test)) == 8


def test_the_index_holds_no_python_object_for_each_file(listed):
    """Forked workers would copy such objects' pages, and memory would grow through an epoch."""
    source = listed()
    assert not any(column.dtype.hasobject for column in (source.names, source.labels))
