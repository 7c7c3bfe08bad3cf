"""`make gpu-check`, without a GPU."""

import json
import sys
from pathlib import Path

import pytest
import torch

from scripts.gpu_check import __main__ as gpu_check
from scripts.gpu_check import machine, recipe
from scripts.gpu_check.parts import Part
from scripts.gpu_check.privacy import without_paths
from tests.cli import run_process


def test_a_machine_without_a_gpu_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    with pytest.raises(SystemExit, match=r"needs a CUDA GPU.*\n.*--on-cpu"):
        gpu_check.main(["--output", str(tmp_path / "report")])
    assert not (tmp_path / "report").exists()


def test_a_missing_package_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr(machine, "MODULES", ("torch", "no_such_package"))
    with pytest.raises(SystemExit, match="lacks no_such_package, and"):
        gpu_check.main(["--output", str(tmp_path)])


def test_a_folder_that_holds_other_files_is_refused(tmp_path, capsys):
    (tmp_path / "notes.txt").touch()
    with pytest.raises(SystemExit):
        gpu_check.main(["--on-cpu", "--output", str(tmp_path)])
    assert "not an empty folder" in capsys.readouterr().err


def test_a_folder_is_replaced_only_where_a_path_begins_with_it():
    text = 'File "/srv/ada/code/a.py", /srv/ada/b, /srv/adam and /mnt/srv/ada'
    folders = {"user": Path("/srv/ada"), "repository": Path("/srv/ada/code")}
    assert without_paths(text, folders) == 'File "<repository>/a.py", <user>/b, /srv/adam and /mnt/srv/ada'


def test_the_other_parts_run_after_one_fails_or_hangs_and_no_secret_is_kept(tmp_path, monkeypatch):
    parts = [
        Part("check", "Hanging", 1, ["-c", "import time; time.sleep(600)"]),
        Part("graphs", "Failing", 60, ["-c", "raise SystemExit('wrong')"]),
        Part("kernels", "Passing", 59, ["-c", "import os; print(os.environ, os.getcwd())"]),
    ]
    monkeypatch.setattr(gpu_check, "all_parts", lambda *_: parts)
    monkeypatch.setenv("WANDB_API_KEY", "a-made-up-secret")
    with pytest.raises(SystemExit, match="2 of the 3 parts"):
        gpu_check.main(["--on-cpu", "--minutes", "2", "--output", str(tmp_path)])
    summary, log = ((tmp_path / name).read_text() for name in ("summary.md", "kernels.log"))
    assert all(line in summary for line in ("Hanging | out of time", "Failing | failed", "Passing | passed"))
    assert (tmp_path / "graphs.log").read_text() == "wrong\n"
    assert log.endswith(" <repository>\n") and "a-made-up-secret" not in log


@pytest.mark.parametrize("on_disk", [False, True])
def test_the_real_set_is_used_only_if_it_is_on_the_disk(on_disk, tmp_path, monkeypatch):
    monkeypatch.setenv("HYPEXP_DATA", str(tmp_path))
    if on_disk:
        (tmp_path / "cifar-10-batches-py").mkdir()
    assert recipe.real_images(None, tmp_path) == (("dataset=cifar10",) if on_disk else None)


@pytest.mark.slow
def test_every_part_passes_on_the_cpu(tmp_path):
    arguments = f"ARGS=--on-cpu --output {tmp_path}"
    environment = f"BIN={Path(sys.executable).parent}"
    result = run_process("make", "gpu-check", arguments, environment, cwd=gpu_check.REPOSITORY)
    texts = {path.name: path.read_text(encoding="utf-8") for path in tmp_path.iterdir()}
    assert result.code == 0, "\n".join([result.out, *texts.values()])
    logs = {f"{name}.log" for name in gpu_check.PART_NAMES}
    assert texts.keys() == {"summary.md", "check.json", "benchmark.json", *logs}
    assert texts["summary.md"].count("| passed |") == len(logs)
    assert "| HypLL |" in texts["summary.md"] and "| poincare_airbench |" in texts["summary.md"]
    assert json.loads(texts["check.json"])["failures"] == []
    for private in (gpu_check.REPOSITORY, Path(sys.prefix), Path.home()):
        assert not any(f"{private}/" in text for text in texts.values())
