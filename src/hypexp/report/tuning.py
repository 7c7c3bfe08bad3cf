"""Presents how settings were chosen on the validation images: tables, warnings and a Methods paragraph."""

from collections.abc import Iterator

from hypexp.analysis.comparison import Comparison
from hypexp.analysis.metrics import get_metric
from hypexp.analysis.search import Search, Tuning
from hypexp.analysis.sections import Section, distinct
from hypexp.analysis.selection import SettingSelection, end_of_range
from hypexp.analysis.statistics import CONFIDENCE
from hypexp.config.compare import SEARCHED
from hypexp.report.summaries import metric_table
from hypexp.report.tables import Cell, Column, Table
from hypexp.text import counted, describe, listed, printable, setting_name, setting_value

SEARCH_TITLE = "The search on validation data"
QUANTITIES = {"lr": "the learning rate", "scale": "the logits' scale", "r": "the clip radius r", "c": "c"}
# The settings that the Methods paragraph gives, where all the models share them.
RECIPE = (
    "backbone", "model.freeze", "dataset.size", "optimizer", "epochs", "batch_size", "schedule", "keep_best",
    "patience",
)  # fmt: skip
RANGE_SHIFT = 4  # the factor by which to move a range whose best trial lies at its end
_GROUPS_METHOD = (
    "The variance over groups is that of a jackknife which leaves out one group at a time, and its degrees "
    "of freedom come from Kish's effective number of groups."
)


def selection_table(selection: SettingSelection) -> Table:
    """Return every candidate's validation result. Their test results stay out of sight."""
    whole, chosen = selection.whole, selection.section.groups
    table = metric_table(whole, SEARCH_TITLE, [selection.objective], "search")
    table.add_column(Column("chosen", "chosen"), ["yes" if group in chosen else "" for group in whole.groups])
    table.notes.append(
        "A tie goes to the lower validation loss. A value at which a seed failed is passed over."
    )
    return table


def selection_warnings(selection: SettingSelection) -> Iterator[str]:
    others = selection.section.free_keys
    names = [describe(winner.group.settings, others) or "the model" for winner in selection.winners]
    named = list(zip(names, selection.winners, strict=True))
    if len({winner.tried for winner in selection.winners}) > 1:
        spent = listed(f"{counted(winner.tried, 'trial')} for {name}" for name, winner in named)
        yield f"The tuning was unequal, which favours whichever model had more trials. There were {spent}."
    for name, winner in named:
        settings = winner.group.settings
        if winner.group.failed:
            yield f"For {name}, a seed failed at every value that was tried."
        elif winner.finished == 1 and winner.tried > 1:
            chosen = describe(settings, selection.keys)
            yield f"For {name}, {chosen} is the only value at which a run finished."
        for key, end in winner.ends.items():
            chosen = f"{setting_name(key)}={setting_value(key, settings[key])}"
            yield f"For {name}, {chosen} is the {end} value tried, so a better one may lie beyond it."


def trials_table(tuning: Tuning) -> Table:
    given = {name for search in tuning.searches for name in search.trials[0].values}
    names = [name for name in SEARCHED if name in given]
    rows: list[list[Cell]] = []
    for search in tuning.searches:
        for number, trial in enumerate(search.trials):
            model = f"{search.model} *" if number == search.best else search.model
            values = [setting_value(name, trial.values.get(name)) for name in names]
            rows.append([model, *values, trial.top1, trial.loss])
    columns = [Column(name, name) for name in ("model", *names)]
    for key in (tuning.objective, "val/loss"):
        metric = get_metric(key)
        columns.append(Column(key, metric.heading.removeprefix("validation "), True, metric.digits))
    notes = ["A star marks each model's best trial."]
    if "scale" in names:
        notes.append("The scale is the size of the logits, where 1 is that of a plain linear head.")
    return Table("search", SEARCH_TITLE, columns, rows, notes)


def search_warnings(search: Search) -> Iterator[str]:
    if errors := [trial.error for trial in search.trials if trial.top1 is None]:
        yield (
            f"{len(errors)} of {search.model}'s {counted(len(search.trials), 'trial')} failed, and still "
            f"count towards its budget. The first failure was: {errors[0]}"
        )
    assert search.best is not None
    best = search.trials[search.best].values
    ends, overrides = [], []
    for name, (low, high) in search.ranges.items():
        if end := end_of_range(best[name], [trial.values[name] for trial in search.trials]):
            shift = RANGE_SHIFT if end == "highest" else 1 / RANGE_SHIFT
            ends.append(f"{name}={best[name]:g} is the {end} value tried")
            overrides.append(f"'search.{name}=[{low * shift:.3g},{high * shift:.3g}]'")
    if ends:
        yield (
            f"In {search.model}'s best trial, {listed(ends)}, so better settings may lie beyond the range. "
            f"To search there, pass {' '.join(overrides)}."
        )


def methods(tuning: Tuning, comparison: Comparison) -> str:
    """Describe a comparison as a paper's Methods section would."""
    grouped = any(finding.contrast.groups for finding in comparison.findings)
    units = "test groups" if grouped else "test images"
    sentences = [
        _setup_sentence(tuning, comparison.section),
        *tuning.notes,
        *_search_sentences(tuning),
        f"Each model was then trained with {counted(len(tuning.searches[0].runs), 'new seed')}.",
        f"Differences from {comparison.baseline} are paired by seed and by test image.",
        f"Each interval combines the variance over seeds with the variance over {units} that the seeds "
        "share, and weights each by its own t quantile.",
        *([_GROUPS_METHOD] if grouped else []),
        f"The intervals hold together at {CONFIDENCE:.0%}, by Bonferroni's correction for "
        f"{counted(len(comparison.findings), 'comparison')}.",
        "A model is better or worse if the interval excludes zero.",
        "Otherwise it is equivalent if the interval lies within the margin, which is "
        f"±{comparison.margin:g} for percentages.",
        "The intervals do not allow for chance in the training images, the validation images or the tuning.",
    ]
    return printable(" ".join(sentences))


def _setup_sentence(tuning: Tuning, section: Section) -> str:
    first = section.first
    counts = [first.results.get(f"data/{split}_count", 0) for split in ("train", "val", "test")]
    images = "{:,} training, {:,} validation and {:,} test images".format(*counts)
    if groups := first.results.get("data/test_groups"):
        images += f", the last in {counted(groups, 'group')}"
    shared = [key for key in RECIPE if first.settings.get(key) and len(distinct(section.groups, key)) == 1]
    recipe = listed(f"{key}={setting_value(key, first.settings[key])}" for key in shared)
    models = listed(search.model for search in tuning.searches)
    version = first.record["versions"].get("hypexp")
    return (
        f"Using hypexp {version}, we compared {models} on {section.short_source} ({images}), with {recipe}."
    )


def _search_sentences(tuning: Tuning) -> Iterator[str]:
    if not tuning.ranges:
        yield "No setting was tuned."
        return
    ranges = listed(
        f"{QUANTITIES[name]} in [{low:g}, {high:g}]" for name, (low, high) in tuning.ranges.items()
    )
    trials = counted(len(tuning.searches[0].trials), "trial")
    yield f"Each model had {trials}, at the same points of a Sobol sequence."
    yield f"The points are log-uniform over {ranges}, where the model has that setting and it was not fixed."
    if "scale" in tuning.ranges:
        yield "Each head's logits were first brought to the spread of an unclipped linear head's."
    objective = get_metric(tuning.objective).name
    yield f"The trial with the best {objective} was kept, and ties went to the lower validation loss."
    yield "No trial saw a test image."
