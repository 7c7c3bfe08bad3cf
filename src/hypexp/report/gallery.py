"""Which figures a section gets, with their captions."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from zipfile import is_zipfile

from matplotlib.figure import Figure

from hypexp.analysis.metrics import curve_points, main_scores, ood_scores, title
from hypexp.analysis.sections import Group, Section, distinct
from hypexp.checks import require
from hypexp.config.attack import EXAMPLES_FILE
from hypexp.config.ood import SCORES_FILE
from hypexp.evaluation.severity import CRM
from hypexp.files import atomic_write
from hypexp.report.figures.adversarial import draw_examples
from hypexp.report.figures.classes import draw_class_accuracy, draw_confusion
from hypexp.report.figures.curves import draw_curves, history
from hypexp.report.figures.embeddings import draw_embeddings
from hypexp.report.figures.reliability import draw_reliability
from hypexp.report.figures.series import styles
from hypexp.report.figures.style import save_figure
from hypexp.report.figures.sweep import draw_models, draw_robustness, draw_sweep, facets, swept_numbers
from hypexp.report.figures.taxonomy import draw_mistake_heights, draw_tree_on_disk
from hypexp.runs.folder import DISK
from hypexp.runs.image_table import CLASS_TABLE
from hypexp.text import describe, setting_name, slug
from hypexp.trees.taxonomy import read_taxonomy

MAX_LINES = 10
MAX_ROWS = 40
MAX_SIDE_BY_SIDE = 4
MAX_DISKS = 8
MAX_METRICS = 3

# The first of each tuple that was logged gets a panel.
TRAINING_CURVES = (("train/loss", "embed/loss"), ("test/top1", "embed/map"), ("embed/mean_rank",))
GEOMETRY_CURVES = (
    ("geometry/backbone_grad_norm",),
    ("geometry/embedding_norm",),
    ("geometry/boundary_share",),
)
CAPTIONS = {
    "attack_examples": "Test images and their adversarial versions, with the model's predictions.",
    "attack_curve": "Accuracy against ε, with its 95% interval over the test images.",
    "ood_histograms": "Scores of the test images and of each OOD set. Higher means more in distribution.",
    "ood_roc": "ROC curves of OOD detection. The dotted line marks the 95% at which FPR95 is read.",
    "reliability": "Accuracy against confidence on the test images. A calibrated model follows the diagonal.",
    "classes": "Each class's accuracy on the test images. The dashed line is that of all images.",
    "confusion": "The test images by label and prediction. Boxes are a taxonomy's branches, if any.",
    "mistake_heights": "The wrong test images, by how many levels up the label and the prediction meet.",
    "tree": "The taxonomy among the test images, which have the colour of their class's branch.",
    "disk": "Test images in the two dimensions that the head sees, over each class's region.",
    "hierarchy": "The hierarchy in two dimensions.",
}


@dataclass(frozen=True)
class Picture:
    name: str
    caption: str
    source: Callable[[], Figure] | Path  # a drawing to make, or a PNG that a run has made

    def save(self, path: Path) -> Path:
        """Write `path` + ".png" and ".pdf", and return the first."""
        if not isinstance(self.source, Path):
            return save_figure(self.source(), path)
        path.parent.mkdir(parents=True, exist_ok=True)
        for original in (self.source, self.source.with_suffix(".pdf")):
            if original.exists():
                with atomic_write(path.with_suffix(original.suffix)) as copy:
                    copy.write(original.read_bytes())
        return path.with_suffix(".png")


def pictures(section: Section, metrics: Sequence[str], x: str | None) -> Iterator[Picture]:
    if len(section.runs) == 1:
        yield from _curves(section, "curves", (*TRAINING_CURVES[:2], GEOMETRY_CURVES[0], TRAINING_CURVES[2]))
        yield from _own_figures(section.groups[0])
        if (table := section.runs[0].path / CLASS_TABLE).exists():
            yield from _of_predictions([("", table)])
        yield from _in_taxonomy(section)
        return
    yield from final_results(section, metrics, x)
    if any(curve_points(run.results) for run in section.runs):
        yield Picture("eps", f"Accuracy against ε.{_bands(section)}", partial(draw_robustness, section))
    yield from _curves(section, "curves", TRAINING_CURVES)
    yield from _curves(section, "geometry", GEOMETRY_CURVES)
    yield from _side_by_side(section)
    yield from _in_taxonomy(section)


def final_results(section: Section, metrics: Sequence[str], x: str | None) -> Iterator[Picture]:
    axes = [key for key in swept_numbers(section) if key not in section.selected]
    axis = x if x in axes else next(iter(axes), None)
    if axis is None:
        if metrics and 1 < len(section.groups) <= MAX_ROWS:
            caption = "Each seed as a tick, and their mean with one standard deviation."
            yield Picture("models", caption, partial(draw_models, section, metrics[:MAX_METRICS]))
        return
    for metric in metrics[:MAX_METRICS]:
        if len(distinct([group for group in section.groups if group.values(metric)], axis)) > 1:
            heading = title(metric).removesuffix(" %")
            caption = f"{heading[0].upper()}{heading[1:]} against {setting_name(axis)}.{_bands(section)}"
            yield Picture(
                f"{slug(metric)}_by_{slug(axis)}", caption, partial(draw_sweep, section, axis, metric)
            )


def _bands(section: Section) -> str:
    counts = sorted({len(group.runs) for group in section.groups})
    seeds = str(counts[0]) if len(counts) == 1 else f"{counts[0]} to {counts[-1]}"
    return f" Means over {seeds} seeds, in bands of one standard deviation." if counts[-1] > 1 else ""


def _curves(section: Section, name: str, choices: Sequence[Sequence[str]]) -> Iterator[Picture]:
    parts, keys = {"": section.groups}, section.keys
    if len(section.groups) > MAX_LINES:
        swept = swept_numbers(section)[:1]
        parts, keys = facets(section.groups, [key for key in keys if key not in swept])
        keys = [*keys, *swept]
    for number, (part, groups) in enumerate(parts.items(), 1):
        shown = _spread(groups, MAX_LINES)
        logged = [
            [key for key in choice if any(history(group, key) for group in shown)] for choice in choices
        ]
        if metrics := [found[0] for found in logged if found]:
            subject = (
                "The backbone's gradient and the embeddings over training"
                if name == "geometry"
                else "Training"
            )
            if "embed/map" in metrics:
                subject += ", with mAP and mean rank on a fixed sample of the nodes"
            caption = f"{subject}{f', {part}' * bool(part)}.{_bands(section)}{_some_of(shown, groups)}"
            if any(len({len(run.history) for run in group.runs}) > 1 for group in shown):
                caption += " A line ends where its first seed stopped early."
            suffix = f"_{number}" * (len(parts) > 1)
            yield Picture(name + suffix, caption, partial(draw_curves, shown, keys, metrics))


def _own_figures(group: Group, label: str = "", suffix: str = "") -> Iterator[Picture]:
    for png in sorted((group.runs[0].path / "figures").glob("*.png")):
        yield Picture(slug(png.stem) + suffix, f"{CAPTIONS.get(png.stem, png.stem)} {label}".strip(), png)


def _of_predictions(runs: Sequence[tuple[str, Path]], remark: str = "") -> Iterator[Picture]:
    yield Picture("reliability", CAPTIONS["reliability"] + remark, partial(draw_reliability, runs))
    # These are large, so only the first and the last run get them.
    for number, (label, path) in enumerate(dict.fromkeys([runs[0], runs[-1]]), 1):
        suffix, which = (f"_{number}", f" The first seed of {label}.") if label else ("", "")
        for name, draw in (("classes", draw_class_accuracy), ("confusion", draw_confusion)):
            yield Picture(name + suffix, CAPTIONS[name] + which, partial(draw, path.parent))


def _in_taxonomy(section: Section) -> Iterator[Picture]:
    groups = [group for group in section.groups if group.values(f"{CRM}/top1")]
    if not (groups and (taxonomy := read_taxonomy(groups[0].runs[0].path))):
        return
    shown = _spread(groups, MAX_ROWS)
    draw = partial(draw_mistake_heights, shown, section.keys, taxonomy.levels)
    yield Picture("mistake_heights", CAPTIONS["mistake_heights"] + _some_of(shown, groups), draw)
    planar = [group for group in groups if is_zipfile(group.runs[0].path / DISK)]
    for number, group in enumerate(_spread(planar, MAX_SIDE_BY_SIDE), 1):
        suffix, which = (
            (f"_{number}", f" The first seed of {section.label(group)}.") if section.keys else ("", "")
        )
        yield Picture(
            f"tree{suffix}",
            CAPTIONS["tree"] + which,
            partial(draw_tree_on_disk, group.runs[0].path, taxonomy),
        )


def _side_by_side(section: Section) -> Iterator[Picture]:
    def first_seeds(file: str, most: int) -> tuple[list[tuple[str, Path]], str]:
        groups = [group for group in section.groups if (group.runs[0].path / file).exists()]
        shown = _spread(groups, most)
        if not shown:
            return [], ""
        looks = styles(shown, section.keys)
        runs = [(looks[group]["label"], group.runs[0].path / file) for group in shown]
        for path in (path for _, path in runs if path.suffix == ".npz"):
            require(is_zipfile(path), f"{path} is damaged. Copy the run again, or delete that file.")
        return runs, f" The first seed of each.{_some_of(shown, groups)}"

    runs, remark = first_seeds(CLASS_TABLE, MAX_SIDE_BY_SIDE)
    if runs:
        yield from _of_predictions(runs, remark)
    runs, remark = first_seeds(EXAMPLES_FILE, MAX_SIDE_BY_SIDE)
    if runs:
        yield Picture("attack_examples", CAPTIONS["attack_examples"] + remark, partial(draw_examples, runs))
    runs, remark = first_seeds(SCORES_FILE, MAX_SIDE_BY_SIDE)
    if runs:
        # Only here, because scikit-learn takes a second to import.
        from hypexp.report.figures.ood import draw_histograms, draw_roc_curves

        titles, main = ood_scores(section), main_scores(section)
        # A figure for each main score, and one for all the others.
        figures = {slug(score): [score] for score in main} | {
            "others": [each for each in titles if each not in main]
        }
        for suffix, scores in figures.items():
            heading = ", ".join(titles[score] for score in scores).capitalize()
            for name, draw in (
                (("ood_histograms", draw_histograms), ("ood_roc", draw_roc_curves)) if scores else ()
            ):
                caption = f"{heading}. {CAPTIONS[name]}{remark}"
                yield Picture(f"{name}_{suffix}", caption, partial(draw, runs, scores, section.parts))
    runs, remark = first_seeds(DISK, MAX_DISKS)
    if runs:
        yield Picture("disk", CAPTIONS["disk"] + remark, partial(draw_embeddings, runs))
    if section.first.command == "embed":
        drawn = [group for group in section.groups if any(_own_figures(group))]
        for number, group in enumerate(_spread(drawn, MAX_SIDE_BY_SIDE), 1):
            yield from _own_figures(group, describe(group.settings, section.keys), f"_{number}")


def _spread(groups: Sequence[Group], most: int) -> list[Group]:
    """At most so many, evenly from the first to the last."""
    if len(groups) <= most:
        return list(groups)
    return [groups[round(step * (len(groups) - 1) / (most - 1))] for step in range(most)]


def _some_of(shown: Sequence[Group], groups: Sequence[Group]) -> str:
    return f" {len(shown)} of the {len(groups)} settings are shown." * (len(shown) < len(groups))
