"""Settings of `hypexp compare`: those of `hypexp train`, which its jobs share, and a few of its own."""

import re
from dataclasses import dataclass, field, fields
from typing import Any

from hypexp.checks import at_least, positive, require
from hypexp.config.plain import as_texts
from hypexp.config.train import TrainConfig

TEMPERATURE = "model.temperature"
# Each quantity that is searched, and the setting that it decides.
SEARCHED = {"lr": "lr", "scale": TEMPERATURE, "r": "r", "c": "c"}
MARGIN = 1.0
DEFAULT_MODELS = ("euclidean", "clipped_euclidean", "clipped_hnn")
# On resuming. Not `trials`: a search that went on after a look at the test images would be tuned on them.
MAY_CHANGE = ("seeds", "margin", "metrics")
MOST_TRIALS = MOST_SEEDS = 1000


@dataclass
class SearchSettings:
    """The two ends of each range. Trials are spread evenly over its logarithm."""

    lr: list[float] | None = None  # None means a tenth of the recipe's to ten times it
    scale: list[float] = field(default_factory=lambda: [0.125, 8.0])  # 1 is an unclipped linear head's
    r: list[float] = field(default_factory=lambda: [0.25, 4.0])
    c: list[float] = field(default_factory=lambda: [0.03, 3.0])

    def __post_init__(self) -> None:
        for name, key in SEARCHED.items():
            if (ends := getattr(self, name)) is not None:
                require(
                    len(ends) == 2 and ends[0] < ends[1],
                    f"search.{name} is a range, such as [0.1,1], not {ends}. To fix the value, give {key}.",
                )
                for end in ends:
                    positive(f"search.{name}", end)


@dataclass
class CompareConfig(TrainConfig):
    models: Any = None  # each a model's name, and any settings of its own: "clipped_hnn c=0.1"
    baseline: str | None = None  # None means the first
    trials: int = 8  # for each model, on the validation images
    seeds: int = 5  # for each model's winner, on the test images
    margin: float = MARGIN  # in points: a smaller difference counts as equivalence
    metrics: Any = None  # result keys to judge, in place of the usual ones
    search: SearchSettings = field(default_factory=SearchSettings)

    def __post_init__(self) -> None:
        super().__post_init__()
        entries = DEFAULT_MODELS if self.models is None else as_texts(self.models)
        self.models = [" ".join(words_of(entry)) for entry in entries]
        require(
            len(self.models) > 1 and all(self.models),
            "A comparison needs two models or more, such as 'models=[euclidean,clipped_hnn]'.",
        )
        self.baseline = self._named(self.baseline or self.models[0])
        for key, most in (("trials", MOST_TRIALS), ("seeds", MOST_SEEDS)):
            at_least(key, getattr(self, key), 1)
            require(getattr(self, key) <= most, f"{key} must be {most} or fewer, not {getattr(self, key)}.")
        positive("margin", self.margin)
        self.metrics = as_texts(self.metrics)

    def _named(self, baseline: str) -> str:
        """A model's name alone will do, if only one entry has it."""
        words = words_of(baseline)
        matches = {entry for entry in self.models if words_of(entry) == words}
        matches = matches or {entry for entry in self.models if words_of(entry)[:1] == words}
        require(
            len(matches) == 1,
            f"baseline={baseline} does not name one of the models. Choose from: {', '.join(self.models)}.",
        )
        return matches.pop()


OWN_KEYS = tuple(
    item.name
    for item in fields(CompareConfig)
    if item.name not in {each.name for each in fields(TrainConfig)}
)


def words_of(entry: str, separator: str = r"\s") -> list[str]:
    """Split at the separators that stand outside brackets and quotes."""
    return re.findall(rf"""(?:\[[^\]]*\]|\{{[^}}]*\}}|'[^']*'|"[^"]*"|[^{separator}])+""", entry)
