import math
import os
import sys

import pytest

from hypexp.jobs import task
from hypexp.runs.claim import folder_in_sweep
from hypexp.runs.folder import RunFolder, find_runs
from hypexp.training.loop import Trainer
from tests.cli import HYPEXP, PLAIN, TINY, run_cli, run_process
from tests.runs.offline import read_offline_run


@pytest.mark.slow
def test_a_sweep_has_a_folder_and_a_wandb_run_for_each_job(tmp_path):
    result = run_cli(
        "train", "r=0.5,1,2", "-m", "seed=0,1", *TINY, "wandb.mode=auto", folder=tmp_path / "grid"
    )
    assert result.code == 0, result.out
    runs = find_runs([tmp_path])
    assert [(run.config["r"], run.config["seed"]) for run in runs] == [
        (r, s) for r in (0.5, 1, 2) for s in (0, 1)
    ]
    mirrors = [read_offline_run(run.path) for run in runs]
    assert len({mirror.id for mirror in mirrors}) == 6
    assert {mirror.group for mirror in mirrors} == {"grid"}
    assert [mirror.config["r"] for mirror in mirrors] == [run.config["r"] for run in runs]


def test_failed_jobs_are_marked_logged_and_listed_and_the_rest_go_on(tmp_path, monkeypatch):
    train = Trainer.train

    def crash_at_radius_three(self):
        if self.config.r == 3:
            raise RuntimeError("a bug")
        return train(self)

    monkeypatch.setattr(Trainer, "train", crash_at_radius_three)
    result = run_cli("train", "-m", "r=1,-1,3,2", *TINY, "wandb.mode=offline", folder=tmp_path)
    runs = find_runs([tmp_path])
    assert result.code == 1
    assert [run.record["status"] for run in runs] == ["finished", "failed", "failed", "finished"]
    assert [read_offline_run(run.path).exit_code for run in runs] == [0, 1, 1, 0]
    closing = result.out[result.out.index("2 of its jobs did not finish") :]
    for run, cause in zip(runs[1:3], ("r must be a number above 0", "a bug"), strict=True):
        log = (run.path / "hypexp.log").read_text()
        assert all(text in log for text in ("Traceback", cause))
        assert all(text in closing for text in (cause, str(run.path)))


def test_a_repeated_sweep_skips_the_finished_and_resumes_the_rest(tmp_path, monkeypatch):
    save = Trainer._save

    def interrupt(self):
        if (self.config.seed, self.epoch) == (1, 2):
            raise KeyboardInterrupt
        save(self)

    with monkeypatch.context() as patch:
        patch.setattr(Trainer, "_save", interrupt)
        first = run_cli("train", "-m", "seed=0,1,2", *TINY, "epochs=2", folder=tmp_path)
    assert first.code == 130
    assert f"hydra.sweep.dir={tmp_path}" in first.out
    finished = (tmp_path / "0" / "run.json").read_bytes()
    # A longer grid in another order: jobs are known by their settings, not by their numbers.
    second = run_cli("train", "-m", "seed=3,2,1,0", *TINY, "epochs=2", "kernels=torch", folder=tmp_path)
    assert second.code == 0, second.out
    assert (second.out.count("Already finished"), second.out.count("Resuming after epoch 1")) == (1, 1)
    assert (tmp_path / "0" / "run.json").read_bytes() == finished
    assert [run.config["seed"] for run in find_runs([tmp_path]) if run.finished] == [0, 1, 3, 2]
    assert len([path for path in tmp_path.iterdir() if path.is_dir()]) == 4


def test_a_swept_way_of_executing_gets_its_own_folder(tmp_path):
    run_cli("train", "-m", "accumulate=1,2", *TINY, folder=tmp_path)
    assert [run.config["accumulate"] for run in find_runs([tmp_path]) if run.finished] == [1, 2]


def test_a_job_returns_its_validation_accuracy_to_the_sweeper(tmp_path, monkeypatch):
    returned = []
    monkeypatch.setattr("hypexp.running.run_task", lambda *args: returned.append(task.run_task(*args)))
    for _ in range(2):
        run_cli("train", "-m", "r=1,-1", *TINY, "dataset.val_fraction=0.3", folder=tmp_path)
    assert returned == [RunFolder(tmp_path / "0").results["val/top1"], -math.inf] * 2


def test_a_star_sweeps_over_saved_runs(tmp_path):
    run_cli("train", "-m", "seed=0,1", *TINY, folder=tmp_path / "a=b")
    result = run_cli("eval", "-m", f"run={tmp_path}/a=b/*", folder=tmp_path / "eval")
    assert result.code == 0, result.out
    losses = [[run.results["test/loss"] for run in find_runs([tmp_path / name])] for name in ("a=b", "eval")]
    assert losses[0] == losses[1]


@pytest.mark.slow
@pytest.mark.parametrize("launcher", ["parallel", "local"])
def test_launchers_run_a_sweep_and_report_its_failure(launcher, tmp_path):
    words = ("-m", f"hydra/launcher={launcher}", "r=1,-1,2", "hydra.sweep.dir=grid", *TINY, *PLAIN)
    # Streaming, so that data loader workers start inside the launcher's own.
    result = run_process(
        HYPEXP, "train", *words, "dataset.augment=imagenet", "dataset.workers=1", cwd=tmp_path
    )
    assert result.code == 1
    assert "1 of its jobs did not finish" in result.out, result.out
    assert sorted(run.config["r"] for run in find_runs([tmp_path]) if run.finished) == [1, 2]


@pytest.mark.slow
def test_the_slurm_launcher_runs_through_a_stand_in_for_sbatch(tmp_path):
    """The script that submitit writes is run as it is, by a shell script that plays the scheduler."""
    programs = {
        "sbatch": 'cp "$1" submitted.sh; bash job.sh > job.log 2>&1 & echo Submitted batch job 7',
        "job.sh": "SLURM_JOB_ID=7 bash submitted.sh; echo COMPLETED > state",
        "srun": f'while [ "$1" != {sys.executable} ]; do shift; done; exec "$@"',
        "sacct": 'printf "JobID|State|NodeList\\n7|%s|here\\n" "$(cat state || echo RUNNING)"',
    }
    for name, line in programs.items():
        (tmp_path / name).write_text(f"#!/bin/bash\n{line}\n")
        (tmp_path / name).chmod(0o755)
    words = ("-m", "hydra/launcher=slurm", "hydra.sweep.dir=grid", *TINY, *PLAIN)
    result = run_process(
        HYPEXP, "train", *words, cwd=tmp_path, env=os.environ | {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    )
    assert result.code == 0, result.out
    assert "#SBATCH --gpus-per-node=1" in (tmp_path / "submitted.sh").read_text()
    assert RunFolder(tmp_path / "grid" / "0").finished


def test_a_job_that_was_killed_before_it_wrote_its_config_keeps_its_folder(tmp_path):
    stub = {"format": 1, "command": "train", "overrides": ["seed=0"], "launch": "first"}
    folders = [
        folder_in_sweep(tmp_path, tmp_path / "0", stub | changes, lambda runs: None).name
        for changes in ({}, {"overrides": ["seed=1"]}, {}, {"launch": "second"})
    ]
    assert folders == ["0", "1", "0", "0"]
