"""Inputs for the fused Poincaré layer, as keyword arguments that the harness can copy and differentiate."""

import math

import torch
from torch.nn.functional import normalize

from hypexp.geometry import hyperboloid
from hypexp.kernels.poincare.arguments import Operands, Options, output_shape
from hypexp.kernels.poincare.operation import poincare_layer

# Each chain of stages that a public layer or the ResNet runs.
CHAINS = {
    "convolution": {"kernel": (3, 3)},
    "norm": {"statistics": "midpoint"},
    "frechet": {"statistics": "frechet"},
    "running norm": {"statistics": "given"},
    "residual": {"shortcut": True},
    "residual, relu": {"shortcut": True, "relu": True},
    "block's first half": {"kernel": (3, 3), "statistics": "midpoint", "relu": True},
    "block's second half": {"kernel": (3, 3), "statistics": "midpoint", "shortcut": True, "relu": True},
    "frechet block": {"kernel": (3, 3), "statistics": "frechet", "shortcut": True, "relu": True},
    "evaluated block": {"kernel": (3, 3), "statistics": "given", "shortcut": True, "relu": True},
}
TANGENT_CHAINS = {
    "tangent block's first half": {"kernel": (3, 3), "statistics": "tangent", "relu": True},
    "tangent block's second half": {
        "kernel": (3, 3),
        "statistics": "tangent",
        "shortcut": True,
        "relu": True,
    },
    "evaluated tangent first half": {"kernel": (3, 3), "statistics": "given tangent", "relu": True},
    "evaluated tangent block": {
        "kernel": (3, 3),
        "statistics": "given tangent",
        "shortcut": True,
        "relu": True,
    },
}
TANGENT_BLOCK = TANGENT_CHAINS["tangent block's second half"]
# Its channels fill no whole number of registers, and its pixels no whole number of tiles.
WIDE = {"shape": (3, 19, 7, 5), "channels_last": True}
WIDE_TANGENT_BLOCK = TANGENT_BLOCK | WIDE
BLOCK = CHAINS["block's second half"]


def run_layer(options, **tensors):
    if options["convolution_dtype"] is None or tensors["inputs"].dtype == torch.float64:
        options = options | {"convolution_dtype": tensors["inputs"].dtype}
    return poincare_layer(Operands(**tensors), Options(**options))


