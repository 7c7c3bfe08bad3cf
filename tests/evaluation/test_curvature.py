import numpy as np
import pytest
import torch
from scipy.sparse.csgraph import shortest_path

from hypexp.evaluation.curvature import curvature_results
from hypexp.evaluation.hyperbolicity import delta_results, relative_delta
from hypexp.nn.heads import GaneaHead


def gaussian(*shape):
    return torch.randn(shape, dtype=torch.float64, generator=torch.Generator().manual_seed(0))


def test_a_tree_gives_zero_and_a_square_its_known_value():
    random, links = np.random.default_rng(0), np.zeros((60, 60))
    for node in range(1, 60):
        links[node, random.integers(node)] = random.integers(1, 9)
    assert relative_delta(torch.from_numpy(shortest_path(links, directed=False))) == 0
    square = torch.tensor([[0.0, 0], [0, 1], [1, 1], [1, 0]])
    assert relative_delta(torch.cdist(square, square)) == pytest.approx(0.5858, abs=1e-4)
    assert relative_delta(torch.zeros(5, 5)) == relative_delta(1 - torch.eye(2)) == 0


@pytest.mark.parametrize("dim", [2, 8, 200])
def test_the_search_finds_what_all_the_triples_give(dim):
    distances = torch.cdist(gaussian(90, dim), gaussian(90, dim))
    products = (distances[0, :, None] + distances[0] - distances) / 2
    delta = (torch.minimum(products[:, :, None], products).amax(1) - products).max()
    assert relative_delta(distances) == pytest.approx(float(2 * delta / distances.max()), abs=1e-4)


@pytest.mark.parametrize(("dim", "expected"), [(2, 0.42), (512, 0.15)])
def test_gaussian_points_look_the_more_like_a_tree_the_more_dimensions_they_have(dim, expected):
    found = delta_results(gaussian(500, dim))
    assert found["geometry/delta_rel"] == pytest.approx(expected, abs=0.04)
    assert found["geometry/delta_rel_gaussian"] == pytest.approx(expected, abs=0.04)


def test_a_star_lies_below_its_gaussian():
    star = (torch.linspace(0, 1, 20)[:, None, None] * torch.eye(3)).flatten(0, 1)
    found = delta_results(star @ gaussian(3, 3).float().svd().U)
    assert found["geometry/delta_rel"] < found["geometry/delta_rel_gaussian"]


def test_the_radii_the_clip_and_the_accuracy_at_one_length():
    lengths = torch.linspace(0.02, 2, 100)[:, None]
    features = lengths * torch.nn.functional.normalize(gaussian(100, 4)).float()
    found = curvature_results(
        GaneaHead(4, 2, 0.25, 1.51), features, lambda each: float(each.norm(dim=1).std())
    )
    expected = {"theta_q10": 0.218, "theta_median": 1.01, "theta_q90": 1.51, "at_clip_percent": 25}
    expected |= {"own_length_top1": float(lengths.std()), "one_length_top1": 0}
    assert {key: found[f"geometry/{key}"] for key in expected} == pytest.approx(expected, abs=1e-5)
