import multiprocessing
import tarfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from hypexp.data.datasets import download
from hypexp.data.datasets.download import fetch, fetch_folder
from tests.data.helpers import disk_full_after, files_below, noise, refused, tar_of, wait_for, write

CONTENT = noise("content", 600_000).tobytes()
ARCHIVE = tar_of({"./set/a/1.txt": b"one", "set/2.txt": b"two", "README": b"outside the set's folder"})


def special(kind, target=""):
    member = tarfile.TarInfo()
    member.type, member.linkname = kind, target
    return member


def test_a_file_is_fetched_once(server, data_dir):
    offered = server.offer("set.bin", CONTENT)
    assert fetch(offered, data_dir).read_bytes() == fetch(offered, data_dir).read_bytes() == CONTENT
    assert server.requests == files_below(data_dir) == ["set.bin"]


def test_a_wrong_checksum_keeps_nothing(server, data_dir):
    offered = server.offer("set.bin", CONTENT)
    server.files["set.bin"] = b"<html>Please log in</html>"
    with refused(offered.md5, offered.url, data_dir / "set.bin"):
        fetch(offered, data_dir)
    assert files_below(data_dir) == []


def test_a_missing_file_says_what_to_put_where(server, data_dir):
    offered = replace(server.offer("set.bin", CONTENT), url=f"{server.url}/gone.bin")
    with refused("Not Found", offered.url, f"save it as {data_dir / 'gone.bin'}"):
        fetch(offered, data_dir)


def test_a_cut_connection_keeps_nothing_and_the_next_try_works(server, data_dir):
    offered = server.offer("set.bin", CONTENT)
    server.files["set.bin"], server.announced["set.bin"] = CONTENT[:300_000], len(CONTENT)
    with refused("closed early", "Try again"):
        fetch(offered, data_dir)
    assert files_below(data_dir) == []
    server.files["set.bin"] = CONTENT
    assert fetch(offered, data_dir).read_bytes() == CONTENT


def test_a_stalled_server_times_out(server, data_dir, monkeypatch):
    monkeypatch.setattr(download, "TIMEOUT_SECONDS", 0.05)
    server.go.clear()
    with refused("timed out"):
        fetch(server.offer("set.bin", CONTENT), data_dir)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_killed_download_leaves_no_lock_and_its_remains_are_cleared(server, data_dir):
    offered = server.offer("set.bin", CONTENT)
    server.go.clear()
    job = multiprocessing.get_context("fork").Process(target=fetch, args=(offered, data_dir))
    job.start()
    wait_for(lambda: server.requests)
    job.kill()
    job.join()
    write(data_dir / ".set.bin.0123abcd.partial", b"?")  # as a file system without unnamed files keeps it
    server.go.set()
    assert fetch(offered, data_dir).read_bytes() == CONTENT
    assert files_below(data_dir) == ["set.bin"]


def test_two_jobs_download_and_unpack_once(server, data_dir):
    offered = server.offer("set.tar.gz", ARCHIVE)
    server.go.clear()
    with ThreadPoolExecutor() as pool:
        jobs = [pool.submit(fetch_folder, offered, data_dir / "set") for _ in range(2)]
        wait_for(lambda: server.requests and all(job.running() for job in jobs))
        server.go.set()
    assert [files_below(job.result()) for job in jobs] == [["2.txt", "a/1.txt"]] * 2
    assert server.requests == ["set.tar.gz"]


def test_a_full_disk_is_not_blamed_on_the_network(server, data_dir):
    offered = server.offer("set.bin", CONTENT)
    with refused("Cannot write", data_dir / "set.bin", "Free some space"), disk_full_after(400_000):
        fetch(offered, data_dir)
    assert files_below(data_dir) == []


def test_a_full_disk_leaves_no_half_unpacked_folder(server, data_dir):
    offered = server.offer("set.tar.gz", tar_of({"set/small": b"1", "set/large": bytes(10**6)}))
    with refused("Cannot write", data_dir / "set"), disk_full_after(400_000):
        fetch_folder(offered, data_dir / "set")
    assert files_below(data_dir) == ["set.tar.gz"]
    assert files_below(fetch_folder(offered, data_dir / "set")) == ["large", "small"]


@pytest.mark.parametrize("announced", [3 * 2**30, 0], ids=["announced", "unannounced"])
def test_a_download_past_the_limit_is_refused(server, data_dir, monkeypatch, announced):
    offered = server.offer("set.bin", CONTENT)
    server.announced["set.bin"] = announced
    if announced:
        server.go.clear()  # The refusal must not wait for the body.
    else:
        monkeypatch.setattr(download, "MAX_DOWNLOAD_BYTES", 1000)
    with refused("over the limit"):
        fetch(offered, data_dir)
    assert files_below(data_dir) == []


def test_an_archive_put_there_by_hand_is_checked_and_unpacked(server, data_dir):
    offered = server.offer("set.tar.gz", ARCHIVE)
    archive = write(data_dir / "set.tar.gz", ARCHIVE[:-9])
    with refused(archive, offered.md5):
        fetch_folder(offered, data_dir / "set")
    archive.write_bytes(ARCHIVE)
    write(data_dir / ".set.partial/set/left by a killed job", b"?")
    assert (fetch_folder(offered, data_dir / "set") / "a/1.txt").read_bytes() == b"one"
    assert files_below(data_dir) == ["set.tar.gz", "set/2.txt", "set/a/1.txt"]
    assert not server.requests


@pytest.mark.parametrize("kind", ["parent", "nested parent", "absolute", "symlink", "hard link", "pipe"])
def test_an_archive_cannot_write_outside_its_folder(server, tmp_path, data_dir, kind):
    precious = write(tmp_path / "precious", b"mine")
    members = {
        "parent": {"../../precious": b"theirs"},
        "nested parent": {"set/../../../precious": b"theirs"},
        "absolute": {str(precious): b"theirs"},
        "symlink": {"set/out": special(tarfile.SYMTYPE, str(tmp_path)), "set/out/precious": b"theirs"},
        "hard link": {"set/out": special(tarfile.LNKTYPE, str(precious)), "./set/out": b"theirs"},
        "pipe": {"set/pipe": special(tarfile.FIFOTYPE)},
    }[kind]
    with refused("Cannot unpack"):
        fetch_folder(server.offer("set.tar.gz", tar_of({"set/first": b"1"} | members)), data_dir / "set")
    assert precious.read_bytes() == b"mine"
    assert files_below(tmp_path) == ["data/set.tar.gz", "precious"]


def test_an_archive_past_the_size_limit_is_refused_from_its_header(server, data_dir):
    member = tarfile.TarInfo("set/huge")
    member.size = 5 * 2**30
    with refused("limit of 4 GiB"):
        fetch_folder(server.offer("set.tar", member.tobuf() + bytes(1024)), data_dir / "set")


def test_an_archive_of_too_many_files_is_refused(server, data_dir, monkeypatch):
    monkeypatch.setattr(download, "MAX_MEMBERS", 2)
    with refused("2 files"):
        fetch_folder(server.offer("set.tar.gz", ARCHIVE), data_dir / "set")
    assert files_below(data_dir) == ["set.tar.gz"]


def test_an_archive_of_something_else_is_named(server, data_dir):
    with refused("holds no folder other"):
        fetch_folder(server.offer("set.tar.gz", ARCHIVE), data_dir / "other")
