"""The real `wandb agent` starts hypexp, against a server on loopback."""

from statistics import fmean

import pytest
import yaml

from hypexp.runs.folder import RunFolder, find_runs
from tests.cli import TINY, run_cli

SWEEP = """
method: bayes
metric: {name: val/top1, goal: maximize}
parameters:
  model: {values: [euclidean, clipped_hnn]}
  lr: {distribution: log_uniform_values, min: 0.0001, max: 0.03}
command: [hypexp, train, dataset.val_fraction=0.2, epochs=3, "${args_no_hyphens}"]
"""


def run_agent(user, trials, *words, command="train"):
    sweep = yaml.safe_load(SWEEP)
    sweep["command"][1] = command
    sweep["command"] += ["dataset.limit=64", "report=false", *words]
    (user.folder / "sweep.yaml").write_text(yaml.safe_dump(sweep))
    created = user.run("wandb", "sweep", "--project", "study", "sweep.yaml")
    assert created.code == 0, created.out
    user.server.trials = list(trials.items())
    result = user.run("wandb", "agent", "--count", len(trials), "team/study/search")
    assert result.code == 0, result.out
    return result


def sweeps_of(server):
    return {run_id: run.fields["sweep"] for run_id, run in server.runs.items() if run.fields.get("sweep")}


@pytest.mark.slow
def test_one_job_is_the_agents_run(user, server):
    trials = {"first": {"model": "euclidean", "lr": 1e-05}, "second": {"model": "clipped_hnn", "lr": 0.01}}
    run_agent(user, trials)
    assert sweeps_of(server) == dict.fromkeys(server.runs, "search") == dict.fromkeys(trials, "search")
    for folder in find_runs([user.folder / "outputs"]):
        run, parameters = server.runs[folder.record["wandb_id"]], trials[folder.record["wandb_id"]]
        assert {key: run.config[key] for key in parameters} == parameters
        assert folder.config["lr"] == parameters["lr"]
        assert run.config["model.embedding_dim"] == folder.config["model"]["embedding_dim"]
        assert run.epochs == [1, 2, 3]
        assert run.history[-1]["val/top1"] == run.summary["val/top1"] == folder.results["val/top1"]
        assert (run.fields["project"], run.exit_code) == ("study", 0)


@pytest.mark.slow
@pytest.mark.parametrize("launcher", ["basic", "parallel"])
def test_a_sweeps_jobs_have_their_own_runs_and_the_agents_has_their_mean(launcher, user, server):
    run_agent(
        user, {"trial": {"model": "euclidean", "lr": 0.01}}, f"hydra/launcher={launcher}", "seed=0,1", "-m"
    )
    jobs = find_runs([user.folder / "outputs"])
    assert [server.runs[job.record["wandb_id"]].config["seed"] for job in jobs] == [0, 1]
    assert sweeps_of(server) == {"trial": "search"}
    run = server.runs["trial"]
    assert (run.config["lr"], run.exit_code) == (0.01, 0)
    assert run.summary["val/top1"] == pytest.approx(fmean(job.results["val/top1"] for job in jobs))
    assert len({each.fields["groupName"] for each in server.runs.values()}) == 1


@pytest.mark.slow
def test_a_failed_job_fails_the_agents_run(user, server):
    run_agent(user, {"trial": {"model": "clipped_euclidean"}}, "r=1,-1", "-m")
    assert server.runs["trial"].exit_code == 1
    assert "val/top1" not in server.runs["trial"].summary


@pytest.mark.slow
def test_a_comparison_is_the_agents_run(user, server):
    words = ("models=[euclidean,clipped_euclidean]", "baseline=euclidean", "trials=1", "seeds=2", "folds=0")
    run_agent(user, {"trial": {"batch_size": 16}}, *words, command="compare")
    assert len(server.runs) == 8
    assert sweeps_of(server) == {"trial": "search"}
    (path,) = (user.folder / "outputs").iterdir()
    results, run = RunFolder(path).results, server.runs["trial"]
    assert {key: run.summary.get(key) for key in results} == pytest.approx(results)
    assert (run.config["batch_size"], run.exit_code) == (16, 0)


def test_parameters_that_do_not_reach_the_job_are_refused(tmp_path, monkeypatch):
    parameters = tmp_path / "parameters.yaml"
    parameters.write_text("wandb_version: 1\nlr: {value: 0.123}\n")
    for name, value in {"SWEEP_ID": "search", "RUN_ID": "trial", "SWEEP_PARAM_PATH": parameters}.items():
        monkeypatch.setenv(f"WANDB_{name}", str(value))
    run_cli("train", *TINY, folder=tmp_path / "run").assert_refused("lr=0.123", "${args_no_hyphens}")
    assert run_cli("train", *TINY, "lr=0.123", folder=tmp_path / "run").code == 0
