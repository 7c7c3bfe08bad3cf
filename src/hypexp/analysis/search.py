"""What a `hypexp compare` folder records: its design, each model's searches, and the runs that it tested."""

from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

from hypexp.analysis.records import SOURCES, LeftOut, Run, group_by
from hypexp.analysis.sections import Group, Section, make_sections, varying
from hypexp.analysis.selection import Trial
from hypexp.analysis.statistics import confidence_of_looks, simultaneous_confidence
from hypexp.config.compare import EACH_FOLD, EACH_RUN, setting_of
from hypexp.config.unseen import evaluation_of
from hypexp.errors import UserError
from hypexp.runs.folder import find_runs

# The criterion of a search, unless the user names an objective. It ignores the size of the logits, and is
# steadier than accuracy because every image moves it.
CALIBRATED_LOSS = "val/calibrated/loss"
# The settings that a comparison gives each job beside the searched ones.
SPLIT_KEYS = (
    *(f"dataset.{key}" for key in ("folds", "fold", "fold_seed", "val_seed", "val_first", "train_on_val")),
    "calibration_temperature",
)
# A range that is too narrow shows in most of a model's searches, and chance shows in a few.
TOLERATED_EDGES = 0.25
TRIALS_PER_FINALIST, MOST_FINALISTS = 4, 3
# In points. A winner's own validation accuracy is lucky, so a little less at full length means nothing.
TOLERATED_SETBACK = 5.0


class Split(NamedTuple):
    """One fold under one of the comparison's seeds. Both count from 0."""

    repeat: int
    fold: int


class Budget(NamedTuple):
    """How a number of trials is spent. The finalists' rechecks try no new settings, and come on top."""

    first_round: int
    second_round: int
    steps: int  # past an edge, at most
    finalists: int

    @classmethod
    def of(cls, trials: int) -> "Budget":
        steps = 2 if trials >= 8 else 1 if trials >= 3 else 0
        second, finalists = (trials - steps) // 2, min(MOST_FINALISTS, trials // TRIALS_PER_FINALIST)
        return cls(trials - steps - second, second, steps, finalists if finalists > 1 else 0)


@dataclass(frozen=True)
class Design:
    """How a comparison spends its images and its jobs. It is fixed before any of them runs."""

    folds: int  # 0 for one test split
    tuning: str
    trials: int
    looks: Sequence[int]  # the numbers of seeds after which the results are judged
    refit: bool = False  # whether the tested runs also train on the validation images
    criterion: str = CALIBRATED_LOSS
    together: bool = False  # whether a search's trials are trained at once, and not as jobs
    has_unplanned_look: bool = False
    # The curved models and the flat ones, if the primary question is between the best validated of each.
    sides: Sequence[Sequence[str]] = ()
    trial_epochs: int | None = None  # if the trials are shorter than the tested runs

    @property
    def on_classes(self) -> bool:
        """Whether the searches validate on classes that they do not train on."""
        return bool(evaluation_of(self.criterion.removeprefix("val/")))

    @property
    def by_loss(self) -> bool:
        """Whether the trials' `loss` ranks them. On classes, that is the criterion's share of misses."""
        return self.criterion == CALIBRATED_LOSS or self.on_classes

    @property
    def confidence(self) -> float:
        looks = len(self.looks)
        return simultaneous_confidence(looks) if self.has_unplanned_look else confidence_of_looks(looks)

    def splits(self, seeds: int) -> list[Split]:
        return [Split(repeat, fold) for repeat in range(seeds) for fold in range(self.folds or 1)]

    def tuned_on(self, split: Split) -> Split:
        """Return the split whose search gives this one its settings."""
        if self.tuning == EACH_RUN:
            return split
        return Split(0, split.fold if self.tuning == EACH_FOLD else 0)


@dataclass(frozen=True)
class Search:
    """One model's trials on one split. Their values are the searched quantities and the temperature."""

    model: str
    ranges: Mapping[str, Sequence[float]]
    trials: Sequence[Trial]
    best: int
    edges: Mapping[str, str]  # "lowest" or "highest", for each quantity in which it still improved
    split: Split

    @property
    def winner(self) -> Trial:
        return self.trials[self.best]


class Question(NamedTuple):
    """Whether one model differs from another in one result."""

    metric: str
    model: str
    baseline: str


