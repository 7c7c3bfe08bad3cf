"""What a job does about cuDNN's flags, an unfit machine and the user's choice of GPUs."""

import os
import sys
import sysconfig
from contextlib import ExitStack
from subprocess import CalledProcessError
from types import SimpleNamespace

import pytest
import torch
from torch.backends import cudnn
from torch.nn.modules.module import register_module_forward_hook

from hypexp.errors import UserError
from hypexp.jobs.launch import Launch, restore_visible_gpus
from hypexp.kernels.launch import launch
from tests.cli import PLAIN, TINY, run_cli, run_process


def flags():
    return cudnn.conv.fp32_precision, cudnn.deterministic, cudnn.benchmark, cudnn.enabled


@pytest.mark.parametrize(
    ("chosen", "words", "expected"),
    [
        ([], [], ("tf32", False, True, True)),
        ([], ["tf32=false"], ("ieee", False, True, True)),
        ([(cudnn, "allow_tf32", False), (cudnn, "deterministic", True)], [], ("none", True, False, True)),
        (
            [(cudnn.conv, "fp32_precision", "ieee"), (cudnn, "enabled", False)],
            [],
            ("ieee", False, True, False),
        ),
        ([(cudnn.conv, "fp32_precision", "ieee")], ["tf32=true"], ("tf32", False, True, True)),
    ],
)
def test_the_users_flags_hold_in_training_unless_a_setting_is_given(
    chosen, words, expected, tmp_path, monkeypatch
):
    monkeypatch.setattr("hypexp.training.loop.STEPS_WORTH_A_SEARCH", 1)
    seen = set()

    def note(module, inputs, output):
        if isinstance(module, torch.nn.Conv2d) and output.requires_grad and len(output) > 2:
            seen.add(flags())

    with ExitStack() as undo:
        for owner, name, value in chosen:
            undo.callback(setattr, owner, name, getattr(owner, name))
            setattr(owner, name, value)
        before = flags()
        with register_module_forward_hook(note):
            result = run_cli("train", "model=euclidean", *TINY, *words, folder=tmp_path)
        assert flags() == before
    assert result.code == 0, result.out
    assert seen == {expected}


def test_a_gpu_that_is_too_old_for_this_torch_is_named(tmp_path, monkeypatch):
    machine = {
        "is_available": True,
        "device_count": 1,
        "get_arch_list": ["sm_75", "sm_90a", "sm_120", "compute_120"],
        "get_device_capability": (7, 0),
        "get_device_name": "Tesla V100",
    }
    for name, answer in machine.items():
        monkeypatch.setattr(torch.cuda, name, lambda *_, answer=answer: answer)
    result = run_cli("train", *TINY, folder=tmp_path / "refused")
    result.assert_refused("V100 has compute capability 7.0", "needs 7.5", "older CUDA", "device=cpu")


def failing(error):
    def run(*args, **kwargs):
        raise error

    return SimpleNamespace(run=run)


def test_a_missing_compiler_or_header_is_named_and_other_failures_are_left_alone(tmp_path, monkeypatch):
    monkeypatch.delenv("CC", raising=False)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setitem(sysconfig.get_config_vars(), "INCLUDEPY", str(tmp_path))
    with pytest.raises(UserError, match=r"no gcc or clang.*apt install gcc.*\n.*kernels=torch"):
        launch(failing(RuntimeError("Failed to find C compiler.")), (1,))
    monkeypatch.setenv("CC", sys.executable)
    with pytest.raises(UserError, match=r"Python\.h.*python3\.\d+-dev.*\n.*kernels=torch"):
        launch(failing(CalledProcessError(1, "gcc")), (1,))
    (tmp_path / "Python.h").touch()
    with pytest.raises(RuntimeError, match="ptxas"):
        launch(failing(RuntimeError("ptxas")), (1,))


@pytest.mark.parametrize(
    ("executor", "users", "granted", "expected"),
    [
        ("local", "3", "", "3"),
        ("local", "3", "0", "3"),
        ("local", "5,GPU-a1,2", "0,1", "5,GPU-a1"),
        ("local", "", "0", ""),
        ("local", None, "", None),
        ("local", None, "0,1", "0,1"),
        ("slurm", "3", "6", "6"),
    ],
)
def test_which_gpus_a_launched_job_sees(executor, users, granted, expected, monkeypatch):
    monkeypatch.setenv("SUBMITIT_EXECUTOR", executor)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", granted)
    restore_visible_gpus(Launch("train", (), "name", visible_gpus=users))
    assert os.environ.get("CUDA_VISIBLE_DEVICES") == expected


@pytest.mark.slow
def test_the_local_launchers_job_runs_with_the_users_gpus(tmp_path):
    """Each Python process notes its variable as it exits. A job that is refused does not wait for torch."""
    (tmp_path / "sitecustomize.py").write_text(
        "import atexit, os, pathlib\n"
        "if 'SUBMITIT_LOCAL_GLOBALID' in os.environ:\n"
        "    atexit.register(lambda: pathlib.Path('seen').write_text(os.environ['CUDA_VISIBLE_DEVICES']))\n"
    )
    path = os.pathsep.join([str(tmp_path), os.environ.get("PYTHONPATH", "")])
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": "3,5", "PYTHONPATH": path}
    words = ("train", "-m", "r=-1", "hydra/launcher=local", "hydra.launcher.gpus_per_node=1", *PLAIN)
    result = run_process(sys.executable, "-m", "hypexp", *words, cwd=tmp_path, env=environment)
    assert "r must be" in result.out
    assert (tmp_path / "seen").read_text() == "3"
