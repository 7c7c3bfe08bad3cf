"""Puts a report together from an analysis: its sentences, tables and pictures, chapter by chapter."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from hypexp.analysis.analyse import Analysis, SectionAnalysis
from hypexp.analysis.comparison import Comparison
from hypexp.analysis.metrics import CURVE_POINT, get_metric
from hypexp.analysis.records import LeftOut, Run, group_by
from hypexp.analysis.search import Tuning
from hypexp.analysis.sections import SHOTS, Section, varying
from hypexp.analysis.selection import SettingSelection
from hypexp.analysis.usual import headline_metrics
from hypexp.config.identity import changed_inputs
from hypexp.config.report import ReportConfig
from hypexp.report import answer, gallery, sentences, summaries, tuning
from hypexp.report.curvature import curvature_sentences
from hypexp.report.figures.forest import MAX_ROWS, draw_forest
from hypexp.report.figures.mistakes import MISTAKES
from hypexp.report.figures.search import draw_search
from hypexp.report.figures.series import model_colours
from hypexp.report.gallery import Picture
from hypexp.report.methods import methods
from hypexp.report.overview import learning_curves, overview_table
from hypexp.report.published import context
from hypexp.report.tables import Cell, Column, Table
from hypexp.runs.folder import MODEL, RunFolder, is_run
from hypexp.text import counted, describe, is_number, listed, printable, setting_name, setting_value, slug

MOST_MODELS_IN_TITLE = 4
ACTIVITIES = {
    "train": "Training on",
    "eval": "Evaluation on",
    "attack": "Attacks on",
    "ood": "OOD detection on",
    "embed": "Embedding of",
    "compare": "Comparison on",
}
OVERVIEW = "overview"
# The settings that choose among a data set's images.
DRAWS = [f"dataset.{name}" for name in ("classes", "limit", "folds", "fold", "test_fraction", "split_seed")]


@dataclass
class Chapter:
    """What a report says about one section."""

    name: str  # begins its files' names
    title: str
    notes: list[str] = field(default_factory=list)
    tables: list[Table] = field(default_factory=list)
    pictures: list[Picture] = field(default_factory=list)
    caption: str = ""  # the title as a paper can print it
    # What the report opens with: the findings, their picture, and reasons to doubt them.
    findings: list[str] = field(default_factory=list)
    command: str = ""  # that exports the recommended model
    opening: Table | None = None
    forest: Picture | None = None
    curvature: list[str] = field(default_factory=list)  # on whether it is in use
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


def compose(analysis: Analysis) -> Report:
    runs, left_out = analysis.runs, analysis.left_out
    sections = [each.whole for each in analysis.sections]
    chapters = [_chapter(each, analysis.config, alone=len(sections) == 1) for each in analysis.sections]
    _tell_apart(chapters, analysis.sections)
    if len(tuned := [each for each in analysis.sections if each.tuning]) > 1:
        chapters.insert(0, _overview(tuned))

    paths = [run.path for run in runs] + [each.run.path for each in left_out]
    comparisons = [each.folder for each in analysis.sections if each.folder]
    where = Path(os.path.commonpath([*paths, *comparisons]))
    root = where.parent if where in paths else where
    return Report(
        title=printable(analysis.config.title or _title(sections, analysis.config.runs)),
        summary=printable(f"{counted(len(runs), 'run')} counted and {len(left_out)} left out, in {where}."),
        chapters=chapters,
        left_out=_left_out_table(left_out, root) if left_out else None,
        runs=_runs_table(sections, root),
        clipped=any(run.settings.get("r") and run.settings.get("c") for run in runs),
    )


def _title(sections: Sequence[Section], folders: Sequence[str]) -> str:
    experiments = {section.experiment for section in sections}
    if len(experiments) == 1 and (name := experiments.pop()):
        return name
    if len(sections) == 1 and (sections[0].selected or not sections[0].keys):
        names = [group.name for group in sections[0].groups]
        models = listed(names) if len(names) <= MOST_MODELS_IN_TITLE else counted(len(names), "model")
        return f"{models} on {sections[0].short_source}"
    return ", ".join(Path(folder).name for folder in folders)


def _chapter(analysis: SectionAnalysis, config: ReportConfig, alone: bool) -> Chapter:
    section, whole, comparison = analysis.section, analysis.whole, analysis.comparison
    command = "compare" if analysis.tuning else section.first.command
    chapter = Chapter(
        f"{slug(section.data_name)}_{command}",
        f"{ACTIVITIES[command]} {section.short_source if analysis.tuning else section.source}",
        [
            _what_varied(whole, alone),
            *sentences.data_notes(whole),
            *_missing_rows(whole),
            *_pooling_notes(whole),
            *context(whole),
        ],
        caption=f"{ACTIVITIES[command]} {section.short_source}",
        curvature=curvature_sentences(section),
    )
    if analysis.selection:
        _add_selection(chapter, analysis.selection)

    if analysis.asked:
        drawn = comparison.compared
        if drawn:
            chapter.tables.append(summaries.metric_table(section, "Results", drawn))
        if missing := [printable(metric) for metric in analysis.asked if metric not in drawn]:
            chapter.notes.append(
                f"{listed(missing)} cannot be shown, since some or all of the seeds lack it."
            )
        # Severity must not stand without top-1, so the taxonomy's table is folded only if top-1 is shown.
        folded = "test/top1" in drawn
        chapter.tables += [replace(table, detail=folded) for table in summaries.taxonomy_tables(section)]
    else:
        drawn = [metric for metric in headline_metrics(section) if not CURVE_POINT.fullmatch(metric)]
        chapter.tables += summaries.usual_tables(section)
    if comparison.findings:
        _add_verdicts(chapter, comparison)
        if any(finding.withheld == "unknown groups" for finding in comparison.findings):
            chapter.caveats.append(sentences.how_to_find_groups(section, config.runs))
    else:
        chapter.findings = sentences.overview(comparison)
    chapter.tables += summaries.settings_tables(section)
    chapter.pictures += gallery.pictures(section, drawn, config.x)

    if analysis.tuning:
        _add_tuning(chapter, analysis.tuning, comparison)
        _add_answer(chapter, analysis)
    return chapter


def _overview(analyses: Sequence[SectionAnalysis]) -> Chapter:
    title = "The comparisons side by side"
    return Chapter(
        OVERVIEW,
        title,
        pictures=learning_curves(analyses),
        caption=title,
        opening=overview_table(analyses),
    )


def _add_selection(chapter: Chapter, selection: SettingSelection) -> None:
    chosen, objective = listed(map(setting_name, selection.keys)), get_metric(selection.objective).name
    chapter.notes.append(f"For each row, the report chose the {chosen} with the best mean {objective}.")
    chapter.caveats += tuning.selection_warnings(selection)
    chapter.tables.append(tuning.selection_table(selection))
    chapter.pictures += gallery.final_results(selection.whole, [selection.objective], selection.keys[0])


def _add_verdicts(chapter: Chapter, comparison: Comparison) -> None:
    findings = comparison.findings
    chapter.comparison = comparison
    chapter.findings = sentences.verdicts(comparison)
    chapter.caveats += sentences.caveats(comparison)
    chapter.tables.append(summaries.difference_table(comparison))
    if len(findings) <= MAX_ROWS and any(finding.difference.interval for finding in findings):
        caption = f"The differences between the models. {sentences.interval_note(comparison)}"
        if any(finding.verdict and finding.margin for finding in findings):
            caption += " The grey band is the margin within which two models count as equivalent."
        if any(map(comparison.is_step, findings)):
            caption += " Hollow marks show the effect of curvature alone."
        caption = " ".join([caption, *sentences.footnotes(comparison)])
        chapter.forest = Picture("forest", caption, partial(draw_forest, comparison))


def _add_tuning(chapter: Chapter, tuned: Tuning, comparison: Comparison) -> None:
    chapter.notes += map(printable, tuned.notes)
    for model in tuned.runs:
        chapter.caveats += map(printable, tuning.search_warnings(tuned, model))
    chapter.caveats += [
        sentences.misled(group) for group in comparison.section.groups if tuned.was_misled(group)
    ]
    if tuned.searches:
        chapter.tables.append(tuning.trials_table(tuned))
    if tuned.ranges:
        firsts = {tuned.name_of(model): tuned.searches_of(model)[0] for model in tuned.runs}
        caption = "Every trial" if len(firsts) == len(tuned.searches) else "Each model's first search"
        caption += ", on the validation images. Filled marks were chosen, and crosses failed."
        draw = partial(draw_search, firsts, model_colours(comparison.section.groups), tuned.design.criterion)
        chapter.pictures.insert(1, Picture("search", caption, draw))
    if comparison.findings:
        chapter.methods = methods(tuned, comparison)


def _add_answer(chapter: Chapter, analysis: SectionAnalysis) -> None:
    tuned, comparison, folder = analysis.tuning, analysis.comparison, analysis.folder
    assert tuned and folder
    chapter.opening = answer.accuracy_table(comparison)
    if comparison.primary:
        chapter.findings = [answer.answer(comparison.primary, comparison)]
    if tuned.recommended and is_run(folder / MODEL):
        sentence, chapter.command = answer.advice(tuned, comparison, folder)
        chapter.findings.append(sentence)
    if (mistakes := folder / "figures" / f"{MISTAKES}.png").is_file():
        chapter.pictures.insert(0, Picture(MISTAKES, gallery.CAPTIONS[MISTAKES], mistakes))


def _what_varied(section: Section, alone: bool) -> str:
    varied = [setting_name(key) for key in section.keys]
    if len({run.seed for run in section.runs}) > 1:
        varied.append("seed")
    if not varied:
        subject = "This is" if alone else "This section has"
        return f"{subject} one run, with seed {section.first.seed}."
    if len(section.runs) == 1:
        return f"One run finished, of several that differ in {listed(varied)}."
    note = f"The {len(section.runs):,} runs differ in {listed(varied)}."
    if covarying := section.covarying():
        note += f" Other settings change along with those: {', '.join(map(setting_name, covarying))}."
    if SHOTS in section.keys:
        note += f" They form a learning curve on one test set, where {SHOTS}=0 means all the training images."
    return note


def _missing_rows(section: Section) -> list[str]:
    shown = {group.at(section.keys) for group in section.groups}
    lost = [run for run in section.failures if run.at(section.keys) not in shown]
    names = dict.fromkeys(name for run in lost if (name := describe(run.settings, section.keys)))
    return [f"These settings have no row, because no seed finished: {'; '.join(names)}."] if names else []


def _pooling_notes(section: Section) -> Iterator[str]:
    """Point out what differs among the runs that a row averages."""
    for key in ("hardware", "kernels"):
        if any(len({run.record.get(key) for run in group.runs} - {None}) > 1 for group in section.groups):
            yield f"Some rows average runs on different {key}, so their times say little about speed."
    if any("changed_code" in run.record for run in section.runs):
        yield "Some runs were resumed after their code had changed, with allow_changed_code=true."


def _tell_apart(chapters: Sequence[Chapter], analyses: Sequence[SectionAnalysis]) -> None:
    """Give two experiments on one data set, or on two versions of it, different titles and file names."""
    pairs = list(zip(chapters, analyses, strict=True))
    for namesakes in group_by(pairs, lambda pair: pair[0].name).values():
        if len(namesakes) == 1:
            continue
        keys = _data_settings([analysis.whole for _, analysis in namesakes])
        labels = [describe(analysis.section.first.settings, keys) for _, analysis in namesakes]
        for number, ((chapter, analysis), label) in enumerate(zip(namesakes, labels, strict=True), 1):
            chapter.name += f"_{number}"
            if analysis.section.experiment:
                chapter.title += f": {printable(analysis.section.experiment)}"
            data = analysis.section.first.data
            changed = {
                each for _, other in namesakes for each in changed_inputs(data, other.section.first.data)
            }
            if not changed:
                continue
            if label:
                chapter.title += f", {label}"
                chapter.caption += f", {label}"
            if not label or labels.count(label) > 1:
                chapter.title += f" (data {printable('-'.join(filter(None, data.values())))})"
            what = " or ".join(sorted(changed))
            if keys:
                varied = listed(map(setting_name, keys))
                chapter.notes.append(f"The sections differ in {varied}, and so in their {what}.")
            else:
                chapter.notes.append(
                    f"Other runs used different {what} under this name, and are shown apart."
                )
    for chapter, analysis in pairs:
        if analysis.folder and len(pairs) > 1:
            overrides = " ".join(RunFolder(analysis.folder).record["overrides"])
            chapter.title += printable(f", in {analysis.folder.name}: {overrides}".rstrip(": "))


def _data_settings(sections: Sequence[Section]) -> list[str]:
    """Return the settings that draw the images and differ between the sections, but not within any."""
    within = {key for section in sections for key in varying(section.groups, DRAWS)}
    return [key for key in varying([section.groups[0] for section in sections], DRAWS) if key not in within]


def _left_out_table(left_out: Sequence[LeftOut], root: Path) -> Table:
    rows: list[list[Cell]] = [
        [_name(each.run, root), " ".join(each.run.overrides), each.reason, each.detail.partition("\n")[0]]
        for each in sorted(left_out, key=lambda each: each.run.path)
    ]
    columns = [Column(name, name) for name in ("run", "overrides", "status", "cause")]
    return Table("left_out", "Runs left out of every mean", columns, rows)


def _runs_table(sections: Sequence[Section], root: Path) -> Table:
    """Return each counted run with all its settings and results, for analysis elsewhere."""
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
