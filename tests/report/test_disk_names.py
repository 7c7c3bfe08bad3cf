"""The classes' names around the disk."""

import numpy as np
import pytest

from hypexp.report.figures.embeddings import name_classes
from hypexp.report.figures.style import new_figure

GAP = 0.03


def angles_of_names(angles):
    panel = new_figure()[1][0, 0]
    centres = dict(enumerate(np.exp(1j * angles) / 2))
    name_classes(panel, list(map(str, centres)), centres, np.ones((len(angles), 4)), 1, GAP)
    return np.sort([np.angle(complex(*text.get_position())) for text in panel.texts])


@pytest.mark.parametrize("middle", [1, np.pi])
@pytest.mark.parametrize("count", [2, 100, 200])
def test_crowded_names_keep_their_distance_all_round(count, middle):
    crowd = np.sort(np.angle(np.exp(1j * np.random.default_rng(0).normal(middle, 0.1, count))))
    named = angles_of_names(crowd)
    assert np.diff(named, append=named[0] + 2 * np.pi).min() > GAP - 1e-9


def test_only_names_that_collide_move():
    np.testing.assert_allclose(angles_of_names(np.array([-1, 0.5, 0.5, 2])), [-1, 0.485, 0.515, 2])
