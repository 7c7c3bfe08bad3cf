"""What was run. Commands start in a folder whose `data/` holds the copies that docs/results.md describes."""

from collections.abc import Mapping
from typing import NamedTuple


class Study(NamedTuple):
    commands: tuple[str, ...]
    metrics: Mapping[str, str]  # result keys, and their headings
    by: tuple[str, ...] = ()  # the settings that, after the model's name, tell its arms apart
    across: str | None = None  # one more, whose values get columns of their own


TOP1 = {"test/top1": "Top-1 %"}
CIFAR100 = "dataset.path=data/cifar100-jpeg"

STUDIES = {
    "taxonomy_frozen": Study(
        (
            f"hypexp compare -m experiment=taxonomy {CIFAR100} dataset.limit=10000 dataset.size=96 "
            "backbone=timm/resnet18.a1_in1k recipe=frozen",
        ),
        TOP1 | {"test/mistake_severity": "Severity"},
        across="model.embedding_dim",
    ),
}
