"""Settings of the two evaluations on classes that training left out: few-shot learning and retrieval."""

from dataclasses import dataclass
from typing import Any, ClassVar

from hypexp.checks import at_least, one_of, require
from hypexp.config.setting import setting
from hypexp.config.values import absolute, as_type

EVALUATIONS = ("fewshot", "retrieval")
RANKS = (1, 2, 4, 8)  # the K of each Recall@K
MOST_IN_A_DRAW, MOST_DRAWN = 200, 20_000_000


@dataclass
class UnseenSettings:
    prefix: ClassVar[str]

    name: str = setting("none", "Whether the evaluation runs: none or default.")
    path: str | None = setting(
        None,
        "The images to evaluate on: class folders, a table or an .npz file. null means the test images of "
        "the classes that training left out or, if it left none out, the ordinary test images.",
    )
    distance: str = setting(
        "own", "How embeddings are compared: own for the model's own distance, or cosine."
    )

    def __post_init__(self) -> None:
        one_of(self.prefix, self.name, ("none", "default"))
        one_of(f"{self.prefix}.distance", self.distance, ("own", "cosine"))
        self.path = absolute(self.path) if self.path else None

    @property
    def keys(self) -> list[str]:
        """The keys of its results."""
        raise NotImplementedError

    @property
    def headline(self) -> str:
        return self.keys[0]

    @property
    def fewest_classes(self) -> int:
        return 2


@dataclass
class FewshotSettings(UnseenSettings):
    prefix = "fewshot"

    ways: int = setting(5, "The number of classes in an episode.")
    shots: Any = setting(
        [1, 5], "The number of labelled images of each class in an episode, or a list of those."
    )
    queries: int = setting(15, "The number of each class's other images that an episode classifies, at most.")
    episodes: int = setting(10_000, "The number of episodes. They are the same for every model and seed.")

    def __post_init__(self) -> None:
        super().__post_init__()
        shots = self.shots if isinstance(self.shots, list | tuple) else [self.shots]
        self.shots = sorted({as_type("fewshot.shots", each, int) for each in shots})
        require(bool(self.shots), "fewshot.shots needs a number, as in fewshot.shots=1")
        for key, least in (("ways", 2), ("queries", 1), ("episodes", 2)):
            at_least(f"fewshot.{key}", getattr(self, key), least)
        at_least("fewshot.shots", self.shots[0], 1)
        per_class = self.shots[-1] + self.queries
        require(
            max(self.ways, per_class) <= MOST_IN_A_DRAW,
            f"An episode takes at most {MOST_IN_A_DRAW} classes, and as many images of each. "
            "Lower fewshot.ways, fewshot.shots or fewshot.queries.",
        )
        most = MOST_DRAWN // (self.ways * per_class)
        require(
            self.episodes <= most,
            f"All the episodes together hold at most {MOST_DRAWN:,} images. Add fewshot.episodes={most}",
        )

    @property
    def keys(self) -> list[str]:
        return [f"fewshot/{self.ways}way_{shots}shot/top1" for shots in self.shots]

    @property
    def fewest_classes(self) -> int:
        return self.ways


@dataclass
class RetrievalSettings(UnseenSettings):
    prefix = "retrieval"

    @property
    def keys(self) -> list[str]:
        return [*(f"retrieval/recall@{rank}" for rank in RANKS), "retrieval/map@r"]


def chosen_evaluations(config: Any) -> list[UnseenSettings]:
    return [section for name in EVALUATIONS if (section := getattr(config, name)).name != "none"]


def evaluation_of(key: str) -> str | None:
    """Return which of the two evaluations gives the test result with this key, if either does."""
    prefix = key.partition("/")[0]
    return prefix if prefix in EVALUATIONS else None
