"""`python -m scripts.results.keep_run RUN NAME` copies a run to docs/runs/, less its machine's paths."""

import argparse
import json
import shutil
from pathlib import Path
from typing import Any

import yaml

from hypexp.models.trained import KIND
from hypexp.runs.checkpoint import load_checkpoint, save_checkpoint
from hypexp.runs.folder import CONFIG, METRICS, RECORD, RESULTS, RunFolder

RUNS = Path(__file__).parents[2] / "docs" / "runs"


def without_paths(config: dict[str, Any]) -> dict[str, Any]:
    """Remove a config's paths, so that its jobs look for the data under the reader's own data_dir."""
    return config | {"data_dir": "", "resume": None, "dataset": config["dataset"] | {"path": None}}


def keep_run(source: Path, target: Path) -> None:
    run, checkpoint = RunFolder(source), load_checkpoint(source, KIND)
    target.mkdir(parents=True, exist_ok=True)
    shutil.copy(source / METRICS, target)
    (target / CONFIG).write_text(yaml.safe_dump(without_paths(run.config), sort_keys=False), encoding="utf-8")
    record = {key: value for key, value in run.record.items() if key != "folder"}
    described = run.results["data/source"].partition(" at ")[0]
    for name, content in ((RECORD, record), (RESULTS, run.results | {"data/source": described})):
        (target / name).write_text(json.dumps(content, indent=2) + "\n", encoding="utf-8")
    checkpoint["config"] = without_paths(checkpoint["config"])
    save_checkpoint(target, KIND, checkpoint)


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m scripts.results.keep_run", description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("name")
    options = parser.parse_args()
    keep_run(options.run, RUNS / options.name)
