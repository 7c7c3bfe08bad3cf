"""One job as the command line asks for it, and whether a run's folder holds that same job."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import asdict, dataclass
from functools import cached_property
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

from hypexp import identity
from hypexp.cli.launch import Launch
from hypexp.errors import UserError
from hypexp.inputs import Read, read_inputs
from hypexp.runs.folder import FORMAT, RunFolder
from hypexp.settings.job import JobConfig


@dataclass
class JobSpec:
    launch: Launch
    overrides: list[str]
    sweep: Path | None
    swept: list[str]  # the keys that take several values in the sweep
    resolved: JobConfig | UserError  # in a sweep, an invalid config still gets a folder, to fail in
    values: dict[str, Any]  # the config as plain values, even if it is not valid
    _prepared: bool = False

    @property
    def config(self) -> JobConfig:
        if isinstance(self.resolved, UserError):
            raise self.resolved
        return self.resolved

    def prepare(self) -> ModuleType:
        """Import the command, and with it torch, and let it refuse or complete the config, once."""
        config = self.config
        command = import_module(f"hypexp.commands.{self.launch.command}")
        if not self._prepared and hasattr(command, "prepare"):
            command.prepare(config)
        self._prepared = True
        return command

    @property
    def inputs(self) -> identity.Inputs:
        return self._read[0]

    @property
    def allowed_changes(self) -> list[str]:
        """How the code of the run behind run= or init= has changed."""
        return self._read[1]

    def digest(self) -> str:
        return identity.job_digest(self.launch.command, self._forms[-1], self.inputs)

    def stub_record(self) -> dict[str, Any]:
        """Enough of run.json for a job that dies at once to be listed."""
        job = {"command": self.launch.command, "overrides": self.overrides, "swept": self.swept}
        return {"format": FORMAT, **job, "launch": self.launch.name, "status": "running", "error": None}

    def has_settings_of(self, run: RunFolder) -> bool:
        with suppress(UserError):  # A run that cannot be read is nobody's.
            if run.record.get("command") == self.launch.command:
                theirs = self._settings(run.config)
                return any(not identity.changed_settings(theirs, own, self.swept) for own in self._forms)
        return False

    def find_among(self, runs: Iterable[RunFolder]) -> RunFolder | None:
        """The run with these settings that read the same paths or, if they have moved, the same content."""
        moved = []
        for run in filter(self.has_settings_of, runs):
            if identity.locations(run.config) == identity.locations(self.values):
                return run
            moved += [run] * ("inputs" in run.record)
        with suppress(UserError):  # The job will meet that again, in a folder of its own.
            return next((run for run in moved if not self.changed_inputs(run)), None)
        return None

    def changed_inputs(self, run: RunFolder) -> list[str]:
        return identity.changed_inputs(identity.recorded_inputs(run.record, run.results), self.inputs)

    @cached_property
    def _read(self) -> Read:
        self.prepare()
        return read_inputs(self.config)

    @cached_property
    def _forms(self) -> list[identity.Settings]:
        """As resolved, and as the command completes them: a run that was killed early holds the first."""
        forms = [self._settings(self.values)]
        with suppress(UserError):
            self.prepare()
            forms.append(self._settings(asdict(self.config)))
        return forms

    def _settings(self, values: dict[str, Any]) -> identity.Settings:
        return identity.result_settings(self.launch.command, values, self.swept)
