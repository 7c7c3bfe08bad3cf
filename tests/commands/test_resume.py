"""Nothing is lost: to a signal, a kill, a full disk or another job."""

import errno
import json
import os
import random
import signal
import subprocess
import sys
import time

import pytest
import torch

from hypexp.runs import claim
from hypexp.runs.folder import RunFolder
from hypexp.training.loop import Trainer
from tests.cli import HYPEXP, PLAIN, TINY, run_cli, run_process

# Augmentation, batch norm, momentum and PGD's random start: everything that carries state or chance.
RICH = (
    "model=hyperbolic_head_twin", "model.depth=8", "model.widths=[4,4,8]", "model.learn_c=true",
    "dataset.augment=crop_flip", "dataset.limit=100", "adversarial=pgd", "adversarial.steps=1",
    "schedule=cosine", "device=cpu", "report=false",
)  # fmt: skip


def stop_before_saving(monkeypatch, epoch, error):
    save = Trainer._save

    def failing(self):
        if self.epoch == epoch:
            raise error
        save(self)

    monkeypatch.setattr(Trainer, "_save", failing)


def assert_same_run(one, other):
    weights = [torch.load(folder / "checkpoint.pt", weights_only=True)["model"] for folder in (one, other)]
    torch.testing.assert_close(*weights, rtol=0, atol=0)
    rows = [[row | {"train/seconds": 0} for row in RunFolder(folder).metrics] for folder in (one, other)]
    assert rows[0] == rows[1]


