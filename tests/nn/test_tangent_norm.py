import pytest
import torch
from torch import nn

from hypexp.geometry import PoincareBall
from hypexp.models.modes import use_statistics
from hypexp.nn import PoincareResidualBlock, TangentBatchNorm2d


def test_it_is_torchs_norm_in_smaller_units():
    ours, theirs = TangentBatchNorm2d(9).double(), nn.BatchNorm2d(9).double()
    for name in ("weight", "bias"):
        getattr(theirs, name).data.copy_(getattr(ours, name).data.normal_())
    for training, statistics in [(True, "running"), (False, "running"), (False, "batch")]:
        images = torch.randn(4, 9, 3, 2, dtype=torch.float64) * torch.arange(1, 10).view(9, 1, 1) + 1
        with use_statistics(nn.ModuleList([ours, theirs]).train(training), statistics):
            torch.testing.assert_close(ours(images), theirs(images) / 6)
    torch.testing.assert_close(ours.running_var, theirs.running_var)


@pytest.mark.parametrize("channels", [2, 64])
def test_its_points_start_at_a_mean_squared_distance_of_one(channels):
    ball, tangents = PoincareBall(0.1), TangentBatchNorm2d(channels)(5 * torch.randn(8, channels, 4, 4))
    distances = ball.dist(ball.expmap0(tangents.movedim(1, -1)), torch.zeros(channels))
    assert distances.square().mean().item() == pytest.approx(1, rel=1e-4)


def test_a_block_with_it_adds_its_shortcut_on_the_ball():
    block, ball = PoincareResidualBlock(3, 3, c=0.7, norm="tangent").double(), PoincareBall(0.7)
    images = torch.rand(4, 3, 5, 5, dtype=torch.float64)
    hidden = block.first.norm(block.first.conv(images)).relu()
    branch = block.second.norm(block.second.conv(hidden))
    points = ball.mobius_add(*(ball.expmap0(each.movedim(1, -1)) for each in (branch, images)))
    torch.testing.assert_close(block(images), ball.logmap0(points).movedim(-1, 1).relu())
