"""Taxonomies in whole jobs, on the digits."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from matplotlib.figure import Figure

import hypexp
from hypexp.config.data import DatasetSettings
from hypexp.data.splits import load_splits
from hypexp.report.figures.classes import draw_confusion
from hypexp.runs.folder import RunFolder
from hypexp.runs.image_table import read_image_table
from hypexp.training.loop import Trainer
from hypexp.trees.embedding import prototypes as embedding
from hypexp.trees.taxonomy import read_taxonomy
from tests.cli import TINY, run_cli
from tests.commands.conftest import no_figures  # noqa: F401
from tests.data.helpers import make_classes
from tests.registry.conftest import forget_plugins, plugin  # noqa: F401
from tests.report.made_up import report_on
from tests.trees.trees import CIFAR100, DIGITS, write_links

pytestmark = pytest.mark.usefixtures("few_steps")
NODE_HEIGHTS = {"loops": 1, "curls": 1, "strokes": 1, "round": 2, "open": 2, "digit": 3}
SAVED = Path(__file__).parents[1] / "runs" / "saved" / "format1"


def height(one, other):
    """By walking up the links."""

    def upwards(name):
        return [name, *upwards(DIGITS[name])] if name in DIGITS else [name]

    return NODE_HEIGHTS.get(next(name for name in upwards(str(one)) if name in upwards(str(other))), 0)


def test_a_released_run_is_measured_as_a_count_by_hand_has_it(digit_tree, tmp_path):
    run = SAVED / "clipped_hnn"
    job = run_cli("eval", f"run={run}", *digit_tree, "batch_size=7", folder=tmp_path / "eval")
    results, limit = job.results, RunFolder(run).config["dataset"]["limit"]
    pixels, labels = next(load_splits(DatasetSettings(limit=limit), tmp_path, "cpu").test.batches(1000))
    probabilities = hypexp.load(run)(pixels).double().softmax(1).tolist()
    costs = {
        "test": [[-p for p in row] for row in probabilities],
        "test/crm": [
            [sum(p * height(j, k) for j, p in enumerate(row)) for k in range(10)] for row in probabilities
        ],
    }
    for stem, rows in costs.items():
        ranked = [
            [height(label, guess) for guess in sorted(range(10), key=row.__getitem__)]
            for label, row in zip(labels.tolist(), rows, strict=True)
        ]
        mistakes = [row[0] for row in ranked if row[0]]
        assert len({*mistakes}) > 1
        expected = {"mistake_severity": np.mean(mistakes), "top1": 100 - 100 * len(mistakes) / len(ranked)}
        expected |= {f"tree_distance/top{k}": np.mean([row[:k] for row in ranked]) for k in (1, 5, 20)}
        expected |= {f"level{n}/top1": 100 * np.mean([row[0] <= n for row in ranked]) for n in (1, 2)}
        assert {key: results[f"{stem}/{key}"] for key in expected} == pytest.approx(expected)
    table = read_image_table(job.folder)
    for key in ("test/mistake_severity", "test/crm/tree_distance/top5"):  # for a verdict's interval
        assert table[key].mean() == pytest.approx(results[key])
    assert "mistake severity" in job.out and "after CRM" in job.out

    panel = draw_confusion(job.folder).axes[0]
    names = dict(
        zip(panel.get_yticks(), (label.get_text() for label in panel.get_yticklabels()), strict=True)
    )
    order = [names[row] for row in range(10)]
    counts = table.value_counts(["label", "prediction"])
    assert "".join(order) == "2351470689"
    assert {(order[y], order[x]) for y, x in np.argwhere(panel.images[0].get_array())} == {*counts.index}
    (chapter,) = report_on(job.folder).chapters
    heights = next(each for each in chapter.pictures if each.name == "mistake_heights").source().axes[0]
    expected = [100 * (table["test/tree_distance/top1"] == level).mean() for level in (1, 2, 3)]
    assert [bar.get_width() for bar in heights.patches] == pytest.approx(expected)
    rows = next(each for each in chapter.tables if each.name == "taxonomy").text_rows
    assert [row[0] for row in rows] == ["as trained", "after CRM"]


@pytest.mark.parametrize(
    "words",
    [
        "model=prototype_hnn loss=hxe",
        pytest.param("model=prototype_spherical loss=soft_labels", marks=pytest.mark.slow),
    ],
)
def test_a_run_resumes_opens_and_is_evaluated_without_its_file_and_embeds_once(
    words, digit_tree, tmp_path, monkeypatch
):
    words = (
        "train",
        *TINY,
        *words.split(),
        *digit_tree,
        "epochs=2",
        "taxonomy.shuffle=true",
        "dataset.augment=mixup",
    )
    whole = run_cli(*words, folder=tmp_path / "whole").results
    save = Trainer._save

    def save_and_stop(trainer):
        save(trainer)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(Trainer, "_save", save_and_stop)
        assert run_cli(*words, folder=tmp_path / "cut").code == 130
    write_links(tmp_path / "links.csv", (DIGITS | {"0": "loops"}).items())
    run_cli("train", f"resume={tmp_path / 'cut'}").assert_refused("the taxonomy is not the one")
    (tmp_path / "links.csv").unlink()
    monkeypatch.setattr(embedding, "update_parameter", None)
    embedding._embed_tree.cache_clear()
    assert run_cli("train", f"resume={tmp_path / 'cut'}").code == 0
    again = run_cli("eval", f"run={tmp_path / 'cut'}", folder=tmp_path / "eval").results
    keys = [key for key in whole if key.startswith("test/")]
    assert [again[key] for key in keys] == [whole[key] for key in keys] and whole["model/distortion"] > 0
    # The head has the shuffled tree, and the measures the true one.
    tree = read_taxonomy(tmp_path / "eval")
    assert tree.heights.tolist() == [[height(one, other) for other in range(10)] for one in range(10)]
    assert hypexp.load(tmp_path / "cut").head.leaves.tolist() == tree.shuffled(0).leaves.tolist()


@pytest.mark.parametrize(
    ("words", "phrase"),
    [
        ("model=prototype_hnn", "head prototype_hnn needs a tree"),
        ("loss=hxe", "loss hxe needs a tree"),
        ("taxonomy=cifar100", "missing from taxonomy=cifar100: 0, 1"),
        ("taxonomy.path=links.csv", "since taxonomy=none"),
    ],
)
def test_a_refused_job_leaves_nothing(words, phrase, tmp_path):
    run_cli("train", words, folder=tmp_path / "run").assert_refused(phrase)
    assert not (tmp_path / "run").exists()


def test_nested_folders_give_a_users_head_and_loss_their_tree(plugin, tmp_path):  # noqa: F811
    plugin("""
