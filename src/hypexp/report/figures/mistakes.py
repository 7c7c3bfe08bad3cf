"""Misclassified test images, each with its label and the model's prediction."""

import math
from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure

from hypexp.report.figures.style import PALETTE, new_figure
from hypexp.text import class_names

MISTAKES = "mistakes"
MOST_SHOWN, COLUMNS = 12, 6
LETTERS = 20


def draw_mistakes(pixels: np.ndarray, labels: Sequence[str], predictions: Sequence[str]) -> Figure:
    """Draw the images, which are (images, channels, size, size) in [0, 1]."""
    count = len(pixels)
    rows, columns = math.ceil(count / COLUMNS), min(count, COLUMNS)
    figure, axes = new_figure(rows, columns, 1.4 * columns, 1.75 * rows)
    names = class_names([*labels, *predictions], LETTERS)
    for panel, image, label, prediction in zip(axes.flat, pixels, names, names[count:], strict=False):
        panel.imshow(image.transpose(1, 2, 0), cmap="gray", vmin=0, vmax=1)
        panel.set_title(label, fontsize=7.5)
        place = {"transform": panel.transAxes, "ha": "center", "va": "top"}
        panel.text(0.5, -0.04, prediction, color=PALETTE[3], fontsize=7.5, **place)
    for panel in axes.flat:
        panel.set_axis_off()
    return figure
