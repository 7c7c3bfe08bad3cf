"""`python -m scripts.results STUDY FOLDER…` keeps the figures of the runs that a study's commands made."""

import argparse
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from hypexp.analysis.search import Question
from scripts.results import files
from scripts.results.claims import CLAIMS
from scripts.results.from_comparison import from_comparison
from scripts.results.from_sweeps import from_sweeps
from scripts.results.studies import STUDIES


def collect(name: str, folders: Sequence[Path]) -> None:
    study, claims = STUDIES[name], [claim for claim in CLAIMS if claim.study == name]
    questions = [*dict.fromkeys(Question(each.metric, each.model, each.baseline) for each in claims)]
    if study.commands[0].startswith("hypexp compare"):
        rows, answers, notes = from_comparison(study, *folders, questions)
    else:
        rows, answers, notes = from_sweeps(study, folders, questions)
    files.write(name, rows, [*study.commands, *notes])

    kept = files.read(files.DIFFERENCES)
    differences = kept[kept["study"] != name].to_numpy().tolist() + [
        [name, *question, difference.value, *difference.interval, withheld]
        for question, (difference, withheld) in zip(questions, answers, strict=True)
    ]
    files.write(files.DIFFERENCES, pd.DataFrame(differences, columns=kept.columns), [])


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m scripts.results", description=__doc__)
    parser.add_argument("study", choices=STUDIES)
    parser.add_argument("folders", nargs="+", type=Path)
    options = parser.parse_args()
    collect(options.study, options.folders)
