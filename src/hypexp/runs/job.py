"""Writes a job's folder, and logs the same to W&B."""

from __future__ import annotations

import json
import math
import time
from collections.abc import Mapping, Sequence
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

import yaml

from hypexp import distributed
from hypexp.files import write_text
from hypexp.runs.folder import CONFIG, METRICS, RECORD, RESULTS, RunFolder
from hypexp.runs.wandb_logger import WandbLogger

if TYPE_CHECKING:
    import torch


class Job:
    """Records a command's work. On every rank but the first, it keeps the values in memory only."""

    device: torch.device

    def __init__(self, folder: Path, record: dict[str, Any], wandb: WandbLogger) -> None:
        self.folder = folder
        self.record = record
        self.config: dict[str, Any] = {}
        self.metrics: list[dict[str, Any]] = []
        self.results: dict[str, Any] = {}
        self.wandb = wandb
        self.comparison: Path | None = None  # the folder of the comparison that started the job, if any

    def describe(self, **facts: Any) -> None:
        self.record |= facts
        self._write(RECORD, json.dumps(self.record, indent=2, default=str) + "\n")

    def record_config(self, config: Mapping[str, Any]) -> None:
        self.config = dict(config)
        self._write(CONFIG, yaml.safe_dump(config, sort_keys=False, allow_unicode=True))

    def log_metrics(self, row: Mapping[str, Any]) -> None:
        """Add an epoch's row. Do it before saving that epoch's checkpoint, so that no row can be missing."""
        self.metrics.append(as_json_values(row))
        self._write_metrics()
        self.wandb.log_metrics(self.metrics[-1])

    def keep_metrics(self, epochs: int) -> None:
        """On resuming, keep the rows of the epochs that the checkpoint has seen."""
        if distributed.is_main():
            self.metrics = [row for row in RunFolder(self.folder).metrics if row["epoch"] <= epochs]
        self._write_metrics()
        for row in self.metrics:
            self.wandb.log_metrics(row)

    def add_results(self, results: Mapping[str, Any]) -> None:
        self.results |= as_json_values(results)

    def log_image(self, key: str, png: Path) -> None:
        self.wandb.log_image(key, png)

    def log_table(self, key: str, columns: Sequence[str], rows: Sequence[Sequence[Any]]) -> None:
        self.wandb.log_table(key, columns, rows)

    def finish(self, objective: float | None = None) -> None:
        """Write the results, and mark the run as finished."""
        self._write_metrics()
        self._write(RESULTS, json.dumps(self.results, indent=2) + "\n")
        seconds = time.time() - datetime.fromisoformat(self.record["started"]).timestamp()
        self.describe(status="finished", objective=objective, seconds=round(seconds, 2))

    def _write_metrics(self) -> None:
        # Whole, not appended: a kill in mid-write must not leave half a line.
        self._write(METRICS, "".join(json.dumps(row) + "\n" for row in self.metrics))

    def _write(self, name: str, text: str) -> None:
        if distributed.is_main():
            write_text(self.folder / name, text)


def as_json_values(values: Mapping[str, Any]) -> dict[str, Any]:
    """Replace NaN and infinity, which JSON lacks, with None."""
    return {
        key: None if isinstance(value, float) and not math.isfinite(value) else value
        for key, value in values.items()
    }
