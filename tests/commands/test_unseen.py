"""Few-shot learning and retrieval through the commands and `hypexp.evaluate`."""

import shutil

import pandas as pd
import pytest
import torch
from torchvision.datasets import ImageFolder

import hypexp
from hypexp.errors import UserError
from hypexp.runs.folder import RunFolder, find_runs
from tests.cli import run_cli
from tests.commands.test_resume import stop_before_saving
from tests.data.helpers import make_classes
from tests.report.made_up import report_on
from tests.trees.trees import DIGITS, write_links

BOTH = ("fewshot=default", "retrieval=default", "fewshot.episodes=200")
QUICK = ("epochs=2", "dataset.limit=300", "report=false")
FIVE = ("dataset.classes=[0,1,2,3,4]", *QUICK)
ONE_SHOT, RECALL = "fewshot/5way_1shot/top1", "retrieval/recall@1"


def of_both(results):
    return {key: value for key, value in results.items() if key.startswith(("fewshot/", "retrieval/"))}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    words = (*FIVE, *BOTH, "loss=prototypical", "report=true")
    return run_cli("train", *words, folder=tmp_path_factory.mktemp("run"))


def test_the_left_out_classes_are_tested_and_eval_repeats_it(run, tmp_path):
    results = run.results
    assert results["fewshot/unseen"] is results["retrieval/unseen"] is True
    assert 30 < results[f"{ONE_SHOT}_low"] < results[ONE_SHOT] < results["fewshot/5way_5shot/top1"]
    table = pd.read_csv(run.folder / "retrieval_classes.csv")
    assert table["class"].tolist() == [5, 6, 7, 8, 9] and table["images"].sum() == results["retrieval/count"]
    assert (table[RECALL] * table["images"]).sum() / table["images"].sum() == pytest.approx(results[RECALL])
    again = run_cli("eval", f"run={run.folder}", *BOTH, "seed=7", folder=tmp_path).results
    assert of_both(again) == pytest.approx(of_both(results))
    assert again["geometry/own_length_top1"] == pytest.approx(results[ONE_SHOT])


def test_the_page_says_whether_the_curvature_is_in_use(run):
    page = (run.folder / "report" / "report.html").read_text()
    assert (
        f"θ = {run.results['geometry/theta_q10']:.2f}" in page and "a Gaussian with their covariance" in page
    )
    assert "Retrieval is measured on 5 classes that training left out." in page
    assert run.results["geometry/own_length_top1"] == run.results[ONE_SHOT]


def test_a_run_without_test_images_measures_its_curvature_on_others(tmp_path):
    results = run_cli("train", *QUICK, "test=false", "dataset.val_fraction=0.2", folder=tmp_path).results
    assert results["geometry/own_length_top1"] == pytest.approx(results["val/top1"])


def test_a_run_that_is_only_validated_measures_its_curvature_on_the_validation_classes(tmp_path):
    words = (*FIVE, "dataset.val_classes=2", "retrieval=default", "test=false")
    results = run_cli("train", *words, folder=tmp_path).results
    assert results["geometry/own_length_top1"] == results[f"val/{RECALL}"]


def test_classes_that_the_run_or_its_parent_trained_on_are_not_called_unseen(tmp_path):
    parent = run_cli("train", *QUICK, *BOTH, folder=tmp_path / "parent")
    assert parent.results["retrieval/unseen"] is False
    assert parent.results["retrieval/count"] == parent.results["data/test_count"]
    child = run_cli("train", f"init={parent.folder}", *FIVE, folder=tmp_path / "child")
    assert (
        run_cli("eval", f"run={child.folder}", *BOTH, folder=tmp_path / "eval").results["fewshot/unseen"]
        is False
    )


def test_a_named_folder_gives_the_same_in_python_and_its_copies_are_no_hits(run, tmp_path):
    images = make_classes(tmp_path / "images", "abcde", count=7)
    for file in sorted(images.glob("*/*.png")):
        shutil.copy(file, file.with_stem(f"copy{file.stem}"))
    paths = (f"fewshot.path={images}", f"retrieval.path={images}")
    results = of_both(run_cli("eval", f"run={run.folder}", *BOTH, *paths, folder=tmp_path / "eval").results)
    assert results[RECALL] < 50 and results["retrieval/unseen"] is True
    model, options = hypexp.load(run.folder), {"settings": {"fewshot.episodes": 200}}
    found = hypexp.evaluate(model, ImageFolder(images), fewshot="default", retrieval="default", **options)
    assert found == pytest.approx({key: value for key, value in results.items() if "left_out" not in key})


