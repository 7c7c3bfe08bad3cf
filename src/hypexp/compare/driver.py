"""`hypexp compare`: starts the trials and then the winners' seeds, and gives the verdicts."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import torch

from hypexp.analysis.analyse import analyse
from hypexp.analysis.comparison import Comparison, Finding
from hypexp.analysis.metrics import get_metric
from hypexp.analysis.search import Search, Tuning
from hypexp.checks import require
from hypexp.commands import train
from hypexp.commands.inputs import describe_training_data
from hypexp.compare.candidates import Candidate, choose_candidates
from hypexp.compare.earlier import as_they_began
from hypexp.compare.launcher import JobLauncher
from hypexp.compare.procedure import Procedure, Values
from hypexp.compare.progress import counting_jobs
from hypexp.compare.sampling import sample_trials
from hypexp.config.compare import CompareConfig
from hypexp.config.report import ReportConfig
from hypexp.config.unused import plugin_components
from hypexp.console import log
from hypexp.data.interface import DataInfo
from hypexp.data.splits import load_splits
from hypexp.jobs.folders import own_folder
from hypexp.jobs.launch import Launch, resume_command
from hypexp.jobs.recording import record_inputs, recording, start_wandb
from hypexp.jobs.request import Request
from hypexp.models.build import build_model
from hypexp.report.build import print_report, write_report
from hypexp.report.contents import compose
from hypexp.report.summaries import difference_table
from hypexp.runs.job import Job
from hypexp.text import counted
from hypexp.training.ancestry import barred_images
from hypexp.trees.loading import with_taxonomy


def prepare(config: CompareConfig) -> None:
    train.prepare(config)
    for metric in config.metrics:
        require(
            get_metric(metric, plugin_components(asdict(config))).direction != 0,
            f"metrics={metric} is not a result that gets a verdict. Try test/top1 or test/calibrated/ece.",
        )
        section = metric.partition("/")[0]
        require(
            section not in ("attack", "ood") or getattr(config, section).name != "none",
            f"metrics={metric} is not measured while {section}=none. Add {section}=, or leave it out.",
        )


def run_comparison(request: Request) -> None:
    """Run the jobs that the comparison lacks, and conclude. A finished one can thus take more seeds."""
    with own_folder(request) as (folder, earlier), recording(request, folder, earlier) as job:
        config = request.config
        assert isinstance(config, CompareConfig) and config.baseline
        record_inputs(request, job)
        job.describe(comparison=None, wandb_group=job.record["wandb_group"] or job.record["launch"])
        launch = replace(request.launch, outage=job.wandb.outage)
        searches, notes = _train(config, job, JobLauncher(launch, job.record["overrides"]))
        tuning = Tuning(searches, config.baseline, config.margin, config.metrics, notes, config.objective)
        job.describe(comparison=asdict(tuning))
        start_wandb(request, job)  # Only now, so that the jobs' W&B runs do not start inside this one.
        _conclude(config, job, launch)
        job.finish()


def _train(config: CompareConfig, job: Job, jobs: JobLauncher) -> tuple[list[Search], list[str]]:
    """Return each model's search, and sentences on what was decided on the user's behalf."""
    candidates, notes = choose_candidates(config, jobs, bool(job.record["inputs"]["validation"]))
    candidates = as_they_began(candidates, config, job, jobs)
    if changes := job.record.get("changed_code"):
        notes.append(f"The code changed, and allow_changed_code=true pools the jobs anyway: {changes[0]}.")
    _require_same_splits(candidates)
    trials: dict[str, Sequence[Values]] = {}
    for candidate in candidates:
        if candidate.entry in trials:
            continue
        info = _describe_data(candidate, overview=not trials)
        torch.manual_seed(candidate.config.seed)
        head = build_model(candidate.config, info, fetch_weights=False).head
        trials[candidate.entry] = sample_trials(candidate, head, config.trials)
    procedure = Procedure(
        config, candidates, trials, job.folder, config.wandb.group or job.record["wandb_group"]
    )

    log(f"Comparing {', '.join(each.name for each in candidates)}, in {job.folder}")
    for note in notes:
        log(note)
    log(
        f"{procedure.job_count} jobs: {counted(procedure.trial_count, 'trial')}, then "
        f"{counted(config.seeds, 'seed')} of each winner."
    )
    with counting_jobs(procedure.job_count) as count:
        return procedure.run(jobs, count), notes


def _require_same_splits(candidates: Sequence[Candidate]) -> None:
    """Refuse models whose starting weights bar different images from testing, and any without a test set."""
    require(
        bool(candidates[0].config.dataset.test_fraction or candidates[0].config.dataset.folds)
        or bool(describe_training_data(candidates[0].config)[1]["test"]),
        "A comparison needs test images. Leave dataset.test_fraction=0 out.",
    )
    by_start = {candidate.config.init: candidate for candidate in candidates}
    if len(by_start) > 1:
        digests = [describe_training_data(each.config)[1] for each in by_start.values()]
        require(
            all(each == digests[0] for each in digests),
            "The models' starting weights were trained on different ones of these images, so the models "
            "would be tested on different ones.\nName images that none has seen with dataset.val_path and "
            "dataset.test_path, or accept results that are too good with dataset.allow_leaks=true",
        )


def _describe_data(candidate: Candidate, overview: bool) -> DataInfo:
    config = candidate.config
    settings, data_dir = replace(config.dataset, workers=0), Path(config.data_dir)
    splits = load_splits(
        settings, data_dir, "cpu", with_test=False, lazily=True, overview=overview, seen=barred_images(config)
    )
    return with_taxonomy(splits.info, config.taxonomy, data_dir)


def _conclude(config: CompareConfig, job: Job, launch: Launch) -> None:
    analysis = analyse(ReportConfig(runs=[str(job.folder)]))
    comparison = analysis.sections[0].comparison
    job.add_results(_results(comparison))
    report = compose(analysis)
    log("")
    print_report(report)
    table = difference_table(comparison)
    job.log_table("compare/table", table.headings, table.text_rows)
    log(f"\nRun: {job.folder}")
    if config.report:
        log(f"Report: {write_report(report, job.folder / 'report')}")
        for forest in (job.folder / "report" / "figures").glob("*_forest.png"):
            job.log_image("compare/forest", forest)
    if more := [each.more_seeds for each in comparison.findings if each.more_seeds]:
        log(f"To add seeds: {resume_command(launch, job.folder)} seeds={config.seeds + more[0]}")


def _results(comparison: Comparison) -> dict[str, Any]:
    results: dict[str, Any] = {"compare/baseline": comparison.baseline}
    results["compare/confidence"] = 100 * comparison.confidence
    for finding in (each for each in comparison.findings if not comparison.is_step(each)):
        stem = f"compare/{finding.model.model}/{finding.metric}"
        results |= _keys(stem, finding) | {f"{stem}/margin": finding.margin}
        results[f"{stem}/more_seeds"] = finding.more_seeds
        for name, step in zip(("clipping", "curvature"), comparison.steps(finding) or (), strict=False):
            results |= _keys(f"{stem}/{name}", step)
    return results


def _keys(stem: str, finding: Finding) -> dict[str, Any]:
    low, high = finding.difference.interval or (None, None)
    values = {"difference": finding.difference.value, "low": low, "high": high, "verdict": finding.verdict}
    return {f"{stem}/{key}": value for key, value in values.items()}
