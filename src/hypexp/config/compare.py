"""Settings of `hypexp compare`: those of `hypexp train`, which its jobs share, and a few of its own."""

import re
from dataclasses import dataclass, field, fields
from typing import Any

from hypexp.checks import at_least, positive, require
from hypexp.config.plain import as_texts
from hypexp.config.setting import setting
from hypexp.config.train import TrainConfig

TEMPERATURE = "model.temperature"
# Each quantity that is searched, and the setting that it decides.
SEARCHED = {"lr": "lr", "scale": TEMPERATURE, "r": "r", "c": "c"}
MARGIN = 1.0
DEFAULT_MODELS = ("euclidean", "clipped_euclidean", "clipped_hnn")
# What may change on resuming. `trials` may not: a search that went on after a look at the test images would
# be tuned on them.
MAY_CHANGE = ("seeds", "margin", "metrics")
MOST_TRIALS = MOST_SEEDS = 1000


@dataclass
class SearchSettings:
    """The two ends of each range. Trials are spread evenly over its logarithm."""

    lr: list[float] | None = setting(
        None,
        "The lowest and highest learning rate to try. By default they are a tenth of the recipe's rate and "
        "ten times it. Give lr= to fix the rate instead.",
    )
    scale: list[float] = setting(
        [0.125, 8.0],
        "The smallest and largest scale of the logits to try. For most heads, 1 gives logits as large as an "
        "unclipped linear head's. Give model.temperature= to fix it instead.",
    )
    r: list[float] = setting(
        [0.25, 4.0],
        "The smallest and largest clip radius to try, for models that clip. Give r= to fix it instead.",
    )
    c: list[float] = setting(
        [0.03, 3.0],
        "The smallest and largest curvature c to try, for hyperbolic models. Give c= to fix it instead.",
    )

    def __post_init__(self) -> None:
        for name, key in SEARCHED.items():
            ends = getattr(self, name)
            if ends is None:
                continue
            require(
                len(ends) == 2 and ends[0] < ends[1],
                f"search.{name} is a range, such as [0.1,1], not {ends}. To fix the value, give {key}.",
            )
            for end in ends:
                positive(f"search.{name}", end)


@dataclass
class CompareConfig(TrainConfig):
    models: Any = setting(
        None,
        "The models to compare, by default [euclidean,clipped_euclidean,clipped_hnn]. A name may be followed "
        "by settings for that model alone, as in 'models=[euclidean,clipped_hnn c=0.1]'.",
    )
    baseline: str | None = setting(
        None,
        "The model that the others are compared with, by default the first. Every model is trained with "
        "its optimiser, schedule and number of epochs.",
    )
    trials: int = setting(
        8,
        "How many combinations of settings are tried for each model. The one that does best on the "
        "validation images is kept. A trial that fails still counts.",
    )
    seeds: int = setting(
        5,
        "How many times each model is trained with its best settings, each time with a new seed, and "
        "tested. More seeds give narrower intervals.",
    )
    margin: float = setting(
        MARGIN,
        "The largest difference, in percentage points, at which two models count as equivalent. Results "
        "that are not percentages have margins of their own.",
    )
    metrics: Any = setting(
        None,
        "Keys of results.json to give verdicts on, such as [test/top1,test/loss]. By default they are "
        "accuracy, calibration, your own metrics, and any results of attacks, OOD detection or a taxonomy.",
    )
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
        """Return the entry of `models` that is meant. Its name alone will do, if no other entry shares it."""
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
    """Split an entry at the separators that stand outside brackets and quotes."""
    return re.findall(rf"""(?:\[[^\]]*\]|\{{[^}}]*\}}|'[^']*'|"[^"]*"|[^{separator}])+""", entry)
