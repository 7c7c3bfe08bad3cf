"""Gives each of a comparison's jobs its folder, its seed and its settings."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from hypexp.analysis.search import Design, Search, Split
from hypexp.compare.candidates import Candidate
from hypexp.compare.design import shortened, split_settings
from hypexp.compare.launcher import MEASURES
from hypexp.compare.search import Attempt, Values, rounded
from hypexp.config.compare import EACH_RUN, MOST_SEEDS, ONCE, SCALE
from hypexp.config.identity import under
from hypexp.config.overrides import Overrides, overrides_of
from hypexp.runs.folder import SEEDS, TRIALS
from hypexp.text import slug
from hypexp.training.batching import derived_seed


class Subject(NamedTuple):
    """What one search is about."""

    model: str
    split: Split


@dataclass(frozen=True)
class Plan:
    design: Design
    candidates: Sequence[Candidate]
    folder: Path
    group: str  # in W&B

    def candidate(self, name: str) -> Candidate:
        return next(each for each in self.candidates if each.name == name)

    def search_seed(self, subject: Subject) -> int:
        """Return the seed of a search's points. All models share them, but a model's second copy does not."""
        candidate = self.candidate(subject.model)
        return derived_seed(candidate.config.seed, candidate.repeat, *subject.split)

    def trial_settings(self, subject: Subject, again: bool) -> dict[str, Any]:
        """Return the seed, the split and the length of a search's trials, or of its rechecks."""
        candidate = self.candidate(subject.model)
        seed = candidate.config.seed
        if again or candidate.repeat:
            seed = derived_seed(seed, candidate.repeat, again)
        split = split_settings(self.design, candidate.config, subject.split, again)
        return {"seed": seed} | split | shortened(self.design, candidate.config)

    def trial_job(self, subject: Subject, attempt: Attempt) -> tuple[Path, dict[str, Any]]:
        """Return a trial's folder, and its settings beside the searched ones. It sees no test image."""
        repeat, fold = subject.split
        place = f"-repeat{repeat}" if self.design.tuning == EACH_RUN else ""
        if self.design.folds and self.design.tuning != ONCE:
            place += f"-fold{fold}"
        name = f"{self.stem(subject.model)}{place}-trial{attempt.number}{'-again' if attempt.again else ''}"
        return self.folder / TRIALS / name, self.trial_settings(subject, attempt.again) | {"test": False}

    def tested_job(self, search: Search, split: Split) -> tuple[Path, Overrides]:
        """Return the job that trains a search's winner on a split, and tests it."""
        candidate, folds = self.candidate(search.model), self.design.folds or 1
        # Each fold has a seed of its own, so that the spread of the folds holds the seeds' luck.
        number = (MOST_SEEDS * candidate.repeat + split.repeat) * folds + split.fold
        seed = (candidate.config.seed + 1 + number) % 2**32
        settings = {"seed": seed} | split_settings(self.design, candidate.config, split)
        if self.design.refit:
            settings |= on_every_image(search.winner.temperature)
        fold = f"-fold{split.fold}" if self.design.folds else ""
        name = f"{self.stem(search.model)}{fold}-trial{search.best + 1}-seed{seed}"
        return self.folder / SEEDS / name, self.overrides(search.model, search.winner.values, settings)

    def overrides(
        self, model: str, values: Values, settings: dict[str, Any], measured: bool = True
    ) -> Overrides:
        """Return a job's overrides. What tells the jobs apart comes first, since W&B names a run by it."""
        own = self.candidate(model).overrides
        chosen = {key: value for key, value in values.items() if key != SCALE}
        overrides = {"model": own["model"]} | overrides_of(chosen | settings)
        for key, word in own.items():
            if measured or not under(key, MEASURES):
                overrides.setdefault(key, word)
        return overrides | overrides_of({"model.name": model, "report": False, "wandb.group": self.group})

    def stem(self, model: str) -> str:
        return stem_of(self.candidate(model), self.candidates)


def on_every_image(temperature: float | None) -> dict[str, Any]:
    """Return the settings of a job that trains on its validation images, and so is given a temperature."""
    return {"dataset.train_on_val": True, "calibration_temperature": temperature and rounded(temperature)}


def stem_of(candidate: Candidate, candidates: Sequence[Candidate]) -> str:
    """Return what the folders of a model's jobs begin with."""
    return f"{candidates.index(candidate) + 1}-{slug(candidate.name)}"
