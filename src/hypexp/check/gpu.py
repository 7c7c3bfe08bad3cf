"""Tells a machine without a GPU from one whose GPU does not work."""

import os
import re
import shutil
import subprocess
import warnings
from pathlib import Path

import torch

PCI_DEVICES = Path("/sys/bus/pci/devices")
_NVIDIA_VENDOR, _DISPLAY_CLASS = "0x10de", "0x03"
# What PyTorch says where there is simply no GPU.
_NO_GPU = re.compile(r"Found no NVIDIA driver|No \w+ GPUs are available|not compiled with CUDA")
_NVIDIA_SMI_SECONDS = 20


def gpu_fault() -> str | None:
    """Return why PyTorch cannot use this machine's GPU. None if it can, or if there is none."""
    with warnings.catch_warnings(record=True, action="always") as caught:
        if torch.cuda.is_available() or _gpus_are_hidden():
            return None
        complaints = [str(warning.message) for warning in caught if "CUDA" in str(warning.message)]
        counted = torch.cuda.device_count()  # by the driver's management library, which needs no CUDA
        try:
            torch.cuda.init()  # PyTorch warns once in a process, but this fails with the cause every time.
        except (RuntimeError, AssertionError) as error:
            complaints.append(str(error))
    faults = [complaint for complaint in complaints if not _NO_GPU.search(complaint)]
    if faults:
        return first_sentence(faults[0])

    listing = _list_gpus()
    if counted or listing.startswith("GPU "):
        if not torch.backends.cuda.is_built():
            return f"This build of PyTorch ({torch.__version__}) has no CUDA."
        if visible := os.environ.get("CUDA_VISIBLE_DEVICES"):
            return f"CUDA finds no GPU with CUDA_VISIBLE_DEVICES={visible}."
        return f"The driver lists it, but CUDA {torch.version.cuda} does not start."
    # A login node may have the driver's programs and no card. A scheduler may withhold a node's cards.
    has_failed = listing != "" and "No devices" not in listing
    if has_failed and ("mismatch" in listing or _has_nvidia_card()):
        return first_sentence(listing)
    return None


def _gpus_are_hidden() -> bool:
    """Whether CUDA_VISIBLE_DEVICES names no GPU, as when it is empty or -1."""
    return not re.match(r"\s*(\d|GPU-|MIG-)", os.environ.get("CUDA_VISIBLE_DEVICES", "0"))


def _list_gpus() -> str:
    """Return what nvidia-smi lists, if it is installed. It answers however PyTorch was built."""
    if not shutil.which("nvidia-smi"):
        return ""
    try:
        done = subprocess.run(
            ["nvidia-smi", "-L"], capture_output=True, text=True, timeout=_NVIDIA_SMI_SECONDS
        )
    except (OSError, subprocess.TimeoutExpired):
        return "nvidia-smi does not answer."
    return (done.stdout or done.stderr).strip()


def _has_nvidia_card() -> bool:
    return any(
        (card / "vendor").read_text().startswith(_NVIDIA_VENDOR)
        and (card / "class").read_text().startswith(_DISPLAY_CLASS)
        for card in PCI_DEVICES.glob("*")
    )


def first_sentence(message: str) -> str:
    """Return the cause, without the advice and the place in PyTorch's source that follow it."""
    line = message.removeprefix("CUDA initialization: ").splitlines()[0].partition(" (Triggered")[0]
    if numbered := re.search(r"Error \d+: .*", line):  # It follows two sentences of guesses.
        line = numbered[0]
    return re.split(r"\. (?=[A-Z])", line)[0].rstrip(".") + "."
