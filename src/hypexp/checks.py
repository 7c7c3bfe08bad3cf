"""Checks for `__post_init__`. Each names the setting as the user types it."""

import math
from collections.abc import Collection
from typing import Annotated

from hypexp.errors import UserError

# Settings end up in float32 tensors, which hold nothing past these.
SMALLEST, LARGEST = 1.2e-38, 3.4e38


def require(condition: bool, message: str) -> None:
    if not condition:
        raise UserError(message)


def one_of(key: str, value: object, choices: Collection[str]) -> None:
    require(value in choices, f"{key}={value} is unknown. Choose from: {', '.join(choices)}.")


def positive(key: str, value: float) -> None:
    require(math.isfinite(value) and value > 0, f"{key} must be a number above 0, not {value}.")
    _fits_float32(key, value, SMALLEST)


def at_least(key: str, value: float, minimum: float) -> None:
    require(math.isfinite(value) and value >= minimum, f"{key} must be {minimum} or more, not {value}.")
    _fits_float32(key, value, minimum)


def fraction(key: str, value: float) -> None:
    require(0 <= value < 1, f"{key} must be at least 0 and below 1, not {value}.")


def curvature(value: float) -> None:
    require(
        math.isfinite(value) and value > 0,
        f"c must be above 0, not {value}: the ball has curvature -c, so c=1 means curvature -1.",
    )
    _fits_float32("c", value, SMALLEST)


def _fits_float32(key: str, value: float, least: float) -> None:
    require(
        least <= value <= LARGEST,
        f"{key}={value} is beyond float32. Choose a value between {least:g} and {LARGEST:g}.",
    )


def float64_on(device_type: str, what: str) -> None:
    require(
        device_type != "mps",
        f"{what} computes in float64, which Apple's MPS does not have. Move the model with .to('cpu').",
    )


# Types for a component's own settings.
Positive = Annotated[float, positive]
NotNegative = Annotated[float, lambda key, value: at_least(key, value, 0)]
Count = Annotated[int, lambda key, value: at_least(key, value, 1)]
