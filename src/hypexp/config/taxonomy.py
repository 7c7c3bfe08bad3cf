"""Which tree the classes form."""

from dataclasses import dataclass, field

from hypexp.checks import one_of, require
from hypexp.config.job import SavedRunConfig
from hypexp.config.table import LinkSettings
from hypexp.registry import Component

TAXONOMIES = ("none", "cifar100", "wordnet", "folders", "file")


@dataclass
class TaxonomySettings(LinkSettings):
    prefix = "taxonomy"

    name: str = "none"
    superclasses: bool = False  # CIFAR-100's 20 alone, in place of the five levels

    def __post_init__(self) -> None:
        one_of("taxonomy", self.name, TAXONOMIES)
        super().__post_init__()


@dataclass
class TrainingTaxonomySettings(TaxonomySettings):
    shuffle: bool = False  # for the model and the loss; mistakes are still measured in the true tree

    def require_for(self, *chosen: Component) -> None:
        for part in chosen:
            require(
                self.name != "none" or not part.takes("taxonomy"),
                f"The {part.kind} {part.name} needs a tree over the classes. "
                "Add taxonomy=cifar100, wordnet or folders, or taxonomy=file taxonomy.path=FILE.",
            )


@dataclass
class EvalConfig(SavedRunConfig):
    taxonomy: TaxonomySettings = field(default_factory=TaxonomySettings)  # none means the run's own
