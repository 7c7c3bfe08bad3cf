"""recipe=fast, as users run it."""

import shutil

import numpy as np
import pytest
import torch
from hydra.types import RunMode
from omegaconf import OmegaConf
from sklearn.datasets import load_digits

import hypexp
from hypexp.compare.candidates import RECIPE
from hypexp.config.data import DatasetSettings
from hypexp.config.plain import flatten, from_plain
from hypexp.config.train import TrainConfig
from hypexp.data.images.augment import Augmentation
from hypexp.jobs.hydra_session import hydra_session
from hypexp.jobs.launch import Launch
from hypexp.kernels import precision
from hypexp.kernels.simd.compiler import processor
from hypexp.runs.folder import RunFolder, find_runs
from hypexp.training import forecast
from hypexp.training.schedule import image_side, learning_rates
from tests.cli import TINY, run_cli

FAST = ("train", "recipe=fast", "model.widths=[16,32]", "report=false")


@pytest.mark.parametrize(
    "words",
    [
        ("model=clipped_hnn",),
        ("model=poincare_airbench",),
        ("model=euclidean", "optimizer=sgd"),
        *(
            pytest.param(words, marks=pytest.mark.slow)
            for words in [
                ("model=euclidean",),
                ("model=clipped_euclidean",),
                ("model=vanilla_hnn",),
                ("model=clipped_hnn", "optimizer=sgd"),
                ("model=poincare_airbench", "optimizer=sgd"),
            ]
        ),
    ],
    ids=" ".join,
)
@pytest.mark.slow
def test_it_learns_the_digits_in_a_few_epochs(words, tmp_path):
    run = run_cli(*FAST, *words, "epochs=8", folder=tmp_path / "run")
    assert run.results["test/top1"] > 95
    saved = RunFolder(run.folder)
    assert saved.config["dataset"]["augment"] == "none"  # A mirrored digit is no digit.
    assert saved.record["precision"] == precision.fastest_precision(torch.device("cpu"))


def test_a_fine_tuned_model_keeps_its_stem(tmp_path):
    first = run_cli(*FAST, *TINY, folder=tmp_path / "first")
    words = (f"init={first.folder}", "dataset.allow_leaks=true", "dataset.split_seed=1")
    second = run_cli("train", *TINY, *words, folder=tmp_path / "second")
    stems = [hypexp.load(run.folder).backbone.network.stem for run in (first, second)]
    assert stems[0].fitted
    assert torch.equal(stems[0].weight, stems[1].weight)


@pytest.mark.parametrize(
    ("features", "expected"),
    [("+avx2,-avx512bf16", "float32"), ("+avx512bf16", "bfloat16"), ("+amx-bf16,+avx2", "bfloat16")],
)
def test_bfloat16_is_taken_only_where_the_processor_has_it(features, expected, monkeypatch):
    monkeypatch.setattr(precision, "processor", lambda: processor()._replace(features=features))
    assert TrainConfig(precision="auto").precision_on(torch.device("cpu")) == expected


def test_flips_alternate_and_shifts_stay_random():
    augmentation = Augmentation(DatasetSettings(name="cifar10", alternate_flips=True))
    first, second, third = (augmentation.draws(1000, 0, epoch, "cpu") for epoch in (1, 2, 3))
    assert torch.equal(second[:, 2], 1 - first[:, 2]) and torch.equal(third[:, 2], first[:, 2])
    assert 400 < first[:, 2].sum() < 600
    assert not torch.equal(third[:, :2], first[:, :2])


def test_the_rate_falls_evenly_and_the_early_images_are_small():
    settings = {"epochs": 2, "lr": 1.0, "schedule": "linear", "shrink_until": 0.6}
    config = from_plain(TrainConfig, settings | {"dataset": {"name": "cifar10"}})
    assert learning_rates(config, 2).tolist() == [1, 0.75, 0.5, 0.25]
    assert [image_side(config, step, 5) for step in range(10)] == [24] * 6 + [None] * 4
    assert image_side(from_plain(TrainConfig, settings), 0, 5) is None  # The digits have 8 pixels.


def test_a_network_of_one_size_is_refused_small_images_and_the_remedy_works(tmp_path):
    words = ("train", *TINY, "dataset.size=32", "shrink_until=0.5")
    run_cli(*words, folder=tmp_path / "refused").assert_refused("24 pixels", "Add shrink_until=0")
    assert run_cli(*words, "shrink_until=0", folder=tmp_path / "mended").code == 0


