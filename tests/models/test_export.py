"""Every registered component in ONNX Runtime. Converting can be slow, so they are tiny and share a file."""

import io
from unittest.mock import Mock

import pytest
import torch
from torch import nn

from hypexp import registry
from hypexp.config.plain import from_plain
from hypexp.config.train import TrainConfig
from hypexp.data.interface import DataInfo
from hypexp.kernels.backend import use_kernels
from hypexp.models import export
from hypexp.models.build import build_model
from hypexp.models.export import to_onnx, to_pt2
from hypexp.models.export_recording import Unsupported
from hypexp.models.modes import refresh_statistics

pytestmark = pytest.mark.slow
LINEAGES = (("all", "x", "a"), ("all", "x", "b"), ("all", "c"))
INFO = DataInfo("made", ("a", "b", "c"), 3, 16, (0.5,), (0.25,), lineages=LINEAGES)
SMALLEST = {"widths": [3, 3, 3], "depth": 8, "norm": "frechet"}


class Together(nn.ModuleList):
    def forward(self, inputs):
        return torch.cat([module(inputs) for module in self], dim=1)


def built_in(kind):
    return {name: component for name, component in registry.components(kind).items() if component.built_in}


def build(backbone="lenet", **model):
    """With every weight and statistic away from its start, where a wrong formula could hide."""
    config = {"backbone": backbone, "c": 0.5, "model": {"learn_c": True, "pretrained": False, **model}}
    config["taxonomy"] = {"name": "folders"}
    classifier = build_model(from_plain(TrainConfig, config), INFO).requires_grad_(False)
    for parameter in classifier.parameters():
        parameter += 0.1 * torch.randn_like(parameter)
    with use_kernels("torch"):
        refresh_statistics(classifier.train(), [torch.rand(8, 3, 16, 16)])
    return classifier.eval()


def assert_exports(model, inputs, convert=to_onnx):
    with use_kernels("torch"):
        expected = model(inputs)
    assert expected.std(0).min() > 1e-3
    exported = convert(model, inputs[:2].clone(), {})
    for count in (1, len(inputs)):
        torch.testing.assert_close(exported.run(inputs[:count]), expected[:count], rtol=0, atol=1e-4)
    return exported


def images():
    return torch.rand(5, 3, 16, 16) * torch.rand(5, 3, 1, 1)


@pytest.mark.parametrize("convert", [to_onnx, to_pt2])
def test_every_head_from_the_origin_to_the_boundary(convert):
    heads = [build(head=name, embedding_dim=4).head for name in built_in("head")]
    heads.append(build(head="ganea", embedding_dim=4, clip=True).head)
    features = torch.randn(5, 4) * torch.tensor([[0], [1e-4], [0.3], [2], [50]])
    assert_exports(Together(heads), features, convert)


def test_every_backbone(tmp_path):
    from transformers import ViTConfig

    sizes = {"hidden_size": 4, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 4}
    ViTConfig(image_size=16, patch_size=8, **sizes).save_pretrained(tmp_path)
    names = [
        "airbench",
        "conv4",
        "lenet",
        "resnet8",
        "wrn_10_1",
        "resnet18",
        "timm/test_resnet",
        f"hf/{tmp_path}",
    ]
    families = {component.function.__module__ for component in built_in("backbone").values()}
    assert {registry.get("backbone", name).function.__module__ for name in names} == families
    models = [build(name, head="linear") for name in names]
    assert_exports(Together(models), images())


def whole_networks():
    models = [
        build(network=name, **{key: SMALLEST[key] for key in SMALLEST if component.takes(key)})
        for name, component in built_in("network").items()
        if not component.takes("backbone")
    ]
    return [*models, build(network="poincare", **SMALLEST | {"norm": "tangent"})]


def test_every_whole_network_and_the_default_model_take_the_quick_way(monkeypatch):
    monkeypatch.delattr(export, "_convert_with_torch")
    hybrids = [
        build(name, head="ganea", clip=True, riemannian_gradient=True)
        for name in ("airbench", "lenet", "resnet8")
    ]
    assert_exports(Together([*whole_networks(), *hybrids]), images())


def test_every_whole_network_in_torchs_own_converter(monkeypatch):
    """The last block stands for all that convolve: it has a stride and a shortcut."""
    monkeypatch.setattr(export, "record", Mock(side_effect=Unsupported))
    models = whole_networks()
    for model in models:
        layers = next(module for module in model.modules() if isinstance(module, nn.Sequential))
        convolving = [each for each in layers if any(weight.dim() == 4 for weight in each.parameters())]
        for layer in convolving[:-1]:
            if all(weight.shape[:2] == (3, 3) for weight in layer.parameters() if weight.dim() == 4):
                del layers[[*layers].index(layer)]
    assert_exports(Together(models), images())


@pytest.mark.parametrize("limit", [0, 1000])
def test_a_pt2_file_keeps_the_weights_names_unless_the_model_is_long(limit, monkeypatch):
    monkeypatch.setattr(export, "MOST_OPERATIONS_TRACED_WHOLE", limit)
    model = build(network="lorentz_resnet", widths=[3], depth=4)
    exported = assert_exports(model, images(), to_pt2)
    names = torch.export.load(io.BytesIO(exported.files["model.pt2"])).state_dict
    assert ("head.weight" in names) == (limit > 0)


def test_hyperbolic_functions_keep_their_float64_accuracy():
    class Functions(nn.Module):
        def forward(self, x):
            return torch.cat(
                [x.sinh(), torch.cosh(x), x.arcsinh(), (x.abs() + 1).acosh(), (x / 16).atanh()], 1
            )

    x = torch.tensor([0, 1e-15, -9e-6, 2e-5, -0.01, 1, -15], dtype=torch.float64)[:, None]
    exported = to_onnx(Functions(), x, {}).run
    torch.testing.assert_close(exported(x), Functions()(x), rtol=1e-10, atol=0)
