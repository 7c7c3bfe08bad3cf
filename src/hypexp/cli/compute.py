"""A job's device, kernels and seed."""

import platform
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from hypexp import distributed
from hypexp.kernels.allocator import keep_freed_memory
from hypexp.kernels.backend import chosen_form, use_kernels
from hypexp.kernels.cuda import require_supported_gpu, use_tf32, uses_tf32
from hypexp.runs.job import Job
from hypexp.settings.checks import require
from hypexp.settings.job import ComputeConfig


@contextmanager
def computing(config: ComputeConfig, job: Job) -> Iterator[None]:
    job.device = device = choose_device(config.device)
    if device.type == "cuda":
        require_supported_gpu(device)
        torch.cuda.set_device(device)
    else:
        keep_freed_memory()
    torch.manual_seed(config.seed)
    with use_kernels(config.kernels), use_tf32(config.tf32):
        job.describe(
            device=str(device),
            hardware=torch.cuda.get_device_name(device) if device.type == "cuda" else platform.machine(),
            # A run rounds differently with other vector instructions or threads.
            vectors=torch.backends.cpu.get_cpu_capability(),
            threads=torch.get_num_threads(),
            kernels=chosen_form(device),
            tf32=device.type == "cuda" and uses_tf32(),
        )
        yield


def choose_device(name: str) -> torch.device:
    if name == "cpu" or (name == "auto" and not torch.cuda.is_available()):
        return torch.device("cpu")
    require(
        torch.cuda.is_available(), f"device={name} needs a CUDA GPU, and PyTorch sees none. Pass device=cpu."
    )
    _, _, number = name.partition(":")
    require(not number or distributed.world_size() == 1, "Each rank takes its own GPU. Pass device=cuda.")
    index, count = int(number or distributed.local_rank()), torch.cuda.device_count()
    require(index < count, f"There is no GPU {index}: PyTorch sees {count}, numbered from 0.")
    return torch.device("cuda", index)
