"""One job as its overrides ask for it, and whether a run's folder holds that same job."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from hypexp.commands.inputs import Read, read_inputs
from hypexp.config import identity
from hypexp.config.job import JobConfig
from hypexp.errors import UserError
from hypexp.jobs.catalogue import COMMANDS
from hypexp.jobs.launch import Launch
from hypexp.runs.folder import FORMAT, RunFolder


@dataclass
class Request:
    launch: Launch
    overrides: list[str]
    composed: dict[str, Any]  # the config as Hydra composed it
    resolved: JobConfig | UserError  # in a sweep, an invalid config still gets a folder, to fail in
    proposed_folder: Path  # Hydra's, which a resumed job does not use
    sweep: Path | None
    swept: list[str]  # the keys that take several values in the sweep

    def __post_init__(self) -> None:
        is_valid = not isinstance(self.resolved, UserError)
        self.values = asdict(self.resolved) if is_valid else self.composed  # type: ignore[arg-type]

    @cached_property
    def config(self) -> JobConfig:
        """The valid settings, once the command has had its turn to refuse or complete them."""
        if isinstance(self.resolved, UserError):
            raise self.resolved
        module = COMMANDS[self.launch.command].module
        if hasattr(module, "prepare"):
            module.prepare(self.resolved)
        return self.resolved

    @property
    def inputs(self) -> identity.Inputs:
        return self._read[0]

    @property
    def allowed_changes(self) -> list[str]:
        """How the code of the run behind run= or init= has changed."""
        return self._read[1]

    def digest(self) -> str:
        return identity.job_digest(self.launch.command, self._stages[-1], self.inputs)

    def stub_record(self) -> dict[str, Any]:
        """Return enough of run.json for a job that dies at once to be listed."""
        job = {"command": self.launch.command, "overrides": self.overrides, "swept": self.swept}
        return {"format": FORMAT, **job, "launch": self.launch.name, "status": "running", "error": None}

    def has_settings_of(self, run: RunFolder) -> bool:
        with suppress(UserError):  # A run that cannot be read is nobody's.
            if run.record.get("command") == self.launch.command:
                theirs = self._settings(run.config)
                return any(not identity.changed_settings(theirs, own, self.swept) for own in self._stages)
        return False

    def find_among(self, runs: Iterable[RunFolder]) -> RunFolder | None:
        """Return the run with these settings that read the same paths or, failing that, the same content."""
        moved = []
        for run in filter(self.has_settings_of, runs):
            if identity.locations(run.config) == identity.locations(self.values):
                return run
            if run.record["inputs"]:
                moved.append(run)
        with suppress(UserError):  # The job will meet that again, in a folder of its own.
            return next((run for run in moved if not self.changed_inputs(run)), None)
        return None

    def changed_inputs(self, run: RunFolder) -> list[str]:
        return identity.changed_inputs(run.record["inputs"], self.inputs)

    @cached_property
    def _read(self) -> Read:
        return read_inputs(self.config)

    @cached_property
    def _stages(self) -> list[identity.Settings]:
        """The settings before and after the command completes them. A run that died early holds the first."""
        stages = [self._settings(self.values)]
        with suppress(UserError):
            stages.append(self._settings(asdict(self.config)))
        return stages

    def _settings(self, values: dict[str, Any]) -> identity.Settings:
        return identity.result_settings(self.launch.command, values, self.swept)
