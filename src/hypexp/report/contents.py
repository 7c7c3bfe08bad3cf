"""What a report says, before it is given a form."""

import os
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from functools import partial
from pathlib import Path

from hypexp.analysis.comparison import Comparison, by_model, compare_models, difference_table, interval_note
from hypexp.analysis.criteria import compared_metrics
from hypexp.analysis.metrics import CURVE_POINT, headline_metrics, present
from hypexp.analysis.records import LeftOut, Run, group_by, read_runs
from hypexp.analysis.search import Tuning, find_tunings
from hypexp.analysis.sections import Section, make_sections
from hypexp.analysis.selection import OBJECTIVE_NAMES, SEARCHES, objective_of, select
from hypexp.config.compare import MARGIN
from hypexp.config.identity import changed_inputs
from hypexp.config.report import ReportConfig
from hypexp.errors import UserError
from hypexp.report import gallery, sentences, summaries
from hypexp.report.figures.forest import MAX_ROWS, draw_forest
from hypexp.report.figures.search import draw_search
from hypexp.report.figures.series import model_colours
from hypexp.report.figures.sweep import swept_numbers
from hypexp.report.gallery import Picture
from hypexp.report.published import context
from hypexp.report.tables import Cell, Column, Table
from hypexp.runs.folder import RunFolder
from hypexp.text import counted, describe, is_number, listed, printable, setting_name, setting_value, slug

ACTIVITIES = {
    "train": "Training on",
    "eval": "Evaluation on",
    "attack": "Attacks on",
    "ood": "OOD detection on",
    "embed": "Embedding of",
    "compare": "Comparison on",
}


@dataclass
class Chapter:
    """A section's share of the report."""

    name: str  # begins its files' names
    title: str
    notes: list[str] = field(default_factory=list)
    tables: list[Table] = field(default_factory=list)
    pictures: list[Picture] = field(default_factory=list)
    caption: str = ""  # the title as a paper can print it
    # What the report opens with: the finding, its picture, and what may shake it.
    findings: list[str] = field(default_factory=list)
    forest: Picture | None = None
    caveats: list[str] = field(default_factory=list)
    comparison: Comparison | None = None
    methods: str = ""


@dataclass
class Report:
    title: str
    summary: str
    chapters: list[Chapter]
    left_out: Table | None
    runs: Table
    clipped: bool  # whether any model works in a clipped ball


def compose(config: ReportConfig) -> Report:
    given = [Path(folder) for folder in config.runs]
    tunings = find_tunings(given)
    runs, left_out = read_runs(given, outside=tunings)
    tuned: list[tuple[Section, Tuning]] = []
    untuned = make_sections(runs, left_out)
    for folder, tuning in tunings.items():
        winners, lost = read_runs([folder / run for search in tuning.searches for run in search.runs])
        tuned.append((tuning.section(winners, lost), tuning))
        runs, left_out = runs + winners, left_out + lost
    sections = [*(section for section, _ in tuned), *untuned]
    if sections:
        _check_names(config, sections)
    chapters = [_tuned_chapter(*each, config) for each in tuned] + [
        _chapter(each, config) for each in untuned
    ]
    _tell_apart(chapters, sections)
    for chapter, folder in zip(chapters, tunings if len(chapters) > 1 else (), strict=False):
        chapter.title += printable(
            f", in {folder.name}: {' '.join(RunFolder(folder).record['overrides'])}".rstrip(": ")
        )
    paths = [run.path for run in (*runs, *(each.run for each in left_out))]
    where = Path(os.path.commonpath([*paths, *tunings]))
    root = where.parent if where in paths else where
    return Report(
        title=printable(config.title or _title(sections, config)),
        summary=printable(f"{counted(len(runs), 'run')} counted and {len(left_out)} left out, in {where}."),
        chapters=chapters,
        left_out=_left_out_table(left_out, root) if left_out else None,
        runs=_runs_table(sections, root),
        clipped=any(run.settings.get("r") and run.settings.get("c") for run in runs),
    )


