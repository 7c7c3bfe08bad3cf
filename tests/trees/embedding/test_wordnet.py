import hashlib
import shutil
from pathlib import Path

import pytest

from hypexp.config.embed import HierarchySettings
from hypexp.data.datasets.download import Download
from hypexp.errors import UserError
from hypexp.trees import wordnet
from hypexp.trees.loading import load_hierarchy
from tests.data.conftest import server  # noqa: F401

ARCHIVE = "WordNet-3.0.tar.bz2"
INSTALLED = wordnet.database_in(wordnet.SYSTEM_FOLDER)
# Made up, in WordNet's format.
DATA = """\
  1 A licence.
00000001 03 n 01 thing 0 001 ~ 00000002 n 0000 | mentions @ 00000003 n 0000
00000002 05 n 02 mammal 0 beast 0 002 @ 00000001 n 0000 #m 00000005 n 0000 | warm
00000003 05 n 01 dog 0 002 @ 00000002 n 0000 @ 00000005 n 0000 | barks
00000004 05 n 01 Old_Rex 0 001 @i 00000003 n 0000 | one dog
00000005 06 n 0a dog 1 a 0 b 0 c 0 d 0 e 0 f 0 g 0 h 0 @ 0 001 @ 00000001 n 0000 | a clamp
"""
INDEX = """\
  1 A licence.
dog n 2 1 @ 2 1 00000003 00000005
mammal n 1 1 @ 1 0 00000002
old_rex n 1 1 @ 1 0 00000004
thing n 1 1 ~ 1 0 00000001
"""
MAMMALS = ["mammal.n.01", "dog.n.01", "old_rex.n.01"]


def write_database(folder):
    folder.mkdir(parents=True)
    (folder / "data.noun").write_text(DATA)
    (folder / "index.noun").write_text(INDEX)
    return folder


@pytest.fixture(autouse=True)
def nothing_outside(monkeypatch, tmp_path, server):  # noqa: F811
    monkeypatch.setattr(wordnet, "SYSTEM_FOLDER", tmp_path / "system")
    monkeypatch.setattr(wordnet, "DOWNLOAD", Download(f"{server.url}/{ARCHIVE}", "0" * 32))


def test_hypernyms_and_instances_are_linked_and_senses_numbered(tmp_path):
    assert sorted(wordnet.read_nouns(write_database(tmp_path / "dict"))[1]) == [
        ("dog.n.01", "dog.n.02"),
        ("dog.n.01", "mammal.n.01"),
        ("dog.n.02", "thing.n.01"),
        ("mammal.n.01", "thing.n.01"),
        ("old_rex.n.01", "dog.n.01"),
    ]


@pytest.mark.parametrize(
    ("place", "path"), [("system", None), ("data/WordNet-3.0/dict", None), ("a", "a"), ("a/dict", "a")]
)
def test_it_is_found(tmp_path, place, path):
    write_database(tmp_path / place)
    settings = HierarchySettings("mammals", path and str(tmp_path / path))
    assert load_hierarchy(settings, tmp_path / "data").names == MAMMALS


def test_it_is_fetched_and_unpacked_once(tmp_path, monkeypatch, server):  # noqa: F811
    write_database(tmp_path / "source/WordNet-3.0/dict")
    archive = Path(shutil.make_archive(tmp_path / "WordNet-3.0", "bztar", tmp_path / "source", "WordNet-3.0"))
    server.files[ARCHIVE] = archive.read_bytes()
    download = Download(f"{server.url}/{ARCHIVE}", hashlib.md5(archive.read_bytes()).hexdigest())
    monkeypatch.setattr(wordnet, "DOWNLOAD", download)
    assert load_hierarchy(HierarchySettings("mammals"), tmp_path / "data").names == MAMMALS
    assert len(load_hierarchy(HierarchySettings("nouns"), tmp_path / "data")) == 5
    assert server.requests == [ARCHIVE]


def test_a_failed_download_says_what_to_do(tmp_path):
    with pytest.raises(UserError, match="another way and save it as"):
        load_hierarchy(HierarchySettings("nouns"), tmp_path / "data")


def test_a_wrong_path_does_not_fall_back(tmp_path):
    write_database(tmp_path / "system")
    with pytest.raises(UserError, match="not a WordNet folder"):
        load_hierarchy(HierarchySettings("nouns", str(tmp_path)), tmp_path)


@pytest.mark.parametrize("text", ["", DATA[:-40], DATA[: DATA.index("00000005 06")]])
def test_a_damaged_database_is_refused(tmp_path, text):
    (write_database(tmp_path / "dict") / "data.noun").write_text(text)
    with pytest.raises(UserError, match="cut short or damaged"):
        wordnet.read_nouns(tmp_path / "dict")


@pytest.mark.slow
@pytest.mark.skipif(INSTALLED is None, reason="needs Debian's wordnet-base")
@pytest.mark.parametrize(("name", "nodes", "edges"), [("nouns", 82_115, 743_241), ("mammals", 1_182, 6_542)])
def test_the_real_closure(tmp_path, name, nodes, edges):
    hierarchy = load_hierarchy(HierarchySettings(name, str(INSTALLED)), tmp_path)
    assert (len(hierarchy), len(hierarchy.ancestors)) == (nodes, edges)
