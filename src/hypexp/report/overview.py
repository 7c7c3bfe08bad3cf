"""Sets several comparisons side by side: one table of models by data sets, and a learning curve."""

from collections.abc import Sequence
from functools import partial

from hypexp.analysis.analyse import SectionAnalysis
from hypexp.analysis.records import group_by
from hypexp.analysis.sections import SHOTS, Group
from hypexp.config.compare import ACCURACY
from hypexp.config.identity import EXECUTION, under
from hypexp.report.figures.learning_curve import draw_learning_curve
from hypexp.report.gallery import Picture
from hypexp.report.sentences import marked_verdict
from hypexp.report.tables import Cell, Column, Judged, Table
from hypexp.runs.folder import RunFolder
from hypexp.text import printable, slug

# What the data set's name already says, or what changes no result.
_UNNAMED = ("dataset", "dataset.path", "models", "labels", "report", "run")


def overview_table(analyses: Sequence[SectionAnalysis]) -> Table:
    """Return each model's result in each comparison, and below them each comparison's primary verdict."""
    key = _shared_metric(analyses)
    metric = analyses[0].section.metric(key)
    models = {group.model: group.name for each in analyses for group in each.section.groups}
    primaries = [each.comparison.primary for each in analyses]
    questions = list(
        dict.fromkeys(
            (each.model.model, each.base.model) for each in primaries if each and each.metric == key
        )
    )
    rows: list[list[Cell]] = [[name] for name in models.values()]
    rows += [[" − ".join(models[model] for model in pair)] for pair in questions]
    table = Table("models", f"{metric.name.capitalize()} of each model", [Column("model", "model")], rows)
    for analysis, primary, name in zip(analyses, primaries, _names(analyses), strict=True):
        groups = {group.model: group for group in analysis.section.groups}
        cells: list[Cell] = [groups[model].estimate(key) if model in groups else None for model in models]
        for pair in questions:
            if primary and (primary.metric, primary.model.model, primary.base.model) == (key, *pair):
                cells.append(Judged(primary.difference, marked_verdict(primary)))
            else:
                cells.append(None)
        table.add_column(Column(name, name, True, metric.digits), cells)
    table.notes.append("A model's cell is the mean ± the standard deviation over its seeds.")
    if questions:
        table.notes.append("A difference is that comparison's primary question, with its own 95% interval.")
    if any(each and each.is_withheld_win for each in primaries):
        table.notes.append(
            "† The interval excludes zero, but that comparison withholds the win, and says why."
        )
    return table


def learning_curves(analyses: Sequence[SectionAnalysis]) -> list[Picture]:
    """Return a curve for each set of comparisons that differ in nothing but their shots."""
    key, pictures = _shared_metric(analyses), []
    names = dict(zip(map(id, analyses), _names(analyses, without=SHOTS, numbered=False), strict=True))
    for name, alike in group_by(analyses, lambda each: names[id(each)]).items():
        if len({each.section.first.settings.get(SHOTS) for each in alike}) == len(alike) > 1:
            groups: list[Group] = [
                group for each in alike for group in each.section.groups if group.values(key)
            ]
            labels = {group.model: printable(group.name) for group in groups}
            lines = {labels[model]: own for model, own in group_by(groups, lambda group: group.model).items()}
            caption = f"A learning curve on {name}. Bands span one standard deviation over the seeds."
            draw = partial(draw_learning_curve, lines, key, alike[0].section.metric(key))
            pictures.append(Picture(f"learning_curve_{slug(name)}", caption, draw))
    return pictures


def _shared_metric(analyses: Sequence[SectionAnalysis]) -> str:
    metrics = {each.comparison.primary_metric for each in analyses}
    return metrics.pop() if len(metrics) == 1 else ACCURACY


def _names(analyses: Sequence[SectionAnalysis], without: str = "", numbered: bool = True) -> list[str]:
    """Name each comparison by its data set, and by what was typed for it and not for all on that set."""

    def typed(analysis: SectionAnalysis) -> list[str]:
        assert analysis.folder
        words = [word.lstrip("+") for word in RunFolder(analysis.folder).record["overrides"]]
        last = {word.partition("=")[0]: word for word in words}
        return [
            word
            for key, word in last.items()
            if key not in (*_UNNAMED, without) and not under(key, EXECUTION)
        ]

    names = []
    for analysis in analyses:
        source = analysis.section.short_source
        shared = set.intersection(
            *({*typed(each)} for each in analyses if each.section.short_source == source)
        )
        own = [word.removeprefix("dataset.") for word in typed(analysis) if word not in shared]
        names.append(printable(", ".join([source, *own])))
    if numbered:
        return [f"{name} ({place})" if names.count(name) > 1 else name for place, name in enumerate(names, 1)]
    return names
