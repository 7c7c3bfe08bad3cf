"""`python -m scripts.honesty` checks the verdicts of `hypexp compare` where the truth is known.

It draws small sets from MNIST's 60,000 training images, and takes each through the procedure for frozen
features: folds, a search in each, planned looks, intervals and the rule on edges. It calls the command's own
code for each of those, and leaves out only the run folders. The truth is what the same runs score on all the
images that were not drawn.
"""

import argparse
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from hypexp.analysis.influence import Found, by_group, of_mean
from hypexp.analysis.search import Budget, Design, Search, Split, recurring_edges
from hypexp.analysis.statistics import Sample, contrast, verdict
from hypexp.compare.design import FOLDS, HEAD_TRIALS, SEEDS_OF_FOLDS
from hypexp.compare.head_trials import judge_trial
from hypexp.compare.search import Axis, Space, run_searches, search
from hypexp.compare.spaces import FROZEN_DECAY, RANGES
from hypexp.config.compare import EACH_RUN, MARGIN, SCALE, TEMPERATURE
from hypexp.config.data import DatasetSettings
from hypexp.config.job import ComputeConfig
from hypexp.config.plain import from_plain
from hypexp.config.train import TrainConfig
from hypexp.data.draws import fold_numbers, held_out_mask
from hypexp.data.loading.features import FeatureSet
from hypexp.data.splits import load_splits
from hypexp.forking import side_by_side
from hypexp.nn.heads import LinearHead
from hypexp.training.batching import derived_seed
from hypexp.training.frozen import HeadOnFeatures
from hypexp.training.head_stack import train_stack
from scripts.markdown import table
from scripts.results import files