def layer_inputs(
    shape=(2, 3, 4, 5),
    channels=None,
    kernel=None,
    statistics=None,
    shortcut=False,
    length=0.8,
    c=0.7,
    dtype=torch.float64,
    channels_last=False,
    **options,
):
    """Tangent vectors of about this `length`, and parameters that are not special in any way."""
    generator = torch.Generator().manual_seed(0)
    channels = channels or shape[1]

    def normal(*size, norm=1.0, over=1):
        values = torch.randn(size, generator=generator, dtype=torch.float64) * norm / over**0.5
        return values.to(dtype).requires_grad_()

    def number(value):
        return torch.tensor(value, dtype=dtype, requires_grad=True)

    options = {
        "stride": [1, 1],
        "padding": [side // 2 for side in kernel or (0, 0)],
        "dilation": [1, 1],
        "convolution_dtype": None,
        "statistics": statistics or "given",
        "eps": 1e-6,
        "synchronise": False,
        "relu": False,
        "max_theta": 6.21,
    } | options
    tensors = {"inputs": normal(*shape, norm=length, over=shape[1]), "c": number(c)}
    if channels_last:
        tensors["inputs"].data = tensors["inputs"].data.contiguous(memory_format=torch.channels_last)
    if kernel:
        tensors["weight"] = normal(
            channels, shape[1], *kernel, norm=0.5, over=shape[1] * kernel[0] * kernel[1]
        )
        tensors["offset"] = normal(channels, norm=0.3, over=channels)
    if statistics:
        tensors |= {"gamma": number(1.3), "bias": normal(channels, norm=0.4, over=channels)}
    if statistics == "given":
        tensors |= {
            "mean": normal(channels, norm=0.3, over=channels).detach(),
            "variance": number(2.0).detach(),
        }
    if statistics in ("tangent", "given tangent"):
        tensors["gamma"] = normal(channels, norm=1.5)
    if statistics == "given tangent":
        tensors["mean"] = normal(channels, norm=0.3, over=channels).detach()
        tensors["variance"] = normal(channels).detach().square() + 0.1
    if shortcut:
        size = output_shape(Operands(**tensors), Options(**options))
        tensors["shortcut"] = normal(*size, norm=length, over=channels)
    return tensors | {"options": options}


def _at_zero():
    """Zero pixels, patches and shortcuts, as ReLU makes them, and parameters as they start."""
    inputs = layer_inputs((2, 3, 5, 5), 4, **BLOCK)
    inputs["inputs"].data[0] = inputs["shortcut"].data[:, :, :2] = 0
    inputs["offset"].data[:] = inputs["bias"].data[:] = 0
    return inputs


def _zero_filter():
    inputs = layer_inputs(channels=4, kernel=(1, 1))
    inputs["weight"].data[1] = 0
    return inputs


def _at_the_mean():
    """One pixel at δ = 0, between pairs that balance."""
    inputs = layer_inputs((3, 3, 2, 2), statistics="midpoint")
    inputs["inputs"].data[1], inputs["inputs"].data[2] = -inputs["inputs"].data[0], 0
    return inputs


def _long_filters():
    """Exponents past 100, where float32's sinh overflows."""
    inputs = layer_inputs(channels=4, kernel=(3, 3), length=3.0)
    inputs["weight"].data *= 24
    return inputs


def _tiny_variance():
    """t near 1000, which throws most points past the largest exponent."""
    inputs = layer_inputs(statistics="given", length=0.1)
    inputs["mean"].data[:] = inputs["variance"].data.zero_()
    inputs["inputs"].data[0] /= 100
    return inputs


def _far_parameters():
    inputs = layer_inputs(statistics="given", max_theta=1.0)
    inputs["mean"].data *= 9
    inputs["bias"].data *= 9
    inputs["gamma"].data *= -1
    return inputs


def _tight_batch():
    """Points about 0.2 from their mean, at θ = 5.8, where m₀² − ‖m‖² cancels."""
    inputs = layer_inputs((16, 8, 8, 8), statistics="midpoint", c=1.0)
    steps = inputs["inputs"].detach().movedim(1, -1) / 8
    points = hyperboloid.mobius_add(math.sinh(5.8) * normalize(torch.ones(1, 8).double()), steps)
    return inputs | {"inputs": hyperboloid.logmap0(points, 1.0).movedim(-1, 1).float().double()}


def _opposed_points():
    inputs = layer_inputs((4, 8, 4, 4), shortcut=True, c=1.0)
    left = 3.0 * normalize(inputs["inputs"].detach())
    right = 2e-3 * inputs["shortcut"].detach() - left
    return inputs | {"inputs": left.float().double(), "shortcut": right.float().double()}


# Where float32 cancels, each with the error that its output may have.
FAR_OUT = {"a tight batch": (_tight_batch, 5e-3), "nearly opposed points": (_opposed_points, 1e-3)}
EDGES = {
    "zeros": _at_zero,
    "a zero filter": _zero_filter,
    "at the mean": _at_the_mean,
    "long filters": _long_filters,
    "tiny variance": _tiny_variance,
    "far parameters and a negative gamma": _far_parameters,
    "capped convolution": lambda: layer_inputs(kernel=(3, 3), max_theta=1.5),
    "capped residual": lambda: layer_inputs(shortcut=True, max_theta=1.2),
    "capped block": lambda: layer_inputs(max_theta=1.0, **BLOCK),
    "far block": lambda: layer_inputs(length=3.0, **BLOCK),
    "nearly flat": lambda: layer_inputs(c=1e-3, **BLOCK),
}
