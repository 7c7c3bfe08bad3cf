"""Reliability diagrams from `test_images.csv`: a column for each run."""

from collections.abc import Sequence
from pathlib import Path

from matplotlib.figure import Figure

from hypexp.evaluation.calibration import BINS, confidence_bins, expected_calibration_error
from hypexp.report.figures.style import PALETTE, new_figure
from hypexp.runs.image_table import read_image_table

STAGES = {"confidence": "as trained", "calibrated_confidence": "with temperature"}


def draw_reliability(runs: Sequence[tuple[str, Path]]) -> Figure:
    """Draw the accuracy in each bin of confidence, above the share of the images that fall in it."""
    width = 0.6 + (3.2 if len(runs) == 1 else 2.5) * len(runs)
    figure, axes = new_figure(2, len(runs), width, 4.4, sharex=True, sharey="row", height_ratios=[3, 1])
    edges = [100 * number / BINS for number in range(BINS + 1)]
    for (label, path), (above, below) in zip(runs, axes.T, strict=True):
        table = read_image_table(path.parent)
        above.plot([0, 100], [0, 100], color="#C8C8C8", linewidth=0.8, linestyle="--")
        for column, colour in zip((each for each in STAGES if each in table), PALETTE, strict=False):
            images, confidence, correct = confidence_bins(table[column], table["correct"])
            x, y = (100 * sums[images > 0] / images[images > 0] for sums in (confidence, correct))
            name = f"{STAGES[column]}, ECE {expected_calibration_error(table[column], table['correct']):.1f}%"
            above.plot(x, y, color=colour, linewidth=1, label=name)
            # A bin of two images should not weigh on the eye like one of two thousand.
            above.scatter(x, y, 4 + 150 * images[images > 0] / len(table), colour, zorder=3, clip_on=False)
            below.stairs(100 * images / len(table), edges, color=colour, linewidth=1.2)
        above.set(xlim=(0, 100), ylim=(0, 100))
        above.legend(loc="lower left", bbox_to_anchor=(0, 1), title=label, alignment="left", borderpad=0)
        below.set_xlabel("confidence, %")
    axes[0, 0].set_ylabel("top-1 %")
    axes[1, 0].set_ylabel("images, %")
    return figure
