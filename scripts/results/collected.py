"""What is kept of a study."""

from collections.abc import Sequence
from typing import NamedTuple

import pandas as pd

from hypexp.analysis.records import Run
from hypexp.analysis.statistics import Difference


class Answer(NamedTuple):
    difference: Difference
    withheld: str | None = None  # why hypexp gives no verdict, whatever the interval says


class Collected(NamedTuple):
    rows: pd.DataFrame  # one for each arm and seed
    answers: list[Answer]  # one for each contrast that was asked about
    notes: Sequence[str] = ()


def machine_of(runs: Sequence[Run]) -> str:
    """Say what the runs ran on."""

    def each(*keys: str) -> str:
        values = (" ".join(str(run.record.get(key) or "") for key in keys).strip() for run in runs)
        return " and ".join(dict.fromkeys(values))

    torch = runs[0].record["versions"]["torch"]
    machine = each("hardware", "vectors") if runs[0].record["device"] == "cpu" else each("hardware")
    precision = f", in {each('precision')}" if each("precision") else ""
    return f"It ran on {machine} with PyTorch {torch}{precision}."
