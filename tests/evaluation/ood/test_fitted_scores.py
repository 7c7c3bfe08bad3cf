"""Each score against scikit-learn, SciPy or mpmath, on features that are far from isotropic."""

import mpmath
import numpy as np
import pytest
import torch
from scipy.special import logsumexp
from sklearn.covariance import EmpiricalCovariance
from sklearn.decomposition import TruncatedSVD
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import normalize

from hypexp.config.ood import OodConfig
from hypexp.config.plain import from_plain
from hypexp.errors import UserError
from hypexp.evaluation.ood.scores.gen import gen
from hypexp.evaluation.ood.scores.knn_normalised import knn_normalised
from hypexp.evaluation.ood.scores.rmds import rmds
from hypexp.evaluation.ood.scores.vim import vim
from hypexp.evaluation.ood.scoring import Outputs
from hypexp.nn.heads import GaneaHead, LinearHead


def sample(images=200, dim=8):
    labels = torch.tensor([0, 2, 5])[torch.arange(images) % 3]
    mixing, means = torch.randn(dim, dim).double(), 3 * torch.randn(6, dim).double()
    points = torch.randn(images, dim).double() @ mixing + means[labels]
    return Outputs(torch.randn(images, 6).double() + 2, points, labels), 3 * torch.randn(20, dim).double()


@pytest.mark.parametrize(("images", "k"), [(200, 50), (30, 30)])
def test_normalised_knn_is_scikit_learns_and_ignores_lengths(images, k):
    train, queries = sample(images)
    distances, _ = (
        NearestNeighbors(n_neighbors=k).fit(normalize(train.embedding)).kneighbors(normalize(queries))
    )
    np.testing.assert_allclose(knn_normalised(train, 50)(queries), -distances[:, -1])
    clipped = train._replace(embedding=train.embedding * torch.rand(images, 1))
    np.testing.assert_allclose(knn_normalised(clipped, 50)(queries / 7), -distances[:, -1])


def test_no_neighbours_are_refused():
    with pytest.raises(UserError, match="normalised_neighbours"):
        from_plain(OodConfig, {"run": "x", "ood": {"name": "default", "normalised_neighbours": 0}})


@pytest.mark.parametrize("dead_feature", [False, True])
def test_rmds_is_scikit_learns(dead_feature):
    train, queries = sample()
    train.embedding[:, 3] *= not dead_feature
    points, labels = train.embedding.numpy(), train.labels.numpy()
    means = {label: points[labels == label].mean(0) for label in set(labels)}
    within = EmpiricalCovariance(assume_centered=True).fit(points - [means[label] for label in labels])
    nearest = np.min([within.mahalanobis(queries.numpy() - mean) for mean in means.values()], axis=0)
    expected = EmpiricalCovariance().fit(points).mahalanobis(queries) - nearest
    np.testing.assert_allclose(rmds(train)(queries), expected, rtol=1e-7)


def test_an_affine_map_leaves_rmds_as_it_was():
    train, queries = sample()
    matrix, shift = torch.randn(8, 8).double(), 100 * torch.randn(8).double()
    moved = rmds(train._replace(embedding=train.embedding @ matrix + shift))(queries @ matrix + shift)
    np.testing.assert_allclose(moved, rmds(train)(queries), rtol=1e-6)


def test_gen_gives_the_worked_examples():
    np.testing.assert_allclose(gen(torch.tensor([[0, 0], [20, 0]]).double()), [-1.7411, -0.2707], atol=5e-5)


@pytest.mark.parametrize(("classes", "scale"), [(3, 1), (3, 60), (130, 3)])
def test_gen_is_its_formula_in_many_digits(classes, scale):
    logits = scale * torch.randn(4, classes).double()
    with mpmath.workdps(200):
        for row, found in zip(logits.tolist(), gen(logits).tolist(), strict=True):
            weights = sorted(map(mpmath.exp, row), reverse=True)
            total = sum(weights)
            expected = -sum((each / total * (1 - each / total)) ** 0.1 for each in weights[:100])
            assert found == pytest.approx(float(expected), rel=1e-10)


@pytest.mark.parametrize("kind", [LinearHead, GaneaHead, None])
def test_vim_follows_the_principal_subspace_of_scikit_learn(kind):
    (train, queries), logits = sample(), torch.randn(20, 6).double()
    head = kind and kind(8, 6).double().requires_grad_(False)
    origin = train.embedding.numpy().mean(0)
    if kind is LinearHead:
        origin = np.linalg.lstsq(head.weight.numpy(), -head.bias.numpy(), rcond=None)[0]
    principal = TruncatedSVD(4, algorithm="arpack", random_state=0).fit(train.embedding.numpy() - origin)

    def residual(points):
        points = points.numpy() - origin
        return np.linalg.norm(points - principal.inverse_transform(principal.transform(points)), axis=1)

    alpha = train.logits.numpy().max(1).mean() / residual(train.embedding).mean()
    expected = logsumexp(logits.numpy(), axis=1) - alpha * residual(queries)
    np.testing.assert_allclose(vim(train, head)(logits, queries), expected, rtol=1e-7)


def test_negative_logits_do_not_turn_vim_around():
    train, queries = sample()
    score, logits = vim(train._replace(logits=train.logits - 50), None), torch.zeros(20, 6)
    assert (score(logits, 100 * queries) < score(logits, train.embedding[:20])).all()


@pytest.mark.parametrize(("images", "dim"), [(1, 8), (2, 8), (6, 64), (50, 1)])
def test_few_images_or_features_give_moderate_scores(images, dim):
    (train, queries), logits = sample(images, dim), torch.randn(20, 6).double()
    train = train._replace(embedding=train.embedding.float())
    for values in (rmds(train)(queries), knn_normalised(train)(queries), vim(train, None)(logits, queries)):
        assert values.abs().max() < 1e5
