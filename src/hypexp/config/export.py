"""Settings of `hypexp export`."""

from dataclasses import dataclass

from hypexp.checks import one_of, require
from hypexp.config.job import ModelUseConfig
from hypexp.config.setting import setting


@dataclass
class ExportConfig(ModelUseConfig):
    format: str = setting(
        "onnx",
        "onnx writes model.onnx. pt2 writes model.pt2, for torch.export.load.",
    )
    device: str = setting("cpu", "Always cpu, since a model is exported and checked on the CPU.")

    def __post_init__(self) -> None:
        super().__post_init__()
        one_of("format", self.format, ("onnx", "pt2"))
        require(self.device == "cpu", "A model is exported and checked on the CPU. Leave device out.")
