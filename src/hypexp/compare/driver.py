"""`hypexp compare`."""

from dataclasses import asdict
from typing import Any

from hypexp.analysis.comparison import Comparison, Finding, difference_table
from hypexp.analysis.criteria import criterion
from hypexp.analysis.search import Tuning
from hypexp.checks import require
from hypexp.commands import train
from hypexp.commands.rehearsal import Rehearsal, in_words
from hypexp.compare.candidates import choose_candidates
from hypexp.compare.earlier import as_they_began
from hypexp.compare.procedure import Procedure
from hypexp.compare.progress import counting_jobs
from hypexp.compare.sampling import sample_trials
from hypexp.config.compare import CompareConfig
from hypexp.config.overrides import Jobs
from hypexp.config.report import ReportConfig
from hypexp.console import log
from hypexp.models.trained import open_trained_run
from hypexp.report.build import print_report, write_report
from hypexp.report.contents import compose
from hypexp.runs.job import Job
from hypexp.text import counted
from hypexp.training.fine_tuning import leak_warning


def prepare(config: CompareConfig) -> None:
    train.prepare(config)
    for metric in config.metrics:
        require(
            criterion(metric) is not None,
            f"metrics={metric} is not a result that gets a verdict. Try test/top1 or test/calibrated/ece.",
        )
        section = metric.partition("/")[0]
        require(
            section not in ("attack", "ood") or getattr(config, section).name != "none",
            f"metrics={metric} is not measured while {section}=none. Add {section}=, or leave it out.",
        )


def run(config: CompareConfig, job: Job, jobs: Jobs) -> None:
    job.describe(comparison=None, wandb_group=job.record["wandb_group"] or job.record["launch"])
    candidates, notes = choose_candidates(config, jobs, bool(job.record["inputs"]["validation"]))
    candidates = as_they_began(candidates, config, job, jobs)
    if changes := job.record.get("changed_code"):
        notes.append(
            f"The code changed, and allow_changed_code=true pools the jobs all the same: {changes[0]}."
        )
    trials, seconds = {}, 0.0
    for candidate in candidates:
        rehearsal = Rehearsal(candidate.config, overview=candidate is candidates[0])
        if init := candidate.config.init:
            leak = leak_warning(open_trained_run(init), candidate.config, rehearsal.info)
            notes += [leak] if leak and leak not in notes else []
        seconds += rehearsal.final_seconds * config.seeds
        if candidate.entry not in trials:
            trials[candidate.entry] = sample_trials(candidate, rehearsal.head, config.trials)
            seconds += rehearsal.trial_seconds * len(trials[candidate.entry])
    seconds += rehearsal.feature_seconds
    del rehearsal
    procedure = Procedure(
        config, candidates, trials, job.folder, config.wandb.group or job.record["wandb_group"]
    )

    log(f"Comparing {', '.join(each.name for each in candidates)}, in {job.folder}")
    for note in notes:
        log(note)
    extras = " and ".join(name for name in ("attack", "ood") if getattr(config, name).name != "none")
    log(
        f"{procedure.job_count} jobs: {counted(procedure.trial_count, 'trial')}, then "
        f"{counted(config.seeds, 'seed')} of each winner. One after another on this machine, they take "
        f"about {in_words(seconds)}{f', not counting {extras}' * bool(extras)}."
    )
    with counting_jobs(procedure.job_count) as count:
        searches = procedure.run(jobs, count)
    assert config.baseline
    tuning = Tuning(searches, config.baseline, config.margin, config.metrics, notes, config.objective)
    job.describe(comparison=asdict(tuning))
    _conclude(config, job, jobs)


def _conclude(config: CompareConfig, job: Job, jobs: Jobs) -> None:
    report = compose(ReportConfig(runs=[str(job.folder)]))
    chapter = report.chapters[0]
    assert chapter.comparison
    job.add_results(_results(chapter.comparison))
    log("")
    print_report(report)
    # Only now, so that the jobs' W&B runs do not start inside this one.
    names = {"id": job.record["wandb_id"], "name": job.folder.name, "job_type": "compare"}
    group = config.wandb.group or job.record["wandb_group"]
    job.wandb.start(config.wandb, job.folder, group=group, config=asdict(config), **names)
    table = difference_table(chapter.comparison)
    job.log_table("compare/table", table.headings, table.text_rows)
    log(f"\nRun: {job.folder}")
    if config.report:
        log(f"Report: {write_report(report, job.folder / 'report')}")
        for forest in (job.folder / "report" / "figures").glob("*_forest.png"):
            job.log_image("compare/forest", forest)
    if more := [each.more_seeds for each in chapter.comparison.findings if each.more_seeds]:
        log(f"To add seeds: {jobs.resume_command(job.folder)} seeds={config.seeds + more[0]}")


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
