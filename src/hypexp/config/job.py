"""Settings that every command shares."""

import os
import re
from dataclasses import dataclass, field
from typing import Any

from platformdirs import user_cache_dir

from hypexp.checks import at_least, one_of, require
from hypexp.config.plain import absolute, as_texts
from hypexp.kernels.backend import KERNELS

WANDB_MODES = ("auto", "online", "offline", "disabled")
STATISTICS = ("running", "batch")


@dataclass
class WandbSettings:
    mode: str = "auto"
    # None means W&B's own variable, for these four.
    project: str | None = None
    entity: str | None = None
    group: str | None = None
    tags: list[str] | None = None
    log_checkpoint: bool = False

    def __post_init__(self) -> None:
        one_of("wandb.mode", self.mode, WANDB_MODES)
        self.project = self.project or os.environ.get("WANDB_PROJECT") or "hypexp"
        self.entity = self.entity or os.environ.get("WANDB_ENTITY") or None
        self.group = self.group or os.environ.get("WANDB_RUN_GROUP") or None
        if self.tags is None:
            self.tags = [tag for tag in os.environ.get("WANDB_TAGS", "").split(",") if tag]


@dataclass
class JobConfig:
    wandb: WandbSettings = field(default_factory=WandbSettings)

    def __post_init__(self) -> None:
        """Subclasses validate here, after calling their parent's."""


@dataclass
class ComputeConfig(JobConfig):
    """A job that runs a model on data."""

    seed: int = 0
    device: str = "auto"
    kernels: str = "auto"
    tf32: bool | None = None  # for float32 convolutions on CUDA; None leaves it to PyTorch
    data_dir: str = ""

    def __post_init__(self) -> None:
        super().__post_init__()
        require(0 <= self.seed < 2**32, f"seed must be between 0 and 2^32 - 1, not {self.seed}.")
        require(
            not self.device.startswith("mps"),
            "Apple's GPU (MPS) is not supported, since it has no float64. Pass device=cpu.",
        )
        require(
            re.fullmatch(r"auto|cpu|cuda(:\d+)?", self.device) is not None,
            f"device={self.device} is unknown. Choose from: auto, cpu, cuda, cuda:N.",
        )
        one_of("kernels", self.kernels, KERNELS)
        folder = self.data_dir or os.environ.get("HYPEXP_DATA") or user_cache_dir("hypexp")
        self.data_dir = absolute(folder)


@dataclass
class ClassifierConfig(ComputeConfig):
    """A job that is put together from parts."""

    plugins: Any = None  # a module or a list of modules that register parts
    allow_changed_code: bool = False  # of the runs that this job opens or continues

    def __post_init__(self) -> None:
        super().__post_init__()
        self.plugins = as_texts(self.plugins)


@dataclass
class TrainedModelConfig(ClassifierConfig):
    """A job on a saved run's model."""

    run: str = ""

    def __post_init__(self) -> None:
        super().__post_init__()
        require(bool(self.run), "Which run? Add run=FOLDER, the folder that `hypexp train` printed.")
        self.run = absolute(self.run)


@dataclass
class ModelUseConfig(TrainedModelConfig):
    """A job that puts a saved run's model to use, and measures nothing."""

    allow_unfinished: bool = False


@dataclass
class CopySettings:
    """Where a saved run's data is now, if not where it was."""

    path: str | None = None  # "" means the named set under data_dir, whatever copy the run used
    workers: int | None = None
    # How a table or arrays are read, if not as the run's were.
    root: str | None = None
    image: str | None = None
    label: str | None = None
    split: str | None = None
    group: str | None = None
    skip_bad_rows: bool | None = None
    header: bool | None = None
    separator: str | None = None
    encoding: str | None = None
    sheet: str | None = None


@dataclass
class SavedRunConfig(TrainedModelConfig):
    """A job on a saved run and its data. Its seed, batch size, statistics and data_dir are that run's."""

    batch_size: int = 128
    statistics: str = "running"
    dataset: CopySettings = field(default_factory=CopySettings)

    def __post_init__(self) -> None:
        super().__post_init__()
        at_least("batch_size", self.batch_size, 1)
        one_of("statistics", self.statistics, STATISTICS)
