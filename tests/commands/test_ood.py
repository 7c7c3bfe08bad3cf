import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from hypexp.runs.folder import RunFolder
from tests.cli import TINY, run_cli
from tests.commands.evaluating import contents
from tests.data.helpers import make_classes
from tests.runs.offline import read_offline_run

SMALL = ("ood.limit=100", "ood.repeats=2", "ood.bank=200")


@pytest.mark.slow
def test_the_usual_sets_on_disk_and_in_wandb(clipped_run, tmp_path):
    before = contents(clipped_run)
    result = run_cli(
        "ood", f"run={clipped_run}", *SMALL, "ood.scores=all", "wandb.mode=offline", folder=tmp_path
    )
    results, sets = result.results, ["letters", "photo_patches", "uniform"]
    assert contents(clipped_run) == before

    assert RunFolder(tmp_path).config["ood"]["sets"] == sets == results["ood/sets"].split(", ")
    for score in ("msp", "energy", "max_logit", "knn", "origin"):
        for metric in ("fpr95", "auroc", "aupr", "fpr95_ood_positive", "aupr_ood_positive"):
            each = [results[f"ood/{name}/{score}/{metric}"] for name in sets]
            assert results[f"ood/mean/{score}/{metric}"] == pytest.approx(np.mean(each))
    assert results["ood/mean/energy/auroc"] > 80
    assert (
        f"{results['ood/letters/msp/auroc']:.2f} ± {results['ood/letters/msp/auroc_std']:.2f}" in result.out
    )
    assert "tie on the origin score" in result.out

    figures = {f"ood_{name}.{kind}" for name in ("histograms", "roc") for kind in ("png", "pdf")}
    assert {path.name for path in (tmp_path / "figures").iterdir()} == figures
    media = {key.partition(".")[0] for key in read_offline_run(tmp_path).history[0]}
    assert {"ood/histograms", "ood/roc", "ood/table"} <= media


def test_a_folder_of_colour_images_is_scored_under_its_own_name(euclidean_run, tmp_path, no_figures):
    folder = make_classes(tmp_path / "[bold] été", shape=(20, 30, 3))
    words = ("ood=folder", f"ood.path='{folder}'", "ood.bank=0", "ood.temperature=2")
    result = run_cli("ood", f"run={euclidean_run}", *words, folder=tmp_path / "job")
    results = result.results
    assert (results["ood/[bold] été/count"], results["ood/[bold] été/source"]) == (10, f"folder at {folder}")
    assert {key.split("/")[2] for key in results if key.endswith("/auroc")} == {
        "msp",
        "energy",
        "max_logit",
        "gen",
    }
    assert "the whole of [bold] été (10)" in result.out
    with np.load(tmp_path / "job" / "ood_scores.npz") as saved:
        scores = np.concatenate([saved["in_distribution/energy"], saved["[bold] été/energy"]])
    expected = 100 * roc_auc_score(np.arange(len(scores)) < results["ood/test_count"], scores)
    assert results["ood/[bold] été/energy/auroc"] == pytest.approx(expected)


def test_training_ends_with_the_scores_that_the_saved_run_repeats(tmp_path, no_figures):
    words, run = ("ood=default", "ood.sets=gaussian", *SMALL), f"run={tmp_path / 'train'}"
    model = ("model=poincare_resnet", "model.depth=8", "statistics=batch", "seed=3")
    trained = run_cli("train", *TINY, *model, *words, folder=tmp_path / "train").results
    again = run_cli("ood", run, *words, folder=tmp_path / "again").results
    keys = [key for key in trained if key.startswith("ood/")]
    assert [again[key] for key in keys] == [trained[key] for key in keys]
    assert (again["ood/statistics"], again["ood/batches"]) == ("batch", "mixed")

    apart = run_cli("ood", run, *words, "ood.batches=separate", folder=tmp_path / "apart").results
    assert apart["ood/batches"] == "separate"
    assert apart["ood/gaussian/energy/auroc"] != again["ood/gaussian/energy/auroc"]


def test_a_missing_set_is_named_before_training(tmp_path):
    (tmp_path / "data" / "iSUN").mkdir(parents=True)
    words = ("ood=default", "ood.sets=[uniform,isun]", f"data_dir={tmp_path / 'data'}")
    result = run_cli("train", *TINY, *words, folder=tmp_path / "job")
    result.assert_refused("Missing OOD sets: isun.", "ood.sets=[uniform]")
    assert not (tmp_path / "job" / "checkpoint.pt").exists()


def test_a_missing_folder_is_refused(clipped_run, tmp_path):
    words = ("ood=folder", f"ood.path={tmp_path / 'absent'}")
    run_cli("ood", f"run={clipped_run}", *words, folder=tmp_path / "job").assert_refused("ood.path", "absent")


def test_test_images_never_serve_as_their_own_neighbours(clipped_run, tmp_path, no_figures):
    copy = make_classes(tmp_path / "only_test_images", classes="0123456789", count=3)
    words = (f"run={clipped_run}", f"dataset.path={copy}", "ood.sets=uniform", "ood.limit=10")
    run_cli("ood", *words, folder=tmp_path / "job").assert_refused("ood.bank=0")
    assert "ood/uniform/msp/auroc" in run_cli("ood", *words, "ood.bank=0", folder=tmp_path / "other").results
