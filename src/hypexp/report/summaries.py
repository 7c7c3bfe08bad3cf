"""A section's tables: a row for each group, with the published figure beside ours where there is one."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from hypexp.analysis import usual
from hypexp.analysis.comparison import Comparison
from hypexp.analysis.experiments import get_experiment
from hypexp.analysis.metrics import OOD_METRICS, users_metrics
from hypexp.analysis.records import ood_sets
from hypexp.analysis.sections import Group, Section, distinct
from hypexp.config.ood import MEAN
from hypexp.evaluation.severity import CRM, PLAIN, tree_keys
from hypexp.report.published import citation, departures, published
from hypexp.report.sentences import footnotes, interval_note
from hypexp.report.tables import Cell, Column, Table, setting_column
from hypexp.text import (
    MISSING,
    MODEL_KEYS,
    OOD_SETS,
    counted,
    describe,
    printable,
    setting_name,
    setting_value,
    slug,
)

OVER_SEEDS = "Each cell is the mean ± the standard deviation over n seeds."
CLASSES_FOR_TOP5 = 100
CALIBRATION = (
    "test/ece",
    "test/loss",
    "calibration/temperature",
    "test/calibrated/ece",
    "test/calibrated/loss",
)
GEOMETRY = ("feature_norm", "embedding_norm", "clipped_share", "boundary_share", "backbone_grad_norm")
CURVATURE = (
    "theta_q10", "theta_median", "theta_q90", "at_clip_percent", "own_length_top1", "one_length_top1",
    "delta_rel", "delta_rel_gaussian",
)  # fmt: skip

# A row's group, its further names, and the result that each column shows.
Row = tuple[Group, Sequence[str], Sequence[str]]


def usual_tables(section: Section) -> list[Table]:
    tables = []
    accuracy, unseen = _accuracy_metrics(section), usual.unseen_metrics(section)
    if unseen and accuracy == ["train/seconds"]:
        accuracy, unseen = [], unseen + accuracy
    if unseen:
        tables.append(metric_table(section, "Few-shot learning and retrieval", unseen, "unseen"))
    if accuracy:
        heading = "Reconstruction" if section.first.command == "embed" else "Accuracy"
        tables.append(metric_table(section, heading, accuracy))
    tables += taxonomy_tables(section) + _calibration_tables(section)
    tables += _attack_tables(section) + _ood_tables(section)
    if geometry := section.present([f"geometry/{name}" for name in GEOMETRY]):
        epoch = "kept" if _keeps_best(section) else "last"
        table = metric_table(section, f"Geometry in the {epoch} epoch", geometry, "geometry")
        tables.append(replace(table, detail=True))
    if in_use := section.present([f"geometry/{name}" for name in CURVATURE]):
        tables.append(
            replace(metric_table(section, "Is the curvature in use?", in_use, "curvature"), detail=True)
        )
    for table in tables:
        if table.name in get_experiment(section.experiment).open_tables:
            table.detail = False
    return tables


def metric_table(section: Section, title: str, metrics: Sequence[str], name: str = "results") -> Table:
    rows: list[Row] = [(group, [], metrics) for group in section.groups]
    return _table(section, name, title, [], [_column(section, metric) for metric in metrics], rows)


def difference_table(comparison: Comparison) -> Table:
    """Return a row for each finding. A setting on which both sides always agree gets a column of its own."""
    findings, keys = comparison.findings, comparison.section.free_keys
    shared = [
        key
        for key in keys
        if key not in MODEL_KEYS
        and all(model.at([key]) == base.at([key]) for model, base in comparison.pairs)
    ]
    own = [key for key in keys if key not in shared]
    rows: list[list[Cell]] = []
    for finding in findings:
        sides = [describe(group.settings, own) for group in (finding.model, finding.base)]
        settings = _setting_cells(finding.model, shared)
        rows.append([finding.definition.heading, *settings, *sides, finding.difference])
    digits = [finding.definition.digits for finding in findings]
    most_digits = None if None in digits else max(filter(None, digits), default=0)
    columns = [
        Column("metric", "metric"),
        *map(setting_column, shared),
        Column("model", "model"),
        Column("baseline", "minus"),
        Column("difference", "difference", True, most_digits),
    ]
    table = Table("differences", "Differences between models", columns, rows, [interval_note(comparison)])
    if any(finding.difference.interval for finding in findings):
        table.add_column(Column("verdict", "verdict"), [finding.verdict for finding in findings])
    if comparison.primary or footnotes(comparison):
        remarks = [
            f"{'primary' if each.is_primary else ''}{'†' if each.is_withheld_win else ''}"
            for each in findings
        ]
        table.add_column(Column("remark", ""), remarks)
        table.notes += footnotes(comparison)
    if not all(finding.difference.interval for finding in findings):
        table.notes.append("An interval needs two seeds or more on each side, and some spread among them.")
        if comparison.section.has_test_groups:
            table.notes.append("It also needs two test groups or more, saved with the runs.")
    return table


def settings_tables(section: Section) -> list[Table]:
    tables = []
    if covarying := section.covarying():
        keys = [*section.keys, *covarying]
        rows: list[list[Cell]] = [[*_setting_cells(group, keys)] for group in section.groups]
        tables.append(
            Table("settings", "Settings that differ", [*map(setting_column, keys)], rows, detail=True)
        )
    every_key = dict.fromkeys(key for group in section.groups for key in group.settings)
    taken = {key: distinct(section.groups, key) for key in every_key}
    rows = [[setting_name(key), setting_value(key, each[0])] for key, each in taken.items() if len(each) == 1]
    columns = [Column("setting", "setting"), Column("value", "value")]
    return [*tables, Table("recipe", "Settings in common", columns, rows, detail=True)]


def _accuracy_metrics(section: Section) -> list[str]:
    metrics = usual.accuracies(section, "test")
    if (section.first.number("data/class_count") or 0) >= CLASSES_FOR_TOP5:
        metrics.append("test/top5")
    metrics += [*usual.accuracies(section, "val"), "test/loss", *users_metrics(section.components)]
    if section.first.results.get("data/test_count") == 0 and not usual.unseen_metrics(section):
        metrics += ["train/top1", "train/loss"]
    if _keeps_best(section):
        metrics.append("epoch")
    metrics += ["model/distortion", "train/seconds", "embed/map", "embed/mean_rank", "embed/seconds"]
    return section.present(metrics)


def _keeps_best(section: Section) -> bool:
    return any(distinct(section.groups, "keep_best"))


def taxonomy_tables(section: Section) -> list[Table]:
    if not (keys := tree_keys(section.metrics())):
        return []
    rows: list[Row] = [
        (group, [ranking], [f"{stem}/{key}" for key in keys])
        for stem, ranking in ((PLAIN, "as trained"), (CRM, "after CRM"))
        for group in section.groups
    ]
    columns = [_column(section, f"{PLAIN}/{key}") for key in keys]
    table = _table(
        section, "taxonomy", "Mistakes in the taxonomy", [Column("ranking", "ranking")], columns, rows
    )
    table.notes.append(
        "Severity and distances count levels of the taxonomy, and lower is better. Conditional risk "
        "minimisation (CRM) ranks the classes by the expected severity of predicting each."
    )
    return [table]


def _calibration_tables(section: Section) -> list[Table]:
    if not section.present(["test/ece"]):
        return []
    measured = _having(section, "test/ece")
    table = metric_table(measured, "Calibration", measured.present(CALIBRATION), "calibration")
    bounds = [run.results.get("calibration/bound") for run in measured.runs]
    if None in bounds:
        table.notes.append("A run without validation images fits no temperature.")
    if flawless := bounds.count("lower"):
        table.notes.append(f"In {counted(flawless, 'run')}, every validation image was classified correctly.")
    return [table]


def _attack_tables(section: Section) -> list[Table]:
    if not (robust := usual.robust_metrics(section)):
        return []
    attacked = _having(section, "attack/clean_top1")
    shown = ["attack/clean_top1", *robust, *section.present(["attack/zero_gradient_percent"])]
    tables = [metric_table(attacked, "Accuracy under attack", shown, "attack")]
    tables[0].notes += dict.fromkeys(map(_attack_note, attacked.groups))
    if worst := usual.robust_metrics(section, "audit/worst"):
        audited = _having(section, "attack/audit/count")
        audit = metric_table(audited, "Gradient-masking audit", worst, "audit")
        audit.add_column(Column("verdict", "verdict"), [_verdicts(group) for group in audited.groups])
        counts = " or ".join(dict.fromkeys(f"{run.results['attack/audit/count']:,}" for run in audited.runs))
        audit.notes.append(f"This is the worst case over all the audit's attacks, on {counts} images.")
        tables.append(audit)
    return tables


def _attack_note(group: Group) -> str:
    results = group.runs[0].results
    budget = f" at ε={setting_value('eps', results['attack/eps'])}" if "attack/eps" in results else ""
    attack = f"{results['attack/name']} ({results['attack/norm']}){budget}"
    note = f"The attack was {attack}, on {results['attack/count']:,} images."
    if group.worst_cases:
        runs = counted(group.worst_cases, "run")
        note += f" For {runs} of {printable(group.name)}, an image must also withstand the audit's attacks."
    return note


def _verdicts(group: Group) -> str:
    counts = Counter(run.results.get("attack/audit/verdict", MISSING) for run in group.runs)
    return ", ".join(f"{verdict} ({count})" for verdict, count in counts.most_common())


def _ood_tables(section: Section) -> list[Table]:
    """Return a table for each score, with a row for each OOD set and group."""
    in_order = list(dict.fromkeys(name for run in section.runs for name in ood_sets(run.results)))
    columns = [Column(kind, heading, True, 2) for kind, heading in OOD_METRICS.items()]
    tables = []
    for score, score_title in usual.ood_scores(section).items():
        rows = [
            (group, [name], [f"ood/{name}/{score}/{kind}" for kind in OOD_METRICS])
            for name in ([*in_order, MEAN] if len(in_order) > 1 else in_order)
            for group in section.groups
            if group.values(f"ood/{name}/{score}/auroc")
        ]
        title = f"OOD detection by {score_title}, %"
        table = _table(section, f"ood_{slug(score)}", title, [Column("set", "OOD set")], columns, rows)
        table.notes.append("The test images are the positive class.")
        if len({group.at(OOD_SETS) for group, _, _ in rows}) > 1:
            table.notes.append("These runs scored different sets, so their means cannot be compared.")
        table.detail = score not in usual.main_scores(section)
        tables.append(table)
    return tables


def _having(section: Section, metric: str) -> Section:
    return replace(section, groups=[group for group in section.groups if group.values(metric)])


def _table(
    section: Section, name: str, title: str, labels: list[Column], measures: list[Column], rows: Sequence[Row]
) -> Table:
    keys = section.keys or [key for key in MODEL_KEYS if key in section.first.settings]
    cells: list[list[Cell]] = [
        [*own, *_setting_cells(group, keys), len(group.runs)] for group, own, _ in rows
    ]
    columns = [*labels, *map(setting_column, keys), Column("n", "n", True, 0)]
    table = Table(name, title, columns, cells)
    if any(len(group.runs) > 1 for group, _, _ in rows):
        table.notes.append(OVER_SEEDS)
    if any(group.failed for group, _, _ in rows):
        table.add_column(Column("failed", "failed", True, 0), [group.failed for group, _, _ in rows])
        table.notes.append("Failed seeds are not in the means, so those rows may look too good.")
    sources = set()
    for position, measure in enumerate(measures):
        table.add_column(measure, [group.estimate(metrics[position]) for group, _, metrics in rows])
        figures = [published(section, group, metrics[position]) for group, _, metrics in rows]
        if any(figures):
            beside = replace(measure, key=f"{measure.key}_published", heading="published", aside=True)
            table.add_column(beside, [figure.value if figure else None for figure in figures])
            sources |= {figure.source for figure in figures if figure}
    if sources:
        table.provenance = [citation(section, sources), *departures(section)]
    return table


def _column(section: Section, key: str) -> Column:
    metric = section.metric(key)
    return Column(key, metric.heading, True, metric.digits)


def _setting_cells(group: Group, keys: Sequence[str]) -> list[str]:
    return [setting_value(key, group.settings.get(key)) for key in keys]
