"""Settings of `hypexp predict`."""

from dataclasses import dataclass, field
from pathlib import Path

from hypexp import registry
from hypexp.checks import at_least, require
from hypexp.config.data import reader_of
from hypexp.config.job import ModelUseConfig
from hypexp.config.plain import absolute
from hypexp.config.table import ENCODING


@dataclass
class ReadingSettings:
    """How the images are read. All but `workers` are a table's, as in `dataset=table`."""

    image: str | None = None
    root: str | None = None
    header: bool | None = None
    separator: str | None = None
    encoding: str = ENCODING
    sheet: str | None = None
    workers: int | None = None

    def __post_init__(self) -> None:
        self.root = absolute(self.root) if self.root else None
        at_least("dataset.workers", self.workers or 0, 0)


@dataclass
class PredictConfig(ModelUseConfig):
    images: str = ""  # a folder, a table or one image
    dataset: ReadingSettings = field(default_factory=ReadingSettings)
    batch_size: int | None = None  # None means the run's
    top: int = 3  # classes listed for each image
    score: str = "energy"
    centre_logits: bool | None = None  # as ood.centre_logits
    gradcam: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        require(bool(self.images), "Which images? Add images=PATH: a folder, a table or one image.")
        self.images = absolute(self.images)
        require(
            self.from_table or self.dataset == ReadingSettings(workers=self.dataset.workers),
            f"{self.images} is not a table, so of the dataset settings only dataset.workers applies to it.",
        )
        at_least("top", self.top, 1)
        if self.batch_size is not None:
            at_least("batch_size", self.batch_size, 1)
        unfitted = [name for name, part in registry.components("score").items() if not part.takes("train")]
        require(
            self.score in unfitted,
            f"score={self.score} is unknown, or needs training images. Choose from: {', '.join(unfitted)}.",
        )

    @property
    def from_table(self) -> bool:
        reader = reader_of(Path(self.images))
        return reader is not None and reader.name == "table"
