"""Rows → Markdown tables and a plot."""

from ast import literal_eval
from pathlib import Path

from hypexp.report.figures.style import new_figure
from scripts.benchmark import workloads
from scripts.benchmark.timing import HYPLL, OURS, PLAIN, TWIN, Row
from scripts.benchmark.workloads import BUSEMANN_ALONE, HEADS_ALONE, LORENTZ, STEP, WHOLE_RESNET18, WIDTHS

NAMES = {OURS: "hypexp", HYPLL: "HypLL", PLAIN: "Plain backend", TWIN: "Twin"}
RATIOS = ((HYPLL, OURS), (PLAIN, OURS), (OURS, TWIN))
# The rows whose time the summary gives as a multiple of the twin's.
AGAINST_TWIN = {
    "cpu": (
        STEP,
        workloads.PGD,
        workloads.INFERENCE,
        workloads.TANGENT,
        workloads.FRECHET,
        workloads.ONE_THREAD,
        LORENTZ,
    ),
    "cuda": (STEP,),
}
# Sections that the manual leaves out.
DETAILS = ("operations", "head", "breakdown")


def _table(header: list[str], lines: list[list[str]]) -> str:
    rule = ["---", *["---:"] * (len(header) - 1)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in [header, rule, *lines])


def _figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 99.5 else f"{value:.3g}"


def _ratio(values: dict, top: str, bottom: str) -> str:
    return _figure(values[top] / values[bottom]) if values.get(top) and values.get(bottom) else ""


def _times(title: str, rows: list[Row], names: dict[str, str] = NAMES, ratios: bool = True) -> str:
    present = [name for name in names if any(name in row.seconds for row in rows)]
    pairs = [pair for pair in RATIOS if ratios and set(pair) <= set(present)]
    header = [
        title,
        "Batch",
        *(names[name] for name in present),
        *(f"{names[a]} ÷ {names[b]}" for a, b in pairs),
    ]
    lines = [
        [row.label, str(row.batch)]
        + [_figure(1e3 * row.seconds[name]) if name in row.seconds else "" for name in present]
        + [_ratio(row.seconds, *pair) for pair in pairs]
        for row in rows
    ]
    return _table(header, lines)


def _memory(kept: list[Row], peaks: list[Row]) -> str:
    names = [OURS, HYPLL, TWIN]
    rows = [(f"Kept for backward, widths {row.label}", row.batch, row.kept_bytes) for row in kept]
    rows += [(f"Peak resident, {row.label.lower()}", row.batch, row.peak_bytes) for row in peaks]
    lines = [
        [
            label,
            str(batch),
            *(_figure(sizes[name] / 2**20) if name in sizes else "" for name in names),
            _ratio(sizes, OURS, TWIN),
        ]
        for label, batch, sizes in rows
    ]
    return _table(["Memory, MiB", "Batch", *(NAMES[name] for name in names), "hypexp ÷ Twin"], lines)


def _breakdown(rows: list[Row]) -> str:
    return _table(
        ["Inside a training step", "ms"], [[row.label, _figure(1e3 * row.seconds[OURS])] for row in rows]
    )


