"""The trained Poincaré ResNet that a clone holds."""

import json

import pytest
import torch

import hypexp
from hypexp.kernels.backend import use_kernels
from hypexp.runs.folder import RunFolder
from scripts.results import files
from scripts.results.keep_run import RUNS
from tests.cli import run_cli
from tests.data.helpers import make_splits

RUN = RUNS / "poincare_resnet20_cifar10"
# Of a ramp, from the plain form in float64, when the run was saved.
LOGITS = [3.91298, 1.78624, 4.35746, 3.19394, 4.09883, 1.505, 1.66046, 1.65841, 3.59593, 1.93665]


def contents():
    return {path.name: path.read_bytes() for path in RUN.iterdir()}


@pytest.mark.parametrize("kernels", ["cpu", "torch"])
def test_it_still_gives_its_logits(kernels):
    with use_kernels(kernels):
        logits = hypexp.load(RUN)(torch.linspace(0, 1, 3 * 32 * 32).view(1, 3, 32, 32))
    torch.testing.assert_close(logits, torch.tensor([LOGITS]), rtol=1e-4, atol=1e-4)


def test_it_is_small_and_is_the_run_that_the_manual_quotes():
    run, quoted = RunFolder(RUN), files.read("authors_attacks").set_index("arm")
    assert sum(map(len, contents().values())) < 2_000_000
    assert run.finished and [row["epoch"] for row in run.metrics] == list(range(1, 101))
    assert run.results["test/top1"] == pytest.approx(
        quoted.loc["poincare_resnet statistics=running", "test/top1"]
    )


def test_it_names_no_folder_of_the_machine_that_trained_it():
    run, checkpoint = RunFolder(RUN), torch.load(RUN / "checkpoint.pt", weights_only=True)
    text = json.dumps([run.record, run.config, run.results, checkpoint["config"], checkpoint["data"]])
    assert '"/' not in text and " /" not in text


def test_a_newcomer_can_attack_predict_and_fine_tune_without_changing_it(tmp_path):
    before, classes = contents(), hypexp.load(RUN).classes
    copy, own = tmp_path / "copy", tmp_path / "own"
    make_splits(copy, classes=classes)
    make_splits(own)
    attack = run_cli("attack", f"run={RUN}", f"dataset.path={copy}", "attack=fgsm", folder=tmp_path / "a")
    assert attack.results["attack/count"] == len(list(copy.glob("test/*/*")))
    predicted = run_cli("predict", f"run={RUN}", f"images={own / 'test'}", folder=tmp_path / "p")
    assert predicted.code == 0, predicted.out
    data = ("dataset=folder", f"dataset.path={own}", "epochs=1", "report=false")
    tuned = run_cli("train", f"init={RUN}", *data, folder=tmp_path / "t")
    assert "40 of the 41 layers" in tuned.out and tuned.results["data/class_count"] == 2
    assert contents() == before
