"""Help, and the mistakes that users make."""

import os
import signal
import subprocess
import sys

import pytest
import yaml

from hypexp.config.reference import describe_settings
from hypexp.jobs.catalogue import COMMANDS, CONF
from tests.cli import HYPEXP, TINY, run_cli, run_process


def test_the_overview_needs_no_torch(tmp_path):
    code = "import sys; from hypexp.cli import main; main(['--help']); assert 'torch' not in sys.modules"
    result = run_process(sys.executable, "-c", code, cwd=tmp_path)
    assert result.code == 0, result.out
    assert all(name in result.out for name in COMMANDS)


@pytest.mark.slow
def test_a_small_job_and_its_scoring_import_no_library_that_they_do_not_need(tmp_path):
    code = (
        "import gc, sys; from hypexp.cli import main;"
        "assert main() == 0 and gc.isenabled() and gc.get_freeze_count();"
        "assert not {'sklearn', 'scipy', 'torchvision'} & set(sys.modules)"
    )
    words = ("train", "epochs=1", "ood=default", "ood.limit=20", "wandb.mode=disabled")
    result = run_process(sys.executable, "-c", code, *words, cwd=tmp_path)
    assert result.code == 0, result.out


@pytest.mark.slow
def test_layers_need_neither_hydra_nor_wandb(tmp_path):
    code = "import sys, hypexp.nn, hypexp.models; assert not {'hydra', 'wandb'} & set(sys.modules)"
    result = run_process(sys.executable, "-c", code, cwd=tmp_path)
    assert result.code == 0, result.out


@pytest.mark.slow
@pytest.mark.parametrize("command", COMMANDS)
def test_help_shows_examples_and_settings(command):
    result = run_cli(command, "--help")
    assert result.code == 0, result.out
    assert f"hypexp {command} {COMMANDS[command].examples[0]}" in result.out
    lines = result.out.splitlines()
    assert len(lines) <= 60 and max(map(len, lines)) <= 110
    shown, explained = " ".join(result.out.split()), describe_settings(COMMANDS[command].schema)
    everything = " ".join(run_cli(command, "--help-all").out.split())
    for key in explained.keys() - COMMANDS[command].groups:
        assert explained[key].text in (shown if key in COMMANDS[command].settings else everything), key


@pytest.mark.slow
@pytest.mark.parametrize("dataset", sorted(path.stem for path in (CONF / "dataset").iterdir()))
def test_every_model_composes_with_every_data_set(dataset):
    from hypexp.config.plain import from_plain
    from hypexp.config.train import TrainConfig

    sizes = {"digits": 8, "mnist": 28, "omniglot": 28, "imagenet": 224}
    size = 32 if dataset.startswith("cifar") else sizes.get(dataset, 64)
    for model in sorted(path.stem for path in (CONF / "model").iterdir()):
        words = (f"dataset={dataset}", f"model={model}", "dataset.path=x", "taxonomy=wordnet")
        config = from_plain(TrainConfig, yaml.safe_load(run_cli("train", *words, "--cfg", "job").out))
        assert (config.dataset.name, config.dataset.size, config.model.name) == (dataset, size, model)
        is_resnet = not config.backbone and model != "poincare_airbench"
        assert config.c == (0.1 if is_resnet else 1.0)
        if dataset in ("cifar10", "cifar100"):
            assert config.epochs == (100 if is_resnet else 200)