@dataclass(frozen=True)
class Tuning:
    """What a comparison keeps under "comparison" in its run.json."""

    design: Design
    baseline: str
    margin: float
    metrics: Sequence[str]
    notes: Sequence[str]
    objective: str  # what the trials' `top1` is
    primary: Question | None = None
    labels: Mapping[str, str] = field(default_factory=dict)
    searches: Sequence[Search] = ()
    looked: int = 0  # the most seeds whose results have been judged
    # Each model's run for each seed, relative to the comparison's folder. It is empty while jobs are missing.
    runs: Mapping[str, Sequence[str]] = field(default_factory=dict)
    recommended: str | None = None

    @classmethod
    def from_record(cls, saved: Mapping[str, Any]) -> "Tuning":
        read = {
            "design": Design(**saved["design"]),
            "primary": saved["primary"] and Question(*saved["primary"]),
            "searches": [_read_search(search) for search in saved["searches"]],
        }
        return cls(**{**saved, **read})

    @property
    def seeds(self) -> int:
        return len(next(iter(self.runs.values())))

    @property
    def ranges(self) -> dict[str, Sequence[float]]:
        """The range of each quantity that was searched for any model."""
        return {name: ends for search in self.searches for name, ends in search.ranges.items()}

    def searches_of(self, model: str) -> list[Search]:
        return [search for search in self.searches if search.model == model]

    def with_best_of_sides(self) -> "Tuning":
        """Complete the primary question from the searches, if the design leaves its models to them."""
        if not (self.primary and self.design.sides):
            return self

        def loss(model: str) -> float:
            return fmean(
                each.winner.with_recheck().loss or each.winner.loss or 0 for each in self.searches_of(model)
            )

        curved, flat = (min(side, key=loss) for side in self.design.sides)
        return replace(self, primary=Question(self.primary.metric, curved, flat))

    def edges_of(self, model: str) -> dict[str, str]:
        """Return the quantities whose best value for this model may lie beyond what was tried."""
        return recurring_edges(self.searches_of(model))

    def was_misled(self, tested: Group) -> bool:
        """Whether the settings that won in short trials did far worse on validation images at full length."""
        if not self.design.trial_epochs or self.design.on_classes:
            return False
        trials = [search.winner.top1 or 0 for search in self.searches_of(tested.model)]
        longer = tested.values(self.objective)
        return bool(longer) and fmean(longer) < fmean(trials) - TOLERATED_SETBACK

    def section(self, runs: Sequence[Run], left_out: Sequence[LeftOut]) -> Section:
        """Return the tested runs as one section, with the models in the order in which they were given."""
        tuned = [setting_of(name) for name in self.ranges]
        first: dict[str, Run] = {}

        def alike(run: Run) -> Run:
            """Give a run the searched settings and the draws of its model's first, as they share a row."""
            like = first.setdefault(run.settings.get("model.name", ""), run).settings
            settings = run.settings | {key: like.get(key) for key in tuned} | dict.fromkeys(SPLIT_KEYS)
            inputs = {role: digest for role, digest in run.inputs.items() if role != "validation"}
            return replace(run, settings=settings, record={**run.record, "inputs": inputs})

        runs = list(map(alike, runs))
        section, *others = make_sections(runs, [replace(each, run=alike(each.run)) for each in left_out])
        folder = section.first.path.parent
        if others:
            raise UserError(f"The data changed between the runs in {folder}. Start a new comparison.")
        for model, groups in group_by(section.groups, lambda group: group.model).items():
            if keys := [key for key in varying(groups) if key in SOURCES]:
                remedy = "Start a new comparison."
                if all(key.endswith("_code") for key in keys):
                    remedy += " To pool the seeds anyway, resume this one with allow_changed_code=true"
                raise UserError(f"The seeds of {model} in {folder} differ in {', '.join(keys)}.\n{remedy}")
        groups = sorted(section.groups, key=lambda group: list(self.runs).index(group.model))
        return replace(section, groups=[*map(self._labelled, groups)], keys=["model.name"], selected=tuned)

    def name_of(self, model: str) -> str:
        return self.labels.get(model, model)

    def _labelled(self, group: Group) -> Group:
        label = {"model.name": self.name_of(group.model)}
        runs = [replace(run, settings=run.settings | label) for run in group.runs]
        return replace(group, runs=runs, entry=group.model)


def recurring_edges(searches: Sequence[Search]) -> dict[str, str]:
    """Return the edges at which more of one model's searches ended than chance explains."""
    counts = Counter(edge for search in searches for edge in search.edges.items())
    return dict(edge for edge, count in counts.items() if count > TOLERATED_EDGES * len(searches))


def find_tunings(paths: Sequence[Path]) -> dict[Path, Tuning]:
    """Return the comparisons at or under the paths that have run all their jobs, by their folders."""
    found = {}
    for run in find_runs(paths):
        with suppress(UserError):  # It is listed with the other runs that cannot be read.
            if (saved := run.record.get("comparison")) and saved["runs"]:
                found[run.path] = Tuning.from_record(saved)
    return found


def _read_search(saved: Mapping[str, Any]) -> Search:
    read = {"trials": list(map(_read_trial, saved["trials"])), "split": Split(*saved["split"])}
    return Search(**{**saved, **read})


def _read_trial(saved: Mapping[str, Any]) -> Trial:
    return Trial(**{**saved, "recheck": saved.get("recheck") and _read_trial(saved["recheck"])})
