import math

import numpy as np
import pandas as pd
import pytest
import torch

from hypexp.config.embed import GEOMETRIES
from hypexp.runs.folder import RunFolder, find_runs
from hypexp.trees.embedding.embedder import Embedder
from hypexp.trees.hierarchy import build_hierarchy
from tests.cli import HYPEXP, run_cli, run_process
from tests.trees.embedding.graphs import (
    ANIMALS,
    ball_distance,
    plain_reconstruction,
    random_links,
    write_table,
)

LINKS = [*ANIMALS, ("n0", "animal"), *random_links(40)]
SHORT = ("epochs=4", "steps_per_epoch=5", "device=cpu", "report=false")


@pytest.fixture
def table(tmp_path):
    return write_table(tmp_path / "links.csv", LINKS)


@pytest.fixture
def embed(table, tmp_path):
    def embed(*words, name="run"):
        return run_cli(
            "embed", *words, "hierarchy=file", f"hierarchy.path={table}", *SHORT, folder=tmp_path / name
        )

    return embed


def vectors_of(folder):
    with np.load(folder / "embedding.npz") as saved:
        return saved["names"].tolist(), saved["vectors"]


def before_step(monkeypatch, number, action):
    step = Embedder.step

    def watched(embedder):
        if embedder.steps + 1 == number:
            action(embedder)
        return step(embedder)

    monkeypatch.setattr(Embedder, "step", watched)


@pytest.fixture
def interrupted(embed, monkeypatch):
    def interrupt(embedder):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        before_step(patch, 13, interrupt)
        result = embed(name="interrupted")
    assert result.code != 0
    assert "resume=" in result.out
    return result.folder


@pytest.mark.parametrize("geometry", GEOMETRIES)
def test_the_results_are_those_of_the_saved_vectors(embed, geometry):
    result = embed(f"geometry={geometry}", "dim=3", "c=0.25", "r=0.5")
    names, vectors = vectors_of(result.folder)
    x = torch.from_numpy(vectors)
    if geometry == "euclidean":
        distances, radii = (x[:, None] - x).norm(dim=-1), x.norm(dim=1)
    elif geometry == "lorentz":
        products = x[:, :1] * x[:, 0] - x[:, 1:] @ x[:, 1:].T
        assert products.diagonal().tolist() == pytest.approx([4] * len(x))
        distances, radii = products, 2 * (x[:, 0] / 2).acosh()
    else:
        distances, radii = ball_distance(x[:, None] / 2, x / 2), 4 * (x.norm(dim=1) / 2).atanh()
    hierarchy, results = build_hierarchy(LINKS), result.results
    assert names == hierarchy.names
    expected = plain_reconstruction(hierarchy, distances)
    assert (results["embed/map"], results["embed/mean_rank"]) == pytest.approx(expected)
    assert results["embed/max_radius"] == pytest.approx(radii.max().item())
    if geometry == "clipped":
        assert x.norm(dim=1).max().item() == pytest.approx(math.tanh(0.5 * 0.5) / 0.5)

    table = pd.read_csv(result.folder / "embedding.csv", dtype=str, keep_default_na=False).set_index("name")
    assert table.index.tolist() == names
    assert table.columns.tolist() == ["x0"] * (geometry == "lorentz") + ["x1", "x2", "x3"]
    assert np.array_equal(table.map(float), vectors)


def assert_same_run(resumed, whole):
    assert np.array_equal(vectors_of(resumed)[1], vectors_of(whole)[1])
    rows = [
        [(row["epoch"], row["embed/loss"]) for row in RunFolder(each).metrics] for each in (resumed, whole)
    ]
    assert rows[0] == rows[1]
    assert [epoch for epoch, _ in rows[0]] == [1, 2, 3, 4]


def test_resuming_is_exact_even_with_the_table_moved(embed, interrupted, table, tmp_path):
    whole = embed().folder
    result = run_cli(
        "embed", f"resume={interrupted}", f"hierarchy.path={table.rename(tmp_path / 'moved.csv')}"
    )
    assert "Resuming after epoch 2." in result.out
    assert_same_run(interrupted, whole)