def _title(sections: Sequence[Section], config: ReportConfig) -> str:
    experiments = {section.experiment for section in sections}
    if len(experiments) == 1 and (name := experiments.pop()):
        return name
    if len(sections) == 1 and sections[0].selected:
        return f"{listed(group.model for group in sections[0].groups)} on {sections[0].data_name}"
    if len(sections) == 1 and not sections[0].keys:
        return f"{sections[0].groups[0].model} on {sections[0].data_name}"
    return ", ".join(Path(folder).name for folder in config.runs)


def _check_names(config: ReportConfig, sections: Sequence[Section]) -> None:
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
    if value not in choices:
        nearest = get_close_matches(value, set(choices), n=6, cutoff=0)
        remedy = (
            f"The nearest are: {', '.join(nearest)}." if nearest else "No such setting varied: leave it out."
        )
        raise UserError(printable(f"{key}={value} is not among what these runs offer. {remedy}"))


def _new_chapter(section: Section, command: str) -> Chapter:
    activity = ACTIVITIES[command]
    return Chapter(
        f"{slug(section.data_name)}_{command}",
        f"{activity} {section.source}",
        [_what_varied(section), *_missing_rows(section), *_caveats(section), *context(section)],
        caption=f"{activity} {section.short_source}",
    )


def _tuned_chapter(section: Section, tuning: Tuning, config: ReportConfig) -> Chapter:
    chapter = _new_chapter(section, "compare")
    chapter.notes += map(printable, tuning.notes)
    baseline = config.baseline if config.baseline in by_model(section) else printable(tuning.baseline)
    _fill(chapter, section, config.metrics or tuning.metrics, baseline, config.margin or tuning.margin, None)
    chapter.caveats += [printable(each) for search in tuning.searches for each in search.warnings()]
    chapter.tables.append(tuning.table())
    if any(search.ranges for search in tuning.searches):
        caption = "Every trial on the validation images. Filled marks were chosen, and crosses failed."
        draw = partial(draw_search, tuning.searches, model_colours(section.groups), tuning.objective)
        chapter.pictures.insert(1, Picture("search", caption, draw))
    if chapter.comparison:
        chapter.methods = tuning.methods(chapter.comparison, config.margin or tuning.margin)
    return chapter


def _chapter(section: Section, config: ReportConfig) -> Chapter:
    command = section.first.command
    chapter = _new_chapter(section, command)
    searched = SEARCHES.get(section.experiment or "", []) if config.select is None else config.select
    keys = [key for key in section.keys if setting_name(key) in searched]
    if keys and (command == "train" or config.select):
        objective = config.objective or objective_of(section)
        whole, (section, warnings) = section, select(section, keys, objective)
        chosen = ", ".join(map(setting_name, keys))
        chapter.notes.append(f"Each row's {chosen} was chosen by mean {OBJECTIVE_NAMES[objective]}.")
        chapter.caveats += warnings
        chapter.tables.append(summaries.search_table(whole, section, objective))
        chapter.pictures += gallery.final_results(whole, [objective], keys[0])
    _fill(chapter, section, config.metrics, config.baseline, config.margin or MARGIN, config.x)
    return chapter


def _fill(
    chapter: Chapter,
    section: Section,
    metrics: Sequence[str],
    baseline: str | None,
    margin: float,
    x: str | None,
) -> None:
    if metrics:
        compared = drawn = present(section, metrics)
        chapter.tables += [summaries.metric_table(section, "Results", compared)] if compared else []
        # Severity never stands without top-1.
        detail = "test/top1" in compared
        chapter.tables += [replace(table, detail=detail) for table in summaries.taxonomy_tables(section)]
    else:
        compared = compared_metrics(section)
        drawn = [metric for metric in headline_metrics(section) if not CURVE_POINT.fullmatch(metric)]
        chapter.tables += summaries.usual_tables(section)
    comparison = compare_models(section, compared, baseline, margin)
    if comparison.findings:
        chapter.comparison, chapter.findings = comparison, sentences.verdicts(comparison)
        chapter.caveats += sentences.caveats(comparison)
        chapter.tables.append(difference_table(comparison))
        if len(comparison.findings) <= MAX_ROWS and any(
            each.difference.interval for each in comparison.findings
        ):
            caption = f"{interval_note(comparison)} A difference within the grey band counts as equivalence."
            caption += " A hollow mark is curvature's step." * any(
                map(comparison.is_step, comparison.findings)
            )
            chapter.forest = Picture("forest", caption, partial(draw_forest, comparison))
    else:
        chapter.findings = sentences.overview(section, compared)
    chapter.tables += summaries.settings_tables(section)
    chapter.pictures += gallery.pictures(section, drawn, x)


