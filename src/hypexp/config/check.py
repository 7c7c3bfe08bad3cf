"""Settings of `hypexp check`."""

from dataclasses import dataclass

from hypexp.checks import at_least
from hypexp.config.job import ComputeConfig
from hypexp.config.setting import setting


@dataclass
class CheckConfig(ComputeConfig):
    batch_size: int = setting(128, "The number of images in the training step that is timed.")
    size: int = setting(32, "The side of those images, in pixels.")
    depth: int = setting(20, "The depth of the Poincaré ResNet that is timed: 8, 14, 20 and so on.")

    def __post_init__(self) -> None:
        super().__post_init__()
        at_least("batch_size", self.batch_size, 2)
        at_least("size", self.size, 1)
