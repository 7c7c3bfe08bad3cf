"""Runs the kernels that are written with `rows`, with one image to a chunk."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from hypexp.kernels.lorentz.cpu.rows import SCRATCH_SIZE, SUMS, Image
from hypexp.kernels.simd.launch import Bound, Buffer, Pipeline, bind


def channels_last(maps: Tensor) -> Tensor:
    return maps.contiguous(memory_format=torch.channels_last)


class Launcher:
    """Runs kernels on maps of the shape and dtype of `inputs`, all in the channels-last layout."""

    def __init__(self, inputs: Tensor) -> None:
        self.inputs = inputs
        self._real = np.float32 if inputs.dtype == torch.float32 else np.float64
        self.tensors: dict[str, Tensor] = {}

    def bind(self, function: Callable[..., Any], **arguments: Any) -> Bound:
        """Give a kernel, or a group of its arguments, tensors and arrays as well as numbers."""
        for name, value in arguments.items():
            if isinstance(value, np.ndarray):
                value = torch.from_numpy(value.astype(self._real, order="C"))
            if isinstance(value, Tensor):
                self.tensors[name], arguments[name] = value, Buffer(name, value.dtype)
        return bind(function, **arguments)

    def run(self, kernel: Callable[..., None], **arguments: Any) -> tuple[np.ndarray, np.ndarray]:
        """Run the kernel, and return each image's sums of numbers and of vectors."""
        batch, channels, height, width = self.inputs.shape
        workers = min(torch.get_num_threads(), batch)
        numbers = self.inputs.new_zeros(batch, SUMS, dtype=torch.float64)
        vectors = self.inputs.new_zeros(batch, SUMS, channels, dtype=torch.float64)
        image = self.bind(
            Image,
            pixels=height * width,
            channels=channels,
            number_sums=numbers,
            vector_sums=vectors,
            scratch=self.inputs.new_empty(workers, SCRATCH_SIZE),
        )
        Pipeline([self.bind(kernel, image=image, **arguments)], self.inputs.dtype, batch, workers)(
            self.tensors
        )
        return numbers.numpy(), vectors.numpy()
