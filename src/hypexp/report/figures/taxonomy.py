"""The mistakes by their height in the taxonomy, and the taxonomy among the test images in two dimensions."""

from collections.abc import Sequence
from pathlib import Path
from statistics import fmean

import numpy as np
from matplotlib import colormaps
from matplotlib.collections import LineCollection
from matplotlib.colors import to_rgba_array
from matplotlib.figure import Figure

from hypexp.analysis.sections import Group
from hypexp.evaluation.severity import CRM, PLAIN
from hypexp.report.figures.embeddings import INK, draw_frame, name_classes
from hypexp.report.figures.series import styles
from hypexp.report.figures.style import PALETTE, new_figure
from hypexp.runs.folder import DISK
from hypexp.text import printable, shortened
from hypexp.trees.taxonomy import Taxonomy

DISK_INCHES = 7.5
ROOM_FOR_NAMES = 1.35
NAME_RADIANS = 0.035
MOST_NAMED = 120
MOST_NAMED_BRANCHES = 12


def draw_mistake_heights(groups: Sequence[Group], keys: Sequence[str], levels: int) -> Figure:
    """Draw a bar for each model, whose length is its error rate, split by the height of the mistakes."""
    figure, axes = new_figure(1, 2, 9, 1.3 + 0.3 * len(groups), sharex=True, sharey=True)
    colours = colormaps["YlOrRd"](np.linspace(0.15, 1, levels))
    for panel, stem, title in zip(axes.flat, (PLAIN, CRM), ("as trained", "after CRM"), strict=True):
        metrics = [f"{stem}/top1", *(f"{stem}/level{level}/top1" for level in range(1, levels))]
        within = np.array([[*(fmean(group.values(metric)) for metric in metrics), 100] for group in groups])
        for height, (shares, colour) in enumerate(zip(np.diff(within).T, colours, strict=True), 1):
            starts = within[:, height - 1] - within[:, 0]
            bars = panel.barh(range(len(groups)), shares, 0.7, starts, color=colour, label=height)
            room = shares > 0.07 * (100 - within[:, 0].min())
            ink = "white" if height > 0.6 * levels else INK
            panel.bar_label(
                bars, np.where(room, np.char.mod("%.1f", shares), ""), label_type="center", size=7, color=ink
            )
        panel.set(title=title, xlabel="wrong test images, %", ylim=(len(groups) - 0.5, -0.5))
    looks = styles(groups, keys)
    axes[0, 0].set_yticks(range(len(groups)), shortened((looks[group]["label"] for group in groups), 40))
    handles, heights = axes[0, 0].get_legend_handles_labels()
    figure.legend(
        handles, heights, title="height of the mistake", loc="outside upper center", ncols=min(levels, 10)
    )
    return figure


def draw_tree_on_disk(folder: Path, taxonomy: Taxonomy) -> Figure:
    """Draw the taxonomy among the test images. If the head has no tree, build one on the class medians."""
    from hypexp.report.figures.hierarchy import geodesic_arcs  # It needs torch.

    with np.load(folder / DISK) as file:
        run = dict(file)
    points, labels, leaves = run["points"], run["labels"], run.get("leaves", taxonomy.leaves)
    if (nodes := run.get("nodes")) is None:
        medians = np.zeros((len(leaves), 2))
        for label in np.unique(labels):
            medians[label] = np.median(points[labels == label], axis=0)
        nodes = taxonomy.with_inner_nodes(medians)
    places, colours = nodes @ np.array([1, 1j]), _branch_colours(taxonomy)
    figure, axes = new_figure(width=DISK_INCHES, height=DISK_INCHES)
    panel, unit = axes[0, 0], float(run["c"]) ** 0.5 or 1
    edge = max(draw_frame(panel, run, 1), np.abs(places).max())
    limits = (-ROOM_FOR_NAMES * edge, ROOM_FOR_NAMES * edge)
    panel.set(xlim=limits, ylim=limits)
    arcs = geodesic_arcs(unit * places, unit * places[taxonomy.parents], bool(run["c"])) / unit
    widths = 0.5 + 1.5 * taxonomy.node_heights / taxonomy.levels
    panel.add_collection(LineCollection(list(arcs), colors=colours, linewidths=widths), autolim=False)
    panel.scatter(*points.T, s=5, c=colours[leaves[labels]], linewidths=0, alpha=0.5)
    panel.scatter(*nodes[leaves].T, s=14, c=colours[leaves], edgecolors=INK, linewidths=0.5, zorder=3)
    if len(leaves) <= MOST_NAMED:
        centres = {int(label): places[leaves[label]] for label in np.angle(places[leaves]).argsort()}
        name_classes(panel, run["classes"].tolist(), centres, colours[leaves], 1.06 * edge, NAME_RADIANS)
        for spoke in panel.lines:
            spoke.set_alpha(0.3)
    inner = {node: path[-1] for path, node in taxonomy.nodes.items() if len(path) <= 3 and node not in leaves}
    backing = {"boxstyle": "round,pad=0.12", "color": "white", "alpha": 0.75, "linewidth": 0}
    if "nodes" in run and len(inner) <= MOST_NAMED_BRANCHES:
        for node, name in zip(inner, shortened(map(printable, inner.values()), 18), strict=True):
            panel.text(*nodes[node], name, size=7, ha="center", va="center", bbox=backing)
    return figure


def _branch_colours(taxonomy: Taxonomy) -> np.ndarray:
    """Return (nodes, 4) colours, one for each branch at the deepest level that has few enough branches."""
    sizes = np.bincount(taxonomy.depths)
    depth = max(1, int(np.argmax(np.append(sizes, np.inf) >= len(PALETTE))) - 1)
    trunk = (taxonomy.depths < depth) & (taxonomy.node_heights > 0)
    branches = np.cumsum(~trunk & (taxonomy.depths <= depth)) - 1
    return to_rgba_array([*PALETTE[:-1], INK])[np.where(trunk, -1, branches % (len(PALETTE) - 1))]