from torch import nn
from hypexp import register

@register.head("mine")
def head(in_features, taxonomy):
    return nn.Linear(in_features, len(taxonomy.heights))

@register.loss("mine")
def loss(logits, taxonomy):
    return 0 * logits[:, 0] + int(taxonomy.heights.sum())
""")
    for branch, classes in (("pets", ["cat", "dog"]), ("cars", ["van"])):
        make_classes(tmp_path / "images" / branch, classes=classes, count=5, key=branch)
    data = ("dataset=folder", f"dataset.path={tmp_path / 'images'}", "dataset.size=8", "backbone=lenet")
    parts = ("plugins=my_parts", "model=mine", "loss=mine")
    job = run_cli("train", *TINY, *data, *parts, "taxonomy=folders", folder=tmp_path / "run")
    assert job.results["train/loss"] == 10 and read_taxonomy(job.folder).lineages[1] == ("all", "pets", "cat")


@pytest.mark.slow
@pytest.mark.parametrize("geometry", ["poincare", "lorentz", "euclidean"])
def test_an_embed_runs_points_become_the_prototypes(geometry, digit_tree, tmp_path):
    links = (word.replace("taxonomy", "hierarchy") for word in digit_tree)
    embed = (
        "embed",
        *links,
        f"geometry={geometry}",
        "c=0.5",
        "dim=3",
        "epochs=1",
        "steps_per_epoch=5",
        "report=false",
    )
    assert run_cli(*embed, folder=tmp_path / "embed").code == 0
    words = ("train", *TINY, *digit_tree, f"model.embed_run={tmp_path / 'embed'}")
    right, wrong = ["model=prototype_hnn", "model=prototype_euclidean"][
        :: -1 if geometry == "euclidean" else 1
    ]
    run_cli(*words, wrong, folder=tmp_path / "a").assert_refused(right)
    run_cli(*words, right, "model.embedding_dim=2", folder=tmp_path / "b").assert_refused(
        "model.embedding_dim=3"
    )
    job = run_cli(*words, right, "c=2", folder=tmp_path / "run")
    assert job.results["model/distortion"] > 0 and RunFolder(job.folder).record["inputs"]["prototypes"]
    with np.load(tmp_path / "embed" / "embedding.npz") as saved:
        points = torch.from_numpy(
            saved["vectors"][[saved["names"].tolist().index(str(n)) for n in range(10)]]
        )
    shutil.rmtree(tmp_path / "embed")
    spaces = {"poincare": hypexp.geometry.PoincareBall(0.5), "lorentz": hypexp.geometry.Lorentz(0.5)}
    # Four times the curvature halves every distance.
    expected = (
        spaces[geometry].dist(points[:, None], points) / 2
        if geometry in spaces
        else torch.cdist(points, points)
    )
    head = hypexp.load(job.folder).head
    torch.testing.assert_close(-head(head.prototypes), expected, atol=1e-4, rtol=1e-4)


@pytest.mark.slow
@pytest.mark.usefixtures("no_figures")
def test_prototypes_learn_are_attacked_scored_drawn_and_fine_tuned(digit_tree, tmp_path):
    words = ("model=prototype_hnn", "model.embedding_dim=2", "c=0.3", "epochs=5", "report=false", *digit_tree)
    others = ("attack=fgsm", "eps=0.2", "ood=default", "ood.sets=uniform", "ood.limit=20", "ood.repeats=1")
    job = run_cli("train", *words, *others, folder=tmp_path / "run")
    results = job.results
    assert results["test/top1"] > 40 and results["attack/robust_top1"] < results["test/top1"] - 20
    assert "ood/mean/energy/auroc" in results and "ood/mean/knn/auroc" not in results
    figure = next(each for each in report_on(job.folder).chapters[0].pictures if each.name == "tree").source()
    head = hypexp.load(job.folder).head
    expected = hypexp.geometry.PoincareBall(0.3).expmap0(head.prototypes)
    np.testing.assert_allclose(figure.axes[0].collections[-1].get_offsets(), expected, atol=1e-6)
    tuned = ("train", *TINY, f"init={job.folder}", *digit_tree)
    assert "the head included" in run_cli(*tuned, folder=tmp_path / "same").out
    assert "its taxonomy differs" in run_cli(*tuned, "taxonomy.shuffle=true", folder=tmp_path / "other").out


@pytest.mark.slow
def test_the_experiment_gives_verdicts_on_severity(tmp_path, monkeypatch):
    monkeypatch.setattr(Figure, "savefig", lambda *args, **kwargs: None)
    for split in ("train", "test"):
        make_classes(tmp_path / "images" / split, classes=CIFAR100[:6], count=5, key=split)
    data = ("dataset=folder", f"dataset.path={tmp_path / 'images'}", "dataset.size=8", "backbone=lenet")
    budget = ("epochs=1", "trials=1", "seeds=1", "report=false")
    job = run_cli("compare", "experiment=taxonomy", *data, *budget, folder=tmp_path / "run")
    assert sum(key.endswith("/test/mistake_severity/verdict") for key in job.results) == 6
    assert "also differ in" not in job.out and "after CRM" not in job.out
    taxonomy = next(each for each in report_on(job.folder).chapters[0].tables if each.name == "taxonomy")
    assert taxonomy.detail and "after CRM" in {row[0] for row in taxonomy.rows}


def test_the_validation_images_have_a_severity_to_tune_by(digit_tree, tmp_path):
    words = (*TINY, *digit_tree, "dataset.val_fraction=0.5", "test=false")
    results = run_cli("train", *words, folder=tmp_path / "run").results
    validation = load_splits(DatasetSettings(limit=64, val_fraction=0.5), tmp_path, "cpu").validation
    pixels, labels = next(validation.batches(1000))
    heights = [*map(height, labels.tolist(), hypexp.load(tmp_path / "run")(pixels).argmax(1).tolist())]
    assert results["val/mistake_severity"] == pytest.approx(np.mean([each for each in heights if each]))
