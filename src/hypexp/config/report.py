"""Settings of `hypexp report` and `hypexp dashboard`."""

from dataclasses import dataclass
from typing import Any

from hypexp.checks import one_of, positive, require
from hypexp.config.job import JobConfig
from hypexp.config.plain import absolute, as_texts
from hypexp.config.train import OBJECTIVES


def _unique(typed: object) -> list[str]:
    return list(dict.fromkeys(as_texts(typed)))


@dataclass
class ReportConfig(JobConfig):
    runs: Any = None  # a folder or a list of folders, searched for runs at any depth
    title: str | None = None
    metrics: Any = None  # result keys to tabulate and draw, in place of the usual ones
    x: str | None = (
        None  # the setting on the figures' horizontal axis; None means the number that varied most
    )
    baseline: str | None = None  # the model that others are compared with; None means the Euclidean one
    select: Any = None  # settings to choose on validation data; None means the experiment's own
    objective: str | None = None  # by which they are chosen; None means the runs' own
    margin: float | None = None  # of equivalence, in points; None means a comparison's own, or else 1

    def __post_init__(self) -> None:
        super().__post_init__()
        self.runs = [absolute(folder) for folder in _unique(self.runs)]
        require(bool(self.runs), "Which runs? Add runs=FOLDER, or runs=[FOLDER,FOLDER] for several.")
        self.metrics = _unique(self.metrics)
        if self.margin is not None:
            positive("margin", self.margin)
        if self.objective is not None:
            one_of("objective", self.objective, OBJECTIVES)
        if self.select is not None:
            self.select = _unique(self.select)


@dataclass
class DashboardConfig(JobConfig):
    name: str = "hypexp"  # of the saved view
    save: bool = True  # false lists the panels and contacts nothing

    def __post_init__(self) -> None:
        super().__post_init__()
        require(bool(self.name.strip()), "name is empty. Give the view one, such as name=hypexp.")