def test_a_job_of_hours_says_so_once_and_names_the_quicker_recipe(tmp_path, monkeypatch):
    words = ("train", *TINY, "batch_size=8", "epochs=2")
    monkeypatch.setattr(forecast, "TIMED_SECONDS", 0)
    assert "At this speed" not in run_cli(*words, folder=tmp_path / "short").out
    monkeypatch.setattr(forecast, "HOUR", 1e-6)
    output = run_cli(*words, folder=tmp_path / "long").out
    assert output.count("At this speed, training will take") == 1
    assert output.index("recipe=fast") < output.index("epoch 1/2")


def composed(*words):
    with hydra_session(Launch("train", words, "test")) as (hydra, _):
        config = hydra.compose_config("train", list(words), RunMode.RUN)
    return {key: OmegaConf.select(config, key) for key in (*RECIPE, "backbone")}


@pytest.mark.parametrize(
    "words",
    [
        ("dataset=folder",),
        ("dataset=arrays",),
        ("dataset=table", "optimizer=sgd"),
        ("dataset=folder", "model=poincare_airbench"),
    ],
    ids=" ".join,
)
def test_it_is_the_default_for_a_users_own_images(words):
    assert composed(*words) == composed(*words, "recipe=fast")


@pytest.mark.parametrize("word", ["backbone=timm/resnet18.a1_in1k", "init=run", "model=lorentz_resnet"])
def test_by_default_no_other_network_gets_its_large_steps(word):
    found = composed("dataset=folder", word)
    assert (found["optimizer"], found["lr"], found["shrink_until"]) == ("adamw", 0.003, 0)
    assert not found["loss.label_smoothing"]


@pytest.mark.parametrize("flag", ["--help", "--cfg=job"])
def test_help_shows_the_values_that_a_job_would_take(flag):
    output = run_cli("train", "dataset=folder", flag).out
    assert "0.008" in output and "${" not in output


@pytest.fixture
def comparison(tmp_path):
    """The words of a small comparison on a user's own arrays."""
    digits = load_digits()
    np.savez(
        tmp_path / "set.npz", images=(15 * digits.images[:200]).astype("uint8"), labels=digits.target[:200]
    )
    return (
        "compare",
        "dataset=arrays",
        f"dataset.path={tmp_path / 'set.npz'}",
        "epochs=1",
        "trials=1",
        "seeds=2",
        "folds=0",
    )


def configs_of_seeds(result):
    assert result.code == 0, result.out
    return [flatten(run.config) for run in find_runs([result.folder / "seeds"])]


@pytest.mark.slow
def test_airbench_and_another_backbone_are_compared_under_one_recipe(comparison, tmp_path):
    models = "models=[euclidean,euclidean backbone=lenet]"
    configs = configs_of_seeds(run_cli(*comparison, models, folder=tmp_path / "out"))
    assert {config["backbone"] for config in configs} == {"airbench", "lenet"}
    assert len({str([config[key] for key in RECIPE]) for config in configs}) == 1
    assert configs[0]["optimizer"] == "adamw"


@pytest.mark.slow
def test_each_optimiser_is_searched_around_its_own_rate_and_no_loss_alone_is_smoothed(comparison, tmp_path):
    models = "models=[euclidean,euclidean optimizer=sgd,ideal_prototypes]"
    configs = configs_of_seeds(run_cli(*comparison, models, "model.widths=[8,16]", folder=tmp_path / "out"))
    assert {(config["optimizer"], config["lr"]) for config in configs} == {("muon", 0.008), ("sgd", 0.4)}
    assert not any(config["loss.label_smoothing"] for config in configs)


@pytest.mark.slow
def test_a_comparison_that_began_under_other_defaults_gives_them_to_every_model(comparison, tmp_path):
    words = (*comparison, "models=[euclidean,clipped_hnn]", "backbone=lenet")
    began = run_cli(*words, folder=tmp_path / "out")
    first = configs_of_seeds(began)[0]
    # As if lenet had been the default, and the comparison had stopped before its second model.
    shutil.rmtree(began.folder / "seeds")
    for folder in (began.folder / "trials").glob("*clipped_hnn*"):
        shutil.rmtree(folder)
    record = began.folder / "run.json"
    record.write_text(record.read_text().replace("backbone=lenet", "seed=0"))
    resumed = run_cli("compare", f"resume={began.folder}")
    resumed.folder = began.folder
    for config in configs_of_seeds(resumed):
        assert [config[key] for key in ("backbone", *RECIPE)] == [first[key] for key in ("backbone", *RECIPE)]