@pytest.mark.parametrize(
    ("words", "phrases"),
    [
        ("trian", ["Did you mean train?"]),
        ("epochs=3", ["not a command", "train"]),
        ("train epoch=3", ["no setting epoch", "epochs"]),
        ("train +epoch=3", ["no setting epoch"]),
        ("train temperature=2", ["model.temperature"]),
        ("train model.hed=hnnpp", ["model.head"]),
        ("train model=hnn", ["model=hnn is unknown", "clipped_hnn"]),
        ("train dataset=CIFAR10", ["cifar10"]),
        ("train epochs=three", ["epochs", "three"]),
        ("train epochs=1.5", ["epochs", "1.5"]),
        ("train epochs 3", ["key=value"]),
        ("train objective=test/top1", ["val/balanced_top1"]),
        ("train patience=3 keep_best=false", ["keeps its best epoch"]),
        ("train epochs=0", ["epochs must be 1 or more"]),
        ("train r=0.5,1", ["Add -m"]),
        ("train r=0", ["r must be a number above 0"]),
        ("train lr=nan", ["lr must be"]),
        ("train c=-1", ["curvature -c"]),
        ("train model.name=(a", ["Cannot read", "quotes"]),
        ("train backbone=resnet21", ["backbone=resnet21 is unknown"]),
        ("train backbone=timm/hf-hub:someone/model", ["is unknown"]),
        ("train backbone=timm/no_such_net", ["timm has no model"]),
        ("train backbone=timm/resnet18.nope", ["a1_in1k"]),
        ("train model=poincare_resnet backbone=resnet18", ["takes no backbone"]),
        ("train model=poincare_resnet model.depth=21", ["6n + 2"]),
        ("train model=poincare_resnet model.clip=true", ["do not apply"]),
        ("train model=euclidean model.learn_c=true", ["hyperbolic head"]),
        ("train model.freeze=true", ["random weights"]),
        ("train milestones=[60,120]", ["shares of the training"]),
        ("train batch_size=2 accumulate=4", ["accumulate=4"]),
        ("train device=gpu", ["Choose from"]),
        ("train device=cuda:63", ["GPU"]),
        ("train device=cpu cuda_graph=true", ["cuda_graph=false"]),
        ("train eps=0.1", ["attack="]),
        ("train attack=pgd eps=8", ["8/255"]),
        ("train dataset=folder", ["dataset.path"]),
        ("train dataset=folder dataset.path=nowhere", ["nowhere"]),
        ("train resume=nowhere", ["no run at", "nowhere"]),
        ("train -m resume=a,b", ["hydra.sweep.dir"]),
        ("train device=mps", ["MPS", "device=cpu"]),
        ("train -m epoch=1,2", ["epochs"]),
        ("train adversarial.eps=0.3", ["does nothing", "adversarial=none"]),
        ("train model.depth=32", ["does nothing", "backbone=lenet"]),
        ("train milestones=[0.5]", ["schedule=cosine"]),
        ("train attack=[fgsm,pgd]", ["one attack", "-m"]),
        ("train attack=true", ["Choose from", "pgd"]),
        ("train model=null", ["Choose from"]),
        ("train wandb=off", ["wandb.mode=disabled"]),
        ("train dataset.mean=0.5", ["brackets"]),
        ("train batch_size=1 backbone=resnet8 dataset.size=4 device=cpu", ["Raise batch_size"]),
        ("train -m lr=${nope} seed=0,1", ["nope"]),
        ("eval", ["run=FOLDER"]),
        ("eval run=nowhere", ["no run at"]),
        ("eval run=.", ["is not a run"]),
    ],
)
def test_a_mistake_gets_a_short_message(words, phrases, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_cli(*words.split(), "wandb.mode=disabled").assert_refused(*phrases)


@pytest.mark.parametrize("words", ["r=0", "epoch=1", "dataset=folder dataset.path=nowhere"])
def test_a_refused_job_leaves_no_folder(words, tmp_path):
    assert run_cli("train", *words.split(), folder=tmp_path / "run").code == 1
    assert not (tmp_path / "run").exists()


def test_triton_is_not_silently_replaced_on_the_cpu(tmp_path, monkeypatch):
    monkeypatch.delenv("TRITON_INTERPRET", raising=False)
    run_cli("train", "kernels=triton", "device=cpu", folder=tmp_path).assert_refused("kernels=auto")


@pytest.mark.parametrize("name", ["r=1.0,seed=0", "my run (é)", "it's [1]"])
def test_awkward_paths_need_no_quotes(name, tmp_path):
    trained = run_cli("train", *TINY, folder=tmp_path / name)
    repeated = run_cli("eval", f"run={tmp_path / name}", folder=tmp_path / "eval")
    assert repeated.results["test/top1"] == trained.results["test/top1"]


def test_help_for_a_reader_that_has_left_ends_quietly():
    reading, writing = os.pipe()
    os.close(reading)
    done = subprocess.run([HYPEXP, "train", "--help"], stdout=writing, stderr=subprocess.PIPE, timeout=600)
    os.close(writing)
    assert (done.returncode, done.stderr) == (128 + signal.SIGPIPE, b"")
