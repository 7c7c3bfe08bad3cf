"""Reads what the files beside an experiment's config say about reporting on it.

`conf/experiment/NAME.report.toml` holds the fields of `Experiment`. If it names a `paper`, it starts from
`conf/paper/PAPER.toml`, without the settings of that recipe that it lists as `exempt`, such as those that it
sweeps. `conf/experiment/NAME.published.csv` holds the paper's figures.
"""

import csv
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from hypexp.analysis.statistics import Estimate
from hypexp.config.location import CONF
from hypexp.config.plain import flatten

_SUFFIX = ".report.toml"


class Published(NamedTuple):
    value: Estimate
    source: str  # such as "table 6 of the supplement"


@dataclass(frozen=True)
class Experiment:
    select: Sequence[str] = ()  # the settings to choose on the validation images
    open_tables: Sequence[str] = ()  # tables that are its point, and that a report would otherwise fold away
    citation: str = ""  # of the paper that it follows, if any
    claim: str = ""  # what the paper found, where it shows a plot and gives no values
    method: str = ""  # a departure from the paper that no setting shows
    data: Sequence[str] = ()  # the paper's data sets, if it names them
    images: Mapping[str, Mapping[str, int]] = field(default_factory=dict)  # by data set and split
    ood_sets: Sequence[str] = ()
    recipe: Mapping[str, Any] = field(default_factory=dict)  # the paper's settings, by dotted key
    unknown: Sequence[str] = ()  # the settings for which the paper gives no value
    published: Mapping[tuple[str, str, str], Published] = field(
        default_factory=dict
    )  # by data, model, metric


def get_experiment(name: str | None) -> Experiment:
    """Return what is known about an experiment. For a user's own, or for None, that is nothing."""
    return experiments().get(name or "", Experiment())


@cache
def experiments() -> dict[str, Experiment]:
    paths = sorted((CONF / "experiment").glob(f"*{_SUFFIX}"))
    names = [path.name.removesuffix(_SUFFIX) for path in paths]
    return {name: _read_experiment(name) for name in names}


def _read_experiment(name: str) -> Experiment:
    own = _read_toml(CONF / "experiment" / f"{name}{_SUFFIX}")
    paper = _read_toml(CONF / "paper" / f"{own.pop('paper')}.toml") if "paper" in own else {}
    recipe = flatten(paper.pop("recipe", {})) | flatten(own.pop("recipe", {}))
    for key in own.pop("exempt", []):
        del recipe[key]
    published = _read_published(CONF / "experiment" / f"{name}.published.csv")
    return Experiment(**paper | own, recipe=recipe, published=published)


def _read_toml(path: Path) -> dict[str, Any]:
    return tomllib.loads(path.read_text(encoding="utf-8"))


def _read_published(path: Path) -> dict[tuple[str, str, str], Published]:
    if not path.exists():
        return {}
    published = {}
    for row in csv.DictReader(path.read_text(encoding="utf-8").splitlines()):
        value = Estimate(float(row["mean"]), float(row["std"]) if row["std"] else None)
        published[row["data"], row["model"], row["metric"]] = Published(value, row["source"])
    return published
