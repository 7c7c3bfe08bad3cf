"""Two gloo processes against one process on the joined batch."""

import os
import socket
import sys

import pytest
import torch

import hypexp
from hypexp.runs.folder import RunFolder, find_runs
from tests.cli import HYPEXP, PLAIN, run_cli, run_process
from tests.runs.offline import read_offline_run
from tests.runs.test_saved import SAVED
from tests.trees.trees import DIGITS, write_links

# 101 images: the ranks' shares differ in the last batch, and so do their shares of the test set.
SHARED = ("epochs=2", "dataset.limit=101", "optimizer=sgd", "lr=0.01", "device=cpu", "report=false")
POINCARE = ("model=poincare_resnet", "model.depth=8", "model.widths=[3,4,5]", "model.learn_c=true")


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def torchrun(*words, cwd):
    address = ("--master-addr=127.0.0.1", f"--master-port={free_port()}", "--local-addr=127.0.0.1")
    launcher = (sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", *address, "--no-python")
    return run_process(*launcher, HYPEXP, *words, cwd=cwd)


def assert_matches_one_process(folder, words, tmp_path):
    alone = run_cli("train", *SHARED, *words, folder=tmp_path / "alone")
    run = RunFolder(folder)
    assert run.record["ranks"] == 2
    weights = [hypexp.load(each).state_dict() for each in (folder, alone.folder)]
    torch.testing.assert_close(*weights, rtol=1e-4, atol=1e-5)
    assert run.metrics[-1]["test/balanced_top1"] == RunFolder(alone.folder).metrics[-1]["test/balanced_top1"]
    for key in ("epoch", "test/top1", "test/top5", "test/loss", "train/loss", "geometry/backbone_grad_norm"):
        assert run.results[key] == pytest.approx(alone.results[key], rel=1e-4)


@pytest.mark.slow
def test_two_ranks_make_one_folder_and_one_wandb_run(tmp_path):
    words = ("dataset.augment=shift", "balance=sampling", "patience=1", "dataset.val_fraction=0.2")
    result = torchrun("train", *SHARED, *words, "accumulate=2", "attack=fgsm", cwd=tmp_path)
    assert result.code == 0, result.out
    assert result.out.count("epoch 2/2") == 1
    assert "FutureWarning" not in result.out
    (folder,) = (tmp_path / "outputs").iterdir()
    assert read_offline_run(folder).summary["attack/clean_top1"] == RunFolder(folder).results["test/top1"]
    assert_matches_one_process(folder, words, tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("loss", ["prototypical", "cpcc"])
def test_a_loss_that_relates_images_gets_those_of_both_ranks(loss, tmp_path):
    tree = write_links(tmp_path / "tree.csv", DIGITS.items())
    words = (f"loss={loss}", "batch_size=29", "taxonomy=file", f"taxonomy.path={tree}", "retrieval=default")
    result = torchrun("train", *SHARED, *words, *PLAIN, cwd=tmp_path)
    assert result.code == 0, result.out
    assert_matches_one_process(next((tmp_path / "outputs").iterdir()), words, tmp_path)


@pytest.mark.slow
def test_a_sweep_over_two_ranks_with_synchronised_poincare_norms(tmp_path):
    grid = (
        "train",
        *SHARED,
        *POINCARE,
        "-m",
        "model.norm=midpoint,wrong,frechet",
        "sync_batch_norm=true",
        "plugins=double.py",
        *PLAIN,
    )
    # In float64, where no ReLU can round to the other side of zero and hide a small error behind a large one.
    (tmp_path / "double.py").write_text("import torch\ntorch.set_default_dtype(torch.float64)\n")
    result = torchrun(*grid, cwd=tmp_path)
    assert result.code != 0
    assert "1 of its jobs did not finish" in result.out, result.out
    run_process(HYPEXP, *grid, "hydra.sweep.dir=alone", cwd=tmp_path)
    (sweep,) = (tmp_path / "outputs").iterdir()
    together, alone = find_runs([sweep]), find_runs([tmp_path / "alone"])
    assert [run.record["status"] for run in together] == ["finished", "failed", "finished"]
    for pair in zip(together[::2], alone[::2], strict=True):
        assert [run.record["ranks"] for run in pair] == [2, 1]
        weights = [torch.load(run.path / "checkpoint.pt", weights_only=True)["model"] for run in pair]
        torch.testing.assert_close(*weights, rtol=1e-7, atol=1e-9)


@pytest.mark.slow
def test_the_fast_recipe_trains_on_two_ranks(tmp_path):
    words = ("recipe=fast", "model.widths=[16,32]", "dataset.size=24", "epochs=4", "report=false", *PLAIN)
    result = torchrun("train", *words, "device=cpu", cwd=tmp_path)
    assert result.code == 0, result.out
    (run,) = find_runs([tmp_path / "outputs"])
    assert run.record["ranks"] == 2 and run.results["test/top1"] > 90
    assert run_cli("eval", f"run={run.path}", folder=tmp_path / "eval").results["test/top1"] == pytest.approx(
        run.results["test/top1"]
    )


@pytest.mark.slow
def test_submitit_tasks_become_ranks(tmp_path):
    launcher = ("-m", "hydra/launcher=local", "hydra.launcher.tasks_per_node=2", "hydra.sweep.dir=grid")
    address = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port())}
    words = (f"init={SAVED / 'format1' / 'clipped_hnn'}", "balance=weights", "max_grad_norm=0.1")
    result = run_process(
        HYPEXP, "train", *SHARED, *words, *launcher, *PLAIN, cwd=tmp_path, env=os.environ | address
    )
    assert result.code == 0, result.out
    (run,) = find_runs([tmp_path / "grid"])
    assert_matches_one_process(run.path, words, tmp_path)
