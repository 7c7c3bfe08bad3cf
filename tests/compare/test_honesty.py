"""The study of docs/compare.md in a quick form: small sets of the digits, whose truth the rest gives."""

from dataclasses import replace

import pandas as pd
import pytest
import torch
from scipy.stats import binom
from sklearn.datasets import load_digits

from scripts import honesty

SETS = 20
# In percent of so few sets: what a true rate of 5% stays within 19 times in 20.
MOST_MISSES = 100 * binom.ppf(0.95, SETS, 0.05) / SETS
QUICK = replace(honesty.DESIGN, trials=8)  # With fewer, most searches end at an edge, and no win stands.


@pytest.mark.parametrize(
    "name", ["itself", pytest.param("itself, in groups", marks=pytest.mark.slow), "a true gain"]
)
@pytest.mark.slow
def test_the_whole_procedure_finds_what_is_there_and_nothing_else(name, monkeypatch):
    monkeypatch.setattr(honesty, "DIRECTIONS", 8)
    digits = load_digits()
    pixels, labels = torch.tensor(digits.images, dtype=torch.float32), torch.tensor(digits.target)
    question = next(each for each in honesty.questions(pixels, 500) if each.name == name)
    rows = pd.DataFrame([honesty.compare(question, labels, draw, QUICK) for draw in range(SETS)])
    (found,) = honesty.summary(rows).itertuples()
    assert 100 - found.covered <= MOST_MISSES
    if name == "a true gain":
        assert found.truth > 10 and found.better >= 50 and found.worse == 0
    else:
        assert found.better + found.worse <= MOST_MISSES
