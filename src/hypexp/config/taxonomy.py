"""Which tree the classes form."""

from dataclasses import dataclass, field
from typing import Any

from hypexp.checks import one_of, require
from hypexp.config.conditions import only_with, unless_taxonomy
from hypexp.config.job import SavedRunConfig
from hypexp.config.plain import as_texts
from hypexp.config.setting import setting
from hypexp.config.table import LinkSettings
from hypexp.config.unseen import FewshotSettings, RetrievalSettings, chosen_evaluations
from hypexp.registry import Component

TAXONOMIES = ("none", "cifar100", "wordnet", "folders", "file")


@dataclass
class TaxonomySettings(LinkSettings):
    prefix = "taxonomy"

    name: str = setting(
        "none",
        "The tree over the classes: cifar100, wordnet for class names such as n02084071, folders for nested "
        "class folders, or file for a table of your own. With none, training uses no tree, and eval uses the "
        "run's.",
    )
    superclasses: bool = setting(
        False,
        "With taxonomy=cifar100, use only the 20 superclasses in place of the tree of five levels.",
        switch=only_with("taxonomy.name", "cifar100"),
    )
    levels: Any = setting(
        None,
        "For a table with a column for each rank, those columns by heading or by position from 0, with the "
        "classes first: [species,family,order]. null means that the table has child, parent rows.",
        switch=only_with("taxonomy.name", "file"),
    )

    def __post_init__(self) -> None:
        one_of("taxonomy", self.name, TAXONOMIES)
        super().__post_init__()
        self.levels = as_texts(self.levels) if self.levels is not None else None
        if self.levels is not None:
            require(
                len(set(self.levels)) == len(self.levels) > 1,
                "taxonomy.levels takes two or more different columns, with the classes first, as in "
                "'taxonomy.levels=[species,family,order]'",
            )
            require(
                self.child is None,
                "taxonomy.levels takes the place of taxonomy.child and taxonomy.parent. "
                "Add taxonomy.child=null taxonomy.parent=null",
            )


@dataclass
class TrainingTaxonomySettings(TaxonomySettings):
    shuffle: bool = setting(
        False,
        "Give the model and the loss a tree whose classes are shuffled among the leaves, as a control. "
        "Mistakes are still measured in the true tree.",
        unused=unless_taxonomy,
    )

    def require_for(self, *chosen: Component) -> None:
        for component in chosen:
            require(
                self.name != "none" or not component.takes("taxonomy"),
                f"The {component.kind} {component.name} needs a tree over the classes. "
                "Add taxonomy=cifar100, wordnet or folders, or taxonomy=file taxonomy.path=FILE.",
            )


@dataclass
class EvalConfig(SavedRunConfig):
    taxonomy: TaxonomySettings = field(default_factory=TaxonomySettings)  # none means the run's own
    fewshot: FewshotSettings = field(default_factory=FewshotSettings)
    retrieval: RetrievalSettings = field(default_factory=RetrievalSettings)
    all_models: bool = setting(
        False,
        "With run=COMPARISON, test every model of the comparison on the images at dataset.path or "
        "dataset.test_path, and give verdicts. false evaluates only the model that it recommends.",
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        require(
            not self.all_models or bool(self.dataset.path or self.dataset.test_path),
            "all_models=true tests on other images. Name them with dataset.test_path=PATH",
        )
        require(
            not (self.all_models and chosen_evaluations(self)),
            "all_models=true only classifies. Add fewshot=none retrieval=none",
        )
