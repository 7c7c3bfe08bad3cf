"""Runs that a release trained on tables which are read in another way by default. Never regenerate them."""

import shutil
from pathlib import Path

import pytest
import torch
import yaml

import hypexp
from hypexp.config.embed import HierarchySettings
from hypexp.runs.folder import RunFolder
from hypexp.runs.migrate import migrate_config
from hypexp.trees.loading import load_hierarchy
from tests.cli import run_cli
from tests.data.helpers import encode, make_classes, noise, write

SAVED = Path(__file__).parent / "saved"  # Each run stopped in the second of its two epochs.
PLANES = ("A300", "Cessna 172", "Cessna 208")
TABLES = {
    "spellings.csv": ["id,label", *(f"{n},{('0', '1', '1.0')[n % 3]}" for n in range(18))],
    "planes.txt": [f"{n}.png {PLANES[n % 3]}" for n in range(18)],
    "hash.csv": ["id,label", *(f"{n},{'ab'[n % 2]}" for n in range(18)), "#18,rare"],
    "dev.csv": [
        "id,label,split",
        *(f"{n},{'ab'[n % 2]},{('train', 'train', 'dev')[n % 3]}" for n in range(18)),
    ],
}
CLASSES = {
    "spellings": ("0", "1", "1.0"),
    "planes": ("A300", "Cessna"),
    "hash": ("a", "b"),
    "dev": ("a", "b"),
}


@pytest.fixture(params=TABLES)
def run(request, tmp_path, data_dir):
    """A copy of a saved run, whose settings point at its table as it was."""
    table = write(tmp_path / "images" / request.param, "\n".join(TABLES[request.param]).encode())
    for name in [*range(18), "#18"]:
        write(table.with_name(f"{name}.png"), encode(noise(name)))
    folder = shutil.copytree(SAVED / table.stem, tmp_path / table.stem)
    checkpoint = torch.load(folder / "checkpoint.pt", weights_only=True)
    config = yaml.safe_load((folder / "config.yaml").read_text())
    for each in (config, checkpoint["config"]):
        each["data_dir"], each["dataset"]["path"] = str(data_dir), str(table)
    torch.save(checkpoint, folder / "checkpoint.pt")
    (folder / "config.yaml").write_text(yaml.safe_dump(config))
    return folder


def test_it_is_evaluated_and_resumed_on_the_images_that_it_had(run, tmp_path):
    first, second = (row["test/loss"] for row in RunFolder(run).metrics)
    assert hypexp.load(run).classes == CLASSES[run.name]
    evaluated = run_cli("eval", f"run={run}", folder=tmp_path / "eval").results
    assert evaluated["test/loss"] == pytest.approx(first, abs=1e-5)
    assert evaluated["data/fingerprint"].endswith(RunFolder(run).record["inputs"]["test"])
    resumed = run_cli("train", f"resume={run}")
    assert resumed.code == 0, resumed.out
    assert RunFolder(run).results["test/loss"] == pytest.approx(second, abs=1e-5)


@pytest.mark.parametrize("run", ["dev.csv"], indirect=True)
def test_the_images_that_it_trained_on_are_worked_out(run, tmp_path):
    """Of the 18 images it trained on ten, was tested on two, and skipped six."""
    every = write(tmp_path / "images" / "every.csv", "\n".join(TABLES["hash.csv"][:-1]).encode())
    evaluated = run_cli("eval", f"run={run}", f"dataset.path={every}", folder=tmp_path / "eval").results
    assert (evaluated["data/test_count"], evaluated["data/test_left_out"]) == (8, 10)
    words = (
        "dataset=table",
        f"dataset.path={every}",
        "dataset.test_fraction=0.7",
        "epochs=1",
        "report=false",
    )
    child = run_cli("train", f"init={run}", *words, folder=tmp_path / "child")
    assert child.results["data/test_count"] == 8
    assert not RunFolder(child.folder).config["dataset"]["literal"]


@pytest.mark.parametrize("run", ["hash.csv"], indirect=True)
def test_it_is_not_tested_on_a_new_draw_from_a_changed_table(run, tmp_path):
    write(tmp_path / "images" / "hash.csv", "\n".join(TABLES["hash.csv"][:-3]).encode())
    refused = run_cli("eval", f"run={run}", folder=tmp_path / "refused")
    refused.assert_refused("could test on training images", "dataset.test_path=PATH")
    new = make_classes(tmp_path / "new", "ab", key="new")
    evaluated = run_cli("eval", f"run={run}", f"dataset.test_path={new}", folder=tmp_path / "eval")
    assert evaluated.results["data/test_count"] == 10


@pytest.mark.slow
@pytest.mark.parametrize("run", ["planes.txt"], indirect=True)
def test_what_needs_no_data_works_without_it(run, tmp_path):
    assert run_cli("train", f"resume={run}").code == 0
    image = shutil.copy(tmp_path / "images" / "0.png", tmp_path)
    shutil.rmtree(tmp_path / "images")
    for command, *words in (
        ("predict", f"run={run}", f"images={image}"),
        ("export", f"run={run}", "format=pt2"),
        ("report", f"runs={run}"),
    ):
        result = run_cli(command, *words, folder=tmp_path / command)
        assert result.code == 0, result.out


def test_a_saved_embedding_keeps_the_nodes_that_it_had(tmp_path):
    given = {"name": "file", "path": str(write(tmp_path / "tree.csv", b"id,parent_id\n2,1.0\n3,2.0\n"))}
    saved = migrate_config({"hierarchy": given})["hierarchy"]
    assert [len(load_hierarchy(HierarchySettings(**each), tmp_path).names) for each in (saved, given)] == [
        4,
        3,
    ]
