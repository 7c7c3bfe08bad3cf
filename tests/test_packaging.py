import os
import sys
import zipfile
from pathlib import Path

import pytest

from tests.cli import PLAIN, TINY, run_process

ROOT = Path(__file__).parents[1]


def test_the_layers_import_only_downwards_and_in_no_circle():
    result = run_process(Path(sys.executable).with_name("lint-imports"), "--no-cache", cwd=ROOT)
    assert result.code == 0 and "3 kept, 0 broken" in result.out, result.out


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
    code = "import sys, hypexp.cli; print(hypexp.jobs.catalogue.CONF); sys.exit(hypexp.cli.main())"
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    result = run_process(
        sys.executable, "-c", code, "train", *TINY, *PLAIN, "report=true", cwd=empty, env=environment
    )
    assert result.code == 0, result.out
    assert result.out.startswith(str(installed / "conf"))
    assert f"Report: {empty / 'outputs'}" in result.out
