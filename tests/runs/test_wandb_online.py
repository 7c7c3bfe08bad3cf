"""The real command and the real W&B client, online against a server on loopback."""

import json
import shutil
import signal
import time

import pytest

from hypexp.runs.folder import RunFolder, find_runs
from hypexp.runs.wandb_client import PATIENCE_SECONDS
from tests.cli import TINY
from tests.runs.wandb_server import SILENCE

pytestmark = pytest.mark.slow

TRAIN = ("hypexp", "train", *TINY, "model=euclidean", "epochs=3")
WITH_FILES = ("attack=fgsm", "wandb.log_checkpoint=true")
COMPARE = ("hypexp", "compare", *TINY, "models=[euclidean,clipped_euclidean]", "baseline=euclidean")
SMALL_SEARCH = ("folds=0", "trials=1", "seeds=2")


def assert_mirrored(server, path):
    folder = RunFolder(path)
    run = server.runs[folder.record["wandb_id"]]
    assert {key: run.config[key] for key in folder.config} == folder.config
    assert run.epochs == [row["epoch"] for row in folder.metrics]
    for logged, row in zip(run.history, folder.metrics, strict=False):
        assert {key: logged[key] for key in row} == pytest.approx(row)
    assert {key: run.summary.get(key) for key in folder.results} == pytest.approx(folder.results)
    assert run.exit_code == 0
    return run


def assert_has_media(run):
    assert "top1" in json.loads(run.files[run.summary["attack/table"]["path"]])["columns"]
    assert run.files[run.summary["attack/examples"]["path"]].startswith(b"\x89PNG")


def assert_has_artifact(run, folder):
    (artifact,) = run.artifacts.values()
    assert artifact["checkpoint.pt"] == (folder / "checkpoint.pt").read_bytes()


def silent_after_the_start(server):
    return lambda name: SILENCE if "file_stream" in server.requests else None


def test_a_job_arrives_whole(user, server, tmp_path):
    result = user.run(*TRAIN, *WITH_FILES, "wandb.group=study", folder=tmp_path / "run")
    assert result.code == 0, result.out
    run = assert_mirrored(server, result.folder)
    assert run.epochs == [1, 2, 3]
    assert_has_media(run)
    assert_has_artifact(run, result.folder)
    assert run.fields["groupName"] == "study"
    assert f"W&B: {server.url}/team/hypexp/runs/" in result.out
    assert "offline" not in result.out
    assert RunFolder(result.folder).record["wandb"] == "online"


def test_an_interrupted_job_is_resumed_as_the_same_run(user, server, tmp_path):
    folder = tmp_path / "run"
    with user.start(*TRAIN, "epochs=60", "dataset.limit=1000", folder=folder) as process:
        while process.poll() is None and not (folder / "checkpoint.pt").exists():
            time.sleep(0.01)
        process.send_signal(signal.SIGINT)
        process.communicate(timeout=60)
    (run,) = server.runs.values()
    assert run.exit_code == 1
    assert 0 < len(run.epochs) < 60
    assert user.run("hypexp", "train", f"resume={folder}").code == 0
    assert assert_mirrored(server, folder).epochs == list(range(1, 61))


@pytest.mark.parametrize(
    ("failure", "cause"),
    [
        ("refused login", "refused the login"),
        ("no answer", "did not answer"),
        ("silence in mid-run", "stopped answering"),
        ("login revoked in mid-run", "refused the login"),
        ("checkpoint refused", "gave an error"),
        ("picture refused", "gave an error"),
    ],
)
def test_a_failure_costs_one_short_wait_and_loses_nothing(failure, cause, user, server, tmp_path):
    server.fault = {
        "refused login": lambda name: 401,
        "no answer": lambda name: SILENCE,
        "silence in mid-run": silent_after_the_start(server),
        "login revoked in mid-run": lambda name: 401 if "file_stream" in server.requests else None,
        "checkpoint refused": lambda name: 403 if name == "checkpoint.pt" else None,
        "picture refused": lambda name: 403 if name.endswith(".png") else None,
    }[failure]
    folder = tmp_path / "my run"
    result = user.run(*TRAIN, *WITH_FILES, folder=folder)
    assert result.code == 0, result.out
    # The job's own work and its exit are in this too. The client alone would wait for 90 s, or for hours.
    assert time.monotonic() - min(server.requests.values()) < 5 * PATIENCE_SECONDS
    assert result.out.count(cause) == 1, result.out
    assert "Traceback" not in result.out
    assert RunFolder(folder).record["wandb"] == "offline"
    user.sync_as_printed(result.out)
    run = assert_mirrored(server, folder)
    assert_has_media(run)
    assert_has_artifact(run, folder)


