"""A comparison on a user's own photos: its folds, its frozen backbone, and the model that it hands over."""

import shlex
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from matplotlib.figure import Figure
from PIL import Image
from sklearn.datasets import load_digits
from transformers import BitImageProcessor, Dinov2Config, Dinov2Model

import hypexp
from hypexp import forking
from hypexp.compare import defaults, launcher
from hypexp.models.trained import open_trained_run
from hypexp.report.tables import to_latex
from hypexp.runs.folder import RunFolder, find_runs
from hypexp.runs.image_table import read_image_table
from tests.cli import PLAIN, run_cli
from tests.report.made_up import records, report_on

pytestmark = pytest.mark.slow
IMAGES = 90
QUICK = ("models=[clipped_euclidean,clipped_hnn]", "trials=3", "dataset.workers=0")


def write_photos(folder, count, first=0, suffix="png", noise=0):
    digits = load_digits(n_class=3)
    for number in range(first, first + count):
        pixels = 14 * digits.images[number] + np.random.default_rng(number).uniform(0, noise, (8, 8))
        (folder / str(digits.target[number])).mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels.astype("uint8")).save(
            folder / str(digits.target[number]) / f"{number}.{suffix}"
        )
    return folder


@pytest.fixture(scope="module", autouse=True)
def pretrained(tmp_path_factory):
    """A tiny DINOv2 stands in for the one on the Hub."""
    folder = tmp_path_factory.mktemp("dino")
    torch.manual_seed(0)
    shape = {
        "hidden_size": 32,
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
        "image_size": 8,
        "patch_size": 4,
    }
    Dinov2Model(Dinov2Config(**shape, initializer_range=0.2)).save_pretrained(folder)
    BitImageProcessor(size={"shortest_edge": 8}, crop_size={"height": 8, "width": 8}).save_pretrained(folder)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(defaults, "BACKBONE", str(folder))
        # Rendering the pictures would be most of the time.
        patch.setattr(Figure, "savefig", lambda _, file, **options: Image.new("L", (2, 2)).save(file, "PNG"))
        yield folder


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    return write_photos(tmp_path_factory.mktemp("data") / "three_digits", IMAGES)


def compare(photos, *words, folder):
    return run_cli("compare", "dataset=folder", f"dataset.path={photos}", *QUICK, *words, folder=folder)


@pytest.fixture(scope="module")
def compared(photos, tmp_path_factory):
    measures = ("ood=default", "ood.sets=[uniform]", "ood.limit=16", "ood.scores=[msp]")
    result = compare(photos, "folds=3", "seeds=2", *measures, folder=tmp_path_factory.mktemp("run"))
    assert result.code == 0, result.out
    return result


