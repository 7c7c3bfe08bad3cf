"""What the fused layer takes and gives, in every backend."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

MIN_FILTER_NORM = 1e-15
MIN_GAMMA = 1e-12
# The least cosh δ − 1: it keeps δ/sinh δ off 0/0, and is too small for any scale of the norm to show.
MIN_VERSINE = 1e-24
# A fixed count, so that no device waits for a test of convergence. Each step typically gains half a digit.
FRECHET_STEPS = {torch.float32: 16, torch.float64: 48}
# Up to this many channels, the CPU backend works in the contiguous layout, whatever its inputs' layout.
NARROW_CHANNELS = 16
# Up to this many, its own convolution on contiguous maps beats PyTorch's on channels-last ones, as long as an
# image has no more numbers than this in float32, or under autocast.
DIRECT_CHANNELS, DIRECT_ELEMENTS, DIRECT_AUTOCAST_ELEMENTS = 32, 1 << 15, 1 << 12


class Operands(NamedTuple):
    """The tensors, all of c's dtype but for the inputs. A stage whose tensors are None is left out."""

    inputs: Tensor  # tangent vectors, (batch, channels, height, width), perhaps of the convolution's dtype
    c: Tensor
    weight: Tensor | None = None  # the convolution's filters z
    offset: Tensor | None = None  # its offsets r, one a filter
    # A Poincaré norm gives its output the variance |gamma|. The tangent norm scales each channel by gamma.
    gamma: Tensor | None = None
    bias: Tensor | None = None  # the mean that it gives its output, as a tangent vector
    shortcut: Tensor | None = None  # tangent vectors, added on the right
    mean: Tensor | None = None  # the norm's statistics, where they are given
    variance: Tensor | None = None  # of gamma's shape


class Options(NamedTuple):
    stride: list[int]
    padding: list[int]
    dilation: list[int]
    convolution_dtype: torch.dtype
    statistics: str  # "midpoint", "frechet" or "given"; for the tangent norm, "tangent" or "given tangent"
    eps: float
    synchronise: bool
    relu: bool
    max_theta: float
    output_dtype: torch.dtype | None = None  # what the output may be rounded to, where that saves time
    channels_last: bool = False  # a fast backend's layout, which `poincare_layer` chooses

    @property
    def layout(self) -> torch.memory_format:
        return torch.channels_last if self.channels_last else torch.contiguous_format

    @property
    def tangent_norm(self) -> bool:
        """Whether the norm is the tangent norm, which always follows a convolution."""
        return self.statistics in ("tangent", "given tangent")

    @property
    def from_batch(self) -> bool:
        """Whether the norm finds its statistics in the batch."""
        return self.statistics not in ("given", "given tangent")


class Gradients(NamedTuple):
    """The gradients of the operands, but for c's, which follows from these."""

    inputs: Tensor | None = None
    weight: Tensor | None = None
    offset: Tensor | None = None
    gamma: Tensor | None = None
    bias: Tensor | None = None
    shortcut: Tensor | None = None
    # For a given mean: the gradient for a step of unit length δ, in the frame carried there from the origin.
    centre: Tensor | None = None
    # ⟨inputs, their gradient⟩, summed on the convolution's output. It nearly cancels in c's gradient, so the
    # rounding of a half-precision convolution must not get into it.
    inputs_scale: Tensor | None = None


def output_shape(operands: Operands, options: Options) -> tuple[int, ...]:
    if operands.weight is None:
        return tuple(operands.inputs.shape)
    batch, _, *sides = operands.inputs.shape
    channels, _, *kernel = operands.weight.shape
    axes = zip(sides, kernel, options.stride, options.padding, options.dilation, strict=True)
    sides = [(n + 2 * pad - dilation * (k - 1) - 1) // stride + 1 for n, k, stride, pad, dilation in axes]
    return batch, channels, *sides


def has_single_pixels(operands: Operands, options: Options) -> bool:
    """Tell whether each image is one pixel, before and after the convolution."""
    pointwise = operands.weight is None or (operands.weight.shape[2:] == (1, 1) and not any(options.padding))
    return pointwise and operands.inputs.shape[2:] == (1, 1) and operands.inputs.shape[0] > 0


def stays_channels_last(operands: Operands, options: Options) -> bool:
    """Tell whether the CPU backend works channels-last, which it does for a wide layer on such inputs."""
    inputs = operands.inputs
    channels = inputs.shape[1] if operands.weight is None else operands.weight.shape[0]
    if channels <= NARROW_CHANNELS or inputs.shape[1] == 1 or has_single_pixels(operands, options):
        return False
    return inputs.is_contiguous(memory_format=torch.channels_last)


def fastest_cpu_layout(channels: int, pixels: int) -> torch.memory_format:
    """Return the CPU backend's fastest layout for a layer whose output images have this size."""
    limit = DIRECT_AUTOCAST_ELEMENTS if torch.is_autocast_enabled("cpu") else DIRECT_ELEMENTS
    if channels <= NARROW_CHANNELS or (channels <= DIRECT_CHANNELS and channels * pixels <= limit):
        return torch.contiguous_format
    return torch.channels_last


def statistics_shape(operands: Operands, options: Options) -> tuple[int, ...]:
    """Return the shape of the norm's statistics.

    A Poincaré norm's are the mean's tangent vector and then the variance. The tangent norm's are three rows:
    the mean, the variance, and the variance's unbiased estimate. Given statistics repeat their variance.
    """
    if operands.gamma is None:
        return (0,)
    channels = output_shape(operands, options)[1]
    return (3, channels) if options.tangent_norm else (channels + 1,)


def tangent_unit(channels: int) -> float:
    """Return the factor on the tangent norm's gamma and bias, which makes the mean squared distance 1."""
    return 0.5 * channels**-0.5


def filter_layout(weight: Tensor) -> torch.memory_format:
    """Return the filters' own layout: reading them and writing their gradient in it saves two copies."""
    last = weight.is_contiguous(memory_format=torch.channels_last) and not weight.is_contiguous()
    return torch.channels_last if last else torch.contiguous_format


def concatenation_scale(weight: Tensor) -> float:
    """ρ = B(N/2, ½)/B(n/2, ½), which keeps a patch of N numbers about as long as one pixel of n."""

    def log_beta(size: int) -> float:
        return math.lgamma(size / 2) - math.lgamma(size / 2 + 0.5)

    return math.exp(log_beta(weight.shape[1:].numel()) - log_beta(weight.shape[1]))


def total_over_ranks(sums: Tensor, options: Options) -> Tensor:
    """Add the other ranks' sums to these, in place, if the norm is synchronised."""
    if options.synchronise:
        torch.distributed.all_reduce(sums)
    return sums
