"""Gives the verdicts of a job that holds a comparison: in its results, the terminal, a page and W&B."""

from hypexp.analysis.analyse import analyse
from hypexp.analysis.results import comparison_results
from hypexp.config.report import ReportConfig
from hypexp.console import log
from hypexp.report.build import print_findings, print_report, write_report
from hypexp.report.contents import compose
from hypexp.report.summaries import difference_table
from hypexp.runs.job import Job


def conclude(job: Job, with_page: bool) -> None:
    """Give the verdicts. Without a page, the terminal also gets the tables and the methods."""
    analysis = analyse(ReportConfig(runs=[str(job.folder)]))
    comparison, report = analysis.sections[0].comparison, compose(analysis)
    job.add_results(comparison_results(comparison))
    table = difference_table(comparison)
    job.log_table(
        "compare/table", [column.heading or column.key for column in table.columns], table.text_rows
    )
    log("")
    if not with_page:
        print_report(report)
        return
    print_findings(report)
    log(f"Report: {write_report(report, job.folder / 'report')}")
    for forest in (job.folder / "report" / "figures").glob("*_forest.png"):
        job.log_image("compare/forest", forest)
