"""Settings of `hypexp check`."""

from dataclasses import dataclass

from hypexp.checks import at_least
from hypexp.config.job import ComputeConfig


@dataclass
class CheckConfig(ComputeConfig):
    # Of the timed training step. The defaults are the benchmark's headline.
    batch_size: int = 128
    size: int = 32
    depth: int = 20

    def __post_init__(self) -> None:
        super().__post_init__()
        at_least("batch_size", self.batch_size, 2)
        at_least("size", self.size, 1)
