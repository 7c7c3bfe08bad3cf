"""Shows that lines still bend and triangles are thin inside the clip radius (after Guo et al., 2022)."""

import math

import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Circle

from hypexp.geometry import PoincareBall
from hypexp.report.figures.embeddings import CLIP_LINE, INK
from hypexp.report.figures.style import PALETTE, new_figure

CORNERS = {"A": (0.5, 0.55), "B": (0.3, -0.6), "C": (-0.1, 0.1)}
LABEL_PLACES = {"A": (0.59, 0.63), "B": (0.18, -0.62), "C": (-0.21, 0.1)}
BALL = PoincareBall(1.0)


def draw_geodesics() -> Figure:
    a, b, c = torch.tensor([*CORNERS.values()], dtype=torch.float64)
    angles = 180 - math.degrees(BALL.defect(a, b, c))
    figure, axes = new_figure(1, 2, 5.8, 3.6)
    _draw_path(axes[0, 0], "AB", f"Length {BALL.dist(a, b):.4f}, against {math.dist(a, b):.4f}")
    _draw_path(axes[0, 1], "ABCA", f"Angles sum to {angles:.2f}°, against 180°")
    figure.legend(*axes[0, 0].get_legend_handles_labels(), loc="outside lower center", ncols=3)
    return figure


def _draw_path(panel: Axes, names: str, title: str) -> None:
    corners = torch.tensor([CORNERS[name] for name in names], dtype=torch.float64)
    along = torch.linspace(0, 1, 64, dtype=torch.float64)[:, None]
    curved = BALL.geodesic(along, corners[:-1, None], corners[1:, None]).flatten(0, 1).numpy().T
    panel.plot(*curved, color=PALETTE[0], label="hyperbolic")
    panel.plot(*corners.numpy().T, color=PALETTE[1], linewidth=1.2, label="Euclidean")
    if names[0] == names[-1]:
        panel.fill(*curved, color=PALETTE[0], alpha=0.15, linewidth=0)
    panel.plot(*corners.numpy().T, "o", color=INK)
    for name in sorted(set(names)):
        panel.text(*LABEL_PLACES[name], name, ha="center", va="center")
    reach = float(BALL.expmap0(torch.ones(1)))
    panel.add_patch(Circle((0, 0), reach, fill=False, **CLIP_LINE))
    panel.plot([], [], label="clip radius, r = 1", **CLIP_LINE)
    panel.add_patch(Circle((0, 0), 1, fill=False, color=INK, linewidth=0.9))
    panel.set(xlim=(-1.03, 1.03), ylim=(-1.03, 1.03), aspect="equal", title=title)
    panel.set_axis_off()
