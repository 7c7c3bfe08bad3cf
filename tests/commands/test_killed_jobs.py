"""Jobs that are killed or stopped under a launcher. Each test starts several processes."""

import os
import shlex
import signal
import subprocess
import sys
import time

import pytest

from hypexp.runs.folder import find_runs
from tests.cli import PLAIN, TINY, run_process

pytestmark = pytest.mark.slow
COMMAND = (sys.executable, "-m", "hypexp")
# Notes each job's process. After its first epoch, a job does what a file in the working folder tells it.
PLUGIN = """
import os, pathlib, time
from hypexp.training.loop import Trainer

save = Trainer._save

def save_and_misbehave(self):
    save(self)
    seed = self.config.seed
    pathlib.Path(f"pid{seed}").write_text(str(os.getpid()))
    if (order := pathlib.Path(f"kill{seed}")).exists():
        number = int(order.read_text())
        order.unlink()
        os.kill(os.getpid(), number)
    while pathlib.Path("hang").exists():
        time.sleep(0.1)

Trainer._save = save_and_misbehave
"""
SETTINGS = ("plugins=fatal.py", *TINY, *PLAIN, "model=euclidean", "epochs=2")
SWEEP = ("train", "-m", *SETTINGS, "hydra.sweep.dir=grid")


@pytest.fixture(autouse=True)
def fatal_plugin(tmp_path):
    (tmp_path / "fatal.py").write_text(PLUGIN)


def statuses(folder):
    return {run.config["seed"]: run.record["status"] for run in find_runs([folder])}


def with_programs(programs, folder):
    """An environment in which these shell scripts are found first."""
    for name, line in programs.items():
        (folder / name).write_text(f"#!/bin/bash\n{line}\n")
        (folder / name).chmod(0o755)
    return os.environ | {"PATH": f"{folder}:{os.environ['PATH']}"}


def follow(result, advice, cwd):
    words = shlex.split(result.out.partition(advice)[2].splitlines()[0])
    return run_process(*COMMAND, *words[1:], cwd=cwd)


@pytest.mark.parametrize(
    ("launcher", "number", "cause"),
    [("parallel", signal.SIGSEGV, "Segmentation fault"), ("local", signal.SIGKILL, "lack of memory")],
)
def test_a_killed_job_spares_the_others_and_is_resumed(launcher, number, cause, tmp_path):
    (tmp_path / "kill0").write_text(str(int(number)))
    result = run_process(*COMMAND, *SWEEP, "seed=0,1,2", f"hydra/launcher={launcher}", cwd=tmp_path)
    assert result.code == 1 and "error:" not in result.out, result.out
    assert statuses(tmp_path) == {0: "killed", 1: "finished", 2: "finished"}
    listed = result.out.partition("1 of its jobs did not finish:\n")[2].splitlines()[0]
    assert "seed=0" in listed and cause in listed

    again = follow(result, "resume the rest: ", tmp_path)
    assert again.code == 0, again.out
    assert statuses(tmp_path) == dict.fromkeys(range(3), "finished")
    assert "Resuming after epoch 1" in (tmp_path / "grid" / "0" / "hypexp.log").read_text()


def test_a_worker_is_kept_until_it_dies(tmp_path):
    (tmp_path / "kill1").write_text("9")
    launcher = ("hydra/launcher=parallel", "hydra.launcher.n_jobs=1")
    result = run_process(*COMMAND, *SWEEP, "seed=0,1,2,3", *launcher, cwd=tmp_path)
    assert "SIGKILL" in result.out
    first, second, third, fourth = ((tmp_path / f"pid{seed}").read_text() for seed in range(4))
    assert first == second != third == fourth


def test_a_job_that_is_killed_before_it_has_a_folder_is_listed(tmp_path):
    (tmp_path / "fatal.py").write_text(
        "import multiprocessing, os\nif multiprocessing.parent_process(): os.kill(os.getpid(), 9)\n"
    )
    result = run_process(*COMMAND, *SWEEP, "seed=0,1", "hydra/launcher=parallel", cwd=tmp_path)
    assert result.code == 1
    assert "2 of its jobs did not finish" in result.out and result.out.count("SIGKILL") == 2, result.out


