"""The whole analysis of some run folders: read them, group them, choose the winners and compare those."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from difflib import get_close_matches
from pathlib import Path

from hypexp.analysis.comparison import Comparison, by_model, compare_models
from hypexp.analysis.experiments import get_experiment
from hypexp.analysis.records import LeftOut, Run, read_runs
from hypexp.analysis.search import Tuning, find_tunings
from hypexp.analysis.sections import Section, make_sections, swept_numbers
from hypexp.analysis.selection import SettingSelection, select
from hypexp.analysis.usual import compared_metrics
from hypexp.checks import require
from hypexp.config.compare import MARGIN
from hypexp.config.report import ReportConfig
from hypexp.errors import UserError
from hypexp.text import printable, setting_name


@dataclass(frozen=True)
class SectionAnalysis:
    comparison: Comparison
    asked: Sequence[str]  # the metrics that the user named, if any
    selection: SettingSelection | None = None  # if settings were chosen here
    tuning: Tuning | None = None  # if `hypexp compare` chose them, with the folder of that comparison
    folder: Path | None = None

    @property
    def section(self) -> Section:
        return self.comparison.section

    @property
    def whole(self) -> Section:
        """The section with the groups that `select=` passed over still in it."""
        return self.selection.whole if self.selection else self.section


@dataclass(frozen=True)
class Analysis:
    config: ReportConfig
    sections: list[SectionAnalysis]  # those of `hypexp compare` come first
    runs: list[Run]  # all that count, whether or not they were chosen
    left_out: list[LeftOut]


def analyse(config: ReportConfig) -> Analysis:
    paths = [Path(folder) for folder in config.runs]
    tunings = _with_labels(find_tunings(paths), config.labels)
    runs, left_out = read_runs(paths, outside=tunings)
    untuned = make_sections(runs, left_out)
    tuned = {}
    for folder, tuning in tunings.items():
        winners, lost = read_runs([folder / run for own in tuning.runs.values() for run in own])
        tuned[folder] = tuning.section(winners, lost)
        runs += winners
        left_out += lost
    if tuned or untuned:
        _check_names(config, [*tuned.values(), *untuned])

    sections = [
        _analyse_tuned(tuned[folder], tuning, folder, config, runs) for folder, tuning in tunings.items()
    ]
    sections += [_analyse_untuned(section, config, runs) for section in untuned]
    return Analysis(config, sections, runs, left_out)


def _with_labels(tunings: dict[Path, Tuning], labels: Sequence[str]) -> dict[Path, Tuning]:
    """Give the compared models the report's own labels, if it has any."""
    if not labels:
        return tunings
    models = list(dict.fromkeys(model for tuning in tunings.values() for model in tuning.runs))
    require(
        len(labels) == len(models),
        printable(
            f"labels needs one name for each model of a comparison: {', '.join(models) or 'there is none'}."
        ),
    )
    named = dict(zip(models, labels, strict=True))
    return {folder: replace(tuning, labels=named) for folder, tuning in tunings.items()}


def _analyse_tuned(
    section: Section, tuning: Tuning, folder: Path, config: ReportConfig, runs: Sequence[Run]
) -> SectionAnalysis:
    asked = config.metrics or tuning.metrics
    baseline = config.baseline if config.baseline in by_model(section) else printable(tuning.baseline)
    comparison = _compare(section, asked, baseline, config.margin or tuning.margin, runs, tuning)
    return SectionAnalysis(comparison, asked, tuning=tuning, folder=folder)


def _analyse_untuned(section: Section, config: ReportConfig, runs: Sequence[Run]) -> SectionAnalysis:
    wanted = config.select
    if wanted is None:
        # Only training runs have validation results to choose by.
        wanted = get_experiment(section.experiment).select if section.first.command == "train" else []
    selection = None
    if keys := [key for key in section.keys if setting_name(key) in wanted]:
        selection = select(section, keys, config.objective)
        section = selection.section
    comparison = _compare(section, config.metrics, config.baseline, config.margin or MARGIN, runs)
    return SectionAnalysis(comparison, config.metrics, selection)


def _compare(
    section: Section,
    asked: Sequence[str],
    baseline: str | None,
    margin: float,
    runs: Sequence[Run],
    tuning: Tuning | None = None,
) -> Comparison:
    metrics = section.present(asked) if asked else compared_metrics(section)
    if tuning and tuning.design.on_classes and not asked:  # No search was for the ordinary head.
        metrics = [metric for metric in metrics if not metric.startswith("test/")]
    return compare_models(section, metrics, baseline, margin, runs, tuning)


def _check_names(config: ReportConfig, sections: Sequence[Section]) -> None:
    """Refuse a metric, a setting or a model that the config names and none of the runs has."""
    for metric in config.metrics:
        _require_among("metrics", metric, [key for section in sections for key in section.metrics()])
    for key in config.select or []:
        _require_among("select", key, [setting_name(key) for section in sections for key in section.keys])
    if config.x is not None:
        _require_among("x", config.x, [key for section in sections for key in swept_numbers(section)])
    if config.baseline is not None:
        models = [name for section in sections for name in by_model(section)]
        _require_among("baseline", config.baseline, models)


def _require_among(key: str, value: str, choices: Collection[str]) -> None:
    if value in choices:
        return
    if nearest := get_close_matches(value, set(choices), n=6, cutoff=0):
        remedy = f"The nearest are: {', '.join(nearest)}."
    else:
        remedy = f"No such setting was varied, so leave {key} out."
    raise UserError(printable(f"{key}={value} does not match anything in these runs. {remedy}"))
