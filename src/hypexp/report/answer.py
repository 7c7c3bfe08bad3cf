"""What a comparison opens with: the answer to its primary question, the model to use, and the accuracies."""

import shlex
from pathlib import Path

from hypexp.analysis.comparison import Comparison, Finding
from hypexp.analysis.recommendation import passed_over
from hypexp.analysis.search import Tuning
from hypexp.analysis.sections import Group, Section
from hypexp.config.compare import ACCURACY
from hypexp.config.unseen import evaluation_of
from hypexp.report.sentences import amount_of, what_is_known
from hypexp.report.tables import Cell, Column, Table, as_text
from hypexp.runs.folder import MODEL, RunFolder
from hypexp.text import counted, listed, printable

_EFFECTS = {"better": "improves", "worse": "harms", "equivalent": "makes no difference to"}


def answer(finding: Finding, comparison: Comparison) -> str:
    """Return the sentence that answers the primary question, and if it is undecided, what is known."""
    model, base, result = (
        printable(finding.model.name),
        printable(finding.base.name),
        finding.definition.name,
    )
    data, is_curvature = comparison.section.short_source, comparison.isolates_curvature(finding)
    if finding.verdict == "undecided":
        question = (
            f"curvature improves or harms {result}" if is_curvature else f"either model is better in {result}"
        )
        return (
            f"On {data}, it is undecided whether {question}: {model} differs from {base} by "
            f"{amount_of(finding)}. {what_is_known(finding)}"
        )
    if finding.verdict == "equivalent":
        unit = " point" + ("" if finding.margin == 1 else "s") if finding.definition.percent else ""
        detail = (
            f"is equivalent to {base} within ±{finding.margin:g}{unit}, and differs by {amount_of(finding)}"
        )
    else:
        detail = f"is {finding.verdict} than {base}, and differs by {amount_of(finding)}"
    if is_curvature:
        return f"On {data}, curvature {_EFFECTS[str(finding.verdict)]} {result}: {model} {detail}."
    return f"In {result} on {data}, {model} {detail}."


def advice(tuning: Tuning, comparison: Comparison, folder: Path) -> tuple[str, str]:
    """Return a sentence on the recommended model, and the command that exports it."""
    section, key = comparison.section, comparison.primary_metric
    group, metric = (
        next(each for each in section.groups if each.model == tuning.recommended),
        section.metric(key),
    )
    estimate = group.estimate(key)
    figure = as_text(estimate and estimate.mean, metric.digits) + ("%" if metric.percent else "")
    model = RunFolder(folder / MODEL)
    sentence = (
        f"{choice(group, section, key)} Its {metric.name} was {figure}, and it has now been "
        f"trained on {counted(model.results['data/train_count'], 'image')}. To export it:"
    )
    plugins = [word for word in model.record["overrides"] if word.startswith("plugins=")]
    return sentence, printable(shlex.join(["hypexp", "export", f"run={folder}", *plugins]))


def choice(group: Group, section: Section, key: str) -> str:
    """Say why this model is the one to use, and why any others were not considered."""
    flawed, direction = passed_over(section.groups, key), section.metric(key).direction
    means = {each: own.mean for each in section.groups if each not in flawed and (own := each.estimate(key))}
    leads = max(means, key=lambda each: direction * means[each]) is group
    reason = "did best" if leads else "is the simplest model that no other clearly beat"
    sentence = f"{printable(group.name)}, which {reason}."
    if not flawed:
        return f"Use {sentence}"
    others = listed(f"{printable(each.name)} for its {flaw}" for each, flaw in flawed.items())
    return f"The recommendation passes over {others}. Of the rest, use {sentence}"


def accuracy_table(comparison: Comparison) -> Table:
    section = comparison.section
    evaluation = evaluation_of(comparison.primary_metric)
    # On unseen classes, the head's accuracy is from other images, and no search was for it.
    beside = (
        [key for key in comparison.metrics if evaluation_of(key) == evaluation] if evaluation else [ACCURACY]
    )
    keys = section.present(dict.fromkeys([comparison.primary_metric, *beside]))
    columns = [Column(key, section.metric(key).heading, True, section.metric(key).digits) for key in keys]
    rows: list[list[Cell]] = [[group.name, *map(group.estimate, keys)] for group in section.groups]
    seeds, images = max(len(group.runs) for group in section.groups), comparison.tested_images
    note = f"These are from {counted(images, 'test image')}"
    note += f", as the mean ± the standard deviation over {seeds} seeds." if seeds > 1 else " and one seed."
    return Table("accuracy", "Accuracy", [Column("model", "model"), *columns], rows, [note])
