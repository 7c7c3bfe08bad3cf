import math
from dataclasses import replace

import geoopt
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from hypexp.config.embed import GEOMETRIES
from hypexp.runs.migrate import migrate_checkpoint
from hypexp.trees.embedding.chart import BALL
from hypexp.trees.embedding.embedder import BETAS, EPSILON, MAX_RADIUS, Embedder, stage_at
from hypexp.trees.embedding.metrics import reconstruction
from hypexp.trees.hierarchy import build_hierarchy
from tests.trees.embedding.graphs import CPU, ball_distance, config, random_hierarchy


def trained(hierarchy, device=CPU, **settings):
    embedder = Embedder(hierarchy, config(**settings), device)
    for _ in range(embedder.config.epochs):
        embedder.train_epoch()
    return embedder


class Recorder(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.operations, self.values = [], 0

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        result = operation(*args, **kwargs or {})
        self.operations.append(operation)
        if not operation.is_view and "scatter_add_" not in str(operation):
            self.values += sum(each.numel() for each in tree_leaves(result) if isinstance(each, torch.Tensor))
        return result


def record_steps(hierarchy):
    """One step of the burn-in and one after it."""
    embedder = Embedder(hierarchy, config(epochs=1, steps_per_epoch=4), CPU)
    with Recorder() as recorder:
        embedder.step()
        embedder.step()
    return recorder


@pytest.mark.slow
@pytest.mark.parametrize(
    ("geometry", "least"), [("euclidean", 0.8), ("poincare", 0.97), ("clipped", 0.97), ("lorentz", 0.97)]
)
def test_a_tree_is_recovered(geometry, least):
    hierarchy = random_hierarchy(100, second_parents=0)
    embedder = trained(hierarchy, geometry=geometry, dim=10, steps_per_epoch=150)
    assert reconstruction(hierarchy, embedder.chart()).map > least


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
def test_a_tree_is_recovered_on_a_gpu():
    hierarchy = random_hierarchy(100, second_parents=0)
    embedder = trained(hierarchy, torch.device("cuda"), dim=10, steps_per_epoch=150)
    assert reconstruction(hierarchy, embedder.chart()).map > 0.97


def test_in_the_plane_a_tree_starts_untangled_and_is_recovered():
    hierarchy = random_hierarchy(100, second_parents=0)
    assert reconstruction(hierarchy, trained(hierarchy, dim=2, steps_per_epoch=150).chart()).map > 0.97


def test_derived_settings_yield_to_given_ones_and_read_back_the_same():
    derived, given = config(dim=5), config(dim=2, init="random", start_radius=20, temperature=1)
    assert (derived.init, derived.start_radius, derived.end_radius, derived.temperature) == (
        "random",
        1,
        7,
        0.23,
    )
    assert (given.init, given.start_radius, given.end_radius, given.temperature) == ("random", 20, 20, 1)
    assert replace(derived) == derived


def directions(seed):
    drawn = torch.randn(4, 50, dtype=torch.float64, generator=torch.Generator().manual_seed(seed))
    return drawn / drawn.norm(dim=0)


@pytest.mark.parametrize("radius", [0, 3, MAX_RADIUS - 1])
def test_the_first_step_is_as_long_as_the_rate_even_far_out(radius):
    embedder = Embedder(random_hierarchy(50), config(dim=4), CPU)
    start = embedder.points = math.tanh(radius / 2) * directions(0)
    embedder.update(directions(1), 0.3, math.inf)
    assert ball_distance(start.T, embedder.points.T).tolist() == pytest.approx([0.3] * 50, abs=1e-4)
    assert embedder.momentum.norm(dim=0).tolist() == pytest.approx([1 - BETAS[0]] * 50, abs=1e-12)


@pytest.mark.parametrize("geometry", ["euclidean", "poincare"])
def test_only_the_points_beyond_the_radius_are_drawn_back(geometry):
    embedder = Embedder(random_hierarchy(50), config(geometry=geometry, dim=4), CPU)
    embedder.points = directions(0) * torch.linspace(0.1, 0.9, 50)
    before = embedder.radii()
    assert before.min() < 0.5 < before.max()
    embedder.update(torch.zeros_like(embedder.points), 0.3, 0.5)
    torch.testing.assert_close(embedder.radii(), before.clamp_max(0.5))


def test_the_updates_are_those_of_geoopts_adam():
    embedder = Embedder(random_hierarchy(8), config(dim=3), CPU)
    embedder.points, targets = torch.rand(2, 3, 8, dtype=torch.float64) - 0.5
    manifold = geoopt.PoincareBallExact(torch.tensor(1.0, dtype=torch.float64))
    parameter = geoopt.ManifoldParameter(embedder.chart().coordinates.T.clone(), manifold=manifold)
    theirs = geoopt.optim.RiemannianAdam([parameter], lr=0.05, betas=BETAS, eps=EPSILON)
    for _ in range(20):
        parameter.grad = parameter.detach() - targets.T
        theirs.step()
        x, scale = embedder.chart()
        embedder.update((x - targets) / scale, 0.05, math.inf)
    torch.testing.assert_close(embedder.chart().coordinates.T, parameter.detach(), rtol=0, atol=1e-9)


def test_points_pushed_outwards_for_ever_stop_at_the_largest_radius():
    embedder = Embedder(random_hierarchy(4), config(dim=3), CPU)
    embedder.points.zero_()
    for _ in range(30):
        embedder.update(-torch.eye(3, 1, dtype=torch.float64).expand(3, 4), 5, math.inf)
    assert embedder.radii().tolist() == pytest.approx([MAX_RADIUS] * 4, abs=1e-4)


@pytest.mark.parametrize("geometry", GEOMETRIES)
def test_the_tables_keep_the_layout_that_vectorises(geometry):
    embedder = trained(random_hierarchy(12), geometry=geometry, epochs=1, steps_per_epoch=2)
    assert embedder.points.is_contiguous()
    assert embedder.momentum.is_contiguous()


def test_a_checkpoint_with_points_on_the_hyperboloid_restores_them_in_the_ball():
    hierarchy = random_hierarchy(30)
    first = trained(hierarchy, geometry="lorentz")
    state = first.state()
    state["points"] = BALL.to_lorentz(state.pop("coordinates").T).T[1:]
    state["rivals"] = state.pop("hard_negatives")
    saved = migrate_checkpoint({"kind": "embedding", "settings": {"geometry": "lorentz"}, "state": state})
    second = Embedder(hierarchy, first.config, CPU)
    second.restore(saved["state"])
    torch.testing.assert_close(second.state(), first.state(), rtol=0, atol=1e-12)


def test_the_seed_decides_the_result():
    first, again, other = (trained(random_hierarchy(30), seed=seed).points for seed in (1, 1, 2))
    assert torch.equal(first, again)
    assert not torch.allclose(first, other)


@pytest.mark.parametrize("geometry", GEOMETRIES)
def test_two_nodes_and_no_hard_negatives_are_enough(geometry):
    hierarchy = build_hierarchy([("b", "a")])
    assert reconstruction(hierarchy, trained(hierarchy, geometry=geometry, rivals=0).chart()) == (1, 1)


def test_the_schedule():
    settings = {"epochs": 10, "lr": 0.4, "burn_in": 0.2, "burn_in_rate": 0.1, "growth": 0.5, "r": 2}
    free, clipped = (
        config(geometry=name, start_radius=1, end_radius=6, **settings) for name in ("poincare", "clipped")
    )
    expected = [(True, 0.04, 1), (False, 0.4, 3), (False, 0.3, 5), (False, 0.1, math.inf)]
    for step, stage in zip((0, 20, 40, 80), expected, strict=True):
        assert stage_at(free, step) == pytest.approx(stage)
    assert [stage_at(clipped, step).radius for step in (0, 20, 40, 80)] == pytest.approx([1, 3, 4, 4])


def test_a_step_never_waits_for_the_device():
    waits = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
    operations = record_steps(random_hierarchy(40)).operations
    assert len(operations) > 100
    assert [operation for operation in operations if waits & set(operation.tags)] == []


def test_the_work_for_a_node_does_not_grow_with_the_graph():
    def values_a_node(trees):
        links = [(f"{tree}.{node}", f"{tree}.{node // 2}") for tree in range(trees) for node in range(2, 32)]
        return record_steps(build_hierarchy(links)).values / trees

    assert values_a_node(100) == pytest.approx(values_a_node(10), rel=0.01)
