"""Each class's accuracy, and the confusion matrix, from a run's tables."""

from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import PowerNorm
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from matplotlib.ticker import MaxNLocator

from hypexp.report.figures.style import PALETTE, new_figure
from hypexp.runs.image_table import read_class_table, read_image_table
from hypexp.text import class_names
from hypexp.trees.taxonomy import Taxonomy, read_taxonomy

BARS_IN_COLUMN = 25
MOST_COUNTED = 20  # classes, up to which every cell shows its count
MOST_NAMED = 100
LETTERS = 22


def draw_class_accuracy(folder: Path) -> Figure:
    """Draw a bar for each class, worst first. With very many, draw both ends and a curve of all."""
    table = read_class_table(folder).dropna().sort_values("top1", kind="stable")
    table["class"] = _names(table["class"])
    named = len(table) <= MOST_NAMED
    if named:
        pieces = [table[start : start + BARS_IN_COLUMN] for start in range(0, len(table), BARS_IN_COLUMN)]
        columns = len(pieces)
    else:
        pieces = [table[:BARS_IN_COLUMN], table[-BARS_IN_COLUMN:]]
        columns = 3
    rows = len(pieces[0])
    figure, axes = new_figure(1, columns, max(4.2, 2.5 * columns), 0.8 + 0.16 * rows)
    overall = np.average(table["top1"], weights=table["images"])
    for panel, piece in zip(axes.flat, pieces, strict=False):
        bars = panel.barh(range(len(piece)), piece["top1"], color=PALETTE[0], height=0.7)
        panel.bar_label(bars, fmt="%.0f", padding=2, fontsize=7)
        panel.axvline(overall, color="#999999", linewidth=0.8, linestyle="--", zorder=0)
        panel.set_yticks(range(len(piece)), piece["class"], fontsize=7.5)
        panel.set(xlim=(0, 112), xticks=[0, 50, 100], ylim=(rows - 0.4, -0.6), xlabel="top-1 %")
    if not named:
        worst, best, curve = axes.flat
        worst.set_title("the worst")
        best.set_title("the best")
        curve.stairs(table["top1"], fill=True, color=PALETTE[0])
        curve.set(title=f"all {len(table):,}", xlabel="classes, worst first", ylabel="top-1 %", ylim=(0, 100))
    return figure


def draw_confusion(folder: Path) -> Figure:
    """Draw the confusion matrix. If its cells are too small for their counts, list the commonest mistakes."""
    classes, taxonomy = read_class_table(folder), read_taxonomy(folder)
    names, count = _names(classes["class"]), len(classes)
    pairs = read_image_table(folder).value_counts(["label_index", "prediction_index"]).reset_index()
    labels, predictions, images = pairs.to_numpy().T
    shares = 100 * images / classes["images"].to_numpy()[labels]
    # Each class's row and column.
    places = taxonomy.leaves.argsort().argsort() if taxonomy else np.arange(count)
    labels, predictions = places[labels], places[predictions]
    # The root keeps rare mistakes visible beside the diagonal.
    colours = ScalarMappable(PowerNorm(0.5, 0, 100), "Blues")

    if count <= MOST_COUNTED:
        side = 2.4 + 0.24 * count
        figure, axes = new_figure(1, 1, side + 0.8, side)
        for label, prediction, number, share in zip(labels, predictions, images, shares, strict=True):
            ink = "white" if share > 40 else "black"
            size = 7 if number < 1000 else 5.5
            axes[0, 0].text(prediction, label, number, ha="center", va="center", color=ink, fontsize=size)
    else:
        figure, axes = new_figure(1, 2, 10.5, 8.4, width_ratios=[9, 1])
        _list_mistakes(axes[0, 1], pairs[labels != predictions][:BARS_IN_COLUMN], names)
    panel = axes[0, 0]
    if count <= MOST_NAMED:
        matrix = np.zeros((count, count))
        matrix[labels, predictions] = shares
        panel.imshow(matrix, norm=colours.norm, cmap=colours.cmap, interpolation="nearest")
        size, upright = min(8, 450 / count), max(map(len, names)) > 2
        panel.set_xticks(places, names, fontsize=size, rotation=90 if upright else 0)
        panel.set_yticks(places, names, fontsize=size)
        panel.tick_params(length=0)
        panel.set(xlabel="prediction", ylabel="label")
    else:
        # As an image, most cells would fall between the pixels.
        dots = colours.to_rgba(shares[::-1].clip(10))
        panel.scatter(
            predictions[::-1],
            labels[::-1],
            max(2, (430 / count) ** 2),
            dots,
            marker="s",
            linewidths=0,
            rasterized=True,
        )
        panel.set(xlim=(-0.5, count - 0.5), ylim=(count - 0.5, -0.5), aspect="equal")
        panel.set(xlabel="prediction's place", ylabel="label's place")
    if taxonomy:
        _outline_branches(panel, taxonomy, places)
    where = {"location": "right"} if count <= MOST_COUNTED else {"location": "top", "aspect": 40, "pad": 0.01}
    figure.colorbar(colours, ax=panel, shrink=0.6, label="share of the label's images, %", **where)
    return figure


def _outline_branches(panel: Axes, taxonomy: Taxonomy, places: np.ndarray) -> None:
    nodes, labels = taxonomy.memberships
    spans = pd.Series(places[labels]).groupby(nodes).agg(["min", "size"]).drop_duplicates()
    for first, count in spans.to_numpy():
        if count > 1:
            corner = (first - 0.5, first - 0.5)
            panel.add_patch(Rectangle(corner, count, count, fill=False, color="#777777", linewidth=0.4))


def _list_mistakes(panel: Axes, pairs: pd.DataFrame, names: list[str]) -> None:
    titles = [f"{names[label]}\n→ {names[prediction]}" for label, prediction, _ in pairs.to_numpy()]
    panel.barh(range(len(pairs)), pairs["count"], color=PALETTE[3], height=0.6)
    panel.set_yticks(range(len(pairs)), titles, fontsize=7)
    panel.xaxis.set_major_locator(MaxNLocator(3, integer=True))
    panel.set(ylim=(BARS_IN_COLUMN - 0.4, -0.6), xlabel="images")
    panel.set_title("commonest mistakes", loc="right")


def _names(classes: pd.Series) -> list[str]:
    return class_names(classes, LETTERS)
