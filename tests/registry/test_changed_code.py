"""Runs whose plugins are edited after they were saved."""

import json
import sys
from pathlib import Path

import pytest
import torch
from PIL import Image

import hypexp
from hypexp.data.interface import DataInfo
from hypexp.errors import UserError
from hypexp.models.classifier import Classifier
from hypexp.models.probe import probe
from hypexp.runs.folder import RunFolder, find_runs
from hypexp.training.loop import Trainer
from tests.cli import TINY, run_cli
from tests.report.made_up import records, report_on, table

PLUGIN = """
from my_layers import network

@register.backbone("mine")
def mine():
    return network()

@register.loss("mine")
def my_loss(logits, labels):
    return 1.0 * nn.functional.cross_entropy(logits, labels, reduction="none")
"""
LAYERS = """
import torch
from torch import nn

def network():
    layer = nn.Linear(64, 16)
    layer.load_state_dict(torch.load("weights.pt"))
    return nn.Sequential(nn.Flatten(), layer, nn.ReLU(), nn.Dropout(0.1))
"""
OURS = ("plugins=my_parts", "backbone=mine", "loss=mine", *TINY)
OTHER_OUTPUTS, OTHER_DROPOUT, OTHER_LOSS = ("ReLU", "Tanh"), ("0.1", "0.5"), ("1.0 *", "2.0 *")
COMMENT, ALLOW = ("    return", "    # A comment.\n    return"), "allow_changed_code=true"


@pytest.fixture(autouse=True)
def edit(plugin, forget_plugins, monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def write(old="", new=""):
        plugin(PLUGIN.replace(old, new))
        Path("my_layers.py").write_text(LAYERS.replace(old, new))
        forget_plugins()

    new_weights()
    write()
    return write


def new_weights():
    torch.save(torch.nn.Linear(64, 16).state_dict(), "weights.pt")


def train(folder, *words):
    return run_cli("train", *OURS, *words, folder=Path(folder).absolute())


def interrupted(*words):
    """Run the command for one more epoch."""
    save = Trainer._save

    def stop(trainer):
        save(trainer)
        raise KeyboardInterrupt

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Trainer, "_save", stop)
        assert run_cli("train", *words, "wandb.mode=disabled").code == 130


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("[!.]*") if path.is_file()}


def as_released(folder):
    """Remove what the first release did not save."""
    record, checkpoint = RunFolder(folder).record, torch.load(f"{folder}/checkpoint.pt")
    del record["probed"], record["starting_outputs"], checkpoint["outputs"]
    for component in record["parts"]:
        del component["code"]
    Path(folder, "run.json").write_text(json.dumps(record))
    torch.save(checkpoint, f"{folder}/checkpoint.pt")


def seeds_by_row(folder):
    return sorted(row["n"] for row in records(table(report_on(folder), "results")))


def test_a_model_that_computes_something_else_is_refused_by_every_command(edit):
    train("run")
    Image.new("L", (8, 8)).save("one.png")
    edit(*OTHER_OUTPUTS)
    for words in (["eval"], ["attack"], ["ood"], ["predict", "images=one.png"], ["export"]):
        run_cli(*words, "run=run", "plugins=my_parts").assert_refused("other outputs", ALLOW)
    train("tuned", "init=run").assert_refused("other outputs", ALLOW)
    with pytest.raises(UserError, match="allow_changed_code=True"):
        hypexp.load("run", "my_parts")

    assert hypexp.load("run", "my_parts", allow_changed_code=True).classes
    assert run_cli("eval", "run=run", "plugins=my_parts", ALLOW, folder="eval").code == 0
    assert train("tuned", "init=run", ALLOW).code == 0
    for folder in ("eval", "tuned"):
        assert "other outputs" in RunFolder(folder).record["changed_code"][0]


def test_a_model_that_computes_the_same_opens_whatever_was_edited(edit):
    train("run")
    for change in (COMMENT, OTHER_LOSS, OTHER_DROPOUT, ("nn.ReLU()", "nn.Threshold(0, 0)")):
        edit(*change)
        assert hypexp.load("run", "my_parts").classes
    edit("nn.Flatten(),", "nn.Flatten(), nn.Identity(),")
    with pytest.raises(UserError, match="do not fit the layers of the backbone mine"):
        hypexp.load("run", "my_parts")


def test_a_resume_is_refused_if_training_would_differ_and_each_change_is_allowed_once(edit):
    interrupted(*OURS, "epochs=4", "hydra.run.dir=run")
    resume, before = ("resume=run", "plugins=my_parts"), contents("run")
    for change in (OTHER_OUTPUTS, OTHER_DROPOUT, OTHER_LOSS):
        edit(*change)
        run_cli("train", *resume).assert_refused("The code changed", ALLOW)
        assert contents("run") == before
    edit(*COMMENT)
    interrupted(*resume)
    assert "changed_code" not in RunFolder("run").record
    edit(*OTHER_LOSS)
    interrupted(*resume, ALLOW)
    assert "the loss mine" in RunFolder("run").record["changed_code"][0]
    edit(*OTHER_DROPOUT)
    run_cli("train", *resume).assert_refused("The code changed")


