"""`hypexp report`: analyses run folders, and presents what it finds."""

from hypexp.analysis.analyse import analyse
from hypexp.config.report import ReportConfig
from hypexp.console import log
from hypexp.data.cache import read_once
from hypexp.report.build import print_report, with_geodesics, write_report
from hypexp.report.contents import Report, compose
from hypexp.runs.job import Job


@read_once
def _compose(config: ReportConfig) -> Report:
    return compose(analyse(config))


def prepare(config: ReportConfig) -> None:
    """Refuse a mistake before a folder is made for the report."""
    _compose(config)


def run(config: ReportConfig, job: Job) -> None:
    report = with_geodesics(_compose(config))
    print_report(report)
    log(f"\nReport: {write_report(report, job.folder)}")
