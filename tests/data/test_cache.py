import multiprocessing
import os
import re
import shutil
import signal

import numpy as np
import pytest
from PIL import Image

from hypexp.data import cache
from hypexp.data.cache import cached, read_arrays, write_arrays
from hypexp.data.readers import file_source
from tests.data.helpers import (
    assert_same_splits,
    contents,
    disk_full_after,
    encode,
    files_below,
    load,
    make_classes,
    make_splits,
    next_clock_tick,
    noise,
    refused,
    wait_for,
    write,
)

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
FORK = multiprocessing.get_context("fork")
ARRAYS = {"images": noise(0, (4, 5)), "labels": np.arange(4)}


def assert_whole(arrays):
    assert arrays.keys() == ARRAYS.keys()
    for key, expected in ARRAYS.items():
        np.testing.assert_array_equal(arrays[key], expected)


def test_two_jobs_fill_one_cache_once(tmp_path, monkeypatch):
    path, started, waiting = tmp_path / "set.npz", FORK.Event(), FORK.Event()

    def slowly():
        started.set()
        assert waiting.wait(60)
        return ARRAYS

    first = FORK.Process(target=cached, args=(path, slowly))
    first.start()
    wait_for(started.is_set)
    monkeypatch.setattr(cache, "log", lambda message: "Waiting for another job" in message and waiting.set())
    assert_whole(cached(path, lambda: pytest.fail("the second job made it too")))
    first.join()
    assert first.exitcode == 0


def test_a_job_killed_in_mid_write_damages_nothing(tmp_path):
    def die_before_renaming():
        os.fsync = lambda descriptor: os.kill(os.getpid(), signal.SIGKILL)
        cached(tmp_path / "set.npz", lambda: {"images": np.zeros(9)})

    job = FORK.Process(target=die_before_renaming)
    job.start()
    job.join()
    assert job.exitcode == -signal.SIGKILL and not (tmp_path / "set.npz").exists()
    assert_whole(cached(tmp_path / "set.npz", lambda: ARRAYS))
    assert files_below(tmp_path) == ["set.npz"]


def test_a_cache_damaged_anywhere_is_never_believed(tmp_path):
    path = tmp_path / "set.npz"
    write_arrays(path, ARRAYS)
    whole = path.read_bytes()
    for place in range(len(whole)):
        for content in (whole[:place], whole[:place] + bytes([whole[place] ^ 0x41]) + whole[place + 1 :]):
            if (arrays := read_arrays(write(path, content))) is not None:
                assert_whole(arrays)


def test_a_cache_never_unpickles(tmp_path):
    np.savez(tmp_path / "set.npz", images=np.array([{}], object))
    assert read_arrays(tmp_path / "set.npz") is None


def test_a_folder_is_decoded_once(root, data_dir, monkeypatch):
    first = load(make_splits(root), data_dir)
    monkeypatch.setattr(file_source, "open_image", lambda path: pytest.fail(f"{path} was decoded again"))
    assert_same_splits(load(root, data_dir), first)
    assert load(root, data_dir, val_fraction=0.2, augment="none").info.fingerprint == first.info.fingerprint


@pytest.mark.parametrize("make", [make_splits, make_classes])
@pytest.mark.parametrize("options", [{"size": 4}, {"augment": "imagenet"}], ids=["device", "streamed"])
def test_a_first_job_decodes_each_file_once(root, data_dir, monkeypatch, make, options):
    opened, open_image = [], file_source.open_image
    monkeypatch.setattr(file_source, "open_image", lambda path: opened.append(path) or open_image(path))
    first = load(make(root), data_dir, bit_depth=16, **options)
    assert sorted(opened) == sorted(root.rglob("*.png"))
    for path in data_dir.rglob("*-pixels-*.npz"):
        path.unlink()
    assert_same_splits(load(root, data_dir, bit_depth=16, **options), first)


def test_truncated_caches_are_made_again(root, data_dir):
    first = load(make_splits(root), data_dir)
    for path in data_dir.rglob("*.npz"):
        os.truncate(path, path.stat().st_size // 2)
    again = load(root, data_dir)
    assert_same_splits(again, first)
    assert again.info == first.info


def test_each_size_and_channel_count_has_its_own_pixels(root, data_dir):
    make_splits(root)
    for size, channels in [(8, 3), (4, 3), (8, 1), (8, 3)]:
        pixels, _ = contents(load(root, data_dir, size=size, channels=channels).test)
        picture = Image.open(root / "test/cat/000.png").resize((size, size), Image.Resampling.BILINEAR)
        expected = np.atleast_3d(picture.convert("L" if channels == 1 else "RGB"))
        np.testing.assert_array_equal(pixels[0].permute(1, 2, 0), expected)


def test_an_image_replaced_under_its_old_name_size_and_date_is_noticed(root, data_dir):
    path = write(make_splits(root) / "test/cat/000.png", encode(noise("old"), "BMP"))
    first, stat = load(root, data_dir), path.stat()
    next_clock_tick()
    path.write_bytes(encode(noise("new"), "BMP"))
    os.utime(path, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    again = load(root, data_dir)
    np.testing.assert_array_equal(contents(again.test)[0][0].permute(1, 2, 0), noise("new"))
    assert again.info.fingerprint != first.info.fingerprint


def test_a_growing_folder_does_not_pile_up_caches(root, data_dir):
    load(make_classes(root), data_dir)
    count = len(files_below(data_dir))
    load(make_classes(root, ("cat", "dog", "owl"), count=6), data_dir)
    assert len(files_below(data_dir)) == count


def test_nothing_is_written_among_the_images(root, data_dir):
    before = sorted(make_splits(root).rglob("*"))
    first = load(root, data_dir)
    shutil.rmtree(data_dir)
    assert_same_splits(load(root, data_dir), first)
    assert sorted(root.rglob("*")) == before


def test_a_full_disk_is_named_and_the_next_run_works(root, data_dir):
    make_splits(root)
    with refused("Cannot write", "Free some space"), disk_full_after(400_000):
        load(root, data_dir, size=128)
    # The splits' digests and hashes are small, and were saved whole before the disk filled up.
    assert [
        name
        for name in files_below(data_dir)
        if not re.search(r"(-(depth|digest|hashes)-\w+|contents)\.npz$", name)
    ] == []
    assert len(load(root, data_dir, size=128).train) == 10


def test_a_data_dir_that_cannot_be_made_is_named(root, data_dir):
    with refused(write(data_dir, b"a file"), "set data_dir"):
        load(make_splits(root), data_dir)
