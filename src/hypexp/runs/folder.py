"""Reads run folders. Everything in one is plain data, and no path in it is needed to open it."""

import json
import os
import shlex
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any

import yaml

from hypexp.errors import UserError
from hypexp.runs.migrate import migrate_config, migrate_record, migrate_results

# Raise this only with a step in migrate.py, and with saved runs of each earlier format in the tests.
FORMAT = 1

RECORD = "run.json"
CONFIG = "config.yaml"
METRICS = "metrics.jsonl"
RESULTS = "results.json"
CHECKPOINT = "checkpoint.pt"
DISK = "disk.npz"
LOG = "hypexp.log"
# In a comparison: its two folders of jobs, each seed's folds taken together, and the model that it hands
# over.
TRIALS, SEEDS, POOLED, MODEL = "trials", "seeds", "pooled", "model"


class RunFolder:
    def __init__(self, path: str | PathLike[str]) -> None:
        self.path = Path(path).expanduser().absolute()
        if not is_run(self.path):
            raise UserError(_why_not_a_run(self.path))

    @cached_property
    def record(self) -> dict[str, Any]:
        record = self._mapping(RECORD, json.loads)
        require_known_format(record.get("format"), self.path / RECORD)
        is_complete = record.get("status") == "finished" and "inputs" not in record
        return migrate_record(record, self._mapping(RESULTS, json.loads) if is_complete else {})

    @cached_property
    def config(self) -> dict[str, Any]:
        return migrate_config(self._mapping(CONFIG, _parse_yaml))

    @cached_property
    def results(self) -> dict[str, Any]:
        if not self.finished:
            return {}
        results = self._mapping(RESULTS, json.loads)
        return migrate_results(results, self.config) if "data/test_count" in results else results

    @cached_property
    def metrics(self) -> list[dict[str, Any]]:
        if not (self.path / METRICS).exists():
            return []
        return self._read(
            METRICS, lambda content: [json.loads(line) for line in content.splitlines() if line]
        )

    @property
    def finished(self) -> bool:
        return self.record.get("status") == "finished"

    @property
    def folds(self) -> list["RunFolder"]:
        """The runs that this one pools, or else itself."""
        paths = self.record.get("pooling", {}).get("folds", ["."])
        return [RunFolder((self.path / path).resolve()) for path in paths]

    def _mapping(self, name: str, parse: Callable[[bytes], Any]) -> dict[str, Any]:
        values = self._read(name, parse)
        if not isinstance(values, dict):
            raise UserError(f"{self.path / name} does not hold keys and values. Copy the run again.")
        return values

    def _read(self, name: str, parse: Callable[[bytes], Any]) -> Any:
        try:
            return parse((self.path / name).read_bytes())
        except FileNotFoundError:
            raise UserError(f"{self.path} has no {name}. Copy the whole run folder.") from None
        except (ValueError, yaml.YAMLError) as error:
            cause = str(error).splitlines()[0]
            raise UserError(f"{self.path / name} is damaged ({cause}). Copy the run again.") from error


def _parse_yaml(content: bytes) -> Any:
    """Parse plain YAML, with libyaml if it can, which reads the configs of a large sweep far sooner."""
    try:
        return yaml.load(content, getattr(yaml, "CSafeLoader", yaml.SafeLoader))
    except yaml.YAMLError:  # libyaml also refuses the escapes that stand for a path's undecodable bytes.
        return yaml.safe_load(content)


def is_run(path: Path) -> bool:
    return (path / RECORD).is_file()


def has_progress(folder: Path) -> bool:
    """Whether a job could go on from what is there."""
    return any((folder / name).exists() for name in (CHECKPOINT, TRIALS, SEEDS))


def model_folder(run: str | PathLike[str]) -> Path:
    """Return the folder that holds a run's model. For a comparison, that is the model that it recommends."""
    folder = Path(run).expanduser()
    if not (is_run(folder) and not (folder / CHECKPOINT).exists()):
        return folder
    if (saved := RunFolder(folder)).record.get("command") != "compare":
        return folder
    if not (is_run(folder / MODEL) and RunFolder(folder / MODEL).finished):
        raise UserError(f"The comparison in {folder} has not trained its model yet. {_how_to_finish(saved)}")
    return folder / MODEL


def require_concluded(comparison: RunFolder) -> None:
    if not comparison.finished:
        raise UserError(f"The comparison in {comparison.path} is unfinished. {_how_to_finish(comparison)}")


def _how_to_finish(comparison: RunFolder) -> str:
    plugins = [word for word in comparison.record.get("argv", []) if word.startswith("plugins=")]
    return f"First run: {shlex.join(['hypexp', 'compare', f'resume={comparison.path}', *plugins])}"


def comparison_of(model: str | PathLike[str]) -> RunFolder | None:
    """Return the comparison that handed over the model in this folder, if one did."""
    folder = Path(model)
    if folder.name == MODEL and is_run(folder.parent) and RunFolder(folder.parent).record.get("comparison"):
        return RunFolder(folder.parent)
    return None


def find_runs(paths: Iterable[str | PathLike[str]]) -> list[RunFolder]:
    """Return every run at or under the paths, once each, with numbered folders in numeric order."""
    found: dict[Path, RunFolder] = {}
    for path in (Path(given).expanduser() for given in paths):
        if not path.is_dir():
            raise UserError(f"There is no folder {path}. Give a folder that hypexp printed.")
        for folder in sorted(_folders_of_runs(path), key=_numeric_order):
            found.setdefault(folder.resolve(), RunFolder(folder))
    return list(found.values())


def _numeric_order(path: Path) -> list[str]:
    return [name.zfill(12) if name.isdigit() else name for name in path.parts]


def _folders_of_runs(root: Path) -> Iterator[Path]:
    """Yield the runs' folders. People gather runs with links, so those are followed, unless they lead up."""
    seen = set()
    for name, inner, files in os.walk(root, followlinks=True):
        folder = Path(name)
        place = folder.resolve()
        if place in seen or (folder != root and root.resolve().is_relative_to(place)):
            inner.clear()
            continue
        seen.add(place)
        inner[:] = sorted(each for each in inner if RECORD not in files or each != "wandb")
        if RECORD in files and is_run(folder):
            yield folder


def require_known_format(version: object, path: Path) -> None:
    if not isinstance(version, int):
        raise UserError(f"{path} was not written by hypexp: it has no format version.")
    if version > FORMAT:
        raise UserError(f"{path} has format {version}, and this hypexp reads up to {FORMAT}. Upgrade hypexp.")


def _why_not_a_run(path: Path) -> str:
    if not path.exists():
        return f"There is no run at {path}. Give the folder that the job printed."
    if path.is_file():
        return f"{path} is a file. Give the run's folder, {path.parent}."
    inner = sorted(path.glob(f"*/{RECORD}"))
    if inner:
        return f"{path} is not a run, but holds {len(inner)}. Choose one, such as {inner[0].parent}."
    return f"{path} is not a run: it has no {RECORD}. Give the folder that the job printed."
