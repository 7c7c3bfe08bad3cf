"""Settings that every command shares."""

import os
import re
from dataclasses import dataclass, field
from typing import Any

from platformdirs import user_cache_dir

from hypexp.checks import at_least, one_of, require
from hypexp.config.plain import absolute, as_texts
from hypexp.config.setting import setting
from hypexp.config.table import LabelTableOptions
from hypexp.kernels.backend import KERNELS

WANDB_MODES = ("auto", "online", "offline", "disabled")
STATISTICS = ("running", "batch")
# Explanations of the settings that several commands have.
REPORT_TEXT = "Whether a report with tables and figures is written when the job or the sweep ends."
EXPERIMENT_NAME_TEXT = "The title of the reports on this run. Runs with different titles are reported apart."
RESUME_TEXT = (
    "The folder of an interrupted run to continue. It keeps its settings, apart from those that say where "
    "and how it runs, such as device."
)
WORKERS_TEXT = (
    "The number of processes that decode streamed images for each rank. null means one for each core, up to "
    "8, and 0 decodes them in the job's own process."
)


@dataclass
class WandbSettings:
    mode: str = setting(
        "auto",
        "Where Weights & Biases logs: online, offline (into the job's folder) or disabled. auto follows "
        "$WANDB_MODE, or else is online if you are logged in and offline if not.",
    )
    project: str | None = setting(None, "The W&B project. null means $WANDB_PROJECT, or else hypexp.")
    entity: str | None = setting(
        None, "The W&B user or team. null means $WANDB_ENTITY, or else your login's."
    )
    group: str | None = setting(
        None, "The W&B group. null means $WANDB_RUN_GROUP, or else one group for the jobs of each sweep."
    )
    tags: list[str] | None = setting(None, "A list of tags for the W&B run. null means $WANDB_TAGS.")
    log_checkpoint: bool = setting(False, "Upload the final checkpoint to W&B as an artifact.")

    def __post_init__(self) -> None:
        one_of("wandb.mode", self.mode, WANDB_MODES)
        self.project = self.project or os.environ.get("WANDB_PROJECT") or "hypexp"
        self.entity = self.entity or os.environ.get("WANDB_ENTITY") or None
        self.group = self.group or os.environ.get("WANDB_RUN_GROUP") or None
        if self.tags is None:
            self.tags = [tag for tag in os.environ.get("WANDB_TAGS", "").split(",") if tag]

    @property
    def wanted_mode(self) -> str:
        """The mode that the setting or else W&B's variable names. If it is auto, the login decides."""
        return os.environ.get("WANDB_MODE", "auto") if self.mode == "auto" else self.mode


@dataclass
class JobConfig:
    wandb: WandbSettings = field(default_factory=WandbSettings)

    def __post_init__(self) -> None:
        """Validate the settings. A subclass calls its parent's method first."""


@dataclass
class ComputeConfig(JobConfig):
    """A job that runs a model on data."""

    seed: int = setting(
        0,
        "The seed of the job's random numbers. On one kind of CPU, with the same number of threads and "
        "ranks, the same seed gives the same results.",
    )
    device: str = setting(
        "auto", "Where the job computes: cpu, cuda or cuda:N. auto takes CUDA if there is a GPU."
    )
    kernels: str = setting(
        "auto",
        "The backend of the hyperbolic layers: torch for plain PyTorch, cpu for compiled CPU code, or triton "
        "for GPUs. auto takes the fast one for the device.",
    )
    tf32: bool | None = setting(
        None,
        "Whether float32 convolutions on CUDA use the faster, less exact TF32. null leaves PyTorch's "
        "default, which is true.",
    )
    data_dir: str = setting(
        "",
        "The folder for data sets and caches. If left out, it is $HYPEXP_DATA, or else your cache folder: "
        "~/.cache/hypexp on Linux.",
    )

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
    """A job that is put together from components."""

    plugins: Any = setting(
        None, "The modules or .py files that register your own components, separated by commas."
    )
    allow_changed_code: bool = setting(
        False,
        "Open or continue a run even though the code of one of its plugins has changed since it was saved.",
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        self.plugins = as_texts(self.plugins)


@dataclass
class TrainedModelConfig(ClassifierConfig):
    """A job on a saved run's model."""

    run: str = setting(
        "",
        "The folder of the training run whose model is used, or of a comparison, for the model that it "
        "recommends. That folder is never changed.",
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        require(bool(self.run), "Which run? Add run=FOLDER, the folder that `hypexp train` printed.")
        self.run = absolute(self.run)


@dataclass
class ModelUseConfig(TrainedModelConfig):
    """A job that puts a saved run's model to use, and measures nothing."""

    allow_unfinished: bool = setting(
        False, "Use the run's last checkpoint even though its training has not finished."
    )


@dataclass
class CopySettings(LabelTableOptions):
    """Where a saved run's data is, and how it is read. An option that is None keeps the run's value."""

    # "" means the named set under data_dir, whatever copy the run used.
    path: str | None = setting(
        None,
        "Other images to test on, or a copy of the run's own: class folders, a table or an .npz file. null "
        "means the images that the run was tested on.",
    )
    test_path: str | None = setting(
        None, "Images to test on, whatever split they are called. null means the test images at dataset.path."
    )
    group_pattern: str | None = setting(
        None,
        "A regular expression that finds an image's group in its file name. null means the run's, and '' "
        "means no groups.",
    )
    allow_leaks: bool | None = setting(
        None, "Test even on images that the run was trained or validated on. Otherwise they are left out."
    )
    new_groups: bool | None = setting(
        None, "The groups are new, even if they have the names of the run's. Otherwise those are left out."
    )
    allow_doubtful_labels: bool | None = setting(
        None, "Whether copies of an image that have different labels are tested on. null means as in the run."
    )
    masks: str | None = setting(
        None, "skip or keep a folder of masks beside a folder of images. null means as in the run."
    )
    labels_are_names: bool | None = setting(
        None, "Whether the labels in an .npz file are the names of its classes. null means as in the run."
    )
    literal: bool | None = setting(
        None, "Whether the table's cells are taken as they stand. null means as in the run."
    )
    workers: int | None = setting(None, WORKERS_TEXT)
    encoding: str | None = setting(
        None, "The encoding of a text table, such as cp1252. null means the run's."
    )
    skip_bad_rows: bool | None = setting(
        None,
        "Whether the table's rows with a missing file or a bad label are left out. null means as in the run.",
    )
    find_split: bool | None = setting(
        None, "Whether the table's split column is found by its values. null means as in the run."
    )
    allow_missing_shards: bool | None = setting(
        None, "Whether a split may lack some of its Parquet shards. null means as in the run."
    )


@dataclass
class SavedRunConfig(TrainedModelConfig):
    """A job on a saved run and its data. Its seed, batch size, statistics and data_dir are that run's."""

    seed: int = setting(
        0, "The seed of the attacks and of the draws of images. If left out, it is the run's."
    )
    batch_size: int = setting(
        128, "The number of images that are evaluated at a time. If left out, it is the run's."
    )
    statistics: str = setting(
        "running",
        "What batch norm evaluates with: running for the statistics saved in training, or batch for each "
        "batch's own. If left out, it is the run's.",
    )
    dataset: CopySettings = field(default_factory=CopySettings)

    def __post_init__(self) -> None:
        super().__post_init__()
        at_least("batch_size", self.batch_size, 1)
        one_of("statistics", self.statistics, STATISTICS)
