import numpy as np
import pytest
import torch
from matplotlib.backends.backend_agg import FigureCanvasAgg

from hypexp.config.embed import HierarchySettings
from hypexp.report.figures.hierarchy import draw_hierarchy, geodesic_arcs
from hypexp.trees.hierarchy import build_hierarchy
from tests.trees.embedding.graphs import ball_distance, config, random_hierarchy

TABLE = HierarchySettings("file", "links.csv")


def random_places(count, reach):
    draw = np.random.default_rng(0)
    return reach * draw.random(count) ** 0.5 * np.exp(2j * np.pi * draw.random(count))


def test_edges_are_geodesics():
    starts, ends = random_places(40, 0.999).reshape(2, 20)
    ends[:2] = -starts[0], starts[1]
    arcs = geodesic_arcs(starts, ends, curved=True)
    points = torch.from_numpy(arcs)
    np.testing.assert_allclose(torch.view_as_complex(points)[:, [0, -1]].T, [starts, ends], atol=1e-12)
    walked = ball_distance(points[:, 1:], points[:, :-1]).sum(1)
    torch.testing.assert_close(walked, ball_distance(points[:, 0], points[:, -1]), rtol=1e-9, atol=1e-12)
    flat = geodesic_arcs(starts, ends, curved=False)
    np.testing.assert_allclose(
        np.linalg.norm(np.diff(flat, axis=1), axis=2).sum(1), abs(ends - starts), atol=1e-12
    )


def test_an_edge_between_points_at_the_rim_is_drawn_smoothly():
    (arc,) = geodesic_arcs(np.array([1 - 1e-12 + 0j]), np.array([1j]), curved=True)
    # The geodesic from 1 to i is a quarter of the unit circle about 1 + i.
    np.testing.assert_allclose(np.linalg.norm(arc - 1, axis=1), 1, atol=1e-4)
    assert np.linalg.norm(np.diff(arc, axis=0), axis=1).max() < 0.15


@pytest.mark.parametrize(
    ("geometry", "circles"), [("euclidean", []), ("lorentz", [1]), ("clipped", [1, np.tanh(1)])]
)
def test_every_link_is_drawn_and_labels_keep_apart(geometry, circles):
    hierarchy, places = random_hierarchy(200), random_places(200, 0.7)
    figure = draw_hierarchy(
        hierarchy, np.c_[places.real, places.imag], config(geometry=geometry, r=1, hierarchy=TABLE)
    )
    (panel,) = figure.axes
    assert [patch.radius for patch in panel.patches] == pytest.approx(circles)
    assert len(panel.collections[0].get_segments()) == hierarchy.links.shape[1]
    renderer = FigureCanvasAgg(figure).get_renderer()
    boxes = [text.get_window_extent(renderer) for text in panel.texts]
    assert panel.texts[0].get_text() == "n0"
    assert len(boxes) > 50
    assert all(box.count_overlaps(boxes) == 1 for box in boxes)


def test_names_stay_text():
    hierarchy = build_hierarchy([(r"$\frac{$", "a.n.01"), ("tab\there", "a.n.01")])
    figure = draw_hierarchy(hierarchy, np.array([[0, 0], [0.99, 0], [-0.5, 0]]), config(hierarchy=TABLE))
    FigureCanvasAgg(figure).draw()
    assert {text.get_text() for text in figure.axes[0].texts} == {r"$\frac{$", "a.n.01", r"tab\there"}
