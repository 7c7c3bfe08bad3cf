"""A `hypexp compare` folder: each model's search, as its run.json lists it, and how a paper would tell it."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from hypexp.analysis.comparison import Comparison
from hypexp.analysis.metrics import title
from hypexp.analysis.records import SOURCES, LeftOut, Run, group_by
from hypexp.analysis.sections import Section, distinct, make_sections, varying
from hypexp.analysis.selection import OBJECTIVE_NAMES
from hypexp.analysis.statistics import CONFIDENCE
from hypexp.config.compare import SEARCHED
from hypexp.config.train import OBJECTIVES
from hypexp.errors import UserError
from hypexp.report.tables import Cell, Column, Table
from hypexp.runs.folder import RunFolder, find_runs
from hypexp.text import counted, listed, printable, setting_value

TITLES = {"lr": "the learning rate", "scale": "the logits' scale", "r": "the clip radius r", "c": "c"}
RECIPE = (
    "backbone", "model.freeze", "dataset.size", "optimizer", "epochs", "batch_size", "schedule", "keep_best",
    "patience",
)  # fmt: skip


@dataclass(frozen=True)
class Trial:
    values: Mapping[str, float]  # of the searched quantities, and the temperature that gives the scale
    top1: float | None = None  # on the validation images; None if it failed
    loss: float | None = None
    error: str = ""


@dataclass(frozen=True)
class Search:
    model: str
    ranges: Mapping[str, Sequence[float]]
    trials: Sequence[Trial]
    runs: Sequence[str] = ()  # the winner's, one a seed, relative to the comparison's folder

    @property
    def best(self) -> int | None:
        """Accuracies often tie on a small validation set. The lower loss then wins."""
        ranks = {
            n: (each.top1, -(each.loss or 0)) for n, each in enumerate(self.trials) if each.top1 is not None
        }
        return max(ranks, key=ranks.__getitem__, default=None)

    def warnings(self) -> Iterator[str]:
        assert self.best is not None
        if failed := [each.error for each in self.trials if each.top1 is None]:
            trials = counted(len(self.trials), "trial")
            yield f"{len(failed)} of {self.model}'s {trials} failed, and still count. The first: {failed[0]}"
        edges, wider = [], []
        for name, (low, high) in self.ranges.items():
            # Trials that failed count as tried: beyond them, nothing better is to be had.
            tried, best = [each.values[name] for each in self.trials], self.trials[self.best].values[name]
            if min(tried) < max(tried) and best in (min(tried), max(tried)):
                end, shift = ("lowest", 1 / 4) if best == min(tried) else ("highest", 4)
                edges.append(f"{name}={best:g} is the {end} tried")
                wider.append(f"'search.{name}=[{low * shift:.3g},{high * shift:.3g}]'")
        if edges:
            remedy = f"To look beyond, pass {' '.join(wider)}."
            yield f"{self.model}'s best trial is at the edge of its range: {listed(edges)}. {remedy}"


@dataclass(frozen=True)
class Tuning:
    """What a finished comparison keeps under "comparison" in its run.json."""

    searches: Sequence[Search]
    baseline: str
    margin: float
    metrics: Sequence[str]
    notes: Sequence[str]
    objective: str = OBJECTIVES[0]  # what the trials' `top1` is

    def section(self, runs: Sequence[Run], left_out: Sequence[LeftOut]) -> Section:
        """The winners' runs, in the order in which the models were given."""
        section, *others = make_sections(runs, left_out)
        if others:
            raise UserError(
                f"The data changed between the runs in {section.first.path.parent}. Compare anew."
            )
        for model, own in group_by(section.groups, lambda group: group.model).items():
            if keys := [key for key in varying(own) if key in SOURCES]:
                remedy = "Compare anew."
                if all(key.endswith("_code") for key in keys):
                    remedy = "Compare anew, or pool them by resuming it with allow_changed_code=true"
                where = section.first.path.parent
                raise UserError(f"The seeds of {model} in {where} differ in {', '.join(keys)}.\n{remedy}")
        order = [search.model for search in self.searches]
        tuned = [key for name, key in SEARCHED.items() if any(name in each.ranges for each in self.searches)]
        groups = sorted(section.groups, key=lambda group: order.index(group.model))
        return replace(section, groups=groups, keys=["model.name"], selected=tuned)

    def table(self) -> Table:
        given = {name for search in self.searches for name in search.trials[0].values}
        names = [name for name in SEARCHED if name in given]
        rows: list[list[Cell]] = [
            [
                search.model + " *" * (number == search.best),
                *(setting_value(name, trial.values.get(name)) for name in names),
                *(trial.top1, trial.loss),
            ]
            for search in self.searches
            for number, trial in enumerate(search.trials)
        ]
        columns = [
            Column("model", "model"),
            *(Column(name, name) for name in names),
            Column(self.objective, title(self.objective).removeprefix("validation "), True, 2),
            Column("val/loss", "loss", True, 3),
        ]
        notes = ["* marks each model's winner."]
        if "scale" in names:
            notes.append("model.temperature gives the logits that scale; a linear head's is 1.")
        return Table("search", "The search on validation data", columns, rows, notes)

    def methods(self, comparison: Comparison, margin: float) -> str:
        section = comparison.section
        first, ranges = section.first, {name: ends for s in self.searches for name, ends in s.ranges.items()}
        counts = (first.results.get(f"data/{split}_count", 0) for split in ("train", "val", "test"))
        images = "{:,} training, {:,} validation and {:,} test images".format(*counts)
        shared = (
            key for key in RECIPE if first.settings.get(key) and len(distinct(section.groups, key)) == 1
        )
        recipe = [f"{key}={setting_value(key, first.settings[key])}" for key in shared]
        searched = [f"{TITLES[name]} in [{low:g}, {high:g}]" for name, (low, high) in ranges.items()]
        search = (
            f"Each model had {counted(len(self.searches[0].trials), 'trial')}, at the same points of a Sobol "
            f"sequence that is log-uniform over {listed(searched or [''])}, where the model has them and "
            f"they were not fixed. The trial with the best {OBJECTIVE_NAMES[self.objective]} was kept, with "
            "ties going to the lower loss; no trial saw a test image."
        )
        models, version = listed(each.model for each in self.searches), first.record["versions"].get("hypexp")
        scale = "Each head's logits were first brought to the spread of an unclipped linear head's."
        sentences = [
            f"Using hypexp {version}, we compared {models} on {section.short_source} ({images}), "
            f"with {listed(recipe)}.",
            *self.notes,
            search if ranges else "No setting was searched.",
            *[scale] * ("scale" in ranges),
            f"Each model was then trained with {counted(len(self.searches[0].runs), 'fresh seed')}.",
            f"Differences from {comparison.baseline} are paired by seed and by test image. Their intervals "
            "add the variance over seeds to the variance over test images that the seeds share, each "
            f"weighted by its own t quantile, and hold together at {CONFIDENCE:.0%} by Bonferroni's "
            f"correction over {counted(len(comparison.findings), 'comparison')}.",
            "A difference counts as a win or a loss if its interval excludes zero, and as equivalence if the "
            f"interval lies within the margin, ±{margin:g} for percentages. The intervals take the training "
            "and validation images and the chosen settings as given.",
        ]
        return printable(" ".join(sentences))


def find_tunings(paths: Sequence[Path]) -> dict[Path, Tuning]:
    """The comparisons at or under the paths that have run all their jobs, by their folders."""
    found = {}
    for run in find_runs(paths):
        with suppress(UserError):  # It is listed with the other runs that cannot be read.
            if run.record.get("comparison"):
                found[run.path] = _from_record(run)
    return found


def _from_record(run: RunFolder) -> Tuning:
    values: dict[str, Any] = run.record["comparison"]
    searches = [
        Search(**each | {"trials": [Trial(**trial) for trial in each["trials"]]})
        for each in values["searches"]
    ]
    return replace(Tuning(**values), searches=searches)