def test_a_repeated_sweep_notices_code_and_the_weights_that_a_plugin_loads(edit):
    train("sweep", "-m", "seed=0")
    edit(*COMMENT)
    assert train("sweep", "-m", "seed=0,1").out.count("Already finished") == 1
    edit(*OTHER_LOSS)
    refused = train("sweep", "-m", "seed=0,1,2")
    assert refused.code == 1 and "The code changed: the loss mine" in refused.out
    assert train("sweep", "-m", "seed=0,1,2", ALLOW).code == 0
    assert seeds_by_row("sweep") == ["1", "2"]
    edit()
    new_weights()
    refused = train("sweep", "-m", "seed=0,1")
    assert refused.code == 1 and "starts from other weights" in refused.out


def test_a_released_run_is_known_by_its_plugins_file(edit):
    train("runs/0")
    as_released("runs/0")
    train("runs/1", "seed=1")
    assert hypexp.load("runs/0", "my_parts").classes and seeds_by_row("runs") == ["2"]
    edit(*COMMENT)
    run_cli("eval", "run=runs/0", "plugins=my_parts").assert_refused("the file that holds", ALLOW)
    assert run_cli("eval", "run=runs/0", "plugins=my_parts", ALLOW, folder="eval").code == 0


def test_evaluations_of_models_that_other_code_trained_are_not_averaged(edit):
    train("runs/0")
    edit(*OTHER_LOSS)
    train("runs/1", "seed=1")
    run_cli("eval", "-m", "run=runs/0,runs/1", "plugins=my_parts", folder="evals")
    assert seeds_by_row("evals") == ["1", "1"]


@pytest.mark.slow
def test_a_comparison_takes_no_more_seeds_with_other_code_unless_told_to(edit):
    words = ("models=[euclidean,clipped_euclidean]", "trials=1", "seeds=2", "folds=0")
    assert run_cli("compare", *OURS, *words, folder="run").code == 0
    more, before = ("compare", "resume=run", "plugins=my_parts", "seeds=3"), contents("run")
    for change in (OTHER_OUTPUTS, OTHER_LOSS):
        edit(*change)
        run_cli(*more).assert_refused("The code changed", ALLOW)
        assert contents("run") == before
    allowed = run_cli(*more, ALLOW)
    assert allowed.code == 0 and "pools the jobs" in allowed.out, allowed.out
    assert len(find_runs(["run/seeds"])) == 6 and RunFolder("run").record["changed_code"]


@pytest.mark.slow
def test_a_comparison_whose_seeds_ran_other_code_gets_no_verdict():
    """As when a plugin is edited while a launcher's jobs wait in a queue."""
    run_cli(
        "compare",
        *OURS,
        "models=[euclidean,clipped_euclidean]",
        "trials=1",
        "seeds=2",
        "folds=0",
        folder="run",
    )
    seed = find_runs(["run/seeds"])[0]
    seed.record["parts"][0]["code"] = "edited"
    (seed.path / "run.json").write_text(json.dumps(seed.record))
    with pytest.raises(UserError, match="differ in backbone_code"):
        report_on("run")
    assert run_cli("compare", "resume=run", "plugins=my_parts", ALLOW).code == 0


def test_cached_features_of_other_code_are_computed_again(edit):
    frozen = ("recipe=frozen", "precision=float32", "dataset.workers=0", "data_dir=data")
    train("first", *frozen)
    assert "Computing the features" not in train("again", *frozen).out
    edit(*OTHER_OUTPUTS)
    cached, plain = train("cached", *frozen), train("plain", *frozen, "cache_features=false")
    assert cached.results["test/loss"] == pytest.approx(plain.results["test/loss"], rel=1e-4)


def test_probing_leaves_the_model_and_the_generator_as_they_were():
    class Restless(torch.nn.BatchNorm1d):
        def forward(self, images):
            self.num_batches_tracked += 1
            return super().forward(images.flatten(1) + torch.rand(1))

    model = Classifier(Restless(16), torch.nn.Linear(16, 2), [0.5], [0.5]).train()
    state, generator = {key: each.clone() for key, each in model.state_dict().items()}, torch.get_rng_state()
    info = DataInfo("noise", ("a", "b"), 1, 4, (0.5,), (0.5,))
    assert probe(model, info) == probe(model, info) != probe(model, info, seed=1)
    torch.testing.assert_close(model.state_dict(), state, rtol=0, atol=0)
    assert model.backbone.training and torch.equal(torch.get_rng_state(), generator)
