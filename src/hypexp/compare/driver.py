"""`hypexp compare`: tunes and tests the models until the primary question is decided, and hands one over."""

from contextlib import nullcontext
from dataclasses import asdict, replace
from pathlib import Path

from hypexp.analysis.analyse import Analysis, analyse
from hypexp.analysis.comparison import Comparison
from hypexp.analysis.metrics import get_metric
from hypexp.analysis.recommendation import recommend
from hypexp.analysis.search import Tuning
from hypexp.checks import require
from hypexp.commands import train
from hypexp.commands.verdicts import conclude
from hypexp.compare.handover import hand_over
from hypexp.compare.launcher import JobLauncher
from hypexp.compare.mistakes import save_mistakes
from hypexp.compare.procedure import Procedure
from hypexp.compare.setup import set_up
from hypexp.config.compare import ACCURACY, CompareConfig
from hypexp.config.report import ReportConfig
from hypexp.config.unseen import EVALUATIONS
from hypexp.config.unused import plugin_components
from hypexp.console import log
from hypexp.data.namesakes import save_names
from hypexp.jobs.compute import computing
from hypexp.jobs.folders import own_folder
from hypexp.jobs.launch import resume_command
from hypexp.jobs.recording import record_inputs, recording, start_wandb
from hypexp.jobs.request import Request
from hypexp.report.build import print_overview, write_report
from hypexp.report.contents import compose
from hypexp.report.tuning import announcement
from hypexp.runs.folder import find_runs
from hypexp.runs.job import Job


def prepare(config: CompareConfig) -> None:
    train.prepare(config)
    assert config.primary
    for key, metric in (*(("metrics", each) for each in config.metrics), ("primary", config.primary)):
        require(
            get_metric(metric, plugin_components(asdict(config))).direction != 0,
            f"{key}={metric} is not a result that gets a verdict. Try test/top1 or test/calibrated/ece.",
        )
        section = metric.partition("/")[0]
        if any(word in metric for word in ("mistake_severity", "tree_distance", "/crm/")):
            section = "taxonomy"
        require(
            section not in ("attack", "ood", "taxonomy", *EVALUATIONS)
            or getattr(config, section).name != "none",
            f"{key}={metric} is not measured while {section}=none. Add {section}=, or leave it out.",
        )
        if section in EVALUATIONS:
            keys = getattr(config, section).keys
            require(metric in keys, f"{key}={metric} is not measured. Choose from: {', '.join(keys)}.")


def run_comparison(request: Request) -> None:
    """Run the jobs that the comparison lacks, and conclude. A finished one can thus take more seeds."""
    with own_folder(request) as (folder, earlier), recording(request, folder, earlier) as job:
        config = request.config
        assert isinstance(config, CompareConfig)
        record_inputs(request, job)
        job.describe(wandb_group=job.record["wandb_group"] or job.record["launch"])
        launch = replace(request.launch, outage=job.wandb.outage)
        jobs = JobLauncher(launch, folder, job.record["overrides"])
        with nullcontext() if jobs.on_cluster else computing(config, job):
            procedure, tuning, images, drew_test_images = set_up(config, job, jobs)
            log(f"Comparing {', '.join(map(tuning.name_of, procedure.spaces))}, in {folder}")
            for sentence in (*tuning.notes, announcement(tuning)):
                log(sentence)
            tuning, comparison = _decide(config, job, procedure, tuning)
            best = recommend(comparison, tuning.primary.metric if tuning.primary else ACCURACY)
            save_names(images, folder)
            hand_over(procedure, tuning.searches_of(best.model), best, drew_test_images)
            job.describe(comparison=asdict(replace(tuning, recommended=best.model)))
            if config.report and not config.on_classes:
                save_mistakes(best.runs[0], folder)
        start_wandb(request, job)  # Only now, so that the jobs' W&B runs do not start inside this one.
        job.add_results({"compare/recommended": best.model, "compare/seeds": tuning.seeds})
        conclude(job, config.report)
        log(f"Run: {folder}")
        if (primary := comparison.primary) and primary.more_seeds:
            log(f"To add seeds: {resume_command(launch, folder)} seeds={tuning.seeds + primary.more_seeds}")
        job.finish()


def report_on_sweep(folder: Path) -> None:
    """Show a sweep of comparisons as one table, and write its report unless they wrote none."""
    comparisons = [run for run in find_runs([folder]) if run.path.parent == folder]
    if len(comparisons) > 1:
        report = compose(_analyse(folder))
        print_overview(report)
        if all(run.config["report"] for run in comparisons):
            log(f"Report: {write_report(report, folder / 'report')}")


def _decide(
    config: CompareConfig, job: Job, procedure: Procedure, tuning: Tuning
) -> tuple[Tuning, Comparison]:
    """Look at the results as often as planned, and stop at the first look after which seeds cannot help."""
    looks = (
        [config.seeds] if config.seeds else [each for each in tuning.design.looks if each >= tuning.looked]
    )
    for seeds in looks:
        tuning = replace(tuning, runs={})
        job.describe(comparison=asdict(tuning))
        for search in procedure.tune(seeds, tuning.searches):
            tuning = replace(tuning, searches=[*tuning.searches, search])
            job.describe(comparison=asdict(tuning))
        if not tuning.looked:
            tuning = tuning.with_best_of_sides()
        tuning = replace(
            tuning, runs=procedure.test(seeds, tuning.searches), looked=max(seeds, tuning.looked)
        )
        job.describe(comparison=asdict(tuning))
        comparison = _analyse(job.folder).sections[0].comparison
        primary = comparison.primary
        require(
            primary is not None or tuning.primary is None,
            f"The runs have no result {config.primary}, so it cannot be the primary one. Start a new "
            f"comparison with primary= one of: {', '.join(comparison.metrics or [ACCURACY])}",
        )
        if seeds == looks[-1] or primary is None or primary.verdict != "undecided" or primary.withheld:
            break
        log(
            f"The primary question is undecided so far, so the models get {looks[-1]} seeds in place of "
            f"{seeds}."
        )
    return tuning, comparison


def _analyse(folder: Path) -> Analysis:
    return analyse(ReportConfig(runs=[str(folder)]))