@pytest.mark.slow
def test_resuming_is_exact_in_a_new_process(embed, interrupted, tmp_path):
    assert run_process(HYPEXP, "embed", f"resume={interrupted}", cwd=tmp_path).code == 0
    assert_same_run(interrupted, embed().folder)


def test_resuming_refuses_another_hierarchy(interrupted, table):
    write_table(table, [*LINKS, ("fish", "animal")])
    run_cli("embed", f"resume={interrupted}").assert_refused("not the one that this run began with")


def test_resuming_refuses_an_edited_config(interrupted):
    config = interrupted / "config.yaml"
    config.write_text(config.read_text().replace("\ndim: 10", "\ndim: 6"))
    run_cli("embed", f"resume={interrupted}").assert_refused("dim changed")


def test_a_nan_stops_the_run_names_the_step_and_keeps_the_checkpoint(embed, monkeypatch):
    before_step(monkeypatch, 8, lambda embedder: embedder.points[0, 3].fill_(math.nan))
    result = embed()
    result.assert_refused("NaN", "step 8")
    state = torch.load(result.folder / "checkpoint.pt")["state"]
    assert state["steps"] == 5
    assert state["coordinates"].isfinite().all()


def test_a_cycle_is_refused_by_name(embed, table):
    write_table(table, [*ANIMALS, ("animal", "dog")])
    embed().assert_refused("cycle", "'dog' -> 'mammal'", "'animal' -> 'dog'")


def test_points_that_shrink_together_get_a_hint(embed):
    assert "shrank together" in embed("dim=2", "init=random", "temperature=0.01", "lr=0.02").out
    assert "shrank together" not in embed("dim=2", name="roomy").out


def test_a_table_with_parents_first_gets_a_hint(embed, table):
    write_table(table, [("root", f"leaf{number}") for number in range(5)])
    assert "hierarchy.child=1 hierarchy.parent=0" in embed().out


@pytest.mark.parametrize(
    ("words", "phrase"),
    [
        (["hierarchy=file"], "hierarchy.path=FILE"),
        (["hierarchy=file", "hierarchy.path=absent.csv"], "is not a file"),
        (["hierarchy.path=absent.csv"], "add hierarchy=file"),
        (["hierarchy.header=true"], "not a table"),
        (["hierarchy=file", "hierarchy.path=a", "hierarchy.child=x"], "go together"),
        (["hierarchy=file", "hierarchy.path=a", "hierarchy.encoding=hex"], "unknown"),
        (["geometry=sphere"], "clipped, euclidean, lorentz, poincare"),
        (["dim=1"], "dim must be 2 or more"),
        (["dim=100000"], "limit"),
        (["c=-1"], "curvature -c"),
        (["lr=50"], "too high"),
        (["burn_in=1"], "below 1"),
    ],
)
def test_a_mistake_is_refused_before_a_folder_is_made(tmp_path, words, phrase):
    run_cli("embed", *words, folder=tmp_path / "run").assert_refused(phrase)
    assert not (tmp_path / "run" / "run.json").exists()


def test_two_dimensions_are_drawn_and_reported(table, tmp_path):
    words = ("hierarchy=file", f"hierarchy.path={table}", "dim=2", "epochs=2", "steps_per_epoch=5")
    result = run_cli("embed", *words, folder=tmp_path / "run")
    assert result.results["data/node_count"] == 49
    assert (result.folder / "figures" / "hierarchy.pdf").is_file()
    (page,) = (result.folder / "report").glob("*.html")
    assert "The hierarchy in two dimensions." in page.read_text()


def test_the_wordnet_experiment_runs_every_geometry(embed):
    result = embed("-m", "experiment=wordnet", "seed=0")
    assert result.code == 0, result.out
    runs = find_runs([result.folder])
    assert {run.config["geometry"] for run in runs} == set(GEOMETRIES)
    assert {(run.config["experiment_name"], run.config["dim"], run.record["status"]) for run in runs} == {
        ("wordnet", 10, "finished")
    }
