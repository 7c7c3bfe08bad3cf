import os
import re
import subprocess
import sys
import time
from pathlib import Path

import pytest

from tests.cli import Result, run_process
from tests.runs.wandb_server import WandbServer


class WandbUser:
    """Someone who is logged in to the tests' W&B server, with a home folder of their own."""

    def __init__(self, server, folder):
        self.server, self.folder = server, folder
        self.home = folder / "home"
        self.home.mkdir()
        inherited = {
            key: value for key, value in os.environ.items() if not key.startswith(("WANDB_", "XDG_"))
        }
        path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
        self.env = inherited | server.variables | {"HOME": str(self.home), "PATH": path}

    def run(self, *words, folder=None):
        """Run a command. `folder` becomes the job's or the sweep's."""
        result = run_process(*words, *self._place(words, folder), cwd=self.folder, env=self.env)
        return Result(result.code, result.out, folder)

    def start(self, *words, folder):
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        return subprocess.Popen(
            [*words, *self._place(words, folder)], cwd=self.folder, env=self.env, **options
        )

    def wait_for_request(self, name):
        deadline = time.monotonic() + 120
        while name not in self.server.requests:
            assert time.monotonic() < deadline
            time.sleep(0.05)

    def sync_as_printed(self, out):
        """Mend the server, and type the one upload command that `out` holds."""
        (command,) = re.findall(r"wandb sync .*", out)
        self.server.fault = lambda name: None
        result = self.run("sh", "-c", command)
        assert result.code == 0, result.out

    def _place(self, words, folder):
        return [f"hydra.{'sweep' if '-m' in words else 'run'}.dir={folder}"] if folder else []


@pytest.fixture
def server():
    with WandbServer() as server:
        yield server


@pytest.fixture
def user(server, tmp_path):
    return WandbUser(server, tmp_path)
