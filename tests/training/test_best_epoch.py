"""Keeping the best validation epoch, and stopping early."""

import pytest
import torch

import hypexp
from hypexp.runs.folder import RunFolder
from hypexp.training.loop import Trainer
from tests.cli import TINY, run_cli
from tests.commands.test_resume import assert_same_run, stop_before_saving
from tests.report.made_up import records, report_on, table

# At a constant rate, a run's first epochs are those of a shorter run. The twin has batch norms.
RUN = (
    *TINY, "model=hyperbolic_head_twin", "model.depth=8", "model.widths=[4,4,8]", "refresh_batches=0",
    "recipe=authors", "batch_size=32", "dataset.val_fraction=0.3", "device=cpu",
)  # fmt: skip
MEASURED = ("attack=fgsm", "ood=default", "ood.sets=uniform", "ood.limit=20", "ood.scores=[energy,knn]")
EVERY_OPTION = (
    "loss.label_smoothing=0.1", "balance=sampling", "dataset.augment=[trivial_augment,mixup_or_cutmix]",
    "dataset.workers=0", "max_grad_norm=0.5", "backbone_lr_factor=0.5", "accumulate=2", "adversarial=fgsm",
)  # fmt: skip


@pytest.fixture(autouse=True)
def third_is_best(monkeypatch):
    """Epoch 3 wins a tie by its loss. Test accuracy and the other validation accuracy favour others."""
    evaluate = Trainer._evaluate

    def scripted(self):
        balanced, loss = [(50, 1), (70, 3), (70, 2), (70, 2), (60, 0), (99, 0)][self.epoch - 1]
        others = dict.fromkeys(("val/top1", "test/balanced_top1"), self.epoch)
        return evaluate(self) | others | {"val/balanced_top1": balanced, "val/loss": loss}

    monkeypatch.setattr(Trainer, "_evaluate", scripted)


def train(folder, *words):
    return run_cli("train", *RUN, "objective=val/balanced_top1", *words, folder=folder)


def assert_same_weights(one, other):
    torch.testing.assert_close(hypexp.load(one).state_dict(), hypexp.load(other).state_dict(), rtol=0, atol=0)


@pytest.mark.slow
def test_everything_about_an_early_stopped_run_is_its_best_epochs(tmp_path, monkeypatch):
    for command in ("attack", "ood"):
        monkeypatch.setattr(f"hypexp.commands.{command}.save_figure", lambda *args: None)
    stopped = train(tmp_path / "stopped", *MEASURED, "epochs=6", "patience=2")
    short = train(tmp_path / "short", *MEASURED, "epochs=3")
    assert "Stopped early, after epoch 5. Kept epoch 3" in stopped.out
    timeless = [
        {key: value for key, value in each.results.items() if "seconds" not in key}
        for each in (stopped, short)
    ]
    assert timeless[0] == timeless[1] and "calibration/temperature" in timeless[0]
    assert_same_weights(stopped.folder, short.folder)
    run = RunFolder(stopped.folder)
    assert (len(run.metrics), run.record["objective"]) == (5, 70)
    assert run.results["train/seconds"] == pytest.approx(sum(row["train/seconds"] for row in run.metrics))
    assert "unfinished" not in run_cli("eval", f"run={run.path}", folder=tmp_path / "eval").out
    report = report_on(tmp_path)
    assert report.left_out is None
    assert {row["epoch"] for row in records(table(report, "results"))} == {"3.0"}


def test_with_every_option_a_run_resumes_exactly_and_shows_its_best_epoch_meanwhile(tmp_path, monkeypatch):
    words = (*EVERY_OPTION, "dataset.limit=24", "batch_size=8", "epochs=6", "patience=2")
    whole = train(tmp_path / "whole", *words)
    with monkeypatch.context() as patch:
        stop_before_saving(patch, 5, KeyboardInterrupt())
        cut = train(tmp_path / "cut", *words).folder
    assert_same_weights(whole.folder, cut)
    with monkeypatch.context() as patch:
        patch.setattr("hypexp.commands.train._evaluate", lambda *args: torch.empty(2**60))
        assert "Resuming after epoch 4" in run_cli("train", f"resume={cut}").out
    assert "epoch 6" not in run_cli("train", f"resume={cut}").out
    assert_same_run(whole.folder, cut)
    assert RunFolder(cut).results["test/loss"] == whole.results["test/loss"]


def test_the_best_epoch_needs_validation_images(tmp_path):
    run_cli("train", *TINY, "keep_best=true", folder=tmp_path).assert_refused("dataset.val_fraction=0.1")
    assert run_cli("train", *TINY, "keep_best=true", "dataset.val_fraction=0.1", folder=tmp_path).code == 0
