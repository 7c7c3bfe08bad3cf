import geoopt
import pytest
import torch
import torch.nn.functional as F

from hypexp.nn import Curvature
from hypexp.trees.embedding import prototypes as embedding
from hypexp.trees.heads.euclidean import prototype_euclidean
from hypexp.trees.heads.hyperbolic import HyperbolicPrototypes, prototype_hnn
from hypexp.trees.heads.spherical import prototype_spherical
from hypexp.trees.taxonomy import Taxonomy
from tests.trees.trees import CIFAR100, PAIRS, taxonomy_of


def holding(prototypes, c=1.0):
    head = HyperbolicPrototypes(prototypes.shape[1], PAIRS, Curvature(c)).to(prototypes.dtype)
    head.nodes[head.leaves] = prototypes
    return head


def test_the_worked_example():
    logits = holding(torch.tensor([[0.0, 1.0]]))(torch.tensor([[0.5, 0.0]]))
    assert logits[0, 0].item() == pytest.approx(-2.4444, abs=5e-5)


@pytest.mark.parametrize("c", [0.1, 1.0])
def test_logits_and_gradients_are_geoopts_distances(c):
    prototypes, features = torch.randn(2, 4, 3, dtype=torch.float64)
    features[0] = 0
    features.requires_grad_()
    ball = geoopt.PoincareBall(torch.tensor(c, dtype=torch.float64))
    ours, theirs = (
        holding(prototypes, c)(features),
        -ball.dist(ball.expmap0(features)[:, None], ball.expmap0(prototypes)),
    )
    torch.testing.assert_close(ours, theirs)
    torch.testing.assert_close(*(torch.autograd.grad(each.sum(), features) for each in (ours, theirs)))


def test_prototypes_at_one_radius_rank_the_classes_by_cosine():
    prototypes, features = 2 * F.normalize(torch.randn(4, 5)), torch.randn(50, 5)
    assert holding(prototypes)(features).argsort().equal((features @ prototypes.T).argsort())


def test_float32_tells_siblings_apart_at_the_rim():
    angles = torch.arange(4.0) * 1e-4 + 1
    prototypes = 5 * torch.stack([angles.cos(), angles.sin()], 1)
    ours, exact = (holding(each)(each) for each in (prototypes, prototypes.double()))
    torch.testing.assert_close(ours.double(), exact, atol=1e-3, rtol=0)
    assert ours.argmax(1).tolist() == [0, 1, 2, 3]


@pytest.mark.usefixtures("few_steps")
@pytest.mark.parametrize("autocast", [False, True])
def test_every_head_is_finite_at_any_norm_and_on_a_prototype(autocast):
    heads = [prototype_hnn(3, PAIRS, Curvature(c), False) for c in (0.05, 1, 10, 1e4)]
    for head in (*heads, prototype_euclidean(3, PAIRS, False), prototype_spherical(3, PAIRS, False)):
        features = torch.tensor([0, 1e-20, 1, 1e4])[:, None] * F.normalize(torch.randn(4, 3))
        features = torch.cat([features, head.prototypes.float()]).requires_grad_()
        with torch.autocast("cpu", enabled=autocast):
            logits = head(features)
        logits.sum().backward()
        assert logits.dtype == torch.float32 and logits.isfinite().all() and features.grad.isfinite().all()
        assert logits[4:].argmax(1).tolist() == [0, 1, 2, 3]


def test_flat_logits_are_distances_and_flat_space_has_the_published_distortion():
    head, features = prototype_euclidean(8, taxonomy_of(CIFAR100, "cifar100"), False), torch.randn(5, 8)
    torch.testing.assert_close(head(features), -torch.cdist(features, head.prototypes.float()))
    assert head.results()["model/distortion"] == pytest.approx(0.065, abs=0.003)


@pytest.mark.slow
def test_the_ball_holds_cifar100s_tree_far_better_as_geoopt_measures_it():
    tree = taxonomy_of(CIFAR100, "cifar100")
    head, ball = (
        prototype_hnn(8, tree, Curvature(1.0), False),
        geoopt.PoincareBall(torch.tensor(1.0).double()),
    )
    points, edges = ball.expmap0(head.nodes.double()), torch.from_numpy(tree.distances)
    errors = (ball.dist(points[:, None], points) / edges - 1)[edges > 0].abs()
    assert head.results()["model/distortion"] == pytest.approx(errors.mean().item(), abs=1e-3)
    assert errors.mean() < 0.015 and not points[0].any()


def test_spherical_prototypes_have_the_trees_cosines_and_stay_apart_in_few_dimensions():
    tree = taxonomy_of(CIFAR100, "cifar100")
    head = prototype_spherical(128, tree, False)
    torch.testing.assert_close(head(3 * head.prototypes.float()), 1 - torch.tensor(tree.heights) / 5)
    assert torch.pdist(prototype_spherical(2, PAIRS, False).prototypes).min() > 0.5


@pytest.mark.usefixtures("few_steps")
def test_a_shuffle_deals_the_same_points_to_other_classes_and_draws_nothing_from_torch():
    tree, state = taxonomy_of(CIFAR100[:12], "cifar100"), torch.get_rng_state()
    true, shuffled = (prototype_euclidean(4, each, False) for each in (tree, tree.shuffled(0)))
    assert true.nodes.equal(shuffled.nodes) and not true.leaves.equal(shuffled.leaves)
    assert sorted(true.leaves) == sorted(shuffled.leaves) and torch.get_rng_state().equal(state)


@pytest.mark.usefixtures("few_steps")
def test_a_deep_tree_is_shrunk_to_what_features_can_reach():
    chains = Taxonomy(tuple(("r", *name * 30) for name in "ab"))
    assert 9 < 2 * embedding.embed_tree(chains, 2, 1.0).norm(dim=1).max() < 13  # not 30
