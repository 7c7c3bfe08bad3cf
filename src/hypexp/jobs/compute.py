"""A job's device, kernels and seed."""

import platform
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from hypexp.config.job import ComputeConfig
from hypexp.jobs.device import choose_device
from hypexp.kernels.allocator import keeping_freed_memory
from hypexp.kernels.backend import chosen_backend, use_kernels
from hypexp.kernels.cuda import use_tf32, uses_tf32
from hypexp.runs.job import Job


@contextmanager
def computing(config: ComputeConfig, job: Job) -> Iterator[None]:
    """Run the block on the job's device, with its seed and its kernels."""
    job.device = device = choose_device(config.device)
    torch.manual_seed(config.seed)
    place = torch.cuda.device(device) if device.type == "cuda" else keeping_freed_memory()
    with place, use_kernels(config.kernels), use_tf32(config.tf32):
        job.describe(
            device=str(device),
            hardware=torch.cuda.get_device_name(device) if device.type == "cuda" else platform.machine(),
            # A run rounds differently with other vector instructions or threads.
            vectors=torch.backends.cpu.get_cpu_capability(),
            threads=torch.get_num_threads(),
            kernels=chosen_backend(device),
            tf32=device.type == "cuda" and uses_tf32(),
        )
        yield
