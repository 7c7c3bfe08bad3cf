"""A two-dimensional hierarchy on the Poincaré disk, or in the plane, with geodesic edges and labels."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import to_rgba_array
from matplotlib.figure import Figure
from matplotlib.patches import Circle
from matplotlib.transforms import Bbox

from hypexp.config.embed import EmbedConfig
from hypexp.geometry import PoincareBall
from hypexp.report.figures.embeddings import CLIP_LINE, INK
from hypexp.report.figures.style import PALETTE, new_figure
from hypexp.text import printable, shortened

if TYPE_CHECKING:
    from hypexp.trees.hierarchy import Hierarchy

INCHES = 7.0
# Half the picture's width. Beyond the rim at 1 is room for the labels.
EXTENT = 1.36
POINTS_PER_UNIT = 72 * INCHES / (2 * EXTENT)
RIM = 0.95
FONT_SIZE = 6.5
LABEL_LENGTH = 18
LABELS_TRIED = 1500
ARC_POINTS = 17
# Past so many links a PDF holds them as a picture.
VECTOR_LINKS = 5000
UNCOLOURED = "#8A8A8A"
BALL = PoincareBall(1.0)


def draw_hierarchy(hierarchy: Hierarchy, points: np.ndarray, config: EmbedConfig) -> Figure:
    """Draw the hierarchy. `points` is nodes × 2, in the unit disk unless the geometry is Euclidean."""
    curved = config.geometry != "euclidean"
    places = points[:, 0] + 1j * points[:, 1]
    if not curved:
        places -= places.mean()
        places *= 1.1 / np.abs(places).max()
    figure, axes = new_figure(width=INCHES, height=INCHES)
    figure.set_layout_engine("none")
    panel = axes[0, 0]
    panel.set(position=(0, 0, 1, 1), xlim=(-EXTENT, EXTENT), ylim=(-EXTENT, EXTENT))
    panel.set_axis_off()
    if curved:
        panel.add_patch(Circle((0, 0), 1, fill=False, color=INK, linewidth=0.6))
    if config.geometry == "clipped":
        reach = float(BALL.expmap0(torch.tensor([config.r * config.unit])))
        panel.add_patch(Circle((0, 0), reach, fill=False, **CLIP_LINE))

    children, parents = hierarchy.links
    below, colours = hierarchy.descendant_counts, _branch_colours(hierarchy)
    weight = np.log1p(below) / np.log1p(below.max())
    arcs = geodesic_arcs(places[children], places[parents], curved)
    crowded = len(children) > VECTOR_LINKS
    lines = LineCollection(
        list(arcs),
        colors=colours[children],
        linewidths=(0.15 if crowded else 0.45) + 0.9 * weight[children],
        alpha=0.7,
        rasterized=crowded,
    )
    panel.add_collection(lines, autolim=False)
    sizes = min(12, 4000 / len(hierarchy)) + 18 * weight**2
    panel.scatter(places.real, places.imag, sizes, colours, linewidths=0, zorder=3, rasterized=crowded)
    _label(panel, hierarchy, places, curved, wordnet=config.hierarchy.name != "file")
    return figure


def geodesic_arcs(starts: np.ndarray, ends: np.ndarray, curved: bool) -> np.ndarray:
    """Return (links, ARC_POINTS, 2) points along the geodesics between complex places in the unit disk."""
    pairs = torch.view_as_real(torch.from_numpy(np.stack([starts, ends], 1)))[:, None]
    along = (1 - torch.linspace(0, math.pi, ARC_POINTS, dtype=torch.float64).cos()) / 2
    weights = torch.stack([1 - along, along], 1)
    if not curved:
        return (weights[..., None] * pairs).sum(-2).numpy()
    # Equal steps of hyperbolic length would crowd at the rim. These midpoints are evenly spread on the page.
    pairs = BALL.project(pairs)
    return BALL.midpoint(pairs, weights / (BALL.conformal_factor(pairs) - 1)).numpy()


def _branch_colours(hierarchy: Hierarchy) -> np.ndarray:
    """Return each node's colour. The largest branches that hold at most half of the nodes get one each."""
    below = hierarchy.descendant_counts
    owners = np.repeat(np.arange(len(hierarchy)), hierarchy.ancestor_counts)
    colours, taken = to_rgba_array([UNCOLOURED]).repeat(len(hierarchy), 0), below > len(hierarchy) / 2
    for colour in to_rgba_array(PALETTE[:-1]):
        if taken.all():
            break
        head = np.where(taken, -1, below).argmax()
        branch = np.append(owners[hierarchy.ancestors == head], head)
        colours[branch[~taken[branch]]] = colour
        taken[branch] = True
    return colours


def _label(panel: Axes, hierarchy: Hierarchy, places: np.ndarray, curved: bool, wordnet: bool) -> None:
    """Label the nodes with the most descendants, while there is room. Labels at the rim point outwards."""
    boxes: list[Bbox] = []
    directions = np.empty(0, complex)
    nodes = np.argsort(-hierarchy.descendant_counts, kind="stable")[:LABELS_TRIED]
    names = [hierarchy.names[node] for node in nodes]
    names = [name.rpartition(".n.")[0].replace("_", " ") for name in names] if wordnet else names
    for text, place in zip(shortened(map(printable, names), LABEL_LENGTH), places[nodes], strict=True):
        if curved and abs(place) > RIM:
            direction = place / abs(place)
            if (np.abs(directions - direction) * POINTS_PER_UNIT > 1.1 * FONT_SIZE).all():
                directions = np.append(directions, direction)
                _write_outwards(panel, text, direction)
            continue
        width, x, y = FONT_SIZE * (0.6 * len(text) + 0.6), place.real, place.imag
        box = Bbox.from_bounds(x * POINTS_PER_UNIT - width / 2, y * POINTS_PER_UNIT, width, 1.5 * FONT_SIZE)
        if not box.count_overlaps(boxes):
            boxes.append(box)
            backing = {"boxstyle": "round,pad=0.12", "color": "white", "alpha": 0.75, "linewidth": 0}
            y += 3.5 / POINTS_PER_UNIT
            panel.text(
                x, y, text, size=FONT_SIZE, color=INK, ha="center", va="bottom", bbox=backing, zorder=4
            )


def _write_outwards(panel: Axes, text: str, direction: complex) -> None:
    anchor, right = 1.018 * direction, direction.real >= 0
    panel.text(
        anchor.real,
        anchor.imag,
        text,
        size=FONT_SIZE,
        color=INK,
        rotation=np.angle(direction if right else -direction, deg=True),
        rotation_mode="anchor",
        ha="left" if right else "right",
        va="center",
    )
