import os
import subprocess
import sys

import pytest

from hypexp.kernels.threads import SPIN_COUNT, sleep_when_idle


@pytest.mark.parametrize("name", ["GOMP_SPINCOUNT", "OMP_WAIT_POLICY"])
def test_the_users_own_choice_holds(name, monkeypatch):
    monkeypatch.setattr(os, "environ", {name: "theirs"})
    sleep_when_idle()
    assert os.environ == {name: "theirs"}


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="PyTorch uses GNU OpenMP on Linux")
def test_a_jobs_openmp_runtime_starts_with_the_short_wait():
    environment = {name: value for name, value in os.environ.items() if name != "GOMP_SPINCOUNT"}
    job = ["train", "epochs=1", "dataset.limit=16", "report=false", "wandb.mode=disabled"]
    shown = subprocess.run(
        [sys.executable, "-m", "hypexp", *job],
        env=environment | {"OMP_DISPLAY_ENV": "verbose"},
        capture_output=True,
        text=True,
        check=True,
    ).stderr
    assert f"GOMP_SPINCOUNT = '{SPIN_COUNT}'" in shown and "'300000'" not in shown
