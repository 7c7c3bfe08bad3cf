"""Clean and adversarial images with their predictions, and accuracy against eps."""

import textwrap
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from hypexp.config.attack import NORM_TITLES
from hypexp.report.figures.style import PALETTE, new_figure

CELL_INCHES = 0.8
LETTERS_PER_LINE = 12
RIGHT, WRONG = "#222222", PALETTE[3]


def draw_examples(runs: Sequence[tuple[str, Path]]) -> Figure:
    """Draw two rows from each run's `attack_examples.npz`, each image above the class predicted for it."""
    saved = []
    for _, path in runs:
        with np.load(path) as file:
            saved.append(dict(file))
    columns = max(len(run["labels"]) for run in saved)
    width, height = CELL_INCHES * columns + 0.6, (CELL_INCHES + 0.25) * 2 * len(runs) + 0.45
    figure, axes = new_figure(2 * len(runs), columns, max(width, 3.6), height)
    for panel in axes.flat:
        panel.set(xticks=[], yticks=[], frame_on=False)
    shown_truth: list[str] = []
    for (label, _), run, rows in zip(runs, saved, axes.reshape(len(runs), 2, columns), strict=True):
        truth = run["classes"][run["labels"]].tolist()
        if truth != shown_truth:
            for panel, name in zip(rows[0], truth, strict=False):
                panel.set_title(_wrapped(name), fontsize=7.5, fontweight="bold", pad=3)
            shown_truth = truth
        captions = {
            "clean": "clean",
            "adversarial": f"{textwrap.fill(str(run['attack']), 12)}\nε = {run['eps_label']}",
        }
        for row, (kind, caption) in zip(rows, captions.items(), strict=True):
            row[0].set_ylabel(f"{textwrap.fill(label, 16)}\n{caption}".strip(), fontsize=7.5)
            for column, predicted in enumerate(run[f"{kind}_predictions"]):
                right = predicted == run["labels"][column]
                _draw_image(row[column], run[kind][column], str(run["classes"][predicted]), right)
    figure.supxlabel("True classes are above, predictions below. ✗ marks a mistake.", fontsize=7.5)
    return figure


def draw_eps_curve(runs: Sequence[tuple[str, Mapping[str, Any]]]) -> Figure:
    """Draw robust accuracy with its 95% interval, from the results of jobs that were given a list of eps."""
    figure, axes = new_figure()
    panel = axes[0, 0]
    lines, in_levels = [], False
    for _, results in runs:
        stems = [
            key.removesuffix("eps")
            for key in results
            if key.startswith("attack/eps=") and key.endswith("/eps")
        ]
        leaves = ("eps", "robust_top1", "robust_top1_low", "robust_top1_high")
        eps, top1, low, high = np.array(sorted([results[stem + leaf] for leaf in leaves] for stem in stems)).T
        (line,) = panel.plot(eps, top1, marker="o", clip_on=False)
        panel.fill_between(eps, low, high, color=line.get_color(), alpha=0.18, linewidth=0)
        lines.append(line)
        in_levels |= any(stem.endswith("/255/") for stem in stems)
    norms = " or ".join(sorted({NORM_TITLES[results["attack/norm"]] for _, results in runs}))
    panel.set(xlabel=f"ε ({norms}, pixels in [0, 1])", ylabel="robust accuracy, %", ylim=(0, 100))
    _mark_eps(panel, 255 if in_levels else 1)
    panel.grid(axis="y")
    panel.legend(lines, [label for label, _ in runs])
    return figure


def _mark_eps(panel: Axes, levels: int) -> None:
    """Put ticks at round values, in the unit that eps was typed in."""
    low, high = np.multiply(panel.get_xlim(), levels)
    ticks = [
        tick for tick in MaxNLocator(6, steps=[1, 2, 4, 5, 10]).tick_values(low, high) if low <= tick <= high
    ]
    labels = [f"{tick:g}/{levels}" if tick and levels > 1 else f"{tick:g}" for tick in ticks]
    panel.set_xticks(np.divide(ticks, levels), labels)


def _draw_image(panel: Axes, image: np.ndarray, prediction: str, right: bool) -> None:
    panel.imshow(
        image[0] if len(image) == 1 else image.transpose(1, 2, 0),
        cmap="gray",
        vmin=0,
        vmax=1,
        interpolation="nearest",
    )
    caption = _wrapped(prediction if right else f"✗ {prediction}")
    panel.set_xlabel(caption, fontsize=7.5, color=RIGHT if right else WRONG, labelpad=2)


def _wrapped(name: str) -> str:
    lines = textwrap.wrap(name, LETTERS_PER_LINE)
    return "\n".join(lines[:2]) + ("…" if len(lines) > 2 else "")
