import math

import pytest
import torch

from hypexp.errors import UserError
from hypexp.kernels.backend import use_kernels
from hypexp.kernels.head.operation import hyperbolic_logits
from hypexp.nn.curvature import Curvature
from hypexp.nn.heads import LorentzHead
from tests.kernels.harness import (
    DEVICE,
    assert_backends_agree,
    outputs_and_gradients,
    recorded_launches,
    relative_error,
)

TOLERANCE = {torch.float32: 2e-5, torch.float64: 1e-12}
both_heads = pytest.mark.parametrize("head", ["ganea", "hnnpp"])


def head_inputs(head, batch=5, features=6, classes=3, dtype=torch.float64, c=0.7, norms=None, **options):
    generator = torch.Generator().manual_seed(0)

    def normal(*shape):
        return torch.randn(shape, generator=generator, dtype=torch.float64)

    norms = torch.linspace(2.1, 0.2, batch) if norms is None else torch.tensor(norms)
    tensors = {
        "features": torch.nn.functional.normalize(normal(len(norms), features)) * norms[:, None],
        "weight": normal(classes, features) / features**0.5,
        "position": normal(classes, features) / (2 * features**0.5)
        if head == "ganea"
        else normal(classes) / 4,
        "c": torch.tensor(c),
    }
    return {name: tensor.to(dtype).requires_grad_() for name, tensor in tensors.items()} | options


@pytest.mark.slow
@both_heads
@pytest.mark.parametrize("dtype", TOLERANCE)
@pytest.mark.parametrize(
    ("batch", "features", "classes", "clip_radius", "riemannian"),
    [(1, 3, 1, None, False), (19, 2, 10, 0.9, True), (17, 67, 131, None, True), (2, 2048, 3, 0.9, False)],
)
def test_backends_agree_on_awkward_shapes(head, dtype, batch, features, classes, clip_radius, riemannian):
    inputs = head_inputs(
        head, batch, features, classes, dtype, clip_radius=clip_radius, riemannian=riemannian
    )
    assert_backends_agree(hyperbolic_logits, inputs, TOLERANCE[dtype])


@pytest.mark.slow
def test_backends_agree_on_a_thousand_classes():
    inputs = head_inputs("ganea", 3, 64, 1000, torch.float32, clip_radius=1.0)
    assert_backends_agree(hyperbolic_logits, inputs, TOLERANCE[torch.float32])


@both_heads
@pytest.mark.parametrize(("c", "clip_radius"), [(0.05, 1.0), (1.0, None), (10.0, 5.0)])
def test_backends_agree_row_by_row_from_zero_to_far_past_the_boundary(head, c, clip_radius):
    inputs = head_inputs(head, c=c, norms=[0, 1e-20, 1e-7, 0.9, 4.5, 1e4], clip_radius=clip_radius)
    assert_backends_agree(hyperbolic_logits, inputs, 1e-11)
    # The rows' gradients differ by orders of magnitude, so one norm over all of them would hide the far ones.
    ours, reference = (
        outputs_and_gradients(hyperbolic_logits, inputs, backend) for backend in ("triton", "torch")
    )
    for row, expected in zip(ours["grad features"], reference["grad features"], strict=True):
        assert relative_error(row, expected) < 1e-9


@both_heads
def test_float32_is_accurate_from_zero_to_far_past_the_boundary(head):
    inputs = head_inputs(head, dtype=torch.float32, c=1.0, norms=[0, 1e-20, 1, 3.7, 1e4])
    assert_backends_agree(hyperbolic_logits, inputs, TOLERANCE[torch.float32])


@both_heads
def test_backends_agree_on_zero_and_distant_parameters(head):
    inputs = head_inputs(head, classes=4)
    with torch.no_grad():
        inputs["weight"][0] = 0
        inputs["position"][1] = 0
        inputs["position"][2] *= 30
    assert_backends_agree(hyperbolic_logits, inputs, 1e-11)


def test_the_triton_backend_passes_gradcheck():
    inputs = [
        tensor.detach().to(DEVICE).requires_grad_() for tensor in head_inputs("ganea", 2, 2, 2).values()
    ]
    with use_kernels("triton"):
        assert torch.autograd.gradcheck(hyperbolic_logits, (*inputs, 0.9), fast_mode=True)


def test_strided_features_with_several_leading_axes():
    def operation(features, **rest):
        return hyperbolic_logits(features.view(2, 3, 6).transpose(0, 1), **rest).transpose(0, 2)

    assert_backends_agree(operation, head_inputs("ganea", batch=6), TOLERANCE[torch.float64])


