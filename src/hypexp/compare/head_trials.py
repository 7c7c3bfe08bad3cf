"""Runs a search's trials as heads that train at once, on a frozen backbone's features."""

from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from hypexp.analysis.search import Budget
from hypexp.analysis.selection import Trial
from hypexp.compare.plan import Plan, Subject
from hypexp.compare.progress import Counter
from hypexp.compare.search import Attempt, Outcome, Searching, Values, run_searches
from hypexp.config.plain import changed
from hypexp.config.train import OBJECTIVES, TrainConfig
from hypexp.data.interface import Splits
from hypexp.data.loading.features import FeatureSet
from hypexp.data.splits import load_splits
from hypexp.evaluation.calibration import fit_temperature
from hypexp.evaluation.predictions import balanced_accuracy
from hypexp.forking import side_by_side
from hypexp.models.build import build_model
from hypexp.models.classifier import Classifier
from hypexp.training.ancestry import barred_images
from hypexp.training.frozen import FrozenBackbone, head_of
from hypexp.training.head_stack import train_stack

DIVERGED = "The loss stopped being finite."
# Heads with more parameters than this, all copies together, are trained in several stacks.
MOST_PARAMETERS = 2**23


class HeadTrials:
    def __init__(self, plan: Plan, backbones: Mapping[str, FrozenBackbone], counter: Counter) -> None:
        self.plan, self.backbones, self.counter = plan, backbones, counter
        self._heads: dict[tuple[str, int], Classifier] = {}
        self._features: dict[str, Splits] = {}

    def run(self, searches: Mapping[Subject, Searching]) -> Iterator[tuple[Subject, Outcome]]:
        """Run each search from its start to its end, with one on each core."""

        def whole(subject: Subject) -> tuple[Subject, Outcome]:
            return next(run_searches({subject: searches[subject]}, self.train))

        for subject, outcome in side_by_side([partial(whole, subject) for subject in searches]):
            self.counter.advance(sum(Budget.of(self.plan.design.trials)))
            yield subject, outcome

    def train(self, wanted: Mapping[Subject, list[Attempt]]) -> dict[Subject, list[Trial]]:
        return {subject: self._train(subject, attempts) for subject, attempts in wanted.items()}

    def describe_failure(self, subject: Subject, outcome: Outcome) -> str:
        return f"{outcome.trials[0].error}\nTry a lower lr or search.lr."

    def _train(self, subject: Subject, attempts: list[Attempt]) -> list[Trial]:
        settings = self.plan.trial_settings(subject, attempts[0].again)
        config = changed(self.plan.candidate(subject.model).config, settings)
        splits = self._splits(self.backbones[subject.model], config)
        assert isinstance(splits.train, FeatureSet) and isinstance(splits.validation, FeatureSet)
        head, trials = self._head(subject.model, config, splits), []
        at_once = max(1, MOST_PARAMETERS // sum(each.numel() for each in head.parameters()))
        for first in range(0, len(attempts), at_once):
            copies = [attempt.values for attempt in attempts[first : first + at_once]]
            logits = train_stack(head, config, copies, splits.train, splits.validation.features)
            for values, own in zip(copies, logits.cpu(), strict=True):
                trials.append(judge_trial(values, own, splits.validation.labels.cpu(), config.objective))
        return trials

    def _splits(self, backbone: FrozenBackbone, config: TrainConfig) -> Splits:
        """Return a split's features. The latest two are kept, since every model tunes on them in turn."""
        key = repr((config.dataset, backbone.settings, backbone.inputs))
        if key not in self._features:
            self._features = dict(list(self._features.items())[-1:])
            self._features[key] = backbone.splits(load_images(config, backbone.model.mean.device, False))
        return self._features[key]

    def _head(self, model: str, config: TrainConfig, splits: Splits) -> Classifier:
        """Return what follows the backbone, as a job with this seed would start it."""
        if (model, config.seed) not in self._heads:
            torch.manual_seed(config.seed)
            whole = build_model(config, splits.info).to(self.backbones[model].model.mean.device)
            self._heads[model, config.seed] = head_of(whole)
        return self._heads[model, config.seed]


def load_images(config: TrainConfig, device: torch.device, with_test: bool) -> Splits:
    return load_splits(
        config.dataset, Path(config.data_dir), device, with_test, lazily=True, seen=barred_images(config)
    )


def judge_trial(values: Values, logits: Tensor, labels: Tensor, objective: str) -> Trial:
    """Return a trial's results from its logits on the validation images."""
    if not logits.isfinite().all():
        return Trial(values, error=DIVERGED)
    temperature = fit_temperature(logits.numpy(), labels.numpy()).value
    loss = float(F.cross_entropy(logits.double() / temperature, labels))
    correct = (logits.argmax(1) == labels).numpy()
    top1 = 100 * float(correct.mean())
    if objective != OBJECTIVES[0]:
        top1 = balanced_accuracy(np.bincount(labels, correct), np.bincount(labels))
    return Trial(values, top1, loss, "", temperature)
