"""`hypexp report`."""

from hypexp.config.report import ReportConfig
from hypexp.console import log
from hypexp.report.build import print_report, with_geodesics, write_report
from hypexp.report.contents import compose
from hypexp.runs.job import Job


def prepare(config: ReportConfig) -> None:
    compose(config)


def run(config: ReportConfig, job: Job) -> None:
    report = with_geodesics(compose(config))
    print_report(report)
    log(f"\nReport: {write_report(report, job.folder)}")
