import math

import numpy as np
import pytest
import torch
from torch import nn

from hypexp.data.interface import DataInfo
from hypexp.evaluation import disk
from hypexp.geometry import PoincareBall
from hypexp.models.classifier import Classifier
from hypexp.nn.heads import GaneaHead, LinearHead, LorentzHead
from hypexp.report.figures.embeddings import draw_embeddings

INFO = DataInfo("folder", ("$5 or $10", "_b", "c"), 1, 1, (0.0,), (1.0,))


class Points:
    """Images of two pixels, which the identity turns into features."""

    def __init__(self):
        self.pixels = 2 * torch.randn(60, 1, 1, 2, generator=torch.Generator().manual_seed(0))

    def __len__(self):
        return len(self.pixels)

    def batches(self, batch_size, indices):
        for chosen in indices.sort().values.split(batch_size):
            yield self.pixels[chosen], chosen % 3


def classifier(head):
    return Classifier(nn.Flatten(), head, [0.0], [1.0])


@pytest.mark.parametrize(
    ("make_head", "reach"),
    [
        (lambda: GaneaHead(2, 3, 1.0, 1.0), math.tanh(1)),
        (lambda: GaneaHead(2, 3, 0.25, 1.0), 2 * math.tanh(0.5)),
        (lambda: LorentzHead(2, 3, 1.0, 1.0), math.tanh(0.5)),
        (lambda: GaneaHead(2, 3, 1.0), 0.999),
        (lambda: LinearHead(2, 3, 0.5), 0.5),
    ],
)
def test_the_regions_end_at_the_clip_radius_and_agree_with_the_predictions(make_head, reach):
    torch.manual_seed(0)
    model, images = classifier(make_head()), Points()
    with torch.no_grad():
        saved = disk._sample(model, images)
        top = model(images.pixels).topk(2)
    assert saved["radii"][-1] == pytest.approx(reach, abs=1e-5)
    x, y = saved["points"].T
    rings = np.abs(np.hypot(x, y)[:, None] - saved["radii"]).argmin(1)
    spokes = np.abs((np.arctan2(y, x) % (2 * math.pi))[:, None] - saved["angles"]).argmin(1)
    clear = (top.values[:, 0] - top.values[:, 1] > 0.05 * top.values.abs().max()).numpy()
    assert clear.sum() > 20
    assert (saved["winners"][rings, spokes] == top.indices[:, 0].numpy())[clear].all()


def test_the_points_are_the_balls_and_the_model_is_left_as_it_was(tmp_path):
    model, images = classifier(GaneaHead(2, 3, 0.5, 1.0)).train(), Points()
    assert disk.save_disk(model, images, INFO, tmp_path) == tmp_path / "disk.npz"
    assert model.training
    ball = PoincareBall(0.5)
    expected = ball.expmap0(ball.clip(images.pixels.flatten(1), 1.0))
    np.testing.assert_allclose(np.load(tmp_path / "disk.npz")["points"], expected, atol=1e-6)
    figure = draw_embeddings([("", tmp_path / "disk.npz")])
    np.testing.assert_allclose(figure.axes[0].collections[-1].get_offsets(), expected, atol=1e-6)
    assert {text.get_text() for text in figure.axes[0].texts} == {*INFO.classes}


def test_twenty_classes_are_named_in_place_and_neighbours_differ_in_colour(tmp_path):
    labels = np.random.default_rng(0).permutation(21)
    angles = np.linspace(0, 1, 21) ** 2 * 6  # crowded at first
    disk.save_disk(classifier(GaneaHead(2, 3, 1.0, 1.0)), Points(), INFO, tmp_path)
    points, classes = 0.7 * np.stack([np.cos(angles), np.sin(angles)], 1), [f"class {n}" for n in range(21)]
    arrays = dict(np.load(tmp_path / "disk.npz")) | {"points": points, "labels": labels, "classes": classes}
    np.savez(tmp_path / "disk.npz", **arrays)
    (panel,) = draw_embeddings([("", tmp_path / "disk.npz")]).axes
    colours = panel.collections[-1].get_facecolors()
    assert (colours != np.roll(colours, 1, axis=0)).any(1).all()
    places = {text.get_text(): np.angle(complex(*text.get_position())) for text in panel.texts}
    named = np.array([places[classes[label]] for label in labels])
    assert np.cos(named - angles).min() > 0.9 and np.diff(np.sort(named)).min() > 0.1
