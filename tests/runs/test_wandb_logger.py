import os
import sys
from unittest.mock import MagicMock

import pytest
import wandb

from hypexp.config.job import WandbSettings
from hypexp.runs import wandb_client, wandb_logger
from hypexp.runs.folder import RunFolder
from hypexp.runs.wandb_outage import Outage
from hypexp.training.loop import Trainer
from tests.cli import TINY, run_cli, run_process
from tests.runs.offline import read_offline_run


def test_an_offline_run_mirrors_the_folder(tmp_path):
    words = (
        "epochs=2",
        "attack=fgsm",
        "model.embedding_dim=2",
        "wandb.mode=auto",
        "wandb.log_checkpoint=true",
    )
    result = run_cli("train", *TINY, *words, folder=tmp_path)
    assert "W&B failed" not in result.out
    folder, run = RunFolder(tmp_path), read_offline_run(tmp_path)
    assert {key: run.config[key] for key in folder.config} == folder.config
    for logged, row in zip(run.history[:2], folder.metrics, strict=True):
        assert {key: logged[key] for key in row} == pytest.approx(row)
    assert {key: run.summary[key] for key in result.results} == pytest.approx(result.results)
    assert run.axes["geometry/*"] == "epoch"
    media = {key.partition(".")[0] for key in run.history[2]}
    assert {"geometry/disk", "attack/examples", "attack/table"} <= media
    assert "model" in run.artifacts


def test_a_resumed_job_is_one_offline_run_with_each_epoch_once(tmp_path, monkeypatch):
    save = Trainer._save
    with monkeypatch.context() as patch:
        patch.setattr(Trainer, "_save", lambda self: save(self) if self.epoch < 3 else sys.exit(1))
        run_cli("train", *TINY, "epochs=4", "wandb.mode=offline", folder=tmp_path)
    first = read_offline_run(tmp_path)
    assert run_cli("train", f"resume={tmp_path}").code == 0
    second = read_offline_run(tmp_path)
    assert second.id == first.id
    assert [row["epoch"] for row in second.history] == [1, 2, 3, 4]


def test_one_override_turns_it_off(clipped_run):
    assert not (clipped_run / "wandb").exists()


@pytest.mark.parametrize("broken", ["wandb.init", "wandb.Run.log", "wandb.Run.finish"])
def test_a_wandb_failure_does_not_cost_the_run(broken, tmp_path, monkeypatch):
    def fail(*args, **kwargs):
        raise wandb.errors.CommError("no route")

    with monkeypatch.context() as patch:
        patch.setattr(broken, fail)
        result = run_cli("train", *TINY, "epochs=2", "wandb.mode=offline", folder=tmp_path)
    wandb.teardown()
    assert result.results["epoch"] == 2
    assert result.out.count("W&B failed") == 1


@pytest.mark.parametrize(
    ("requested", "variable", "logged_in", "mode"),
    [
        ("auto", None, True, "online"),
        ("auto", None, False, "offline"),
        ("auto", "offline", True, "offline"),
        ("auto", "disabled", True, "disabled"),
        ("online", None, False, "offline"),
        ("disabled", "online", True, "disabled"),
    ],
)
def test_the_mode_follows_the_login(requested, variable, logged_in, mode, tmp_path, monkeypatch):
    monkeypatch.delenv("WANDB_MODE")
    if variable:
        monkeypatch.setenv("WANDB_MODE", variable)
    monkeypatch.setattr(wandb_client, "is_logged_in", lambda mode: logged_in)
    assert wandb_logger.choose_mode(WandbSettings(requested), Outage(tmp_path, "launch")) == mode


def test_wandbs_variables_hold_unless_a_setting_is_given(tmp_path, monkeypatch):
    started = []
    monkeypatch.setattr(wandb, "init", lambda **options: started.append(options) or MagicMock(step=0))
    variables = {"PROJECT": "lab", "ENTITY": "team", "TAGS": "x,y", "RUN_GROUP": "study", "NAME": "mine"}
    for name, value in variables.items():
        monkeypatch.setenv(f"WANDB_{name}", value)
    run_cli("train", *TINY, "wandb.mode=offline", folder=tmp_path / "plain")
    given = ("wandb.project=hypexp", "wandb.tags=[]", "wandb.group=own")
    run_cli("train", *TINY, "wandb.mode=offline", *given, folder=tmp_path / "given")
    assert [[each[key] for key in ("project", "entity", "tags", "group", "name")] for each in started] == [
        ["lab", "team", ["x", "y"], "study", "mine"],
        ["hypexp", "team", [], "own", "mine"],
    ]


@pytest.mark.slow
def test_the_login_check_reads_credentials_and_never_prompts(tmp_path):
    code = "from hypexp.runs.wandb_client import is_logged_in as f; print(f('auto'), f('online'))"
    # Should it ever contact a server, that is a closed port on this machine.
    bare = {"HOME": str(tmp_path), "WANDB_ERROR_REPORTING": "false", "WANDB_BASE_URL": "http://127.0.0.1:9"}
    bare["PYTHONPATH"] = os.environ.get("PYTHONPATH", "")
    key = {"WANDB_API_KEY": "0" * 40}
    for extra, answers in (
        ({}, ["False", "False"]),
        (key, ["True", "True"]),
        (key | {"WANDB_MODE": "offline"}, ["False", "True"]),
    ):
        result = run_process(sys.executable, "-c", code, cwd=tmp_path, env=bare | extra, input="")
        assert result.out.split()[-2:] == answers, result.out
