"""Machines whose GPU does not work, and systems that are not supported."""

import os
import platform
import shlex
import warnings

import pytest
import torch

from hypexp.check import gpu
from hypexp.errors import UserError
from hypexp.jobs.device import choose_device
from tests.cli import PLAIN, TINY, run_cli

# PyTorch's and nvidia-smi's own words.
TOO_OLD = "The NVIDIA driver on your system is too old (found version 11040). Please update your GPU driver."
MISMATCH = (
    "Unexpected error from cudaGetDeviceCount(). Did you run some cuda functions before calling "
    "NumCudaDevices() that might have already set an error? Error 803: system has unsupported display "
    "driver / cuda driver combination"
)
NO_DRIVER = "Found no NVIDIA driver on your system. Please check that you have an NVIDIA GPU."
NO_GPU = "No CUDA GPUs are available"
LISTED = "GPU 0: NVIDIA A100 (UUID: GPU-1)"
NO_MODULE = "NVIDIA-SMI has failed because it couldn't communicate with the NVIDIA driver. Make sure."


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """Simulates a machine on which `torch.cuda.is_available()` is false."""

    def simulate(warning=None, error=NO_DRIVER, counted=0, built=True, smi=None, card=False, visible=None):
        pending = [warning] if warning else []

        def is_available():
            if pending:  # once in a process
                warnings.warn(f"CUDA initialization: {pending.pop()} (Triggered internally)", stacklevel=2)
            return False

        def init():
            raise RuntimeError(error) if built else AssertionError("Torch not compiled with CUDA enabled")

        monkeypatch.setattr(torch.cuda, "is_available", is_available)
        monkeypatch.setattr(torch.cuda, "init", init)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: counted)
        monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: built)
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
        if visible is not None:
            monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
        (tmp_path / "nvidia-smi").write_text(f'#!/bin/sh\necho "{smi or ""}"\n')
        (tmp_path / "nvidia-smi").chmod(0o755)
        monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
        (slot := tmp_path / "pci" / "0").mkdir(parents=True)
        (slot / "vendor").write_text("0x10de\n" if card else "0x8086\n")
        (slot / "class").write_text("0x030200\n")
        monkeypatch.setattr(gpu, "PCI_DEVICES", slot.parent)

    return simulate


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("state", "cause"),
    [
        ({"warning": TOO_OLD}, r"too old \(found version 11040\)\.\n"),
        ({"error": TOO_OLD}, "too old"),
        ({"error": MISMATCH}, r"GPU\. Error 803: system has unsupported"),
        ({"counted": 1}, "does not start"),
        ({"built": False, "smi": LISTED}, "has no CUDA"),
        ({"error": NO_GPU, "smi": LISTED, "visible": "3"}, "CUDA_VISIBLE_DEVICES=3"),
        ({"error": NO_GPU, "smi": NO_MODULE, "card": True}, "couldn't communicate"),
        ({"built": False, "smi": "Failed to initialize NVML: Driver/library version mismatch"}, "mismatch"),
    ],
)
def test_a_gpu_that_does_not_work_is_refused_with_the_cause(state, cause, machine):
    machine(**state)
    assert choose_device("cpu").type == "cpu"
    with pytest.raises(UserError, match=cause):
        choose_device("auto")


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "state",
    [
        {},
        {"built": False},
        {"error": NO_GPU, "smi": NO_MODULE},
        {"error": NO_GPU, "smi": "No devices were found", "card": True},
        {"warning": TOO_OLD, "error": TOO_OLD, "smi": LISTED, "visible": ""},
        {"built": False, "smi": LISTED, "visible": "-1"},
    ],
)
def test_without_a_gpu_on_offer_the_cpu_is_used(state, machine):
    machine(**state)
    assert choose_device("auto").type == "cpu"
    with pytest.raises(UserError, match="sees none"):
        choose_device("cuda")


@pytest.mark.parametrize("words", [("train", *TINY), ("check",), ("compare", "trials=1", "seeds=1", *TINY)])
def test_a_command_refuses_once_and_before_any_work(words, machine, tmp_path):
    machine(error=TOO_OLD)
    result = run_cli(*words, folder=tmp_path / "run")
    result.assert_refused("too old", "device=cpu")
    assert result.out.count("too old") == 1
    assert not (tmp_path / "run").exists()


def test_device_cpu_and_a_report_need_no_gpu(machine, tmp_path):
    machine(error=TOO_OLD)
    assert run_cli("train", *TINY, "device=cpu", folder=tmp_path / "run").code == 0
    assert run_cli("report", f"runs={tmp_path / 'run'}", folder=tmp_path / "report").code == 0


def test_a_check_of_the_cpu_does_not_vouch_for_the_gpu(machine, tmp_path, monkeypatch):
    machine(error=TOO_OLD)
    for part in ("_check_operations", "_time_steps"):
        monkeypatch.setattr(f"hypexp.commands.check.{part}", lambda *_: None)
    result = run_cli("check", "device=cpu", folder=tmp_path / "run")
    assert result.code == 0 and "too old" in result.out and "All is right" not in result.out


def test_a_login_node_does_not_speak_for_the_cluster(machine, tmp_path, monkeypatch):
    def submit(*_, **options):
        raise UserError("Submitted.")

    machine(error=TOO_OLD)
    monkeypatch.setattr("hypexp.compare.launcher.JobLauncher.run", submit)
    result = run_cli("compare", "hydra/launcher=slurm", "device=cuda", *TINY, folder=tmp_path / "run")
    result.assert_refused("Submitted.")


@pytest.mark.parametrize(
    ("system", "processor", "name"), [("Windows", "AMD64", "Windows"), ("Darwin", "x86_64", "Intel Macs")]
)
def test_an_unsupported_system_is_named(system, processor, name, monkeypatch):
    monkeypatch.setattr(platform, "system", lambda: system)
    monkeypatch.setattr(platform, "machine", lambda: processor)
    run_cli("train").assert_refused(f"does not support {name}")


@pytest.mark.parametrize("words", [("-m", "hydra.run.dir=a b"), ("hydra.sweep.dir=a b",)])
def test_a_folder_under_the_wrong_key_is_refused_with_the_right_one(words, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = run_cli("train", *TINY, *PLAIN, *words)
    result.assert_refused("has no effect")
    remedy = shlex.split(result.out)[-1]
    assert run_cli("train", *TINY, *PLAIN, *words[:-1], remedy).code == 0
    assert [path.name for path in tmp_path.iterdir()] == ["a b"]
