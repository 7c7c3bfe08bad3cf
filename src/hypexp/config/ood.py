"""Settings of out-of-distribution scoring and of `hypexp ood`."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from hypexp import registry
from hypexp.checks import at_least, one_of, positive, require
from hypexp.config.conditions import unless_taken
from hypexp.config.data import reader_of
from hypexp.config.job import SavedRunConfig
from hypexp.config.plain import absolute, as_texts
from hypexp.config.sections import ComponentSettings
from hypexp.config.setting import setting
from hypexp.config.values import allows_none, as_type
from hypexp.registry.component import REQUIRED

SCORES_FILE = "ood_scores.npz"
SOURCES = ("none", "default", "folder")
BATCHES = ("mixed", "separate")
# These stand where a set's name does, in results.json and in the file of scores.
MEAN = "mean"
IN_DISTRIBUTION = "in_distribution"
# In ood.sets, the test images of the classes that dataset.classes leaves out.
OTHER_CLASSES = "other_classes"
ALL = "all"  # in ood.scores
CENTRE_LOGITS_TEXT = (
    "Whether each image's mean logit is subtracted before its OOD score is computed. null means true for "
    "hypexp's heads and plugins' heads, and false for any other model."
)


def ood_sets() -> list[str]:
    """Return the data sets whose test images can serve as OOD images: those that need no setting."""
    return [
        name for name, component in registry.components("dataset").items() if not _needs_a_setting(component)
    ]


def _needs_a_setting(dataset: registry.Component) -> bool:
    required = [key for key, default in dataset.settings.items() if default is REQUIRED]
    return any(key not in ("size", "channels") and not allows_none(dataset.type_of(key)) for key in required)


@dataclass
class OodSettings(ComponentSettings):
    prefix, kinds = "ood", ("score",)

    name: str = setting(
        "none",
        "Which out-of-distribution (OOD) images are scored: none, default for the data set's usual sets and "
        "any ood.path, or folder for ood.path alone.",
    )
    sets: Any = setting(
        None, "A published set or a list of them, to use as OOD images. null means the data set's usual ones."
    )
    path: Any = setting(
        None,
        "OOD images of your own: a folder, a table or an .npz file, or a list of those. They need no labels.",
    )
    limit: int = setting(
        10_000, "Use at most this many images of each OOD set, drawn with the seed. 0 means all of them."
    )
    repeats: int = setting(
        10,
        "How many random draws of OOD images each metric is averaged over. A draw has a fifth as many images "
        "as the test set.",
    )
    temperature: float = setting(
        1.0, "The number that divides the logits for the scores msp and energy.", unused=unless_taken
    )
    bank: int = setting(
        10_000,
        "The number of training images that scores such as knn are fitted on. 0 leaves those scores out.",
    )
    neighbours: int | None = setting(
        None,
        "The score knn is the distance to the k-th nearest training image, and this is k. null means 10, or "
        "a third of the smallest class if that is less.",
        unused=unless_taken,
    )
    centre_logits: bool | None = setting(None, CENTRE_LOGITS_TEXT)
    batches: str = setting(
        "mixed",
        "With statistics=batch, mixed shuffles the OOD images in among the test images. separate gives each "
        "set batches of its own, whose statistics can give the set away.",
    )
    scores: Any = setting(
        None,
        "The score, or list of scores, that tells OOD images from test images. all means every score that "
        "applies, and null leaves out those that are known to mislead for the model.",
    )

    def __post_init__(self) -> None:
        one_of("ood", self.name, SOURCES)
        one_of("ood.batches", self.batches, BATCHES)
        positive("ood.temperature", self.temperature)
        for key, minimum in (("limit", 0), ("repeats", 1), ("bank", 0)):
            at_least(f"ood.{key}", getattr(self, key), minimum)
        if self.neighbours is not None:
            at_least("ood.neighbours", self.neighbours, 1)
        self.sets = as_texts(self.sets)
        for name in self.sets:
            if name != OTHER_CLASSES:
                registry.get("dataset", name, "ood.sets", [*ood_sets(), OTHER_CLASSES])
        self.scores = as_texts(self.scores) or None
        require(
            ALL not in (self.scores or ()) or self.scores == [ALL],
            f"ood.scores={ALL} includes every score, so it takes no others.",
        )
        if self.name != "none":
            self.complete_for(*self.score_components())
        self.path = [absolute(folder) for folder in as_texts(self.path)]
        for component in self.file_readers():
            for name in component.settings.keys() - {"path"}:
                if (value := getattr(self, name, None)) is not None:
                    setattr(self, name, as_type(f"ood.{name}", value, component.type_of(name)))
        for key, items in (("sets", self.sets), ("path", self.path)):
            require(len(set(items)) == len(items), f"ood.{key} holds an entry twice. Remove one.")
        require(
            self.name != "none" or not (self.sets or self.path),
            "ood.sets and ood.path do nothing while ood=none. Add ood=default or ood=folder.",
        )
        require(self.name != "folder" or bool(self.path), "ood=folder needs a folder. Add ood.path=FOLDER.")
        require(
            self.bank == 0 or (self.neighbours or 1) <= self.bank,
            f"ood.neighbours={self.neighbours} exceeds ood.bank={self.bank}. Lower it, or raise the bank.",
        )

    @classmethod
    def components(cls) -> list[registry.Component]:
        """Return the scores, and the data sets that lie in one file, which add settings such as ood.image."""
        return [
            *super().components(),
            *(
                component
                for component in registry.components("dataset").values()
                if component.traits["files"]
            ),
        ]

    def file_readers(self) -> list[registry.Component]:
        return [component for path in self.path if (component := reader_of(Path(path)))]

    def named_sets(self, dataset: str, has_other_classes: bool = False) -> list[str]:
        if self.sets or self.name != "default":
            return self.sets
        usual = list(registry.get("dataset", dataset).traits.get("ood_sets", ()))
        return [OTHER_CLASSES, *usual] if has_other_classes else usual

    @property
    def named_scores(self) -> list[str]:
        return [name for name in self.scores or () if name != ALL]

    def score_components(self) -> list[registry.Component]:
        return [registry.get("score", name) for name in self.named_scores or registry.components("score")]


@dataclass
class OodConfig(SavedRunConfig):
    ood: OodSettings = field(default_factory=OodSettings)

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.ood.name != "none", "ood=none does nothing. Choose from: default, folder.")
