"""What is left to do for W&B when all the jobs of a sweep have ended."""

from contextlib import suppress
from pathlib import Path
from statistics import fmean
from typing import Any

from hypexp.config.job import WandbSettings
from hypexp.config.plain import from_plain
from hypexp.errors import UserError
from hypexp.jobs.arguments import key_of
from hypexp.jobs.catalogue import COMMANDS
from hypexp.jobs.launch import Launch
from hypexp.runs.folder import RunFolder, find_runs
from hypexp.runs.wandb_agent import AgentRun, find_agent_run
from hypexp.runs.wandb_logger import WandbLogger
from hypexp.runs.wandb_outage import Outage


def close_wandb_sweep(launch: Launch, folder: Path, failed: bool) -> None:
    outage = Outage(folder, launch.name)
    try:
        if COMMANDS[launch.command].logged and (agent_run := find_agent_run()):
            # A folder that cannot be read is a failed job's, and the sweep has listed that.
            with suppress(UserError):
                _log_agent_run(agent_run, launch, outage, failed)
    finally:
        outage.report()


def _log_agent_run(agent_run: AgentRun, launch: Launch, outage: Outage, failed: bool) -> None:
    """Give the agent one run for the whole sweep, whose results are the means over the jobs."""
    runs = find_runs([outage.folder])
    first = next((run for run in runs if run.record.get("launch") == launch.name), None)
    if first is None:
        return
    # A repeated sweep skips the jobs that it finished before, and they count too.
    jobs = [run for run in runs if _shared_settings(run) == _shared_settings(first)]
    settings = from_plain(WandbSettings, first.config["wandb"])
    logger = WandbLogger(outage, agent_run)
    group = settings.group or first.record.get("wandb_group")
    logger.start(settings, outage.folder, name=outage.folder.name, group=group, job_type="sweep", config={})
    # A mean over the jobs that survived would flatter these parameters.
    logger.finish({} if failed else _mean_results(jobs), failed)


def _shared_settings(run: RunFolder) -> tuple[str, list[str]]:
    swept = run.record.get("swept", [])
    return run.record["command"], [word for word in run.record["overrides"] if key_of(word) not in swept]


def _mean_results(jobs: list[RunFolder]) -> dict[str, Any]:
    values: dict[str, list[Any]] = {key: [job.results.get(key) for job in jobs] for key in jobs[0].results}
    return {
        key: fmean(each) for key, each in values.items() if all(isinstance(one, int | float) for one in each)
    }
