"""The tables of docs/results.md, from the files alone."""

import pandas as pd

from hypexp.analysis.comparison import within_reach
from hypexp.analysis.experiments import get_experiment
from hypexp.analysis.statistics import Difference, estimate
from hypexp.report.tables import as_text, end_as_text
from scripts.markdown import table
from scripts.results import files
from scripts.results.claims import BY_SOURCE, UNDECIDED, Claim, Formula
from scripts.results.studies import STUDIES

DIGITS = {"seconds": 0, "mistake_severity": 3, "map": 3, "backbone_grad_norm": 4}


def _digits(metric: str) -> int:
    return DIGITS.get(metric.rpartition("/")[2], 2)


def _as_code(arm: str) -> str:
    """Set an arm in code, but for any plain words with which its label ends."""
    name, _, rest = arm.partition(" ")
    return f"`{arm}`" if "=" in rest or not rest else f"`{name}` {rest}"


def study_table(name: str) -> str:
    study, runs = STUDIES[name], files.read(name)

    def cell(seeds: pd.DataFrame, metric: str) -> str:
        values = seeds[metric].dropna().tolist()
        return as_text(estimate(values) if values else None, _digits(metric))

    rows = [
        [_as_code(arm), *(cell(seeds, metric) for metric in study.metrics)]
        for arm, seeds in runs.groupby("arm", sort=False)
    ]
    return table(["Model", *study.metrics.values()], rows)


def _published(claim: Claim) -> str:
    if not claim.published:
        return ""
    experiment, data = claim.published
    figures = get_experiment(experiment).published
    ours, theirs = (
        figures[data, arm.split()[0], claim.metric].value.mean for arm in (claim.model, claim.baseline)
    )
    return as_text(Difference(ours - theirs), _digits(claim.metric))


def _verdict(claim: Claim, difference: Difference, withheld: str | float) -> str:
    """Return the verdict. One that is undecided says what the interval rules out, or why it is withheld."""
    low, high = difference.interval
    verdict = claim.verdict(low, high)
    if verdict == UNDECIDED:
        side, end = ("above", high) if claim.below is None else ("below", low)
        return f"*{UNDECIDED}*, but not {side} {end_as_text(end, _digits(claim.metric))}"
    if withheld == claim.despite:
        return f"*{verdict}*, with {withheld}"
    return f"*{verdict}*" if pd.isna(withheld) else f"*{UNDECIDED}* ({withheld}), and rules out nothing"


def claims_table() -> str:
    differences = files.read(files.DIFFERENCES).set_index(files.CONTRAST)
    measured = differences.index.unique("study")

    def row(claim: Claim | Formula, before: Claim | Formula | None) -> list[str]:
        if isinstance(claim, Formula):
            test = f"[A test](../tests/{claim.tested_in})"
            return [claim.text, test, claim.published, claim.ours, f"*{claim.verdict}*"]
        ours, verdict = "", "*not run*"
        if claim.study in measured:
            value, *ends, withheld = differences.loc[claim.study, claim.metric, claim.model, claim.baseline]
            difference = within_reach(Difference(value, (*ends,)), claim.metric)
            ours, verdict = as_text(difference, _digits(claim.metric)), _verdict(claim, difference, withheld)
        text = "" if before and before.text == claim.text else claim.text
        return [text, claim.tested_on, _published(claim), ours, verdict]

    rows = []
    for source, claims in BY_SOURCE.items():
        rows += [[f"**{source}**"], *map(row, claims, [None, *claims])]
    return table(["Claim", "On", "Published", "Ours", "Verdict"], rows)
