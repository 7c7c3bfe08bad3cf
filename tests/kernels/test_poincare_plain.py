"""The plain backend against finite differences, to second order. `tests/nn` compares it with HypLL."""

import pytest
import torch

from hypexp.kernels.backend import use_kernels
from hypexp.kernels.poincare.arguments import FRECHET_STEPS
from hypexp.models import PoincareResNet
from tests.kernels.layer_cases import CHAINS, EDGES, TANGENT_CHAINS, layer_inputs, run_layer


@pytest.fixture(autouse=True)
def plain_backend():
    with use_kernels("torch"):
        yield


def as_function(inputs):
    names = [name for name, value in inputs.items() if getattr(value, "requires_grad", False)]

    def output(*tensors):
        return run_layer(**inputs | dict(zip(names, tensors, strict=True)))[0]

    return output, [inputs[name] for name in names]


@pytest.mark.parametrize(
    "chain", ["block's second half", "frechet block", "evaluated block", *TANGENT_CHAINS]
)
def test_first_and_second_derivatives_match_finite_differences(chain, monkeypatch):
    monkeypatch.setitem(FRECHET_STEPS, torch.float64, 2)
    function, tensors = as_function(layer_inputs((2, 2, 3, 2), **(CHAINS | TANGENT_CHAINS)[chain]))
    assert torch.autograd.gradcheck(function, tensors, fast_mode=True)
    assert torch.autograd.gradgradcheck(function, tensors, fast_mode=True)


def test_second_derivatives_are_right_at_a_patch_of_zeros():
    inputs = layer_inputs((1, 2, 2, 2), kernel=(1, 1))
    inputs["inputs"].data[:, :, 0] = 0
    assert torch.autograd.gradgradcheck(*as_function(inputs))


@pytest.mark.parametrize("edge", ["zeros", "at the mean"])
def test_second_derivatives_stay_finite_in_float32(edge):
    function, tensors = as_function(EDGES[edge]())
    tensors = [tensor.detach().float().requires_grad_() for tensor in tensors]
    first = torch.autograd.grad(function(*tensors).sum(), tensors, create_graph=True)
    second = torch.autograd.grad(sum(gradient.square().sum() for gradient in first), tensors)
    assert all(gradient.isfinite().all() for gradient in second)


@pytest.mark.slow
def test_a_network_exports_to_standard_operators_for_any_batch_size():
    model, images = PoincareResNet(3, (2, 3, 4), 8).eval(), torch.rand(5, 3, 8, 8)
    program = torch.export.export(model, (images[:2],), dynamic_shapes=[{0: torch.export.Dim("batch")}])
    assert "hypexp" not in {getattr(node.target, "namespace", None) for node in program.graph.nodes}
    with use_kernels("cpu"):
        torch.testing.assert_close(program.module()(images), model(images))