def out_of_fold(folder, place):
    """Whether each photo was classified rightly, by file and seed, from the jobs' own tables."""
    runs = find_runs([folder / "seeds"])
    tables = [
        read_image_table(run.path).assign(repeat=(run.config["seed"] - 1) // 3)
        for run in runs
        if run.path.name.startswith(f"{place}-")
    ]
    return pd.concat(tables).pivot(index="file", columns="repeat", values="correct")


def test_every_image_is_tested_once_a_seed_by_a_run_that_never_saw_it(compared):
    flat, curved = (out_of_fold(compared.folder, place) for place in (1, 2))
    assert flat.shape == (IMAGES, 2) and flat.notna().all().all()
    results = compared.results
    assert results["compare/tested_images"] == IMAGES and "On three_digits, " in compared.out
    assert results["compare/primary/difference"] == pytest.approx(100 * (curved - flat).mean().mean())
    assert results["compare/clipped_hnn/test/top1/mean"] == pytest.approx(100 * curved.mean().mean())
    runs = find_runs([compared.folder / "seeds"])
    assert {run.results["data/train_count"] + run.results["data/test_count"] for run in runs} == {IMAGES}
    assert len({frozenset(read_image_table(run.path)["file"]) for run in runs}) == 6


def test_ood_detection_has_an_interval_over_folds_and_images(compared):
    comparison = report_on(compared.folder).chapters[0].comparison
    (finding,) = (each for each in comparison.findings if each.metric == "ood/mean/msp/auroc")
    assert finding.contrast.images == IMAGES + 16 and finding.contrast.folds and finding.difference.interval


def test_each_tested_run_has_its_own_search_and_the_backbone_is_stored_once(compared, pretrained):
    assert RunFolder(compared.folder).config["backbone"] == f"hf/{pretrained}"
    assert len(RunFolder(compared.folder).record["comparison"]["searches"]) == 2 * 3 * 2
    assert not (compared.folder / "trials").exists()
    (backbone,) = compared.folder.glob("backbone-*.pt")
    assert all(
        each.stat().st_size < backbone.stat().st_size / 2 for each in compared.folder.rglob("checkpoint.pt")
    )
    methods = report_on(compared.folder).chapters[0].methods
    assert "3 stratified folds, which were drawn anew" in methods and "anew for each tested run" in methods


def test_a_run_without_its_comparison_names_the_missing_backbone(compared, tmp_path):
    with pytest.raises(hypexp.UserError, match="Copy the whole comparison"):
        hypexp.load(shutil.copytree(compared.folder / "model", tmp_path / "a" / "b" / "model"))


def test_the_comparison_stands_for_a_model_that_trained_on_every_image(compared, photos, tmp_path):
    moved = shutil.copytree(compared.folder, tmp_path / "moved")
    trained = open_trained_run(moved)
    assert trained.config.model.name == compared.results["compare/recommended"]
    assert RunFolder(moved / "model").results["data/train_count"] == IMAGES
    assert hypexp.load(moved).classes == ("0", "1", "2")

    predicted = run_cli("predict", f"run={moved}", f"images={photos / '0'}", folder=tmp_path / "predicted")
    assert "calibrated with the run's temperature" in predicted.out, predicted.out
    export = shlex.split(next(line for line in compared.out.splitlines() if "hypexp export" in line))
    assert run_cli(*export[1:], folder=tmp_path / "exported").results["export/logit_error"] < 1e-4
    new = write_photos(tmp_path / "new", 30, first=200)
    words = (f"init={moved}", "dataset=folder", f"dataset.path={new}", "recipe=frozen", "report=false")
    assert "the head included" in run_cli("train", *words, "dataset.workers=0", folder=tmp_path / "tuned").out


def test_its_accuracy_is_quoted_and_never_measured_on_its_training_images(compared, photos, tmp_path):
    quoted = run_cli("eval", f"run={compared.folder}", folder=tmp_path / "quoted").results
    expected = compared.results[f"compare/{compared.results['compare/recommended']}/test/top1/mean"]
    assert quoted["test/top1"] == pytest.approx(expected)
    again = run_cli("eval", f"run={compared.folder}", f"dataset.test_path={photos}", folder=tmp_path / "own")
    again.assert_refused("was trained or validated on every image")
    new = write_photos(tmp_path / "new", 30, first=200)
    measured = run_cli("eval", f"run={compared.folder}", f"dataset.test_path={new}", folder=tmp_path / "out")
    assert measured.results["data/test_count"] == 30


@pytest.mark.parametrize("noise", [0, 20])
def test_a_changed_copy_of_an_image_is_tested_by_the_fold_that_tested_the_original(compared, noise, tmp_path):
    copies = write_photos(tmp_path / "copies", IMAGES, suffix="bmp", noise=noise)
    words = (f"run={compared.folder}", f"dataset.test_path={copies}", "all_models=true", "dataset.workers=0")
    result = run_cli("eval", *words, folder=tmp_path / "out")
    assert result.results["compare/tested_images"] == IMAGES and "On copies, " in result.out
    for run in find_runs([compared.folder / "seeds"]):
        before, after = (
            read_image_table(each / "seeds" / run.path.name) for each in (compared.folder, result.folder)
        )
        assert after["file"].str.replace("bmp", "png").tolist() == before["file"].tolist()
        assert np.allclose(after["loss"], before["loss"], atol=1e-4) == (noise == 0)
    assert report_on(result.folder).chapters[0].findings[0] in result.out


def test_a_given_test_split_is_kept_and_the_model_also_trains_on_the_validation_split(tmp_path):
    for split, first in (("train", 0), ("val", 30), ("test", 60)):
        write_photos(tmp_path / "data" / split, 30, first)
    result = compare(tmp_path / "data", "seeds=2", "report=false", folder=tmp_path / "run")
    assert result.results["compare/tested_images"] == 30
    assert {run.results["data/train_count"] for run in find_runs([result.folder / "seeds"])} == {30}
    model = RunFolder(result.folder / "model").results
    assert (model["data/train_count"], model["data/test_count"]) == (60, 30)
    words = (f"run={result.folder}", f"dataset.test_path={tmp_path / 'data' / 'val'}")
    run_cli("eval", *words, folder=tmp_path / "out").assert_refused("trained or validated on every image")
    compare(tmp_path / "data", "folds=3", folder=tmp_path / "folds").assert_refused("it is kept", "folds=0")


SCRATCH = ("backbone=lenet", "dataset.size=8", "epochs=1", "trials=1", "seeds=1", "report=false")


def retested(comparison, images, folder):
    return run_cli(
        "eval", f"run={comparison}", f"dataset.test_path={images}", "all_models=true", folder=folder
    )


@pytest.mark.parametrize("design", ["tuning=once", "folds=0"])
def test_what_no_run_tested_is_not_tested_as_a_changed_copy_either(design, photos, tmp_path):
    result = compare(photos, *SCRATCH, design, folder=tmp_path / "run")
    trial = find_runs([result.folder / "trials"])[0].results
    tested = IMAGES - trial["data/val_count"] if design == "tuning=once" else trial["data/test_count"]
    assert result.results["compare/tested_images"] == tested < IMAGES
    copies = write_photos(tmp_path / "copies", IMAGES, noise=20)
    assert retested(result.folder, copies, tmp_path / "out").results["compare/tested_images"] == tested
    alone = ("eval", f"run={result.folder}", f"dataset.test_path={copies}")
    run_cli(*alone, folder=tmp_path / "alone").assert_refused("may be changed copies", "all_models=true")
    assert run_cli(*alone, "dataset.allow_leaks=true", folder=tmp_path / "alone").code == 0


@pytest.mark.parametrize("kind", ["table", "arrays"])
def test_changed_copies_are_found_in_another_layout_and_among_arrays(kind, photos, tmp_path):
    if kind == "table":
        files, copies = sorted(photos.rglob("*.png")), write_photos(tmp_path / "copies", IMAGES, noise=20)
        rows = [(file, file.parent.name, int(file.stem) // 3) for file in files]
        pd.DataFrame(rows, columns=["file", "label", "who"]).to_csv(path := tmp_path / "own.csv", index=False)
        data = ("dataset.group=who",)
    else:
        digits, path, copies = load_digits(n_class=4), tmp_path / "own.npz", tmp_path / "copies.npz"
        for file, shift in ((path, 0), (copies, 9)):
            np.savez(
                file, images=(14 * digits.images[:80] + shift).astype("uint8"), labels=digits.target[:80]
            )
        data = ("dataset.classes=[1,2,3]",)
    words = (f"dataset={kind}", f"dataset.path={path}", *data, *QUICK, *SCRATCH, "folds=2")
    result = run_cli("compare", *words, folder=tmp_path / "run")
    again = retested(result.folder, copies, tmp_path / "out")
    assert again.results["compare/tested_images"] == result.results["compare/tested_images"]
    before, after = (read_image_table(next((each.folder / "pooled").iterdir())) for each in (result, again))
    for column in ("fold", *(["group"] if kind == "table" else [])):
        assert after[column].tolist() == before[column].tolist()


def test_copies_of_the_process_give_the_results_of_one(photos, tmp_path, monkeypatch):
    words = ("folds=2", "seeds=1")
    alone = compare(photos, *words, "report=false", folder=tmp_path / "alone").results
    for module in (forking, launcher):
        monkeypatch.setattr(module, "free_cores", lambda: 2)
    assert compare(photos, *words, folder=tmp_path / "forked").results == alone


def test_without_the_hub_it_says_how_to_train_from_scratch(photos, tmp_path, monkeypatch):
    monkeypatch.setattr(defaults, "BACKBONE", "nobody/nothing")
    words = ("epochs=1", "trials=1", "seeds=1", "folds=2", "dataset.size=8", "report=false")
    refused = compare(photos, *words, folder=tmp_path / "run")
    refused.assert_refused("could not be downloaded")
    assert compare(photos, *words, refused.out.split()[-1], folder=tmp_path / "run").code == 0


def test_a_sweep_gives_one_table_with_the_users_labels_and_a_learning_curve(photos, tmp_path):
    words = ("-m", "dataset.shots=2,8", "labels=[Flat & clipped,Ball]", "folds=2", "seeds=1", "trials=1")
    result = compare(photos, *words, folder=tmp_path)
    assert result.code == 0 and "Accuracy of each model" in result.out, result.out
    table = report_on(tmp_path).chapters[0].opening
    assert table.headings == ["model", "three_digits, shots=2", "three_digits, shots=8"]
    assert [row["model"] for row in records(table)] == ["Flat & clipped", "Ball", "Ball − Flat & clipped"]
    assert table.rows[1][2].mean == RunFolder(tmp_path / "1").results["compare/clipped_hnn/test/top1/mean"]
    latex = Path(tmp_path, "report", "tables", "overview_models.tex").read_text(encoding="utf-8")
    assert (
        latex == to_latex(table, "The comparisons side by side", "overview") and r"Flat \& clipped" in latex
    )
    (panel,) = report_on(tmp_path).chapters[0].pictures[0].source().axes
    assert [list(line.get_xdata()) for line in panel.lines] == [[2, 8]] * 2
    relabelled = run_cli("report", f"runs={tmp_path}", "labels=[A,B]", *PLAIN, folder=tmp_path / "again")
    assert "B − A" in relabelled.out
    compare(photos, "dataset.shots=4", *words[3:], "report=false", folder=tmp_path / "unlabelled")
    (panel,) = report_on(tmp_path).chapters[0].pictures[0].source().axes
    assert [list(line.get_xdata()) for line in panel.lines] == [[2, 4, 8]] * 2