@pytest.fixture
def interrupted(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        stop_before_saving(patch, 2, KeyboardInterrupt())
        assert run_cli("train", *TINY, "epochs=3", folder=tmp_path / "run").code == 130
    return tmp_path / "run"


@pytest.mark.parametrize(
    "words",
    [
        ("optimizer=sgd",),
        pytest.param(("optimizer=adam",), marks=pytest.mark.slow),
        ("precision=float16", "optimizer=sgd", "max_grad_norm=1", "balance=weights"),
    ],
    ids=" ".join,
)
def test_a_resumed_run_ends_with_the_same_weights(words, tmp_path, monkeypatch):
    words = (*RICH, *words, "epochs=4", "dataset.limit=20", "batch_size=8")
    run_cli("train", *words, folder=tmp_path / "whole")
    with monkeypatch.context() as patch:
        stop_before_saving(patch, 3, KeyboardInterrupt())
        stopped = run_cli("train", *words, folder=tmp_path / "cut")
    assert f"hypexp train resume={tmp_path / 'cut'}" in stopped.out
    assert RunFolder(tmp_path / "cut").record["status"] == "interrupted"
    moved = (tmp_path / "cut").rename(tmp_path / "moved")
    resumed = run_cli("train", f"resume={moved}")
    assert "Resuming after epoch 2" in resumed.out
    assert_same_run(tmp_path / "whole", moved)


@pytest.mark.parametrize("model", ["clipped_hnn", pytest.param("poincare_airbench", marks=pytest.mark.slow)])
def test_the_fast_recipe_resumes_exactly_while_its_images_are_still_small(model, tmp_path, monkeypatch):
    data = ("dataset.size=24", "dataset.limit=20", "dataset.augment=crop_flip", "batch_size=8")
    words = ("recipe=fast", f"model={model}", "model.widths=[4,8]", *data, "epochs=4", "report=false")
    run_cli("train", *words, folder=tmp_path / "whole")
    with monkeypatch.context() as patch:
        stop_before_saving(patch, 2, KeyboardInterrupt())
        run_cli("train", *words, folder=tmp_path / "cut")
    assert "Resuming after epoch 1" in run_cli("train", f"resume={tmp_path / 'cut'}").out
    assert_same_run(tmp_path / "whole", tmp_path / "cut")


def start(folder, *words):
    return subprocess.Popen([HYPEXP, "train", *words], cwd=folder, stdout=subprocess.PIPE, text=True)


def wait_for_an_epoch(process):
    assert any(line.startswith("epoch") for line in process.stdout), "The job ended before its next epoch."


@pytest.mark.slow
@pytest.mark.parametrize("sign", [signal.SIGTERM, pytest.param(signal.SIGINT, marks=pytest.mark.slow)])
def test_a_signal_leaves_a_resumable_run(sign, tmp_path):
    # A shell starts background jobs with SIGINT ignored, and children inherit that.
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    with start(tmp_path, "epochs=1000", "hydra.run.dir=run", *PLAIN) as process:
        signal.signal(signal.SIGINT, previous)
        wait_for_an_epoch(process)
        process.send_signal(sign)
        assert f"hypexp train resume={tmp_path / 'run'}" in process.stdout.read()
    assert process.returncode == 128 + sign
    assert RunFolder(tmp_path / "run").record["status"] == "interrupted"
    assert "unfinished" in run_cli("eval", f"run={tmp_path / 'run'}", folder=tmp_path / "eval").out


@pytest.mark.slow
def test_twenty_kills_at_random_moments_change_nothing(tmp_path):
    words = (*RICH, "epochs=200", *PLAIN)
    epoch_seconds = run_cli("train", *words, folder=tmp_path / "whole").results["train/seconds"] / 200
    chance, folder = random.Random(0), tmp_path / "killed"
    for kill in range(20):
        with start(
            tmp_path, *((*words, "hydra.run.dir=killed") if kill == 0 else ("resume=killed",))
        ) as process:
            if kill == 0:  # while torch is being imported
                while not (folder / "config.yaml").exists():
                    time.sleep(0.01)
            else:
                wait_for_an_epoch(process)
                time.sleep(chance.uniform(0, 2 * epoch_seconds))
            if kill % 3 == 1:  # in mid-write
                while process.poll() is None and not any(folder.glob(".checkpoint.pt.*")):
                    pass
            process.kill()
        assert process.returncode == -signal.SIGKILL
    assert run_process(HYPEXP, "train", "resume=killed", cwd=tmp_path).code == 0
    assert_same_run(tmp_path / "whole", folder)
    assert not list(folder.glob(".*.partial"))


def test_a_full_disk_keeps_the_last_checkpoint(interrupted, monkeypatch):
    before = (interrupted / "checkpoint.pt").read_bytes()
    sync = os.fsync

    def full(descriptor):
        if os.fstat(descriptor).st_size > 50_000:
            raise OSError(errno.ENOSPC, "No space left on device")
        sync(descriptor)

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", full)
        result = run_cli("train", f"resume={interrupted}")
    result.assert_refused("disk is full")
    assert "resume=" in result.out
    assert (interrupted / "checkpoint.pt").read_bytes() == before
    assert run_cli("train", f"resume={interrupted}").code == 0
    assert [row["epoch"] for row in RunFolder(interrupted).metrics] == [1, 2, 3]


def test_running_out_of_memory_names_the_remedy(interrupted, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(Trainer, "_learn", lambda *_: torch.empty(2**60, dtype=torch.uint8))
        run_cli("train", f"resume={interrupted}").assert_refused("Out of memory", "accumulate=2")
    assert run_cli("train", f"resume={interrupted}", "accumulate=2").code == 0


def test_a_truncated_checkpoint_is_named_and_kept(interrupted):
    path = interrupted / "checkpoint.pt"
    path.write_bytes(cut := path.read_bytes()[:5000])
    run_cli("train", f"resume={interrupted}").assert_refused("checkpoint.pt", "cut short")
    assert path.read_bytes() == cut
    path.unlink()
    assert run_cli("train", f"resume={interrupted}").code == 0
    assert [row["epoch"] for row in RunFolder(interrupted).metrics] == [1, 2, 3]


def test_resuming_refuses_other_settings(interrupted):
    run_cli("train", f"resume={interrupted}", "lr=1").assert_refused("lr cannot be given")
    config = interrupted / "config.yaml"
    config.write_text(config.read_text().replace("epochs: 3", "epochs: 30"))
    run_cli("train", f"resume={interrupted}").assert_refused("config.yaml", "epochs")


def test_ctrl_c_while_the_program_loads_is_quiet(monkeypatch):
    class Interrupted:
        def __getattr__(self, name):
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "hypexp.cli.status", Interrupted())
        result = run_cli("train")
    assert (result.code, result.out) == (130, "")


def test_resuming_refuses_other_images(interrupted):
    record = RunFolder(interrupted).record
    record["inputs"]["train"] = "other"
    (interrupted / "run.json").write_text(json.dumps(record))
    run_cli("train", f"resume={interrupted}").assert_refused("training images", "start a new run")


def test_the_same_command_goes_on_in_its_folder_and_another_is_refused(interrupted):
    run_cli("train", *TINY, "epochs=4", folder=interrupted).assert_refused("other settings")
    assert "Resuming after epoch 1" in run_cli("train", *TINY, "epochs=3", folder=interrupted).out


def test_a_finished_run_is_never_overwritten(clipped_run):
    before = {path: path.read_bytes() for path in clipped_run.iterdir() if path.is_file()}
    run_cli("train", *TINY, folder=clipped_run).assert_refused("finished run")
    run_cli("eval", f"run={clipped_run}", folder=clipped_run).assert_refused("finished run")
    resumed = run_cli("train", f"resume={clipped_run}")
    assert (resumed.code, "Already finished" in resumed.out) == (0, True)
    assert {path: path.read_bytes() for path in clipped_run.iterdir() if path.is_file()} == before


def test_a_users_own_files_are_not_overwritten(tmp_path):
    (tmp_path / "results.json").write_text(json.dumps({"mine": 1}))
    run_cli("train", *TINY, folder=tmp_path).assert_refused("results.json")


def test_two_jobs_cannot_share_a_folder(interrupted, monkeypatch):
    monkeypatch.setattr(claim, "_LOCK_WAIT_SECONDS", 0)
    lock = claim.lock_folder(interrupted, wait=False)
    run_cli("train", f"resume={interrupted}").assert_refused("still running")
    lock.release()