def test_any_model_is_measured_by_its_features():
    pixels, labels = torch.rand(60, 1, 2, 2), torch.arange(60) % 6
    data = torch.utils.data.TensorDataset(pixels / 100 + labels.view(-1, 1, 1, 1) / 6, labels)
    model = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(4, 6))
    apart = hypexp.evaluate(model, None, retrieval=data, features=model[0])
    assert (apart["retrieval/map@r"], apart["retrieval/unseen"]) == (100, None) and "test/top1" not in apart
    together = hypexp.evaluate(model, data, fewshot="default", features=model[0])
    assert (together[ONE_SHOT], together["fewshot/unseen"]) == (100, False) and "test/top1" in together
    with pytest.raises(UserError, match="features="):
        hypexp.evaluate(model, data, retrieval="default")


def test_a_copy_of_a_training_image_is_left_out(tmp_path):
    images = make_classes(tmp_path / "images", "abcd", count=6)
    shutil.copy(images / "a" / "000.png", images / "d" / "copy.png")
    data = (
        "dataset=folder",
        f"dataset.path={images}",
        "dataset.size=8",
        "dataset.classes=[a,b]",
        "backbone=lenet",
    )
    trained = run_cli(
        "train", *data, "dataset.test_fraction=0", "retrieval=default", *QUICK, folder=tmp_path / "run"
    )
    assert (trained.results["retrieval/count"], trained.results["retrieval/left_out"]) == (12, 1)
    # It has no images to classify, so eval measures what it was trained for.
    again = run_cli("eval", f"run={trained.folder}", folder=tmp_path / "eval")
    assert of_both(again.results) == pytest.approx(of_both(trained.results))


@pytest.mark.parametrize("loss", ["prototypical", "pairwise", "cpcc"])
def test_a_run_resumes_exactly(loss, tmp_path, monkeypatch):
    tree = ("taxonomy=file", f"taxonomy.path={write_links(tmp_path / 'tree.csv', DIGITS.items())}")
    words = ("train", *FIVE, *tree, f"loss={loss}", "dataset.augment=shift", "retrieval=default")
    whole = run_cli(*words, folder=tmp_path / "whole")
    with monkeypatch.context() as patch:
        stop_before_saving(patch, 2, KeyboardInterrupt())
        run_cli(*words, folder=tmp_path / "cut")
    assert "Resuming after epoch 1" in run_cli("train", f"resume={tmp_path / 'cut'}").out
    weights = (hypexp.load(tmp_path / name).state_dict() for name in ("whole", "cut"))
    torch.testing.assert_close(*weights, rtol=0, atol=0)
    assert of_both(RunFolder(tmp_path / "cut").results) == of_both(whole.results)


def test_frozen_features_give_what_the_whole_network_does(run, tmp_path):
    words = (f"init={run.folder}", "recipe=frozen", "precision=float32", "loss=pairwise", *FIVE, *BOTH)
    trained = run_cli("train", *words, f"data_dir={tmp_path / 'data'}", folder=tmp_path / "run")
    assert "cached features" in trained.out
    again = run_cli("eval", f"run={trained.folder}", *BOTH, folder=tmp_path / "eval")
    assert of_both(again.results) == pytest.approx(of_both(trained.results))


@pytest.mark.parametrize(
    "words",
    [
        ("loss=pairwise", "accumulate=2"),
        ("loss=pairwise", "balance=weights"),
        ("loss=pairwise", "dataset.augment=mixup"),
        ("loss=prototypical", "batch_size=4"),
        ("fewshot=default", "dataset.classes=7"),
    ],
    ids=" ".join,
)
def test_a_refusal_comes_before_training_and_its_remedy_works(words, tmp_path):
    words = ("train", "epochs=1", "dataset.limit=64", "report=false", *words)
    refused = run_cli(*words, folder=tmp_path / "refused")
    refused.assert_refused("Add ")
    assert "epoch 1" not in refused.out
    assert run_cli(*words, refused.out.rpartition("Add ")[2].strip(), folder=tmp_path / "run").code == 0


