import re
import shlex
from unittest.mock import Mock

import pytest
import torch
from torch import nn
from torchvision.models import resnet18

from hypexp.commands.backends import note_plain_layers
from hypexp.config.plain import from_plain
from hypexp.config.train import TrainConfig
from hypexp.data.interface import DataInfo
from hypexp.models.build import build_model
from hypexp.nn import Curvature, LorentzBatchNorm2d
from hypexp.runs.folder import RunFolder
from hypexp.training.optimizer import parameters_by_lr_factor
from tests.cli import TINY, run_cli

SMALL = {"widths": [4, 6], "depth": 6}


def build(network, head="lorentz", **model):
    config = from_plain(TrainConfig, {"model": {"network": network, "head": head, **model}})
    return build_model(config, DataInfo("made", ("a", "b"), 3, 16, (0.5,), (0.25,)))


def filter_shapes(model):
    return [layer.weight.shape for layer in model.modules() if isinstance(layer, nn.Conv2d)]


def test_the_default_shape_and_its_twins_are_resnet18s():
    models = [build(name, stem="imagenet") for name in ("lorentz_resnet", "lorentz_twin")]
    assert [filter_shapes(model) for model in models] == [filter_shapes(resnet18())] * 2


def test_the_twin_computes_what_torchvisions_resnet18_does():
    twin, peer = build("lorentz_twin", "linear", stem="imagenet").backbone, resnet18()
    peer.fc = nn.Identity()
    peer.load_state_dict(dict(zip(peer.state_dict(), twin.state_dict().values(), strict=True)))
    images = torch.rand(4, 3, 40, 40, dtype=torch.float64)
    torch.testing.assert_close(twin.double()(images), peer.double()(images))


def test_layers_and_head_share_a_learned_curvature_and_the_norms_biases_are_slowed():
    model = build("lorentz_resnet", learn_c=True, **SMALL)
    assert [layer for layer in model.modules() if isinstance(layer, Curvature)] == [model.head.curvature]
    biases = {layer.bias for layer in model.modules() if isinstance(layer, LorentzBatchNorm2d)}
    assert set(parameters_by_lr_factor(model)[0.2]) == biases
    model(torch.rand(2, 3, 16, 16)).square().sum().backward()
    assert all(parameter.grad.isfinite().all() and parameter.grad.any() for parameter in model.parameters())


@pytest.mark.slow
@pytest.mark.parametrize("head", ["lorentz", "busemann"])
def test_it_compiles_whole(head):
    model, images = build("lorentz_resnet", head, widths=[4], depth=4), torch.rand(2, 3, 16, 16)
    compiled = torch.compile(model, backend="eager", fullgraph=True)
    torch.testing.assert_close(compiled(images), model(images))


def test_the_remedy_for_a_depth_that_does_not_fit_works(tmp_path):
    words = ("train", "model=lorentz_resnet", "model.depth=9", *TINY, "dataset.limit=8")
    refused = run_cli(*words, folder=tmp_path / "refused")
    refused.assert_refused("model.depth must be 6n + 2")
    remedy = shlex.split(re.search(r"shape is (.*)\.", refused.out)[1])
    assert "no fast kernel" not in run_cli(*words, *remedy, folder=tmp_path / "run").out
    assert RunFolder(tmp_path / "run").finished


def test_a_job_on_a_device_without_kernels_names_the_plain_layers():
    job = Mock()
    note_plain_layers(build("lorentz_resnet", **SMALL).to("meta"), job)
    job.describe.assert_called_once_with(plain_layers=["LorentzBatchNorm2d", "LorentzConv2d"])