def test_an_empty_batch_has_empty_logits_and_zero_gradients():
    results = outputs_and_gradients(hyperbolic_logits, head_inputs("ganea", batch=0), "triton")
    assert results["output"].shape == (0, 3)
    assert not any(results[f"grad {name}"].any() for name in ("weight", "position", "c"))


@pytest.mark.filterwarnings("ignore:invalid value:RuntimeWarning")
def test_a_nan_feature_is_not_clipped_away():
    inputs = head_inputs("hnnpp", norms=[1.0, math.nan], clip_radius=1.0)
    logits = outputs_and_gradients(hyperbolic_logits, inputs, "triton")["output"]
    assert logits[0].isfinite().all()
    assert logits[1].isnan().all()


@pytest.mark.parametrize("learned", [{"features"}, {"weight", "position"}, {"c"}])
def test_only_the_gradients_asked_for_are_needed(learned):
    inputs = {name: tensor.requires_grad_(name in learned) for name, tensor in head_inputs("ganea").items()}
    with recorded_launches() as launches:
        assert_backends_agree(hyperbolic_logits, inputs, TOLERANCE[torch.float64])
    assert ("planes_backward_kernel" in {launch.name for launch in launches}) == (learned != {"features"})


def test_autocast_changes_neither_pass():
    inputs = head_inputs("ganea", dtype=torch.float32)
    expected = outputs_and_gradients(hyperbolic_logits, inputs, "triton")
    with torch.autocast(DEVICE.type, torch.bfloat16):
        actual = outputs_and_gradients(hyperbolic_logits, inputs, "triton")
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


@pytest.mark.slow
@pytest.mark.parametrize("kernels", ["triton", "torch"])
def test_both_backends_compile_as_one_graph(kernels):
    inputs = head_inputs("ganea", clip_radius=1.0, riemannian=True)
    backend = "inductor" if DEVICE.type == "cuda" else "aot_eager"
    compiled = torch.compile(hyperbolic_logits, fullgraph=True, backend=backend)
    expected = outputs_and_gradients(hyperbolic_logits, inputs, kernels)
    torch.testing.assert_close(outputs_and_gradients(compiled, inputs, kernels), expected)


@pytest.mark.slow
def test_compiled_heads_take_other_batches_and_radii():
    compiled = torch.compile(lambda head, features: head(features), fullgraph=True, backend="aot_eager")
    for batch, radius in [(5, 1.0), (7, 0.5)]:
        head = LorentzHead(6, 3, Curvature(0.7, learnable=True), radius).to(DEVICE)
        inputs = {"head": head, "features": head_inputs("hnnpp", batch, dtype=torch.float32)["features"]}
        expected = outputs_and_gradients(lambda head, features: head(features), inputs, "triton")
        torch.testing.assert_close(outputs_and_gradients(compiled, inputs, "triton"), expected)


@pytest.mark.skipif(DEVICE.type != "cuda", reason="needs a GPU")
def test_a_cuda_graph_replays_on_new_features():
    inputs = [tensor.detach().to(DEVICE).requires_grad_() for tensor in head_inputs("ganea").values()]

    def step():
        return torch.autograd.grad(hyperbolic_logits(*inputs, 1.0, True).square().sum(), inputs)

    with use_kernels("triton"):
        step()
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            captured = step()
        inputs[0].detach().mul_(0.5)
        graph.replay()
        torch.testing.assert_close(captured, step())


def test_a_second_derivative_is_refused_and_the_remedy_works():
    def curvature(kernels):
        inputs = {name: each.detach().to(DEVICE) for name, each in head_inputs("ganea").items()}
        features = inputs["features"].requires_grad_()
        with use_kernels(kernels):
            (slope,) = torch.autograd.grad(hyperbolic_logits(**inputs).sum(), features, create_graph=True)
            return torch.autograd.grad(slope.sum(), features)[0]

    with pytest.raises(UserError, match="kernels=torch"):
        curvature("triton")
    assert curvature("torch").abs().sum() > 0


def launch_every_kernel():
    variants = [
        head_inputs("ganea", 1, 2, 1, torch.float32, clip_radius=1.0),
        head_inputs("ganea", 2, 2048, 3, torch.float32),
        head_inputs("hnnpp", 3, 40, 70, torch.float32),
    ]
    attack = {
        name: tensor.requires_grad_(name == "features") for name, tensor in head_inputs("hnnpp").items()
    }
    for inputs in [*variants, attack]:
        outputs_and_gradients(hyperbolic_logits, inputs, "triton")
