"""Chooses the figures for a section, and writes their captions."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from zipfile import is_zipfile

from matplotlib.figure import Figure

from hypexp.analysis.metrics import curve_points
from hypexp.analysis.sections import SHOTS, Group, Section, distinct, swept_numbers
from hypexp.analysis.usual import main_scores, ood_scores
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
from hypexp.report.figures.sweep import draw_models, draw_robustness, draw_sweep, facets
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
TRAINING_CURVES = (("train/loss", "embed/loss"), ("test/top1", "embed/map", "val/top1"), ("embed/mean_rank",))
GEOMETRY_CURVES = (
    ("geometry/backbone_grad_norm",),
    ("geometry/embedding_norm",),
    ("geometry/boundary_share",),
)
CAPTIONS = {
    "attack_examples": "Test images and their adversarial versions, with the model's predictions.",
    "attack_curve": "Accuracy against ε, with its 95% interval over the test images.",
    "ood_histograms": "The scores of the test images and of each OOD set. A higher score means that an image "
    "looks more like the training images.",
    "ood_roc": "ROC curves of OOD detection. FPR95 is read where a curve crosses the dotted line.",
    "reliability": "Accuracy against confidence on the test images. A calibrated model follows the diagonal.",
    "classes": "Each class's accuracy on the test images. The dashed line is the accuracy on all images.",
    "confusion": "The test images by label and prediction. With a taxonomy, boxes outline its branches.",
    "mistake_heights": "The misclassified test images, by how many levels up in the taxonomy the label and "
    "the prediction meet.",
    "mistakes": "Test images on which the recommended model was confidently wrong. The label is above each, "
    "and the prediction below.",
    "tree": "The taxonomy, drawn among the test images. Each image has the colour of its class's branch.",
    "disk": "The test images in the two dimensions that the head sees. Shading shows the predicted class.",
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
            caption = (
                "Each tick is one seed. The dot is their mean, and its line spans one standard deviation."
            )
            yield Picture("models", caption, partial(draw_models, section, metrics[:MAX_METRICS]))
        return
    for metric in metrics[:MAX_METRICS]:
        if len(distinct([group for group in section.groups if group.values(metric)], axis)) > 1:
            heading = section.metric(metric).heading.removesuffix(" %")
            caption = f"{heading[0].upper()}{heading[1:]} against {setting_name(axis)}.{_bands(section)}"
            if axis == SHOTS:
                caption = f"A learning curve. {caption}"
            yield Picture(
                f"{slug(metric)}_by_{slug(axis)}", caption, partial(draw_sweep, section, axis, metric)
            )


def _bands(section: Section) -> str:
    counts = sorted({len(group.runs) for group in section.groups})
    seeds = str(counts[0]) if len(counts) == 1 else f"{counts[0]} to {counts[-1]}"
    if counts[-1] == 1:
        return ""
    return f" Lines are means over {seeds} seeds, and bands span one standard deviation."


def _curves(section: Section, name: str, choices: Sequence[Sequence[str]]) -> Iterator[Picture]:
    figures, keys = {"": section.groups}, section.keys
    if len(section.groups) > MAX_LINES:
        swept = swept_numbers(section)[:1]
        figures, keys = facets(section.groups, [key for key in keys if key not in swept])
        keys = [*keys, *swept]
    for number, (facet, groups) in enumerate(figures.items(), 1):
        shown = _spread(groups, MAX_LINES)
        logged = [
            [key for key in choice if any(history(group, key) for group in shown)] for choice in choices
        ]
        metrics = [found[0] for found in logged if found]
        if not metrics:
            continue
        caption = "The backbone's gradient and the embeddings" if name == "geometry" else "Results"
        caption += f" over the epochs, for {facet}." if facet else " over the epochs."
        if "embed/map" in metrics:
            caption += " mAP and mean rank are measured on a fixed sample of the nodes."
        caption += _bands(section) + _some_of(shown, groups)
        if any(len({len(run.history) for run in group.runs}) > 1 for group in shown):
            caption += " A line ends at the epoch where the first of its seeds stopped."
        suffix = f"_{number}" if len(figures) > 1 else ""
        yield Picture(name + suffix, caption, partial(draw_curves, shown, keys, metrics))


def _own_figures(group: Group, label: str = "", suffix: str = "") -> Iterator[Picture]:
    run = group.runs[0]
    for png in sorted((run.path / "figures").glob("*.png")):
        caption = CAPTIONS.get(png.stem, png.stem)
        if png.stem == "attack_curve" and "data/test_groups" in run.results:
            caption = caption.replace("test images", "test groups")
        elif png.stem == "attack_curve" and run.has_groups:
            caption += " It ignores their groups, so it is too narrow. `hypexp attack` counts them."
        yield Picture(slug(png.stem) + suffix, f"{caption} {label}".strip(), png)


def _of_predictions(runs: Sequence[tuple[str, Path]], remark: str = "") -> Iterator[Picture]:
    yield Picture("reliability", CAPTIONS["reliability"] + remark, partial(draw_reliability, runs))
    # These are large, so only the first and the last run get them.
    for number, (label, path) in enumerate(dict.fromkeys([runs[0], runs[-1]]), 1):
        suffix = f"_{number}" if label else ""
        which = f" This is the first seed of {label}." if label else ""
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
        name, caption = "tree", CAPTIONS["tree"]
        if section.keys:
            name += f"_{number}"
            caption += f" This is the first seed of {section.label(group)}."
        yield Picture(name, caption, partial(draw_tree_on_disk, group.runs[0].path, taxonomy))


def _side_by_side(section: Section) -> Iterator[Picture]:
    def first_seeds(file: str, most: int) -> tuple[list[tuple[str, Path]], str]:
        groups = [group for group in section.groups if (group.runs[0].path / file).exists()]
        shown = _spread(groups, most)
        if not shown:
            return [], ""
        looks = styles(shown, section.keys)
        runs = [(looks[group]["label"], group.runs[0].path / file) for group in shown]
        for _, path in runs:
            if path.suffix == ".npz":
                require(is_zipfile(path), f"{path} is damaged. Copy the run again, or delete that file.")
        which = "first fold" if section.first.pooling and file != CLASS_TABLE else "first seed"
        return runs, f" Only the {which} of each model is shown.{_some_of(shown, groups)}"

    runs, remark = first_seeds(CLASS_TABLE, MAX_SIDE_BY_SIDE)
    if runs:
        yield from _of_predictions(runs, remark)
    runs, remark = first_seeds(EXAMPLES_FILE, MAX_SIDE_BY_SIDE)
    if runs:
        yield Picture("attack_examples", CAPTIONS["attack_examples"] + remark, partial(draw_examples, runs))
    runs, remark = first_seeds(SCORES_FILE, MAX_SIDE_BY_SIDE)
    if runs:
        yield from _of_scores(section, runs, remark)
    runs, remark = first_seeds(DISK, MAX_DISKS)
    if runs:
        yield Picture("disk", CAPTIONS["disk"] + remark, partial(draw_embeddings, runs))
    if section.first.command == "embed":
        drawn = [group for group in section.groups if any(_own_figures(group))]
        for number, group in enumerate(_spread(drawn, MAX_SIDE_BY_SIDE), 1):
            yield from _own_figures(group, describe(group.settings, section.keys), f"_{number}")


def _of_scores(section: Section, runs: Sequence[tuple[str, Path]], remark: str) -> Iterator[Picture]:
    """Yield histograms and ROC curves for each main score, and then for all the others together."""
    # Only here, because scikit-learn takes a second to import.
    from hypexp.report.figures.ood import draw_histograms, draw_roc_curves

    titles, main = ood_scores(section), main_scores(section)
    figures = {slug(score): [score] for score in main}
    if others := [score for score in titles if score not in main]:
        figures["others"] = others
    for suffix, scores in figures.items():
        heading = ", ".join(titles[score] for score in scores).capitalize()
        for name, draw in (("ood_histograms", draw_histograms), ("ood_roc", draw_roc_curves)):
            caption = f"{heading}. {CAPTIONS[name]}{remark}"
            yield Picture(f"{name}_{suffix}", caption, partial(draw, runs, scores, section.components))


def _spread(groups: Sequence[Group], most: int) -> list[Group]:
    """Return at most so many of the groups, evenly spaced from the first to the last."""
    if len(groups) <= most:
        return list(groups)
    return [groups[round(step * (len(groups) - 1) / (most - 1))] for step in range(most)]


def _some_of(shown: Sequence[Group], groups: Sequence[Group]) -> str:
    return f" {len(shown)} of the {len(groups)} settings are shown." if len(shown) < len(groups) else ""
