import linecache
import sys
from itertools import count
from pathlib import Path
from types import ModuleType
from typing import Literal

import pytest

import hypexp
from hypexp import registry
from hypexp.config.values import as_type
from hypexp.errors import UserError
from hypexp.registry.table import BUILT_IN_MODULES
from tests.cli import TINY, run_process

PACKAGE = Path(hypexp.__file__).parent
CELL = """
import torch
from hypexp import register

@register.loss("from_a_cell")
def {function}(logits, labels, factor: float = 1.0):
    return {scale} * factor * torch.nn.functional.cross_entropy(logits, labels, reduction="none")
"""


def test_every_built_in_module_that_registers_a_component_is_listed():
    registering = {
        ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts)
        for path in PACKAGE.rglob("*.py")
        if b"\n@register." in path.read_bytes()
    }
    listed = set(BUILT_IN_MODULES)
    assert "hypexp.models.heads" in registering
    assert [name for name in registering if listed.isdisjoint([name, name.rpartition(".")[0]])] == []


def test_the_components_need_no_slow_library_and_keep_their_order_whatever_was_imported_first(tmp_path):
    code = (
        "import sys, hypexp.evaluation.ood.scores.vim, hypexp.trees.losses.hxe;"
        "from hypexp import registry;"
        "print(*registry.components('score'), *registry.components('loss'));"
        "slow = {'timm', 'transformers', 'torchvision', 'torchattacks', 'sklearn', 'scipy', 'matplotlib'};"
        "print(sorted(slow & set(sys.modules)))"
    )
    assert run_process(sys.executable, "-c", code, cwd=tmp_path).out.splitlines() == [
        "msp energy max_logit gen knn knn_normalised origin rmds vim "
        "busemann cross_entropy pairwise prototypical cpcc hxe soft_labels",
        "[]",
    ]


@pytest.fixture
def run_cell(forget_plugins, monkeypatch):
    """Runs code as a notebook does: in a module without a file, with the source kept by linecache."""
    notebook, numbers = ModuleType("notebook"), count()
    monkeypatch.setitem(sys.modules, "notebook", notebook)

    def run(source):
        file = f"<cell {next(numbers)}>"
        monkeypatch.setitem(linecache.cache, file, (len(source), None, source.splitlines(True), file))
        exec(compile(source, file, "exec"), vars(notebook))

    return run


def test_a_notebooks_component_is_replaced_when_its_cell_runs_again(run_cell):
    def train(folder, **settings):
        return hypexp.run("train", "loss=from_a_cell", f"hydra.run.dir={folder}", *TINY, **settings)

    run_cell(CELL.format(function="first", scale=1))
    plain = train("plain", loss={"factor": 2}).results
    run_cell(CELL.format(function="renamed", scale=2))
    assert train("edited").results["test/loss"] == plain["test/loss"]
    assert train("flat", loss={"factor": 0}).results["test/loss"] != plain["test/loss"]


def test_a_notebooks_component_is_known_by_its_code(run_cell):
    def code_after(**edit):
        run_cell(CELL.format(**edit))
        return registry.get("loss", "from_a_cell").code

    first = code_after(function="first", scale=1)
    assert first == code_after(function="renamed", scale=1) != code_after(function="first", scale=2)


def test_a_notebook_cannot_replace_a_built_in_component(run_cell):
    with pytest.raises(UserError, match="cross_entropy is taken twice"):
        run_cell(CELL.format(function="mine", scale=1).replace("from_a_cell", "cross_entropy"))


@pytest.mark.parametrize(
    ("value", "hint", "expected"),
    [
        (1, float, 1.0),
        (2024, str, "2024"),
        (None, int | None, None),
        ("a", int | str, "a"),
        (2, Literal[1, 2], 2),
        ([1, 2], list[float], [1.0, 2.0]),
        ("/a/b", Path, "/a/b"),
    ],
)
def test_a_value_takes_its_type(value, hint, expected):
    assert repr(as_type("key", value, hint)) == repr(expected)


@pytest.mark.parametrize(
    ("value", "hint"),
    [
        (1.5, int),
        (True, int),
        (1, bool),
        ("1", float),
        (None, int),
        (1, list[int]),
        (["a"], list[int]),
        (3, Literal[1]),
    ],
)
def test_a_value_of_another_type_is_refused_by_its_key(value, hint):
    with pytest.raises(UserError, match=r"model\.key"):
        as_type("model.key", value, hint)
