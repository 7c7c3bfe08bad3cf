"""Runs one command as a job: on its device, in its folder, and logged to W&B."""

from contextlib import ExitStack

from hypexp import distributed
from hypexp.config.job import ComputeConfig
from hypexp.console import log
from hypexp.jobs.catalogue import COMMANDS
from hypexp.jobs.compute import computing
from hypexp.jobs.configure import check_unused_settings
from hypexp.jobs.folders import own_folder
from hypexp.jobs.recording import record_inputs, recording, start_wandb
from hypexp.jobs.request import Request


def run_job(request: Request) -> float | None:
    """Run the job, unless it has finished before, and return its objective."""
    command = COMMANDS[request.launch.command]
    if not isinstance(request.resolved, Exception):
        check_unused_settings(request.resolved, request.composed, request.overrides, bool(request.sweep))
    with own_folder(request) as (folder, earlier):
        if earlier.get("status") == "finished":
            log(f"Already finished: {folder}")
            return earlier.get("objective")
        with recording(request, folder, earlier) as job, ExitStack() as context:
            config = request.config
            if isinstance(config, ComputeConfig):
                context.enter_context(computing(config, job))
            record_inputs(request, job)
            start_wandb(request, job)
            objective = command.module.run(config, job)
            job.finish(objective)
            if command.logged:
                log(f"Run: {folder}")
            if getattr(config, "report", False) and not request.sweep and distributed.is_main():
                from hypexp.report.build import build_report  # matplotlib takes a second to import.

                log(f"Report: {build_report([folder], folder / 'report', quiet=True)}")
    return objective
