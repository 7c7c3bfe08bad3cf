"""Settings of `hypexp export`."""

from dataclasses import dataclass
from importlib.util import find_spec

from hypexp.checks import one_of, require
from hypexp.config.job import ModelUseConfig
from hypexp.config.setting import setting

ONNX_PACKAGES = ("onnx", "onnxruntime", "onnxscript")


@dataclass
class ExportConfig(ModelUseConfig):
    format: str = setting(
        "onnx",
        "onnx writes model.onnx, and needs the onnx extra. pt2 writes model.pt2, for torch.export.load.",
    )
    device: str = setting("cpu", "Always cpu, since a model is exported and checked on the CPU.")

    def __post_init__(self) -> None:
        super().__post_init__()
        one_of("format", self.format, ("onnx", "pt2"))
        require(self.device == "cpu", "A model is exported and checked on the CPU. Leave device out.")
        require(
            self.format != "onnx" or all(map(find_spec, ONNX_PACKAGES)),
            f"format=onnx needs the onnx extra. Install it with: pip install {' '.join(ONNX_PACKAGES)}",
        )
