"""Settings that change nothing are known, and pointed out."""

from dataclasses import asdict
from pathlib import Path

import pytest

from hypexp.config.plain import from_plain
from hypexp.config.train import TrainConfig
from hypexp.config.unused import unused_settings
from hypexp.errors import UserError
from hypexp.runs.folder import RunFolder
from tests.cli import TINY, run_cli
from tests.data.helpers import make_classes

MODEL = {"backbone", "r", "c", *(f"model.{key}" for key in asdict(from_plain(TrainConfig, {}).model))}
ALWAYS = "name network temperature norm_penalty allow_random"
GANEA = "c learn_c riemannian_gradient point_lr_factor point_limit"
POINCARE = {"network": "poincare", "head": "hnnpp"}


@pytest.mark.parametrize(
    ("model", "backbone", "read"),
    [
        ({"head": "linear"}, "lenet", "backbone head clip embedding_dim freeze"),
        ({"head": "linear", "clip": True}, "resnet20", "backbone head clip embedding_dim freeze r stem"),
        ({}, "timm/a", f"backbone head clip embedding_dim freeze pretrained {GANEA}"),
        ({"network": "twin", "head": "linear"}, None, "head clip embedding_dim stem widths depth"),
        (POINCARE, None, "c learn_c stem widths depth norm init max_theta bias_lr_factor"),
    ],
)
def test_a_model_reads_just_these(model, backbone, read):
    unused = unused_settings(asdict(from_plain(TrainConfig, {"model": model, "backbone": backbone})))
    assert {key.removeprefix("model.") for key in MODEL - set(unused)} == {*ALWAYS.split(), *read.split()}


def test_a_losss_own_curvature_does_not_put_c_to_use():
    config = {"model": {"head": "linear"}, "loss": {"name": "cpcc"}, "taxonomy": {"name": "cifar100"}}
    assert "c" in unused_settings(asdict(from_plain(TrainConfig, config)))


def test_a_plugins_settings_are_unused_only_by_its_record():
    config = {
        "backbone": "mine",
        "model": {"network": "hybrid", "head": "linear", "width": 1, "stem": "cifar"},
    }
    assert unused_settings(config) == {}
    assert [*unused_settings(config, [{"kind": "backbone", "name": "mine", "reads": ["width"]}])] == [
        "model.stem"
    ]


@pytest.mark.parametrize(
    ("words", "notice"),
    [
        ("model=euclidean_twin model.depth=8 model.norm=frechet", "model.norm has no effect"),
        ("model.stem=imagenet", "backbone=lenet"),
        ("model=euclidean r=2", "r has no effect"),
        ("-m hydra.run.dir=here", "hydra.run.dir has no effect"),
        ("model.head=linear", None),
    ],
)
def test_the_job_runs_and_says_what_has_no_effect(words, notice, tmp_path):
    result = run_cli("train", *words.split(), *TINY, folder=tmp_path)
    assert result.code == 0 and result.out.count("no effect") == bool(notice), result.out
    assert (notice or "") in result.out


def test_help_offers_only_its_own_experiments():
    def offered(command):
        return run_cli(command, "--help-all").out.partition("\n  experiment ")[2].partition(".\n")[0]

    for listed in (offered("train"), run_cli("train", "experiment=word").out):
        assert "clip_radius" in listed and "wordnet" not in listed and "taxonomy" not in listed
    assert offered("embed").split()[-2:] == ["from", "wordnet"]
    run_cli("train", "experiment=wordnet").assert_refused("hypexp embed")
    run_cli("train", "experiment=taxonomy").assert_refused("hypexp compare")


def test_a_bug_in_the_settings_is_not_blamed_on_the_user(monkeypatch):
    with pytest.raises(UserError, match="epochs must be a whole number"):
        from_plain(TrainConfig, {"epochs": "3"})
    monkeypatch.setattr(TrainConfig, "_check_recipe", lambda self: len(3))
    with pytest.raises(Exception, match="TypeError"):
        run_cli("train")


def test_paths_are_found_from_where_the_command_was_typed(tmp_path, monkeypatch):
    monkeypatch.chdir(make_classes(tmp_path / "pets").parent)
    words = (
        "dataset=folder",
        "dataset.path=pets",
        "dataset.size=8",
        "backbone=lenet",
        "hydra.job.chdir=true",
    )
    assert run_cli("train", *words, *TINY, folder=Path("run")).code == 0
    assert RunFolder("run").config["dataset"]["path"] == str(tmp_path / "pets")


def test_a_batch_too_small_for_batch_norm_gets_advice_that_works(tmp_path):
    words = ("train", *TINY, "dataset.limit=10", "backbone=resnet8", "dataset.size=4", "device=cpu")
    result = run_cli(*words, "batch_size=1", folder=tmp_path)
    result.assert_refused("Raise batch_size")
    assert "resume" not in result.out.lower()
    assert run_cli(*words, "batch_size=2", folder=tmp_path).code == 0
