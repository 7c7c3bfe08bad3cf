"""A W&B workspace for the keys that the commands log. Building one contacts nothing; saving it does."""

from typing import Any

import wandb_workspaces.reports.v2 as panels
import wandb_workspaces.workspaces as workspaces

from hypexp.analysis.metrics import OOD_METRICS, get_metric
from hypexp.analysis.usual import STANDARD_SCORES
from hypexp.config.ood import MEAN

MAX_RUNS = 40


def make_sections() -> list[workspaces.Section]:
    """Return the panels by topic. None averages runs: W&B cannot know which share their data and settings."""
    ood = [f"ood/{MEAN}/{score}/{metric}" for score in STANDARD_SCORES for metric in OOD_METRICS]
    contents: dict[str, list[Any]] = {
        "Training": [
            *map(_curve, ["train/loss", "test/loss", "train/top1", "val/top1", "test/top1", "train/lr"]),
        ],
        "Geometry": [
            *map(_curve, ["geometry/backbone_grad_norm", "geometry/feature_norm", "geometry/embedding_norm"]),
            *map(_curve, ["geometry/clipped_share", "geometry/boundary_share", "geometry/c"]),
            _pictures("geometry/disk", "Embeddings on the disk"),
        ],
        "Robustness": [
            *map(_bars, ["attack/clean_top1", "attack/robust_top1", "attack/zero_gradient_percent"]),
            _pictures("attack/curve", "Accuracy against eps"),
            _pictures("attack/examples", "Adversarial examples"),
            panels.WeavePanelSummaryTable(table_name="attack/table"),
        ],
        "OOD": [
            *map(_bars, ood),
            _pictures("ood/histograms", "Score histograms"),
            _pictures("ood/roc", "ROC curves"),
            panels.WeavePanelSummaryTable(table_name="ood/table"),
        ],
        "Sweep comparison": [
            _bars("test/top1"),
            _scatter("r", "test/top1"),
            _scatter("c", "test/top1"),
            _scatter("model.temperature", "test/top1"),
            _scatter("lr", "val/top1"),
            _parallel(["dataset.name", "model.name", "r", "c", "lr"], "test/top1"),
            panels.RunComparer(diff_only=True),
        ],
        "Verdicts": [
            panels.WeavePanelSummaryTable(table_name="compare/table"),
            _pictures("compare/forest", "Differences between the models"),
            panels.BarPlot(title="The primary difference", metrics=["compare/primary/difference"]),
        ],
        "Hierarchies": [
            _curve("embed/loss"),
            _bars("embed/map"),
            _bars("embed/mean_rank"),
            _pictures("embed/disk", "The hierarchy on the disk"),
        ],
    }
    return [workspaces.Section(name=name, panels=own, is_open=True) for name, own in contents.items()]


def make_workspace(entity: str, project: str, name: str) -> workspaces.Workspace:
    return workspaces.Workspace(
        entity=entity,
        project=project,
        name=name,
        sections=make_sections(),
        settings=workspaces.WorkspaceSettings(x_axis="epoch", max_runs=MAX_RUNS),
    )


def _curve(metric: str) -> panels.LinePlot:
    logarithmic = metric.endswith(("loss", "grad_norm"))
    return panels.LinePlot(title=get_metric(metric).heading, x="epoch", y=[metric], log_y=logarithmic)


def _bars(metric: str) -> panels.BarPlot:
    return panels.BarPlot(title=get_metric(metric).heading, metrics=[metric], max_runs_to_show=MAX_RUNS)


def _pictures(key: str, heading: str) -> panels.MediaBrowser:
    return panels.MediaBrowser(title=heading, media_keys=[key])


def _scatter(setting: str, metric: str) -> panels.ScatterPlot:
    x, y = panels.Config(setting), panels.SummaryMetric(metric)
    return panels.ScatterPlot(title=f"{get_metric(metric).heading} against {setting}", x=x, y=y, log_x=True)


def _parallel(settings: list[str], metric: str) -> panels.ParallelCoordinatesPlot:
    axes: list[panels.Config | panels.SummaryMetric] = [
        *map(panels.Config, settings),
        panels.SummaryMetric(metric),
    ]
    columns = [panels.ParallelCoordinatesPlotColumn(metric=axis) for axis in axes]
    return panels.ParallelCoordinatesPlot(title=f"Settings and {get_metric(metric).heading}", columns=columns)
