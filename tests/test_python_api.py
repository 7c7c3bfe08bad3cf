"""The Python page's examples run, and it names everything that is public."""

import re
from pathlib import Path

import pytest
import torch

import hypexp

PAGE = (Path(__file__).parents[1] / "docs" / "python-api.md").read_text(encoding="utf-8")


@pytest.mark.slow
def test_the_examples_run_and_their_assertions_hold(clipped_run):
    code = "\n".join(re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL))
    namespace = {}
    torch.manual_seed(0)
    exec(code.replace('"outputs/first"', repr(str(clipped_run))), namespace)
    assert namespace["result"].results["test/top1"] > 80
    assert len(namespace["accuracies"]) == 2 and min(namespace["accuracies"]) > 80
    torch.testing.assert_close(namespace["logits"], namespace["classifier"].head(namespace["features"]))
    assert namespace["ball"].dist(namespace["prototypes"], namespace["x"]).max() < 0.01


def test_every_public_name_is_on_the_page():
    names = {*hypexp.nn.__all__, *hypexp.geometry.__all__, *hypexp.models.__all__, *hypexp.optim.__all__}
    for space in (hypexp.geometry.PoincareBall, hypexp.geometry.Lorentz):
        names |= {name for name in vars(space) if not name.startswith("_")}
    assert {name for name in names if not re.search(rf"[`.]{name}[`(]", PAGE)} == set()
