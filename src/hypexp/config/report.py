"""Settings of `hypexp report` and `hypexp dashboard`."""

from dataclasses import dataclass
from typing import Any

from hypexp.checks import one_of, positive, require
from hypexp.config.compare import distinct_labels
from hypexp.config.job import JobConfig
from hypexp.config.plain import absolute, as_texts
from hypexp.config.setting import setting
from hypexp.config.train import OBJECTIVES


def _unique(typed: object) -> list[str]:
    return list(dict.fromkeys(as_texts(typed)))


@dataclass
class ReportConfig(JobConfig):
    runs: Any = setting(
        None, "The folder of runs to report on, or a list of folders. Runs are found at any depth below them."
    )
    title: str | None = setting(
        None, "The heading of the page. By default it is made from the experiment, the models or the folders."
    )
    metrics: Any = setting(
        None,
        "Keys of results.json to show and compare in place of the usual ones, such as "
        "[test/loss,train/seconds]. The first three are also drawn.",
    )
    x: str | None = setting(
        None,
        "The swept setting to put on the horizontal axis of the figures. By default it is the numeric "
        "setting that took the most values.",
    )
    baseline: str | None = setting(
        None,
        "The model that all the others are compared with. Without it, up to four models are compared in "
        "every pair, and more than four are compared with the first.",
    )
    labels: Any = setting(
        None, "Your own names for the models of comparisons, in their order, such as [Flat,Clipped,Ball]."
    )
    select: Any = setting(
        None,
        "Swept settings, such as lr, whose best value is chosen for each model on the validation images. "
        "Only the chosen runs are reported. Some experiments choose by default; select=[] turns that off.",
    )
    objective: str | None = setting(
        None,
        "The validation result that `select` maximises: val/top1 or val/balanced_top1. By default it is "
        "the objective that the runs were trained with.",
    )
    margin: float | None = setting(
        None,
        "The largest difference, in percentage points, at which two models count as equivalent. By default "
        "it is the comparison's own margin, or 1 for other runs.",
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        self.runs = [absolute(folder) for folder in _unique(self.runs)]
        require(bool(self.runs), "Which runs? Add runs=FOLDER, or runs=[FOLDER,FOLDER] for several.")
        self.metrics, self.labels = _unique(self.metrics), distinct_labels(self.labels)
        if self.margin is not None:
            positive("margin", self.margin)
        if self.objective is not None:
            one_of("objective", self.objective, OBJECTIVES)
        if self.select is not None:
            self.select = _unique(self.select)


@dataclass
class DashboardConfig(JobConfig):
    name: str = setting("hypexp", "The name of the view that is saved in your W&B project.")
    save: bool = setting(
        True, "Whether to save the view to W&B. With false, its panels are listed and W&B is not contacted."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        require(bool(self.name.strip()), "name is empty. Give the view one, such as name=hypexp.")
