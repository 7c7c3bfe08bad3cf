import json
import sys
from pathlib import Path

import pytest
import torch

import hypexp
from tests.cli import TINY, run_cli
from tests.parts.conftest import forget_plugins, plugin  # noqa: F401

RELEASED = Path(__file__).parents[1] / "runs" / "saved" / "format1" / "clipped_hnn"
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


def test_a_missing_extra_is_named(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "onnxscript", None)
    run_cli("export", f"run={RELEASED}", folder=tmp_path).assert_refused(
        "pip install onnx onnxruntime onnxscript"
    )