def test_a_comparison_gives_no_verdict_until_its_killed_job_is_resumed(tmp_path):
    (tmp_path / "kill1").write_text("9")
    words = (
        "compare",
        "plugins=fatal.py",
        *TINY,
        *PLAIN,
        "models=[euclidean,clipped_hnn]",
        "baseline=euclidean",
    )
    size = ("trials=1", "seeds=2", "folds=0", "hydra/launcher=parallel", "hydra.run.dir=run")
    result = run_process(*COMMAND, *words, *size, cwd=tmp_path)
    result.assert_refused("1 job did not finish", "SIGKILL")
    seeds = tmp_path / "run" / "seeds"
    assert sorted(run.record["status"] for run in find_runs([seeds])) == ["finished"] * 3 + ["killed"]
    again = follow(result, "Resume it with: ", tmp_path)
    assert again.code == 0, again.out
    assert all(run.finished for run in find_runs([tmp_path / "run"]))


@pytest.mark.parametrize("launcher", ["parallel", "local"])
@pytest.mark.parametrize(("send", "number"), [(os.killpg, signal.SIGINT), (os.kill, signal.SIGTERM)])
def test_stopping_a_sweep_stops_its_jobs(launcher, send, number, tmp_path):
    (tmp_path / "hang").touch()
    words = (*COMMAND, *SWEEP, "seed=0,1", f"hydra/launcher={launcher}")
    options = {
        "stdout": subprocess.PIPE,
        "stderr": subprocess.STDOUT,
        "text": True,
        "start_new_session": True,
    }
    # As in a terminal, even if the tests run in the background, where SIGINT is ignored.
    options["preexec_fn"] = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    with subprocess.Popen(words, cwd=tmp_path, **options) as process:
        try:
            while process.poll() is None and len(list(tmp_path.glob("pid*"))) < 2:
                time.sleep(0.1)
            send(process.pid, number)
            out, _ = process.communicate(timeout=60)
            for file in tmp_path.glob("pid*"):
                with pytest.raises(ProcessLookupError):
                    os.kill(int(file.read_text() or process.pid), 0)
        finally:
            (tmp_path / "hang").unlink()
    assert process.returncode == 128 + number and "Traceback" not in out, out
    assert statuses(tmp_path) == {0: "interrupted", 1: "interrupted"}


def test_slurm_waits_for_the_living_and_names_what_befell_the_dead(tmp_path):
    """A stand-in for the scheduler holds the second job, as suspended, until the first has died."""
    array = "SLURM_JOB_ID=7 SLURM_ARRAY_JOB_ID=7 SLURM_ARRAY_TASK_ID"
    programs = {
        "sbatch": 'cp "$1" submitted.sh; bash jobs.sh > jobs.log 2>&1 & echo Submitted batch job 7',
        "jobs.sh": f"{array}=0 bash submitted.sh; echo OUT_OF_MEMORY > 0; sleep 20; "
        f"{array}=1 bash submitted.sh; echo COMPLETED > 1",
        "srun": f'while [ "$1" != {sys.executable} ]; do shift; done; exec "$@"',
        "sacct": 'printf "JobID|State|NodeList\\n7_0|%s|a\\n7_1|%s|b\\n" $(cat 0 1)',
    }
    for name, content in {"0": "RUNNING\n", "1": "SUSPENDED\n", "kill0": "9"}.items():
        (tmp_path / name).write_text(content)
    environment = with_programs(programs, tmp_path)
    result = run_process(*COMMAND, *SWEEP, "seed=0,1", "hydra/launcher=slurm", cwd=tmp_path, env=environment)
    assert "1 of its jobs did not finish" in result.out and "OUT_OF_MEMORY" in result.out, result.out
    assert statuses(tmp_path) == {0: "killed", 1: "finished"}


def test_stopping_a_slurm_sweep_cancels_its_jobs(tmp_path):
    programs = {
        "sbatch": "echo Submitted batch job 7",
        "srun": "",
        "sacct": 'mkdir asked 2> log && kill $PPID; printf "JobID|State|NodeList\\n"',
        "scancel": 'echo "$@" >> cancelled',
    }
    environment = with_programs(programs, tmp_path)
    result = run_process(*COMMAND, *SWEEP, "seed=0,1", "hydra/launcher=slurm", cwd=tmp_path, env=environment)
    assert result.code == 128 + signal.SIGTERM, result.out
    assert (tmp_path / "cancelled").read_text().split() == ["7_0", "7_1"]