@pytest.mark.slow
def test_a_comparison_tunes_on_validation_classes_and_counts_the_test_classes(tmp_path):
    words = ("dataset.classes=[0,1,2,3,4]", "loss=pairwise", "retrieval=default", "trials=2", "seeds=2")
    compared = run_cli("compare", *words, "epochs=1", "dataset.limit=300", "report=false", folder=tmp_path)
    results, tuning = compared.results, RunFolder(tmp_path).record["comparison"]
    trials = find_runs([tmp_path / "trials"])
    assert {
        (run.results["data/class_count"], run.results["val/retrieval/class_count"]) for run in trials
    } == {(3, 2)}
    assert not any(key.startswith(("test/", "retrieval/")) for run in trials for key in run.results)
    assert {run.results["data/class_count"] for run in find_runs([tmp_path / "seeds"])} == {5}

    best = {each["model"]: each["trials"][each["best"]]["top1"] for each in tuning["searches"]}
    assert list(best) == ["euclidean", "clipped_euclidean", "spherical", "clipped_hnn"]
    assert all(
        "loss.temperature" in each["ranges"] and "scale" not in each["ranges"] for each in tuning["searches"]
    )
    control = max(list(best)[:3], key=best.get)
    assert [results[f"compare/primary/{key}"] for key in ("metric", "model", "baseline")] == [
        RECALL,
        "clipped_hnn",
        control,
    ]
    assert (
        results["compare/primary/low"]
        < results["compare/primary/difference"]
        < results["compare/primary/high"]
    )
    assert "in the choice of test classes." in compared.out and "Their relative δ" in compared.out


@pytest.mark.slow
def test_on_frozen_features_each_run_has_a_search_on_other_classes(run, tmp_path):
    start = (f"init={run.folder}", "recipe=frozen", f"data_dir={tmp_path / 'data'}", *FIVE, "epochs=1")
    words = ("models=[spherical,clipped_hnn]", "loss=pairwise", "retrieval=default", "trials=1", "seeds=3")
    assert "for each tested run" in run_cli("compare", *start, *words, folder=tmp_path / "run").out
    trials = sorted((tmp_path / "run" / "trials").glob("*-trial1"))
    draws = [RunFolder(each).record["inputs"]["val_classes"] for each in trials]
    assert draws[:3] == draws[3:] and len(set(draws)) > 1
    assert {each.results["data/class_count"] for each in find_runs([tmp_path / "run" / "seeds"])} == {5}


@pytest.mark.slow
def test_of_several_curved_models_the_primary_question_takes_the_one_that_validated_best(tmp_path):
    models = "models=[euclidean,vanilla_hnn,clipped_hnn]"
    words = (*FIVE, "loss=pairwise", "retrieval=default", "trials=1", "seeds=2", "epochs=1")
    compared = run_cli("compare", models, *words, folder=tmp_path)
    assert "the curved model that validates best against euclidean" in compared.out
    curved = RunFolder(tmp_path).record["comparison"]["searches"][1:]
    best = max(curved, key=lambda search: search["trials"][0]["top1"])["model"]
    assert compared.results["compare/primary/model"] == best
    assert f"{best} had validated best among" in report_on(tmp_path).chapters[0].methods
    assert "riemannian_gradient" not in compared.out  # It does nothing under this loss.


@pytest.mark.slow
def test_a_comparison_on_seen_classes_hands_over_a_model_and_quotes_its_results(tmp_path):
    models = "models=[euclidean,euclidean loss=pairwise]"
    budget = ("trials=1", "seeds=2", "epochs=1", "dataset.limit=300")
    compared = run_cli("compare", models, *BOTH, *budget, "report=false", folder=tmp_path / "run")
    assert compared.results["compare/primary/metric"] == "test/top1"
    assert {run.config["model"]["embedding_dim"] for run in find_runs([tmp_path / "run" / "seeds"])} == {128}
    quoted = run_cli("eval", f"run={compared.folder}", folder=tmp_path / "eval").results
    mean = compared.results[f"compare/{compared.results['compare/recommended']}/{RECALL}/mean"]
    assert quoted[RECALL] == pytest.approx(mean)