@pytest.mark.parametrize("launcher", ["basic", "parallel", "local"])
def test_a_sweep_waits_once(launcher, user, server, tmp_path):
    attempts = []
    server.fault = lambda name: attempts.append(name) or SILENCE
    result = user.run(*TRAIN, "-m", "seed=0,1,2", f"hydra/launcher={launcher}", folder=tmp_path / "sweep")
    assert result.code == 0, result.out
    # Only the jobs that start side by side try the server.
    assert len(attempts) <= {"basic": 1, "parallel": 2, "local": 3}[launcher]
    assert result.out.count("did not answer") == 1, result.out
    user.sync_as_printed(result.out)
    runs = [assert_mirrored(server, job.path) for job in find_runs([result.folder])]
    assert [run.fields["groupName"] for run in runs] == ["sweep"] * 3


@pytest.mark.parametrize("launcher", ["basic", "parallel"])
def test_a_comparison_waits_once(launcher, user, server, tmp_path):
    server.fault = silent_after_the_start(server)
    result = user.run(*COMPARE, *SMALL_SEARCH, f"hydra/launcher={launcher}", folder=tmp_path / "run")
    assert result.code == 0, result.out
    assert len(list(result.folder.glob("**/wandb/run-*"))) <= {"basic": 1, "parallel": 2}[launcher]
    assert result.out.count("so this command logs offline") == 1, result.out
    user.sync_as_printed(result.out)
    runs = [assert_mirrored(server, job.path) for job in find_runs([result.folder])]
    assert len(runs) == 8
    assert runs[0].summary["compare/table"]["path"] in runs[0].files


def test_the_next_command_in_a_folder_tries_the_server_again(user, server, tmp_path):
    server.fault = lambda name: 401
    user.run(*TRAIN, "-m", "seed=0", folder=tmp_path / "sweep")
    server.fault = lambda name: None
    user.run(*TRAIN, "-m", "seed=0,1", folder=tmp_path / "sweep")
    assert [job.record["wandb"] for job in find_runs([tmp_path / "sweep"])] == ["offline", "online"]


def test_an_offline_run_is_synced_whole_after_a_move(user, server, tmp_path):
    assert user.run(*TRAIN, *WITH_FILES, "wandb.mode=offline", folder=tmp_path / "run").code == 0
    assert not server.requests
    moved = (tmp_path / "run").rename(tmp_path / "moved")
    shutil.rmtree(user.home)
    user.env["HOME"] = str(tmp_path)
    user.sync_as_printed("wandb sync moved/wandb/offline-run-*")
    run = assert_mirrored(server, moved)
    assert_has_media(run)
    assert run.files["checkpoint.pt"] == (moved / "checkpoint.pt").read_bytes()


def test_a_slow_upload_is_not_cut_off(user, server, tmp_path):
    server.bytes_per_second = 400_000
    large = ("model.embedding_dim=8192", "wandb.log_checkpoint=true")
    result = user.run(*TRAIN, *large, folder=tmp_path / "run")
    assert server.requests["CommitArtifact"] - server.requests["checkpoint.pt"] > 1.5 * PATIENCE_SECONDS
    assert_has_artifact(assert_mirrored(server, result.folder), result.folder)
    assert "offline" not in result.out


@pytest.mark.parametrize("moment", ["start", "end"])
def test_ctrl_c_ends_a_wait(moment, user, server, tmp_path):
    awaited = {"start": "RunResumeStatus", "end": "wandb-summary.json"}[moment]
    server.fault = lambda name: SILENCE if name == awaited else None
    folder = tmp_path / "run"
    with user.start(*TRAIN, "report=true", folder=folder) as process:
        user.wait_for_request(awaited)
        process.send_signal(signal.SIGINT)
        out, _ = process.communicate(timeout=3 * PATIENCE_SECONDS)
    assert process.returncode == 130
    assert "Traceback" not in out
    assert "answer" not in out
    if moment == "start":
        assert "Resume it with" in out
    else:
        assert (folder / "report" / "report.html").exists()
        user.sync_as_printed(out)
        assert_mirrored(server, folder)


def test_the_dashboard_names_a_refused_login(user, server):
    pytest.importorskip("wandb_workspaces")
    server.fault = lambda name: 401
    user.run("hypexp", "dashboard").assert_refused("wandb login --relogin")
