import pytest
import timm
import torch
from safetensors.torch import save_file

import hypexp
from hypexp.config.plain import from_plain
from hypexp.config.train import TrainConfig
from hypexp.data.interface import DataInfo
from hypexp.models.build import build_model
from hypexp.models.modes import use_statistics
from hypexp.runs.folder import RunFolder
from hypexp.training import parallel
from tests.cli import TINY, run_cli

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def build(backbone="lenet", classes=10, channels=3, size=32, **model):
    info = DataInfo("made", tuple(map(str, range(classes))), channels, size, (0.5,), (0.25,))
    torch.manual_seed(0)
    return build_model(from_plain(TrainConfig, {"backbone": backbone, "model": model}), info)


@pytest.mark.parametrize(
    ("backbone", "stem", "classes", "millions"),
    [
        ("resnet20", "cifar", 10, 0.27),
        ("resnet56", "cifar", 10, 0.86),
        ("wrn_40_2", "cifar", 10, 2.24),
        ("resnet18", "cifar", 10, 11.17),
        ("resnet18", "imagenet", 1000, 11.69),
        ("resnet50", "imagenet", 1000, 25.56),
    ],
)
def test_backbones_have_their_known_sizes(backbone, stem, classes, millions):
    model = build(backbone, classes, head="linear", stem=stem)
    assert round(sum(weight.numel() for weight in model.parameters()) / 1e6, 2) == millions


@pytest.mark.parametrize("backbone", ["lenet", "resnet8", "wrn_10_1", "resnet18"])
@pytest.mark.parametrize(("channels", "size"), [(1, 8), (3, 37)])
def test_every_weight_gets_a_gradient_and_logits_stay_float32(backbone, channels, size):
    model = build(backbone, 3, channels, size, clip=True, embedding_dim=2, learn_c=True)
    with torch.autocast("cpu", torch.bfloat16):
        logits = model(torch.rand(4, channels, size, size))
    assert (logits.shape, logits.dtype) == ((4, 3), torch.float32)
    logits.square().sum().backward()
    assert all(weight.grad.isfinite().all() and weight.grad.any() for weight in model.parameters())


@pytest.mark.parametrize("network", ["twin", "poincare"])
def test_only_batch_statistics_depend_on_batch_mates(network):
    model = build(None, size=8, network=network, head="hnnpp", depth=8, widths=[3, 4, 5])
    pixels = torch.rand(6, 3, 8, 8)
    as_in_training = model(pixels)
    saved = {name: value.clone() for name, value in model.eval().state_dict().items()}
    torch.testing.assert_close(model(pixels)[:2], model(pixels[:2]))
    with use_statistics(model, "batch"):
        torch.testing.assert_close(model(pixels), as_in_training)
        assert not torch.allclose(model(pixels)[:2], model(pixels[:2]))
    torch.testing.assert_close(model.state_dict(), saved, rtol=0, atol=0)


@pytest.mark.parametrize("network", ["twin", "poincare"])
@pytest.mark.parametrize(("width", "size"), [(4, 48), (8, 56), (8, 65)])
def test_narrow_shortcuts_on_large_images_get_their_gradient(network, width, size):
    """These sizes crash oneDNN's strided 1 × 1 convolution. Float64 does not go through it."""
    model = build(None, size=size, network=network, head="hnnpp", depth=8, widths=[width, 16, 16]).eval()
    pixels = torch.rand(8, 3, size, size)
    gradients = []
    for dtype in (torch.float32, torch.float64):
        weight = next(weight for name, weight in model.to(dtype).named_parameters() if "shortcut" in name)
        gradients += torch.autograd.grad(model(pixels.to(dtype)).sum(), weight)
    assert (gradients[0] - gradients[1]).norm() < 1e-3 * gradients[1].norm()


@pytest.mark.parametrize("freeze", [True, False])
def test_pretrained_weights_are_loaded_and_kept_if_frozen(freeze, tmp_path, monkeypatch):
    weights = timm.create_model("test_resnet").state_dict()
    save_file(weights, tmp_path / "weights.safetensors")
    with monkeypatch.context() as patch:
        source = timm.models.get_pretrained_cfg("test_resnet")
        patch.setattr(source, "file", str(tmp_path / "weights.safetensors"))
        patch.setitem(timm.models._registry._model_pretrained_cfgs, "test_resnet", source)
        words = ("backbone=timm/test_resnet", "dataset.channels=3", "dataset.size=32", "lr=1e-4")
        result = run_cli("train", *TINY, *words, f"model.freeze={freeze}", folder=tmp_path / "run")
    assert result.code == 0, result.out
    assert RunFolder(result.folder).config["dataset"]["mean"] == list(source.mean)
    trained = hypexp.load(result.folder).backbone.network.state_dict()  # with no source to fetch from
    torch.testing.assert_close(trained["conv1.0.weight"], weights["conv1.0.weight"], rtol=0, atol=1e-3)
    for name in ("conv1.0.weight", "bn1.running_mean"):
        assert torch.equal(trained[name], weights[name]) == freeze


def test_synchronised_norms_keep_timms_activations(monkeypatch):
    model = build("timm/mobilenetv3_small_050", pretrained=False).eval()
    pixels = torch.rand(2, 3, 32, 32)
    before = model.features(pixels)
    with monkeypatch.context() as patch:
        patch.setenv("WORLD_SIZE", "2")
        patch.setattr(parallel, "require", lambda *_: None)
        parallel.synchronise_norms(model)
    assert any(isinstance(module, torch.nn.SyncBatchNorm) for module in model.modules())
    torch.testing.assert_close(model.eval().features(pixels), before, rtol=0, atol=0)
