"""Presents how settings were chosen on the validation images: its tables and its warnings."""

from collections.abc import Iterator

from hypexp.analysis.metrics import get_metric
from hypexp.analysis.search import CALIBRATED_LOSS, Split, Tuning
from hypexp.analysis.selection import SettingSelection
from hypexp.config.compare import EACH_FOLD, EACH_RUN, ONCE, SCALE
from hypexp.report.summaries import metric_table
from hypexp.report.tables import Cell, Column, Table
from hypexp.text import counted, describe, listed, setting_name, setting_value

SEARCH_TITLE = "The search on validation data"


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


def announcement(tuning: Tuning) -> str:
    """Say what a comparison is about to do."""
    design = tuning.design
    where = {ONCE: "", EACH_FOLD: " in each fold", EACH_RUN: " for each tested run"}[design.tuning]
    length = f" of {counted(design.trial_epochs, 'epoch')}" if design.trial_epochs else ""
    seeds = " or ".join(map(str, design.looks[:-1])) + " or " if len(design.looks) > 1 else ""
    seeds += counted(design.looks[-1], "seed")
    plan = f"Each model gets up to {counted(design.trials, 'trial')}{length}{where}, and {seeds}"
    plan += f" in each of {design.folds} folds." if design.folds else "."
    if not (primary := tuning.primary):
        return plan
    model, baseline = (
        tuning.name_of(side[0]) if len(side) == 1 else f"the {kind} model that validates best"
        for kind, side in zip(
            ("curved", "flat"), design.sides or ([primary.model], [primary.baseline]), strict=True
        )
    )
    return f"{plan} The primary question is {model} against {baseline}, in {primary.metric}."


def trials_table(tuning: Tuning) -> Table:
    """Return every trial or, where each model had several searches, each search's winner."""
    names, is_single = list(tuning.ranges), len(tuning.searches) == len(tuning.runs)
    # The comparisons that had no primary question recorded the loss as it was trained.
    keys = [tuning.objective, CALIBRATED_LOSS if tuning.primary else "val/loss"]
    keys = keys[:1] if tuning.design.on_classes else keys
    rows: list[list[Cell]] = []
    for entry in tuning.runs:
        model = tuning.name_of(entry)
        for search in tuning.searches_of(entry):
            for number, trial in enumerate(search.trials):
                values = [setting_value(name, trial.values.get(name)) for name in names]
                results = [trial.top1, trial.loss][: len(keys)]
                if is_single:
                    rows.append([f"{model} *" if number == search.best else model, *values, *results])
                elif number == search.best:
                    rows.append([model, *map(str, search.split), *values, *results])
    columns = [Column(name, name) for name in ("model", *(() if is_single else Split._fields), *names)]
    for key in keys:
        metric = get_metric(key)
        columns.append(Column(key, metric.heading.replace("validation ", ""), True, metric.digits))
    notes = [
        "A star marks each model's best trial." if is_single else "Each row is the winner of one search."
    ]
    if SCALE in names:
        notes.append("The scale is the size of the logits, where 1 is that of a plain linear head.")
    return Table("search", SEARCH_TITLE, columns, rows, notes, detail=True)


def search_warnings(tuning: Tuning, model: str) -> Iterator[str]:
    searches, called = tuning.searches_of(model), tuning.name_of(model)
    trials = [trial for search in searches for trial in search.trials]
    if errors := [trial.error for trial in trials if trial.top1 is None]:
        yield (
            f"{len(errors)} of {called}'s {counted(len(trials), 'trial')} failed, and still count towards "
            f"its budget. The first failure was: {errors[0]}"
        )
    ends, overrides = [], []
    for name, end in tuning.edges_of(model).items():
        best = next(each.winner.values[name] for each in searches if each.edges.get(name) == end)
        low, high = searches[0].ranges[name]
        # A range of the same width, with the best value in its middle.
        if low > 0:
            low, high = best * (low / high) ** 0.5, best * (high / low) ** 0.5
        else:
            low, high = (best, best + high - low) if end == "highest" else (best - high + low, best)
        ends.append(f"{name}={best:g} is the {end} value tried")
        overrides.append(f"'search.{name}=[{low:.3g},{high:.3g}]'")
    if ends:
        yield (
            f"In {called}'s best trial, {listed(ends)}, so better settings may lie beyond it. "
            f"To search there, start a new comparison with {' '.join(overrides)}"
        )