def _what_varied(section: Section) -> str:
    seeds = sorted({run.seed for run in section.runs})
    varied = [*map(setting_name, section.keys), *["seed"] * (len(seeds) > 1)]
    if not varied:
        return f"One run, with seed {seeds[0]}."
    note = f"{counted(len(section.runs), 'run')}. Varied: {', '.join(varied)}."
    if covarying := section.covarying():
        note += f" Changed along with them: {', '.join(map(setting_name, covarying))}."
    return note


def _missing_rows(section: Section) -> list[str]:
    shown = {group.at(section.keys) for group in section.groups}
    lost = [run for run in section.failures if tuple(map(run.settings.get, section.keys)) not in shown]
    names = dict.fromkeys(name for run in lost if (name := describe(run.settings, section.keys)))
    return [f"No seed finished, and so there is no row, for: {'; '.join(names)}."] if names else []


def _caveats(section: Section) -> Iterator[str]:
    """What differs within a row without separating its runs."""
    for key in ("hardware", "kernels"):
        if any(len({run.record.get(key) for run in group.runs} - {None}) > 1 for group in section.groups):
            yield f"Some rows pool runs on different {key}, so their seconds say little about speed."
    if any("changed_code" in run.record for run in section.runs):
        yield "Some runs went on after their code had changed, with allow_changed_code=true."


def _tell_apart(chapters: Sequence[Chapter], sections: Sequence[Section]) -> None:
    """Two experiments on a data set, or two versions of it, must not share a title or files."""
    for namesakes in group_by(zip(chapters, sections, strict=True), lambda pair: pair[0].name).values():
        for number, (chapter, section) in enumerate(namesakes if len(namesakes) > 1 else [], 1):
            chapter.name += f"_{number}"
            if section.experiment:
                chapter.title += f": {printable(section.experiment)}"
            own = section.first.data
            if changed := {each for _, other in namesakes for each in changed_inputs(own, other.first.data)}:
                chapter.title += f" (data {printable('-'.join(filter(None, own.values())))})"
                what = " or ".join(sorted(changed))
                chapter.notes.append(f"Other runs here used different {what} of this name, and stand apart.")


def _left_out_table(left_out: Sequence[LeftOut], root: Path) -> Table:
    rows: list[list[Cell]] = [
        [_name(each.run, root), " ".join(each.run.overrides), each.reason, each.detail.partition("\n")[0]]
        for each in sorted(left_out, key=lambda each: each.run.path)
    ]
    columns = [Column(name, name) for name in ("run", "overrides", "status", "cause")]
    return Table("left_out", "Runs left out of every mean", columns, rows)


def _runs_table(sections: Sequence[Section], root: Path) -> Table:
    """Each counted run with all its settings and results, for analysis elsewhere."""
    runs = [run for section in sections for run in section.runs]
    settings = list(dict.fromkeys(key for run in runs for key in run.settings))
    results = list(dict.fromkeys(key for run in runs for key in run.results))
    rows: list[list[Cell]] = [
        [
            *(_name(run, root), run.command, run.seed),
            *(_cell(key, run.settings.get(key)) for key in settings),
            *(_cell(key, run.results.get(key)) for key in results),
        ]
        for run in runs
    ]
    return Table(
        "runs", "Runs", [Column(key, key) for key in ("run", "command", "seed", *settings, *results)], rows
    )


def _cell(key: str, value: object) -> Cell:
    return value if value is None or is_number(value) else setting_value(key, value)


def _name(run: Run, root: Path) -> str:
    return str(run.path.relative_to(root))
