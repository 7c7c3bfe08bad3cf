import json
import os
import signal
import sys
from pathlib import Path

import pytest
import torch

import hypexp
from tests.cli import TINY, run_cli, run_process
from tests.data.helpers import disk_full_after
from tests.registry.conftest import forget_plugins, plugin  # noqa: F401

RELEASED = Path(__file__).parents[1] / "runs" / "saved" / "format1" / "clipped_hnn"
RECORDS = {".lock", "config.yaml", "hypexp.log", "run.json"}
FLAWED = """
class Flawed(nn.Flatten):
    def forward(self, images):
        images = super().forward(images)
        return {}

@register.backbone("flawed")
def flawed():
    return Flawed()
"""


@pytest.mark.slow
def test_a_pt2_file_carries_its_names_and_nothing_of_hypexp(tmp_path):
    result = run_cli("export", f"run={RELEASED}", "format=pt2", folder=tmp_path)
    assert result.results["export/logit_error"] < 1e-5
    metadata = dict.fromkeys(("classes", "preprocessing", "temperature"), "")
    program = torch.export.load(tmp_path / "model.pt2", extra_files=metadata)
    assert {key: json.loads(value) for key, value in metadata.items()} == {
        "classes": [*"0123456789"],
        "preprocessing": {
            "size": 8,
            "channels": 1,
            "crop_fraction": 1,
            "resize": "crop",
            "interpolation": "bilinear",
            "bit_depth": 16,
        },
        "temperature": 1,
    }
    pixels = torch.rand(3, 1, 8, 8)
    torch.testing.assert_close(program.module()(pixels), hypexp.load(RELEASED)(pixels))
    content = (tmp_path / "model.pt2").read_bytes()
    assert b"ops.hypexp" not in content
    assert str(Path(hypexp.__file__).parent).encode() not in content


@pytest.mark.slow
@pytest.mark.parametrize(
    ("output", "phrase"),
    [
        ("images - images.mean(0)", "treat each image alone"),
        ("images.view(len(images), -1)", "x.shape[0], not len(x)"),
        ("images if images.sum() > 0 else -images", "must not read a tensor's values"),
    ],
)
def test_a_plugin_that_cannot_be_exported_leaves_no_file(output, phrase, plugin, tmp_path):  # noqa: F811
    plugins = plugin(FLAWED.format(output))
    assert run_cli("train", plugins, "backbone=flawed", *TINY, folder=tmp_path / "run").code == 0
    result = run_cli("export", plugins, f"run={tmp_path / 'run'}", "format=pt2", folder=tmp_path / "out")
    result.assert_refused(phrase)
    assert "def forward" not in result.out
    assert not (tmp_path / "out").exists()


@pytest.mark.slow
@pytest.mark.parametrize("format", ["pt2", "onnx"])
def test_tf32_does_not_stand_in_the_way(format, euclidean_run, tmp_path):
    result = run_cli("export", f"run={euclidean_run}", f"format={format}", "tf32=false", folder=tmp_path)
    assert result.results["export/logit_error"] < 1e-4
    assert torch.backends.cudnn.allow_tf32


@pytest.mark.slow
@pytest.mark.parametrize(
    "setting",
    [
        "torch.backends.fp32_precision = 'ieee'",
        "torch.backends.cudnn.allow_tf32 = False; torch.backends.cudnn.rnn.fp32_precision = 'tf32'",
        "torch.set_float32_matmul_precision('medium'); torch.backends.mkldnn.conv.fp32_precision = 'bf16'",
    ],
)
def test_nor_does_the_precision_that_a_plugin_sets(setting, euclidean_run, tmp_path):
    (tmp_path / "flags.py").write_text(f"import torch\n{setting}\n")
    words = ("export", f"run={euclidean_run}", "plugins=flags.py", "hydra.run.dir=out")
    result = run_process(sys.executable, "-m", "hypexp", *words, cwd=tmp_path)
    assert result.code == 0, result.out


@pytest.mark.slow
@pytest.mark.parametrize("format", ["pt2", "onnx"])
def test_a_full_disk_is_named_and_leaves_no_file(format, euclidean_run, tmp_path):
    with disk_full_after(20_000):
        result = run_cli("export", f"run={euclidean_run}", f"format={format}", folder=tmp_path)
    result.assert_refused("disk is full")
    assert {path.name for path in tmp_path.iterdir()} <= RECORDS


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(os, "O_TMPFILE"), reason="The system has no unnamed files.")
def test_an_export_that_is_killed_as_it_writes_leaves_nothing(euclidean_run, tmp_path):
    (tmp_path / "fatal.py").write_text(
        "import os\nos.fsync = lambda file: os.fstat(file).st_size > 20_000 and os.kill(os.getpid(), 9)\n"
    )
    (temporary := tmp_path / "tmp").mkdir()
    words = ("export", f"run={euclidean_run}", "format=pt2", "plugins=fatal.py", "hydra.run.dir=out")
    environment = os.environ | {"TMPDIR": str(temporary)}
    result = run_process(sys.executable, "-m", "hypexp", *words, cwd=tmp_path, env=environment)
    assert result.code == -signal.SIGKILL, result.out
    assert {path.name for path in (tmp_path / "out").iterdir()} <= RECORDS
    assert [path for path in temporary.rglob("*") if path.is_file()] == []


@pytest.mark.slow
def test_large_weights_go_into_a_second_file(euclidean_run, tmp_path, monkeypatch):
    import onnxruntime

    monkeypatch.setattr("hypexp.models.export.MOST_BYTES_IN_ONE_FILE", 1000)
    result = run_cli("export", f"run={euclidean_run}", folder=tmp_path)
    assert result.code == 0, result.out
    assert (tmp_path / "model.onnx.data").stat().st_size > (tmp_path / "model.onnx").stat().st_size
    pixels = torch.rand(3, 1, 8, 8)
    (logits,) = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, {"pixels": pixels.numpy()})
    torch.testing.assert_close(torch.from_numpy(logits), hypexp.load(euclidean_run)(pixels))
