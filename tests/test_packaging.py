import ast
import os
import sys
import zipfile
from pathlib import Path

import pytest

from tests.cli import PLAIN, TINY, run_process

ROOT = Path(__file__).parents[1]
# Imports may point down this list, or within a line of it.
LAYERS = [
    {"cli", "__main__", "__init__"},
    {"commands", "evaluation"},
    {"compare"},
    {"report", "check", "inputs"},
    {"training", "hierarchy", "taxonomy"},
    {"attacks", "ood", "measures"},
    {"runs"},
    {"models", "data"},
    {"nn", "optim"},
    {"kernels"},
    {"geometry"},
    {"identity", "tables"},
    {"settings", "register", "registry", "console", "distributed", "errors", "files"},
]


def test_imports_point_down():
    height = {name: -number for number, layer in enumerate(LAYERS) for name in layer}
    package = ROOT / "src" / "hypexp"
    for path in package.rglob("*.py"):
        importer = path.relative_to(package).parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("hypexp."):
                assert height[node.module.split(".")[1]] <= height[importer], f"{path} imports {node.module}"


@pytest.mark.slow
def test_the_wheel_runs_in_an_empty_folder(tmp_path):
    built = run_process(sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path, cwd=ROOT)
    assert built.code == 0, built.out
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "site")
    installed = tmp_path / "site" / "hypexp"
    for folder, copy in ((ROOT / "conf", installed / "conf"), (ROOT / "src" / "hypexp", installed)):
        files = [path for path in folder.rglob("*") if path.is_file() and path.suffix != ".pyc"]
        assert [path for path in files if not (copy / path.relative_to(folder)).exists()] == []
    (empty := tmp_path / "empty").mkdir()
    code = "import sys, hypexp.cli as cli; print(cli.catalogue.CONF); sys.exit(cli.main())"
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    result = run_process(
        sys.executable, "-c", code, "train", *TINY, *PLAIN, "report=true", cwd=empty, env=environment
    )
    assert result.code == 0, result.out
    assert result.out.startswith(str(installed / "conf"))
    assert f"Report: {empty / 'outputs'}" in result.out
