"""What needs float64 says so on Apple's MPS, which has none."""

import pytest
import torch
from torch import nn

import hypexp
from hypexp.geometry import PoincareBall
from hypexp.nn import BusemannHead, IdealPrototypeHead, LorentzBatchNorm2d
from tests.data.helpers import refused


class OnMps(torch.Tensor):
    @property
    def device(self):
        return torch.device("mps")


def evaluate(pixels):
    model = nn.Flatten()
    model.register_buffer("marker", pixels)
    hypexp.evaluate(model, [(torch.rand(4, 2, 2), 0)])


@pytest.mark.parametrize(
    "call",
    [
        evaluate,
        lambda pixels: BusemannHead(16, 3)(pixels.flatten(1)),
        lambda pixels: IdealPrototypeHead(torch.eye(16))(pixels.flatten(1)),
        lambda pixels: LorentzBatchNorm2d(4)(pixels),
        lambda pixels: PoincareBall().cdist(pixels[0] / 9, pixels[1] / 9),
    ],
)
def test_the_limit_is_named(call):
    with refused("float64", "MPS"):
        call(torch.rand(2, 4, 2, 2).as_subclass(OnMps))
