"""Chooses a job's device."""

import torch

from hypexp import distributed
from hypexp.check.gpu import first_sentence, gpu_fault
from hypexp.checks import require
from hypexp.errors import UserError
from hypexp.kernels.cuda import require_supported_gpu


def choose_device(name: str) -> torch.device:
    """Return the device that `device=name` stands for. `auto` is the CPU only where no GPU is on offer."""
    if name == "cpu":
        return torch.device("cpu")
    if fault := gpu_fault():
        raise _unusable(fault)
    if not torch.cuda.is_available():
        require(name == "auto", f"device={name} needs a CUDA GPU, and PyTorch sees none. Pass device=cpu.")
        return torch.device("cpu")
    _, _, number = name.partition(":")
    require(not number or distributed.world_size() == 1, "Each rank takes its own GPU. Pass device=cuda.")
    index, count = int(number or distributed.local_rank()), torch.cuda.device_count()
    require(index < count, f"There is no GPU {index}: PyTorch sees {count}, numbered from 0.")
    device = torch.device("cuda", index)
    try:
        require_supported_gpu(device)
    except RuntimeError as error:  # With PYTORCH_NVML_BASED_CUDA_CHECK=1, CUDA has not started until here.
        raise _unusable(first_sentence(str(error))) from error
    return device


def _unusable(fault: str) -> UserError:
    return UserError(
        f"PyTorch cannot use this machine's GPU. {fault}\n"
        "Install a driver and a build of PyTorch that match (pytorch.org/get-started), or pass device=cpu."
    )
