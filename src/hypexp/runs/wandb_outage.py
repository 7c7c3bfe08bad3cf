"""Tells all the jobs of a command that one of them has given up on W&B's server."""

import shlex
from dataclasses import dataclass
from pathlib import Path

from hypexp.console import log
from hypexp.files import write_text


@dataclass(frozen=True)
class Outage:
    """Records the outage in a file, because the jobs may run in other processes and on other machines."""

    folder: Path  # of the whole command: a job's, a sweep's or a comparison's
    launch: str  # so that the next command in this folder tries the server again

    @property
    def has_begun(self) -> bool:
        return self._file.exists()

    def begin(self, cause: str) -> None:
        if not self.has_begun:
            write_text(self._file, cause)

    def report(self) -> None:
        """Say why the runs are offline and how to upload them, and remove the record."""
        if not self.has_begun:
            return
        cause = self._file.read_text(encoding="utf-8")
        self._file.unlink()
        runs = self.folder.glob("**/wandb/offline-run-*")
        depths = sorted({len(run.relative_to(self.folder).parts) - 2 for run in runs})
        folder = shlex.quote(str(self.folder))
        patterns = ["/".join([folder, *["*"] * depth, "wandb/offline-run-*"]) for depth in depths]
        if patterns:
            log(f"{cause}, so this command logs offline. Nothing is lost.")
            log(f"Once it has ended, upload its runs with: wandb sync {' '.join(patterns)}")

    @property
    def _file(self) -> Path:
        return self.folder / f".wandb-outage-{self.launch}"
