"""Runs the command line, in this process or in one of its own."""

import io
import json
import subprocess
import sys
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass
from pathlib import Path

from hypexp.cli import main

HYPEXP = str(Path(sys.executable).with_name("hypexp"))
# Seconds that most tests have no use for.
PLAIN = ("wandb.mode=disabled",)
TINY = ("epochs=1", "dataset.limit=64", "report=false")


@dataclass
class Result:
    code: int
    out: str  # stdout and stderr
    folder: Path | None = None

    @property
    def results(self):
        assert self.code == 0, self.out
        return json.loads((self.folder / "results.json").read_text())

    @property
    def record(self):
        return json.loads((self.folder / "run.json").read_text())

    def assert_refused(self, *phrases):
        """A short message with these phrases, no traceback and a failing status."""
        assert self.code != 0, self.out
        assert "Traceback" not in self.out, self.out
        message = self.out[self.out.index("error: ") :].strip()
        assert len(message.splitlines()) <= 2, message
        for phrase in phrases:
            assert phrase in message, message


def run_cli(*words, folder=None):
    """`folder` becomes the job's or the sweep's. W&B is off unless a word sets wandb.mode."""
    words = [str(word) for word in words]
    if folder is not None:
        words.append(f"hydra.{'sweep' if '-m' in words else 'run'}.dir={folder}")
        if not any(word.startswith("wandb.mode=") for word in words):
            words += PLAIN
    output = io.StringIO()
    with redirect_stdout(output), redirect_stderr(output):
        try:
            code = main(words)
        except SystemExit as stop:
            code = stop.code
    return Result(code, output.getvalue(), folder)


def run_process(*words, cwd, **options):
    done = subprocess.run(
        [str(word) for word in words],
        cwd=cwd,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=600,
        **options,
    )
    return Result(done.returncode, done.stdout)
