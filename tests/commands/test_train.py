import json
import shutil

import pytest
import torch
import yaml
from sklearn.metrics import log_loss, top_k_accuracy_score

import hypexp
from hypexp.config.data import DatasetSettings
from hypexp.data.splits import load_splits
from hypexp.runs.folder import RunFolder
from tests.cli import TINY, run_cli

SMALL_RESNET = ("model.depth=8", "model.widths=[4,8,8]")


@pytest.mark.slow
def test_the_default_run_reaches_97_percent_on_the_digits(tmp_path):
    result = run_cli("train", "model=clipped_hnn", "r=1.0", "report=false", folder=tmp_path)
    assert result.results["test/top1"] >= 97
    assert "top-5" in result.out
    assert "top-5" in (tmp_path / "hypexp.log").read_text()


@pytest.mark.slow
@pytest.mark.parametrize(
    "words",
    [
        ("model=vanilla_hnn",),
        ("model=clipped_euclidean",),
        ("model.head=hnnpp", "model.learn_c=true"),
        ("model.head=lorentz", "optimizer=sgd", "lr=0.1"),
        ("precision=bfloat16",),
        ("model=poincare_resnet", *SMALL_RESNET, "lr=0.01"),
        ("model=euclidean_twin", *SMALL_RESNET, "lr=0.01"),
        ("model=hyperbolic_head_twin", *SMALL_RESNET, "lr=0.01"),
    ],
    ids=" ".join,
)
def test_every_family_learns_and_eval_repeats_it(words, tmp_path):
    trained = run_cli("train", *words, "epochs=3", "schedule=cosine", "report=false", folder=tmp_path / "run")
    assert trained.results["test/top1"] > 70
    repeated = run_cli("eval", f"run={trained.folder}", folder=tmp_path / "eval").results
    assert (repeated["test/top1"], repeated["test/top5"]) == (
        trained.results["test/top1"],
        trained.results["test/top5"],
    )


def test_the_figures_are_scikit_learns_on_the_loaded_model(clipped_run, tmp_path):
    model = hypexp.load(clipped_run)
    assert not model.training
    pixels, labels = next(load_splits(DatasetSettings(), tmp_path, "cpu").test.batches(10_000))
    chances = model(pixels).detach().double().softmax(1)
    results = RunFolder(clipped_run).results
    assert results["test/top1"] == pytest.approx(100 * top_k_accuracy_score(labels, chances, k=1))
    assert results["test/top5"] == pytest.approx(100 * top_k_accuracy_score(labels, chances, k=5))
    assert results["test/loss"] == pytest.approx(log_loss(labels, chances), rel=1e-5)


def test_a_run_records_what_it_used(clipped_run):
    run = RunFolder(clipped_run)
    assert [row["epoch"] for row in run.metrics] == [1, 2, 3, 4]
    assert run.metrics[-1]["geometry/embedding_norm"] <= run.config["r"] + 1e-6
    assert run.metrics[-1]["geometry/clipped_share"] > 0.5
    assert run.metrics[-1]["geometry/boundary_share"] == 0
    assert (run.record["device"], run.record["kernels"], run.record["cuda_graph"]) == ("cpu", "cpu", False)
    assert torch.__version__.startswith(run.record["versions"]["torch"])
    assert run.record["vectors"] == torch.backends.cpu.get_cpu_capability()
    assert "{train}-{test}".format(**run.record["inputs"]) == run.results["data/fingerprint"]
    assert "model=clipped_hnn" in run.record["argv"]
    assert (run.config["dataset"]["size"], run.config["model"]["stem"]) == (8, "cifar")
    assert not any(isinstance(value, dict | list) for value in run.results.values())


def test_the_seed_decides_the_run(tmp_path):
    losses = [
        run_cli("train", *TINY, "device=cpu", f"seed={seed}", folder=tmp_path / str(number)).results[
            "test/loss"
        ]
        for number, seed in enumerate((1, 1, 2))
    ]
    assert losses[0] == losses[1] != losses[2]


def test_a_validation_split_gives_the_objective(tmp_path):
    results = run_cli(
        "train", "epochs=1", "dataset.val_fraction=0.2", "report=false", folder=tmp_path
    ).results
    assert results["data/train_count"] + results["data/val_count"] == 1438
    assert RunFolder(tmp_path).record["objective"] == results["val/top1"]


