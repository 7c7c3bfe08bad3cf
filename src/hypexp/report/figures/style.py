"""The look that every figure shares. No pyplot: nothing here needs a screen or keeps a figure alive."""

from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler
from matplotlib.ticker import LogFormatterMathtext, NullFormatter, StrMethodFormatter

from hypexp.files import atomic_write
from hypexp.report.figures.fonts import FAMILY, fonts_for

# Okabe and Ito's colours, then three of Tol's: distinct under the common kinds of colour blindness.
PALETTE = (
    "#0072B2", "#E69F00", "#009E73", "#D55E00", "#CC79A7",
    "#56B4E9", "#332288", "#882255", "#999933", "#555555",
)  # fmt: skip

STYLE: dict[Any, Any] = {
    # A class called "$5 or $10" is a name, not a formula.
    "text.parse_math": False,
    "text.usetex": False,
    "axes.formatter.use_mathtext": False,
    "axes.formatter.useoffset": False,
    # Publishers refuse the default Type 3 fonts.
    "pdf.fonttype": 42,
    "font.family": FAMILY,
    "font.size": 8.5,
    "axes.titlesize": 9,
    "figure.titlesize": 10,
    "legend.fontsize": 8,
    "legend.frameon": False,
    "axes.prop_cycle": cycler(color=PALETTE),
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "grid.color": "#E4E4E4",
    "grid.linewidth": 0.6,
    "lines.linewidth": 1.5,
    "lines.markersize": 4,
    "savefig.dpi": 200,
    "figure.autolayout": False,
    "figure.constrained_layout.use": False,
}


def new_figure(
    rows: int = 1, columns: int = 1, width: float = 4.5, height: float = 3.2, **subplots_kw: Any
) -> tuple[Figure, np.ndarray]:
    """Return a figure of `width` × `height` inches, and its axes as a rows × columns array."""
    # Not a context: matplotlib reads these whenever a caller adds a text, and again when it draws the ticks.
    matplotlib.rcParams.update(STYLE)
    figure = Figure(figsize=(width, height), layout="constrained")
    return figure, figure.subplots(rows, columns, squeeze=False, **subplots_kw)


def save_figure(figure: Figure, path: Path) -> Path:
    """Write `path` + ".png" and `path` + ".pdf", and return the first."""
    path.parent.mkdir(parents=True, exist_ok=True)
    for axes in figure.axes:
        _write_logarithms_plainly(axes.xaxis)
        _write_logarithms_plainly(axes.yaxis)
    png = path.with_name(f"{path.name}.png")
    with fonts_for(figure):
        _settle_layout(figure)
        with atomic_write(png) as file:
            figure.savefig(file, format="png")
        with atomic_write(png.with_suffix(".pdf")) as file:
            figure.savefig(file, format="pdf", metadata={"CreationDate": None})
    return png


def _settle_layout(figure: Figure) -> None:
    """Lay the figure out once. While it has a layout engine, even "none", each save draws it twice."""
    figure.set_dpi(STYLE["savefig.dpi"])
    if engine := figure.get_layout_engine():
        engine.execute(figure)
    figure.set_layout_engine(None)


def _write_logarithms_plainly(axis: Axis) -> None:
    """Give a logarithmic axis plain tick labels. Its own are in mathtext, which is turned off."""
    if isinstance(axis.get_major_formatter(), LogFormatterMathtext):
        axis.set_major_formatter(StrMethodFormatter("{x:g}"))
    if isinstance(axis.get_minor_formatter(), LogFormatterMathtext):
        low, high = sorted(axis.get_view_interval())
        axis.set_minor_formatter(StrMethodFormatter("{x:g}") if high < 10 * low else NullFormatter())
