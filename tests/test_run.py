"""`hypexp.run`, from a script and from a notebook."""

import json
import logging
import os
import signal
import sys
from pathlib import Path

import nbformat
import pytest
import torch
from hydra import compose, initialize_config_dir
from nbclient import NotebookClient

import hypexp
from hypexp.runs.folder import RunFolder
from tests.cli import PLAIN, TINY, run_cli


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def train(*overrides, **settings):
    return hypexp.run("train", *TINY, *PLAIN, *overrides, **settings)


def test_it_returns_what_the_command_line_saves(tmp_path):
    result = train("model=euclidean", seed=3)
    assert result.folder.parent == tmp_path / "outputs"
    assert result.results == json.loads((result.folder / "results.json").read_text())
    typed = run_cli("train", *TINY, "model=euclidean", "seed=3", folder=tmp_path / "typed").results
    assert result.results["test/loss"] == typed["test/loss"]


def test_commands_follow_one_another(tmp_path):
    first, second = train(), train()
    assert first.folder != second.folder and first.results["test/loss"] == second.results["test/loss"]
    again = hypexp.run("eval", *PLAIN, run=first.folder)
    assert again.results["test/loss"] == first.results["test/loss"]


@pytest.mark.parametrize("name", ["a b", "a,b", "it's", "${x}", "null", "1e3", "ü=[x]"])
def test_a_value_arrives_as_it_was_given(name):
    result = train(wandb={"group": name}, lr=1e-05, dataset={"val_fraction": 0.25})
    config = RunFolder(result.folder).config
    assert (config["wandb"]["group"], config["lr"]) == (name, 1e-05)
    assert config["dataset"]["val_fraction"] == 0.25


def test_a_sweep_returns_its_jobs():
    result = train("-m", "seed=4,5")
    assert [RunFolder(job.folder).config["seed"] for job in result.jobs] == [4, 5]
    assert all(job.folder.parent == result.folder and "test/top1" in job.results for job in result.jobs)


def test_a_comparison_returns_its_verdicts():
    result = hypexp.run(
        "compare", *TINY, *PLAIN, models=["euclidean", "clipped_hnn"], trials=1, seeds=2, folds=0
    )
    means = [
        sum(RunFolder(run).results["test/top1"] for run in result.folder.glob(f"seeds/*-{model}-*")) / 2
        for model in ("clipped_hnn", "euclidean")
    ]
    assert result.results["compare/clipped_hnn/test/top1/difference"] == pytest.approx(means[0] - means[1])


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["trian"], "train"),
        (["train", "epocs=1"], "epochs"),
        (["train", "model=euclidian"], "euclidean"),
        (["train", "lr=-1"], "lr"),
        (["train", "--nonsense"], "nonsense"),
        (["train", "--help"], "hypexp train --help"),
        (["eval", "run=nowhere"], "nowhere"),
        (["train", "-m", *TINY, *PLAIN, "r=1,-1"], "1 of the jobs"),
    ],
)
def test_a_mistake_raises_and_the_next_call_works(words, message):
    with pytest.raises(hypexp.UserError, match=message):
        hypexp.run(*words)
    assert train().results["test/top1"] >= 0


def state():
    root = logging.getLogger()
    return {
        "logging": (
            root.level,
            list(root.handlers),
            root.manager.disable,
            logging.getLogger("mine").disabled,
        ),
        "signals": [signal.getsignal(each) for each in (signal.SIGINT, signal.SIGTERM)],
        "process": (Path.cwd(), dict(os.environ), list(sys.argv), sys.excepthook),
        "random": torch.get_rng_state().tolist(),
        "torch": (
            torch.get_num_threads(),
            torch.is_grad_enabled(),
            torch.get_default_dtype(),
            torch.get_default_device(),
            torch.is_autocast_enabled("cpu"),
            torch.backends.cudnn.benchmark,
            torch.get_float32_matmul_precision(),
            torch.are_deterministic_algorithms_enabled(),
        ),
    }


@pytest.fixture
def unusual_state():
    logging.disable(logging.DEBUG)
    torch.set_default_dtype(torch.float64)
    try:
        with torch.no_grad(), torch.autocast("cpu"), torch.device("meta"):
            yield
    finally:
        logging.disable(logging.NOTSET)
        torch.set_default_dtype(torch.float32)


def test_the_callers_state_is_kept_and_changes_no_result(request):
    usual = train().results["test/loss"]
    request.getfixturevalue("unusual_state")
    before = state()
    assert train().results["test/loss"] == usual
    assert state() == before
    with pytest.raises(hypexp.UserError):
        train("dataset=folder", "dataset.path=nowhere")
    assert state() == before


def test_a_caller_can_use_hydra_too(tmp_path):
    (tmp_path / "mine.yaml").write_text("answer: 42\n")
    with initialize_config_dir(str(tmp_path), version_base="1.3"):
        train()
        assert compose("mine", ["answer=43"]) == {"answer": 43}


REGISTER = """
@hypexp.register.backbone("mine")
def mine(channels: int, size: int, hidden: int = 8):
    return torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(channels * size * size, hidden + {more}))
"""
TRAIN = """
result = hypexp.run("train", "backbone=mine", "model.hidden=5", "wandb.mode=disabled", epochs=1)
first = next(hypexp.load(result.folder).backbone.parameters())
print("WIDTH", len(first), (result.folder / "report/report.html").exists())
"""


@pytest.mark.slow
def test_a_notebook_registers_trains_edits_and_compares(tmp_path):
    cells = [
        "import torch, hypexp, matplotlib\nbackend = matplotlib.get_backend()",
        REGISTER.format(more=0),
        TRAIN,
        REGISTER.format(more=2),
        TRAIN,
        'try:\n    hypexp.run("train", epocs=1)\nexcept ValueError as error:\n    print("RAISED", error)',
        'found = hypexp.run("compare", "backbone=mine", "wandb.mode=offline", report=False, epochs=1, '
        "trials=1, seeds=1, folds=2)\n"
        'print("BASELINE", found.results["compare/baseline"], matplotlib.get_backend() == backend)',
    ]
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(cell) for cell in cells])
    NotebookClient(notebook, timeout=300, resources={"metadata": {"path": str(tmp_path)}}).execute()
    printed = ["".join(output.get("text", "") for output in cell.outputs) for cell in notebook.cells]
    assert "epoch 1/1" in printed[2] and "WIDTH 5 True" in printed[2]
    assert "WIDTH 7 True" in printed[4]
    assert "RAISED" in printed[5] and "epochs" in printed[5]
    assert "BASELINE euclidean True" in printed[6]