DESIGN = Design(FOLDS, EACH_RUN, HEAD_TRIALS, [SEEDS_OF_FOLDS // 2, SEEDS_OF_FOLDS])
RECIPE = {"epochs": 10, "batch_size": 256, "optimizer": "adamw"}
AXES = {
    "lr": Axis(0.003, 0.3),
    SCALE: Axis(*RANGES[SCALE]),
    "weight_decay": Axis(*FROZEN_DECAY, limits=(0, 2)),
}
SPACE = Space(AXES, list(AXES), lambda values: {**values, TEMPERATURE: 1 / values[SCALE]})
# The frames of one group show one digit, moved by these numbers of pixels.
SHIFTS = ((0, 0), (0, 1), (1, 0), (0, -1), (-1, 0))
# The weaker model sees the pixels through so many random directions. That gives the wanted gain of two
# points.
COMPONENTS, DIRECTIONS = 50, 125


class Question(NamedTuple):
    name: str
    model: Tensor  # the features of each frame of every image: (frames, images, width)
    baseline: Tensor
    images: int  # that are drawn, each with all its frames


@dataclass
class _Model:
    """One model's out-of-fold answers on a drawn set, seed by seed."""

    features: Tensor  # of all the images' frames
    labels: Tensor
    drawn: np.ndarray
    groups: np.ndarray  # of the drawn frames
    seed: int  # of its searches and its training
    design: Design

    def __post_init__(self) -> None:
        self.config = from_plain(TrainConfig, RECIPE)
        self.set = FeatureSet(self.features[self.drawn], self.labels[self.drawn])
        self.searches: list[Search] = []
        self.correct: list[np.ndarray] = []
        self.by_fold: list[list[float]] = []
        self.on_all: list[Tensor] = []

    def add_seed(self, draw: int) -> None:
        repeat, labels = len(self.correct), self.set.labels.numpy()
        folds = fold_numbers(labels, self.groups, self.design.folds, derived_seed(draw, repeat))
        correct = np.zeros(len(labels))
        for fold in range(self.design.folds):
            split, training = Split(repeat, fold), np.flatnonzero(folds != fold)
            self.searches.append(self._search(split, training, draw))
            values = [self.searches[-1].winner.values]
            (logits,) = self._train(values, training, self.features, derived_seed(self.seed, *split))
            self.on_all.append(logits.argmax(1) == self.labels)
            correct[folds == fold] = self.on_all[-1][self.drawn[folds == fold]]
        self.correct.append(correct)
        self.by_fold.append([100 * correct[folds == fold].mean() for fold in range(self.design.folds)])

    def sample(self) -> Sample:
        count = len(self.groups)
        found = [Found(of_mean(each), count, np.zeros(count, int)) for each in self.correct]
        if self.groups.max() + 1 < count:
            found = [by_group(each, self.groups) for each in found]
        influence = 100 * np.stack([each.influence for each in found])
        values, by_fold = 100 * np.mean(self.correct, axis=1), np.array(self.by_fold)
        return Sample(values, influence, 100 / found[0].size, found[0].groups, by_fold, redrawn=True)

    def _search(self, split: Split, training: np.ndarray, draw: int) -> Search:
        labels, groups = self.set.labels[training], np.unique(self.groups[training], return_inverse=True)[1]

        def train(wanted):
            attempts = wanted[split]
            again = attempts[0].again
            held = held_out_mask(labels.numpy(), groups, 0.2, derived_seed(draw, split.repeat, again))
            values, validation = [each.values for each in attempts], self.set.features[training[held]]
            logits = self._train(values, training[~held], validation, derived_seed(self.seed, again))
            return {
                split: [
                    judge_trial(*each, labels[held], "val/top1") for each in zip(values, logits, strict=True)
                ]
            }

        searching = search(
            SPACE, Budget.of(self.design.trials), derived_seed(self.seed, *split), by_loss=True
        )
        ((_, outcome),) = run_searches({split: searching}, train)
        return Search("", {}, outcome.trials, outcome.best, outcome.edges, split)

    def _train(self, values: Sequence, rows: np.ndarray, held: Tensor, seed: int) -> Tensor:
        torch.manual_seed(seed)
        head = LinearHead(self.features.shape[1], int(self.labels.max()) + 1)
        model = HeadOnFeatures(torch.nn.Identity(), head, [0.0], [1.0])
        return train_stack(model, replace(self.config, seed=seed), values, self.set.take(rows), held)


def compare(question: Question, labels: Tensor, draw: int, design: Design = DESIGN) -> dict[str, object]:
    """Draw one set, and return its verdict and interval, with what the same runs do on the other images."""
    frames, images = question.model.shape[:2]
    chosen = np.random.default_rng(draw).choice(images, question.images, replace=False)
    drawn = (chosen + images * np.arange(frames)[:, None]).ravel()
    groups = np.tile(np.arange(question.images), frames)
    models = [
        _Model(features.flatten(0, 1), labels.repeat(frames), drawn, groups, derived_seed(draw, side), design)
        for side, features in enumerate((question.model, question.baseline))
    ]
    for seeds in design.looks:
        for model in models:
            while len(model.correct) < seeds:
                model.add_seed(draw)
        difference = contrast(*(model.sample() for model in models), paired=False).difference(
            design.confidence
        )
        if (outcome := verdict(difference, 1, MARGIN)) != "undecided":
            break
    loser = {"better": models[1], "worse": models[0]}.get(outcome)
    ours, theirs = (np.delete(torch.stack(model.on_all).numpy(), drawn, axis=1) for model in models)
    return {
        "question": question.name,
        "draw": draw,
        "seeds": seeds,
        "difference": difference.value,
        "half_width": difference.interval[1] - difference.value,
        "verdict": "undecided" if loser and recurring_edges(loser.searches) else outcome,
        "true_difference": 100 * (ours.mean() - theirs.mean()),
        "disagreement": 100 * (ours != theirs).mean(),
    }


def questions(pixels: Tensor, images: int) -> Iterator[Question]:
    """Yield the three questions, for these pixels of shape (images, height, width)."""
    frames = torch.stack([pixels.roll(shift, (1, 2)) for shift in SHIFTS]).flatten(2)
    frames -= frames[0].mean(0)

    def through(directions: Tensor) -> Tensor:
        features = frames @ directions
        return features / features.std()

    principal = through(torch.linalg.eigh(frames[0].T @ frames[0]).eigenvectors[:, -COMPONENTS:])
    random = through(torch.randn(frames.shape[2], DIRECTIONS, generator=torch.Generator().manual_seed(0)))
    yield Question("itself", principal[:1], principal[:1], images // 2)
    yield Question("itself, in groups", principal, principal, images // 2 // len(SHIFTS))
    yield Question("a true gain", principal[:1], random[:1], images)


def summary(rows: pd.DataFrame) -> pd.DataFrame:
    """Return for each question its truth, and the percentages of sets with each outcome."""
    truth = rows.groupby("question")["true_difference"].transform("mean")
    truth = truth.where(~rows["question"].str.startswith("itself"), 0)
    outcomes = rows.assign(
        truth=truth,
        covered=100 * ((rows["difference"] - truth).abs() <= rows["half_width"]),
        **{name: 100 * (rows["verdict"] == name) for name in ("better", "worse", "equivalent")},
    )
    shown = ["truth", "disagreement", "half_width", "covered", "better", "worse", "equivalent"]
    return outcomes.groupby("question", sort=False)[shown].mean()


def honesty_table() -> str:
    """Return the manual's table of the saved study."""
    header = [
        "Question",
        "True difference",
        "Disagreement %",
        "Half-width",
        "Covered %",
        "`better` %",
        "`worse` %",
    ]
    rows = [
        [name.capitalize(), *(f"{value:.1f}" for value in row[:3]), *(f"{value:.0f}" for value in row[3:6])]
        for name, *row in summary(files.read("honesty")).itertuples()
    ]
    return table(header, rows)


def main() -> None:
    parser = argparse.ArgumentParser("python -m scripts.honesty", description=__doc__)
    parser.add_argument("--sets", type=int, default=100)
    sets = parser.parse_args().sets
    dataset = from_plain(DatasetSettings, {"name": "mnist"})
    train = load_splits(dataset, Path(ComputeConfig().data_dir), "cpu", with_test=False).train
    ((pixels, labels),) = train.batches(len(train))
    work = [
        partial(compare, each, labels, draw) for each in questions(pixels[:, 0], 2000) for draw in range(sets)
    ]
    rows = pd.DataFrame(side_by_side(work))
    files.write("honesty", rows, [f"python -m scripts.honesty --sets {sets}"])
    print(summary(rows).round(2))


if __name__ == "__main__":
    main()