def test_evaluation_leaves_a_moved_run_untouched(clipped_run, tmp_path):
    moved = shutil.copytree(clipped_run, tmp_path / "moved")
    before = {path: path.read_bytes() for path in moved.rglob("*") if path.is_file()}
    result = run_cli("eval", f"run={moved}", folder=tmp_path / "eval")
    assert result.results["test/top1"] == RunFolder(clipped_run).results["test/top1"]
    assert {path: path.read_bytes() for path in moved.rglob("*") if path.is_file()} == before


def test_eval_inherits_the_runs_statistics_and_seed(tmp_path):
    words = ("model=euclidean_twin", *SMALL_RESNET, "statistics=batch", "seed=3", "batch_size=20", *TINY)
    trained = run_cli("train", *words, folder=tmp_path / "run").results
    same = run_cli("eval", f"run={tmp_path / 'run'}", folder=tmp_path / "same").results
    other = run_cli(
        "eval", f"run={tmp_path / 'run'}", "statistics=running", folder=tmp_path / "other"
    ).results
    assert same["test/loss"] == trained["test/loss"] != other["test/loss"]
    assert yaml.safe_load((tmp_path / "same" / "config.yaml").read_text())["seed"] == 3


def test_refreshed_statistics_are_those_of_the_final_weights(tmp_path):
    run_cli("train", "model=euclidean_twin", *SMALL_RESNET, *TINY, "lr=0.1", "device=cpu", folder=tmp_path)
    model = hypexp.load(tmp_path)
    pixels, _ = next(load_splits(DatasetSettings(limit=64), tmp_path, "cpu").train.batches(64))
    convolution, norm = list(model.backbone.network)[:2]
    torch.testing.assert_close(norm.running_mean, convolution(2 * pixels - 1).mean((0, 2, 3)))


def test_a_loss_that_turns_nan_names_its_step_and_keeps_the_checkpoint(tmp_path, monkeypatch):
    from hypexp.data.images import augment

    steps = []

    def poisoned(images):
        steps.append(None)
        return images / 255 * (float("nan") if len(steps) == 6 else 1)

    monkeypatch.setattr(augment, "to_pixels", poisoned)
    result = run_cli("train", "dataset.limit=64", "batch_size=16", "epochs=3", "device=cpu", folder=tmp_path)
    result.assert_refused("step 6", "epoch 2", "epoch 1 is kept", "or warmup=1")
    assert all(weight.isfinite().all() for weight in hypexp.load(tmp_path).parameters())
    assert json.loads((tmp_path / "run.json").read_text())["status"] == "failed"
    assert not (tmp_path / "results.json").exists()


def test_a_run_that_diverges_despite_its_warmup_is_not_told_to_add_one(tmp_path):
    result = run_cli("train", *TINY, "optimizer=sgd", "lr=1e30", "warmup=1", folder=tmp_path)
    result.assert_refused("Try an lr below 1e+30.")


@pytest.mark.slow
def test_one_command_trains_attacks_scores_and_ends_with_a_report(tmp_path):
    words = ("epochs=1", "attack=fgsm", "ood=default", "ood.limit=100", "model.embedding_dim=2")
    result = run_cli("train", *words, folder=tmp_path)
    assert result.results["attack/clean_top1"] == result.results["test/top1"]
    assert 0 <= result.results["ood/letters/energy/auroc"] <= 100
    assert (tmp_path / "figures" / "disk.png").exists()
    page = result.out.splitlines()[-1].removeprefix("Report: ")
    assert page.startswith(str(tmp_path))
    assert "<html" in (tmp_path / page).read_text()


@pytest.mark.parametrize(
    ("typed", "variable", "gone", "expected"),
    [
        (True, True, False, "then"),
        (False, True, False, "now"),
        (False, False, False, "then"),
        (True, True, True, "now"),
    ],
)
def test_a_saved_run_finds_its_data_dir(typed, variable, gone, expected, tmp_path, monkeypatch):
    (tmp_path / "then").mkdir()
    monkeypatch.setenv("HYPEXP_DATA", str(tmp_path / "then"))
    run_cli("train", *TINY, *[f"data_dir={tmp_path / 'then'}"] * typed, folder=tmp_path / "run")
    monkeypatch.setenv("HYPEXP_DATA", str(tmp_path / "now") if variable else "")
    if gone:
        shutil.rmtree(tmp_path / "then")
    run_cli("eval", f"run={tmp_path / 'run'}", folder=tmp_path / "eval")
    assert RunFolder(tmp_path / "eval").config["data_dir"] == str(tmp_path / expected)
