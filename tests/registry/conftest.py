import sys
from textwrap import dedent

import pytest

from hypexp import registry
from hypexp.registry import table

HEADER = "import torch\nfrom torch import nn\nfrom hypexp import register\n"


@pytest.fixture
def forget_plugins(tmp_path, monkeypatch):
    """Calling it makes this process as ignorant of the test's plugins as a new one."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))

    def forget():
        for kind in registry.KINDS:
            table._TABLE[kind] = {
                name: component for name, component in registry.components(kind).items() if component.built_in
            }
        for path in tmp_path.rglob("*.py"):
            sys.modules.pop(path.stem, None)

    yield forget
    forget()


@pytest.fixture
def plugin(forget_plugins, tmp_path):
    """Writes a plugin into the working folder."""

    def write(code, name="my_parts"):
        (tmp_path / f"{name}.py").write_text(HEADER + dedent(code), encoding="utf-8")
        return f"plugins={name}"

    return write
