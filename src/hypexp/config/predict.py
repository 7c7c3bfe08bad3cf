"""Settings of `hypexp predict`."""

from dataclasses import dataclass, field
from pathlib import Path

from hypexp import registry
from hypexp.checks import at_least, require
from hypexp.config.data import reader_of
from hypexp.config.job import WORKERS_TEXT, ModelUseConfig
from hypexp.config.ood import CENTRE_LOGITS_TEXT
from hypexp.config.plain import absolute
from hypexp.config.setting import setting
from hypexp.config.table import ImageTableOptions


@dataclass
class ReadingSettings(ImageTableOptions):
    """How the images to label are read."""

    workers: int | None = setting(None, WORKERS_TEXT)

    def __post_init__(self) -> None:
        at_least("dataset.workers", self.workers or 0, 0)


@dataclass
class PredictConfig(ModelUseConfig):
    images: str = setting("", "The images to label: a folder, a table that lists them, or one image file.")
    dataset: ReadingSettings = field(default_factory=ReadingSettings)
    batch_size: int | None = setting(
        None, "The number of images that are labelled at a time. null means the run's."
    )
    top: int = setting(3, "How many of the likeliest classes are listed for each image.")
    score: str | None = setting(
        None,
        "The out-of-distribution score that is listed for each image, which is higher for images like the "
        "training images. null lists knn_normalised, and energy too unless the model gives noise a higher "
        "energy score than its training images.",
    )
    centre_logits: bool | None = setting(None, CENTRE_LOGITS_TEXT)
    gradcam: bool = setting(
        False,
        "Also save a Grad-CAM picture for each image, which shows the regions that speak for its class.",
    )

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
        if self.score is not None:
            registry.get("score", self.score, "score")

    @property
    def from_table(self) -> bool:
        reader = reader_of(Path(self.images))
        return reader is not None and reader.name == "table"
