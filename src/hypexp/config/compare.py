"""Settings of `hypexp compare`: those of `hypexp train`, which its jobs share, and a few of its own."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any

from hypexp.checks import at_least, one_of, positive, require
from hypexp.config.plain import as_texts, flatten
from hypexp.config.setting import setting
from hypexp.config.train import TrainConfig
from hypexp.config.unseen import chosen_evaluations, evaluation_of
from hypexp.text import is_number

# The one searched quantity that is no setting. It decides the temperature.
SCALE, TEMPERATURE = "scale", "model.temperature"
ACCURACY = "test/top1"
MARGIN = 1.0
DEFAULT_MODELS = ("euclidean", "clipped_euclidean", "clipped_hnn")
MODELS_ON_CLASSES = ("euclidean", "clipped_euclidean", "spherical", "clipped_hnn")
ONCE, EACH_FOLD, EACH_RUN = "once", "each_fold", "each_run"
# What may change on resuming. The search and the primary question may not: after a look at the test images,
# they would be chosen by those.
MAY_CHANGE = ("seeds", "margin", "metrics", "labels")
MOST_TRIALS = MOST_SEEDS = 1000
MOST_FOLDS = 20


def setting_of(quantity: str) -> str:
    """Return the setting that a searched quantity decides."""
    return TEMPERATURE if quantity == SCALE else quantity


def distinct_labels(typed: object) -> list[str]:
    labels = as_texts(typed)
    require(len(set(labels)) == len(labels), "labels gives two models one name. Give each its own.")
    return labels


@dataclass
class CompareConfig(TrainConfig):
    models: Any = setting(
        None,
        "The models to compare, by default [euclidean,clipped_euclidean,clipped_hnn], and spherical too on "
        "unseen classes. A name may be followed by settings for that model alone, as in "
        "'models=[euclidean,clipped_hnn c=0.1]'.",
    )
    baseline: str | None = setting(
        None,
        "The model that the others are compared with, by default the first. Every model is trained with "
        "its optimiser, schedule and number of epochs.",
    )
    labels: Any = setting(
        None,
        "Your own names for the models, in their order: [Flat,Clipped,Ball]. The report shows them, and "
        "baseline and contrast accept them.",
    )
    primary: str | None = setting(
        None,
        "The result that the comparison is to decide. null means the first of metrics. Without those it "
        "means test/top1, or on unseen classes the first result of fewshot= or retrieval=.",
    )
    contrast: Any = setting(
        None,
        "The two models that the primary question is about, as in [clipped_hnn,euclidean]. null means the "
        "first hyperbolic model and the flat model that is most like it, or on unseen classes the hyperbolic "
        "model and the flat model that validate best. If all are flat or all hyperbolic, it means the last "
        "model and the baseline.",
    )
    metrics: Any = setting(
        None,
        "Keys of results.json to give verdicts on, such as [test/top1,test/loss]. By default they are "
        "accuracy, calibration, your own metrics, and any results of attacks, OOD detection or a taxonomy.",
    )
    margin: float = setting(
        MARGIN,
        "The largest difference, in percentage points, at which two models count as equivalent. Results "
        "that are not percentages have margins of their own.",
    )
    folds: int | None = setting(
        None,
        "Into how many folds the images are divided, of which each is tested in turn. null means 5, unless "
        "the data has a test split or you choose one. 0 holds out one test split.",
    )
    seeds: int | None = setting(
        None,
        "How many times each model is trained with its best settings and tested, in each fold. null takes "
        "half of max_seeds, and the rest only if the primary question is still undecided.",
    )
    max_seeds: int | None = setting(
        None,
        "The most seeds that a comparison takes by itself. null means 10 with one test split, and 2 or 4 "
        "with folds.",
    )
    trials: int | None = setting(
        None,
        "The most combinations of settings that one search tries. A trial that fails still counts. null "
        "means 24 for heads on frozen features, and otherwise 12.",
    )
    trial_epochs: int | None = setting(
        None,
        "Train each trial for only so many epochs, on the same schedule in small. That makes a search cheap, "
        "though it may favour settings that learn early. null means as many as a tested run has.",
    )
    tuning: str = setting(
        "auto",
        "How often each model is tuned: once, each_fold, or each_run for every fold and seed. The more "
        "often, the more of the search's luck the interval allows for. auto takes each_run for heads and "
        "embeddings on frozen features, each_fold for small jobs, and otherwise once.",
    )
    refit: bool = setting(
        True,
        "After tuning, train on the validation images too, if the comparison drew them itself. false keeps "
        "them out of every tested run.",
    )
    search: Any = setting(
        None,
        "The ranges in which settings are searched, such as 'search.lr=[0.001,0.1]' or "
        "'search.loss.label_smoothing=[0,0.3]'. Any numeric setting can be named, and null leaves one out. "
        "By default they are lr, weight_decay, r, c, the logits' scale, and any that a component names.",
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        self.metrics = as_texts(self.metrics)
        self.primary = self.primary or next(iter(self.metrics), self._usual_primary())
        usual_models = MODELS_ON_CLASSES if self.on_classes else DEFAULT_MODELS
        entries = usual_models if self.models is None else as_texts(self.models)
        self.models = [" ".join(words_of(entry)) for entry in entries]
        require(
            len(self.models) > 1 and all(self.models),
            "A comparison needs two models or more, such as 'models=[euclidean,clipped_hnn]'.",
        )
        self.labels = distinct_labels(self.labels)
        require(
            len(self.labels) in (0, len(self.models)),
            f"labels needs one name for each of the {len(self.models)} models, and has {len(self.labels)}.",
        )
        self.baseline = self._named("baseline", self.baseline or self.models[0])
        self.contrast = [self._named("contrast", entry) for entry in as_texts(self.contrast)]
        require(
            len(self.contrast) == len(set(self.contrast)) in (0, 2),
            "contrast names two of the models, such as 'contrast=[clipped_hnn,euclidean]'.",
        )
        positive("margin", self.margin)
        self._check_budget()
        self._check_search()

    @property
    def ranges(self) -> dict[str, list[float] | None]:
        """The ranges that the user gave, by the dotted name of what is searched."""
        return flatten(self.search or {})

    @property
    def on_classes(self) -> bool:
        """Whether the primary result is of few-shot learning or retrieval, and so tuned on classes."""
        return bool(evaluation_of(str(self.primary)))

    def _usual_primary(self) -> str:
        leaves_classes_out = self.dataset.classes is not None or self.dataset.published_division()
        unseen = (each.headline for each in chosen_evaluations(self) if leaves_classes_out or each.path)
        return next(unseen, ACCURACY)

    def _check_budget(self) -> None:
        for key, most in (("trials", MOST_TRIALS), ("seeds", MOST_SEEDS), ("max_seeds", MOST_SEEDS)):
            if (value := getattr(self, key)) is not None:
                at_least(key, value, 1)
                require(value <= most, f"{key} must be {most} or fewer, not {value}.")
        if self.trial_epochs is not None:
            at_least("trial_epochs", self.trial_epochs, 1)
        require(
            not self.folds or 2 <= self.folds <= MOST_FOLDS,
            f"folds must be 0, or from 2 to {MOST_FOLDS}, not {self.folds}.",
        )
        one_of("tuning", self.tuning, ("auto", ONCE, EACH_FOLD, EACH_RUN))

    def _check_search(self) -> None:
        require(
            isinstance(self.search or {}, Mapping),
            "search is a group of ranges. Give one as in 'search.lr=[0.001,0.1]'.",
        )
        for name, ends in self.ranges.items():
            is_pair = isinstance(ends, list) and len(ends) == 2 and all(map(is_number, ends))
            require(
                ends is None or (is_pair and -math.inf < ends[0] < ends[1] < math.inf),
                f"search.{name} is a range, such as [0.1,1], not {ends}. "
                f"To fix the value, give {setting_of(name)}.",
            )
            if ends and name == SCALE:
                positive("search.scale", ends[0])

    def _named(self, key: str, name: str) -> str:
        """Return the entry of `models` that is meant. Its label will do, or a name that no other shares."""
        words = words_of(name)
        matches = {entry for entry in self.models if words_of(entry) == words}
        matches = matches or {self.models[at] for at, label in enumerate(self.labels) if label == name}
        matches = matches or {entry for entry in self.models if words_of(entry)[:1] == words}
        require(
            len(matches) == 1,
            f"{key}={name} does not name one of the models. Choose from: {', '.join(self.models)}.",
        )
        return matches.pop()


OWN_KEYS = tuple(
    item.name
    for item in fields(CompareConfig)
    if item.name not in {each.name for each in fields(TrainConfig)}
)


def words_of(entry: str, separator: str = r"\s") -> list[str]:
    """Split an entry at the separators that stand outside brackets and quotes."""
    return re.findall(rf"""(?:\[[^\]]*\]|\{{[^}}]*\}}|'[^']*'|"[^"]*"|[^{separator}])+""", entry)
