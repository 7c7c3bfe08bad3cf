import pytest
import torch
from torch import nn

from hypexp.errors import UserError
from hypexp.kernels.backend import use_kernels
from hypexp.models import PoincareResNet
from hypexp.models.backbones.cifar_resnet import CifarResNet
from hypexp.models.classifier import Classifier
from hypexp.models.gradcam import heat_maps, last_feature_map, relevance
from hypexp.nn import GaneaHead, LinearHead


class Apply(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, inputs):
        return self.function(inputs)


def over(*layers, head=None):
    return Classifier(nn.Sequential(*layers), head or LinearHead(4, 3), (0.5,), (0.5,))


def pooled_in(layout, axes):
    return over(nn.Conv2d(3, 4, 3, 2, 1), Apply(layout), nn.Tanh(), Apply(lambda maps: maps.mean(axes)))


MODELS = {
    "poincare": lambda: PoincareResNet(3, (4, 4, 4), 8),
    "riemannian gradient": lambda: over(
        CifarResNet(3, (4, 4, 4), 8), head=GaneaHead(4, 3, riemannian_gradient=True)
    ),
    "channels last": lambda: pooled_in(lambda maps: maps.movedim(1, -1), (1, 2)),
    "tokens": lambda: pooled_in(lambda maps: maps.flatten(2).mT, 1),
}


@pytest.mark.parametrize("name", MODELS)
def test_under_mean_pooling_the_map_sums_to_the_gradient_times_the_features(name):
    model = MODELS[name]().double().eval().requires_grad_(False)
    pixels, classes = torch.rand(3, 3, 12, 12).double(), torch.tensor([2, 0, 1])
    with use_kernels("torch"):
        feature_map = last_feature_map(model, pixels)
        maps = relevance(model, feature_map, pixels, classes)
        # By central differences along the features themselves, so that no gradient is trusted.
        further, nearer = (model.classify(model.features(pixels) * (1 + step)) for step in (1e-6, -1e-6))
    assert feature_map.side == (3 if name in ("poincare", "riemannian gradient") else 6)
    torch.testing.assert_close(maps.sum((1, 2)), (further - nearer)[range(3), classes] / 2e-6)


def test_the_map_lies_on_what_speaks_for_the_class():
    head = LinearHead(3, 3).requires_grad_(False)
    head.weight.copy_(torch.eye(3))
    model = over(nn.AvgPool2d(2), nn.ReLU(inplace=True), nn.AdaptiveAvgPool2d(1), nn.Flatten(), head=head)
    pixels = torch.zeros(3, 3, 8, 8)
    pixels[:, 0, :2, 6:] = pixels[:, 1, 6:, :2] = 1  # Red at the top right, green at the bottom left.
    red, green, blue = heat_maps(
        relevance(model, last_feature_map(model, pixels), pixels, torch.arange(3)), 8
    )
    assert red[0, 7] == green[7, 0] == 1
    assert not (red[3:].any() or red[:, :5].any() or green[:5].any() or blue.any())


def test_a_transformer_gives_the_last_patches_that_its_class_token_reads():
    prepend = Apply(lambda maps: nn.functional.pad(maps.flatten(2).mT, (0, 0, 1, 0)))
    attend = Apply(lambda tokens: tokens + tokens.mean(1, keepdim=True))
    model = over(
        nn.Conv2d(3, 4, 4, 4), prepend, nn.Tanh(), attend, nn.Tanh(), Apply(lambda tokens: tokens[:, 0])
    )
    assert last_feature_map(model, torch.rand(1, 3, 12, 12)) == ("backbone.2", (10, 4), 3)


def test_a_network_without_a_map_is_refused():
    with pytest.raises(UserError, match="no feature map"):
        last_feature_map(over(nn.Flatten(), nn.Linear(48, 4)), torch.rand(1, 3, 4, 4))
