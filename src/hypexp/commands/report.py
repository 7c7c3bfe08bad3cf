"""`hypexp report`: analyses run folders, and presents what it finds."""

from hypexp.analysis.analyse import analyse
from hypexp.config.report import ReportConfig
from hypexp.console import log
from hypexp.report.build import print_report, with_geodesics, write_report
from hypexp.report.contents import compose
from hypexp.runs.job import Job


def prepare(config: ReportConfig) -> None:
    """Refuse a mistake before a folder is made for the report."""
    compose(analyse(config))


def run(config: ReportConfig, job: Job) -> None:
    report = with_geodesics(compose(analyse(config)))
    print_report(report)
    log(f"\nReport: {write_report(report, job.folder)}")
