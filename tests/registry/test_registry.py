import inspect
import sys
from importlib import import_module
from pathlib import Path
from typing import Literal

import pytest

from hypexp import registry
from hypexp.config.values import as_type
from hypexp.errors import UserError
from hypexp.registry import declarations
from tests.cli import run_process


@pytest.mark.slow
def test_help_and_validation_know_every_part_without_torch(tmp_path):
    code = (
        "import sys; from hypexp.cli import main;"
        "main(['train', 'model=poincare_resnet', 'model.norm=x']);"
        "import atexit; atexit.register(lambda: print({'torch'} & set(sys.modules)));"
        "main(['train', '--help'])"
    )
    shown = run_process(sys.executable, "-c", code, cwd=tmp_path).out
    assert "Choose from: midpoint, frechet" in shown and shown.endswith("set()\n")
    assert all(
        name in shown for kind in registry.KINDS if kind != "dataset" for name in registry.components(kind)
    )


def test_a_declaration_is_what_its_module_registers():
    for kind in registry.KINDS:
        for part in list(registry.components(kind).values()):
            function = getattr(import_module(part.module), part.function.__name__)
            assert registry.components(kind)[part.name].function is function
            assert [*inspect.signature(function).parameters] == [*part.parameters]


def test_a_new_file_in_the_package_is_declared_but_not_imported(tmp_path, monkeypatch):
    code = 'import absent\nfrom hypexp import register\nK = 3\n\n@register.score("new", "New")\n'
    (package := tmp_path / "hypexp").mkdir()
    (package / "new.py").write_text(
        code + "def new(logits: absent.Tensor, k: int = K):\n    return absent.top(k)\n"
    )
    monkeypatch.setitem(registry.table._TABLE, "score", dict(registry.components("score")))
    monkeypatch.setattr(declarations, "_PACKAGE", package)
    declarations.declare_built_in_components()
    assert (registry.titles("score")["new"], registry.get("score", "new").settings) == ("New", {"k": 3})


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