def _summary(by_label: dict[str, Row], device: str) -> str:
    lines = []

    def add(what: str, value: float, unit: str = "×") -> None:
        lines.append([what, f"{value:.2f}{unit}"])

    widths = [label for label, row in by_label.items() if row.section == "widths"]
    for label in [*AGAINST_TWIN[device], *widths]:
        if row := by_label.get(label):
            what = f"{STEP} at widths {label}" if row.section == "widths" else label
            add(f"{what}, against the twin", row.seconds[OURS] / row.seconds[TWIN])
    if step := by_label.get(STEP):
        seconds, kept = step.seconds, step.kept_bytes
        if HYPLL in seconds:
            add("Faster than HypLL", seconds[HYPLL] / seconds[OURS])
        add("Memory kept for backward, against the twin", kept[OURS] / kept[TWIN])
    if lorentz := by_label.get(LORENTZ):
        kept = lorentz.kept_bytes
        add("Lorentz ResNet-18's memory kept, against the twin", kept[OURS] / kept[TWIN])
    for label in (workloads.COLD, workloads.WARM):
        if label in by_label:
            add(label, by_label[label].seconds[OURS], " s")
    if WHOLE_RESNET18 in by_label:
        for head, label in (("clipped", HEADS_ALONE), ("Busemann", BUSEMANN_ALONE)):
            alone = by_label[label].seconds
            share = (alone[OURS] - alone[TWIN]) / by_label[WHOLE_RESNET18].seconds[TWIN]
            add(f"A {head} head's cost on ResNet-18", 100 * share, "%")
    return _table(["", "Measured"], lines) if lines else ""


def _by_width(rows: list[Row]) -> list[Row]:
    """Return the widths' rows, with the training step's in its place among them."""
    found = [row for row in rows if row.section == "widths"]
    steps = [
        Row("widths", str(WIDTHS), row.batch, row.seconds, row.kept_bytes)
        for row in rows
        if row.label == STEP
    ]
    return found[:1] + steps + found[1:] if found else []


def markdown(rows: list[Row], device: str, setting: str, picture: str, brief: bool = False) -> str:
    """Return the report. `brief` is for the manual, and leaves out what its picture already shows."""

    def section(name: str) -> list[Row]:
        return [row for row in rows if row.section == name and not (brief and name in DETAILS)]

    parts = [setting, _summary({row.label: row for row in rows}, device)]
    summarised = set(AGAINST_TWIN[device]) - {STEP} if brief else set()
    if networks := [row for row in section("network") if row.label not in summarised]:
        parts.append(_times("Network, ms", networks, ratios=not brief))
    if section("widths"):
        if not brief:
            three = {name: NAMES[name] for name in (OURS, HYPLL, TWIN)}
            parts.append(_times("Training step by widths, ms", _by_width(rows), three))
        parts.append(f"![Time and memory by width]({picture})")
    kept = [] if brief else _by_width(rows)
    if kept or section("peak"):
        parts.append(_memory(kept, section("peak")))
    if section("operations"):
        parts.append(_times("Forward and backward, ms", section("operations")))
    if section("head"):
        parts.append(_times("Head, ms", section("head"), {OURS: "Hyperbolic", TWIN: "Linear"}))
    if section("breakdown"):
        parts.append(_breakdown(section("breakdown")))
    if worst := max((row.disagreement for row in rows), default=0):
        parts.append(
            f"Before timing, the Poincaré candidates' outputs agreed to {worst:.0e} (relative, float32)."
        )
    return "\n\n".join(filter(None, parts)) + "\n"


def plot(rows: list[Row], path: Path) -> None:
    if not (rows := _by_width(rows)):
        return
    first_widths = [literal_eval(row.label)[0] for row in rows]
    figure, axes = new_figure(1, 2, width=7.5, height=2.8)
    panels = [
        ("seconds", 1e3, "Training step, ms an image"),
        ("kept_bytes", 2**-20, "Kept for backward, MiB an image"),
    ]
    for panel, (quantity, unit, title) in zip(axes[0], panels, strict=True):
        for name in (OURS, HYPLL, TWIN):
            values = [getattr(row, quantity).get(name, float("nan")) * unit / row.batch for row in rows]
            panel.plot(first_widths, values, marker="o", label=NAMES[name])
        panel.set(title=title, xlabel="First stage's width", xscale="log", yscale="log")
        panel.set_xticks(first_widths, map(str, first_widths))
        panel.set_xticks([], minor=True)
        panel.yaxis.set_major_formatter("{x:g}")
        panel.yaxis.set_minor_formatter("")
        panel.grid(axis="y")
    axes[0, 0].legend()
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=130)
