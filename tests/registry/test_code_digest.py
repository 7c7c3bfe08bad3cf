"""Which edits change the digest of a plugin's code."""

import sys

import pytest

from hypexp import registry
from hypexp.registry import code

PLUGIN = """
import helpers
from shared.terms import *

WEIGHTS = {}
WEIGHTS["main"] = 2.0

def scaled(values, factor=1.0):
    total = values * factor
    return total * WEIGHTS["main"]

@register.loss("mine", "Mine")
def mine(logits, labels):
    from shared import late
    return scaled(helpers.Term()(logits)) + penalty(logits) + late.SHIFT
"""
FILES = {
    "helpers.py": "RATE = 0.5\nclass Term:\n    def __call__(self, x):\n        return RATE * x\nUNUSED = 1",
    "shared/__init__.py": "",
    "shared/terms.py": "from .base import POWER\ndef penalty(x):\n    return [each**POWER for each in x]\n",
    "shared/base.py": "POWER = 2\n",
    "shared/late.py": "SHIFT = 0\n",
}


@pytest.fixture
def digest(plugin, forget_plugins, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    (tmp_path / "shared").mkdir()

    def after(old="", new=""):
        assert any(old in text for text in (PLUGIN, *FILES.values()))
        plugin(PLUGIN.replace(old, new))
        for name, text in FILES.items():
            (tmp_path / name).write_text(text.replace(old, new))
        forget_plugins()
        registry.load_plugins(["my_parts"])
        return registry.get("loss", "mine").code

    yield after
    for name in [name for name in sys.modules if name.partition(".")[0] == "shared"]:
        del sys.modules[name]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("    total =", '    """Scale them."""\n    # A comment.\n\n    total ='),
        ("values * factor", "(values\n        * factor)"),
        ("factor=1.0", "factor: float = 1.0"),
        *[(name, "renamed") for name in ("total", "scaled", "values", "WEIGHTS", "Term", "RATE", "each")],
        ("def mine", "def renamed"),
        ('"Mine"', '"A better title"'),
        ("UNUSED = 1", "UNUSED = 2"),
        ("import helpers", "import json, helpers"),
        ("WEIGHTS = {}", 'WEIGHTS = {}\n@register.loss("other")\ndef other(logits):\n    return logits'),
        ("late.SHIFT\n", 'late.SHIFT\nif __name__ == "__main__":\n    WEIGHTS = scaled(3)\n'),
    ],
)
def test_a_harmless_edit_keeps_the_digest(digest, old, new):
    assert digest(old, new) == digest() != ""


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("factor=1.0", "factor=3.0"),
        ("= 2.0", "= 3.0"),
        ("values * factor", "factor * factor"),
        ("RATE = 0.5", "RATE = 0.1"),
        ("RATE * x", "RATE + x"),
        ("POWER = 2", "POWER = 3"),
        ("SHIFT = 0", "SHIFT = 1"),
        ("logits", "features"),
        ("WEIGHTS = {}", "WEIGHTS = {}\nhelpers.RATE = 9"),
    ],
)
def test_an_edit_to_anything_that_the_component_reaches_changes_the_digest(digest, old, new):
    assert digest(old, new) != digest()


def test_an_installed_library_is_known_by_its_version(digest, monkeypatch):
    uses_scipy = ("from shared import late", "from scipy import constants as late")
    before = digest(*uses_scipy)
    monkeypatch.setattr(code, "_version", lambda package: " 99" if package == "scipy" else "")
    assert digest(*uses_scipy) != before
