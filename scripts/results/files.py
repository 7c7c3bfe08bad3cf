"""docs/results/: a file of runs for each study, under its commands, and one file of differences."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

FOLDER = Path(__file__).parents[2] / "docs" / "results"
DIFFERENCES = "differences"
CONTRAST = ["study", "metric", "model", "baseline"]


def write(name: str, rows: pd.DataFrame, comments: Sequence[str]) -> None:
    text = "".join(f"# {line}\n" for line in comments) + rows.to_csv(index=False, float_format="%.6g")
    (FOLDER / f"{name}.csv").write_text(text, encoding="utf-8")


def read(name: str) -> pd.DataFrame:
    return pd.read_csv(FOLDER / f"{name}.csv", comment="#")
