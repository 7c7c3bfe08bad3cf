import os
import signal
import socket

import pytest
import torch

from hypexp.console import already_logged
from tests.cli import run_cli
from tests.quick_hydra import skip_repeated_work

os.environ["WANDB_MODE"] = "offline"
os.environ["WANDB_ERROR_REPORTING"] = "false"
os.environ["HF_HUB_OFFLINE"] = "1"
os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if os.uname().sysname == "Darwin" else "lo"
# The tests start hundreds of processes, and each would compile the package again.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
# A shell starts background jobs with SIGINT ignored, and the tests' processes would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
# pytest runs one worker a core; more threads would only fight over them.
os.environ["OMP_NUM_THREADS"] = "1"
torch.set_num_threads(1)
if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"


@pytest.fixture(scope="session", autouse=True)
def sealed_off(tmp_path_factory):
    """No test sees the user's data sets, writes to the checkout or looks up another host."""
    look_up = socket.getaddrinfo

    def loopback_only(host, *args, **kwargs):
        assert host in (None, "127.0.0.1", "localhost", "::1"), f"A test tried to reach {host}."
        return look_up(host, *args, **kwargs)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(socket, "getaddrinfo", loopback_only)
        for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
            patch.delenv(name)
        for name in ("HYPEXP_DATA", "WANDB_DATA_DIR", "WANDB_CACHE_DIR", "WANDB_CONFIG_DIR"):
            patch.setenv(name, str(tmp_path_factory.mktemp(name.lower())))
        # One level up, pytest's workers share what they compile.
        patch.setenv("HYPEXP_KERNEL_CACHE", str(tmp_path_factory.getbasetemp().parent / "kernels"))
        patch.chdir(tmp_path_factory.mktemp("working_folder"))
        yield


@pytest.fixture(scope="session", autouse=True)
def quick_hydra():
    with pytest.MonkeyPatch.context() as patch:
        skip_repeated_work(patch)
        yield


@pytest.fixture(autouse=True)
def seeded():
    """What a test draws does not depend on the tests before it."""
    torch.manual_seed(0)


@pytest.fixture(autouse=True)
def nothing_logged_yet():
    already_logged.clear()


def _trained_on_digits(model, tmp_path_factory):
    folder = tmp_path_factory.mktemp(model) / "run"
    result = run_cli("train", f"model={model}", "epochs=4", "device=cpu", "report=false", folder=folder)
    assert result.code == 0, result.out
    return folder


@pytest.fixture(scope="session")
def clipped_run(tmp_path_factory):
    return _trained_on_digits("clipped_hnn", tmp_path_factory)


@pytest.fixture(scope="session")
def euclidean_run(tmp_path_factory):
    return _trained_on_digits("euclidean", tmp_path_factory)
