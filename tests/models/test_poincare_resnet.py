import copy
from contextlib import nullcontext

import pytest
import torch
from torch.nn import functional as F

from hypexp.errors import UserError
from hypexp.kernels.backend import use_kernels
from hypexp.kernels.poincare.arguments import FRECHET_STEPS
from hypexp.models import PoincareResNet
from tests.kernels.harness import DEVICE, relative_error


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def logits_and_gradients(model, images):
    logits = model(images)
    gradients = torch.autograd.grad(logits.square().sum(), list(model.parameters()))
    return logits.detach(), torch.cat([gradient.flatten() for gradient in gradients])


@pytest.mark.parametrize(
    ("options", "shape"),
    [
        ({"widths": (5, 3, 7), "depth": 14, "in_channels": 1, "init": "identity"}, (1, 9, 13)),
        ({"widths": (4, 4, 8), "depth": 8, "stem": "imagenet", "learn_c": True}, (3, 50, 50)),
        ({"widths": (2, 2, 4), "depth": 8, "norm": "frechet", "in_channels": 5}, (5, 2, 2)),
        ({"widths": (3, 4, 5), "depth": 8, "norm": "tangent"}, (3, 7, 5)),
    ],
)
def test_any_shape_learns_a_batch(options, shape):
    model, images, labels = PoincareResNet(3, **options), torch.rand(6, *shape), torch.arange(6) % 3
    optimizer, losses = torch.optim.Adam(model.parameters(), 0.02), []
    for _ in range(12):
        optimizer.zero_grad()
        losses.append(F.cross_entropy(model(images), labels))
        losses[-1].backward()
        optimizer.step()
    assert losses[-1] < 0.8 * losses[0]


def test_float32_follows_float64_through_twenty_layers():
    model, images = PoincareResNet(), torch.rand(4, 3, 16, 16)
    single, double = (
        logits_and_gradients(model, images),
        logits_and_gradients(model.double(), images.double()),
    )
    assert relative_error(single[0], double[0]) < 1e-4
    assert relative_error(single[1], double[1]) < 1e-2


def test_one_learnable_curvature_serves_every_layer_and_survives_a_reload():
    model, images = PoincareResNet(depth=8, c=0.3, learn_c=True).eval(), torch.rand(2, 3, 8, 8)
    assert sum(name.endswith("log_ratio") for name, _ in model.named_parameters()) == 1
    model.head.curvature.log_ratio.data.fill_(0.5)
    fixed = PoincareResNet(depth=8, c=model.head.curvature().item()).eval()
    weights = {key: value for key, value in model.state_dict().items() if "curvature" not in key}
    fixed.load_state_dict(weights, strict=False)
    reloaded = PoincareResNet(depth=8, learn_c=True).eval()
    reloaded.load_state_dict(copy.deepcopy(model).state_dict())
    torch.testing.assert_close([fixed(images), reloaded(images)], [model(images)] * 2)


@pytest.mark.parametrize("kernels", ["torch", "triton"])
@pytest.mark.parametrize("norm", ["midpoint", "frechet", "tangent"])
def test_a_step_reads_no_value_on_the_host(kernels, norm, monkeypatch):
    """The meta device has no values to read, and takes the path of a device that is not the CPU."""
    monkeypatch.setattr("hypexp.kernels.poincare.operation.chosen_backend", lambda device: kernels)
    monkeypatch.setattr("hypexp.kernels.poincare.triton.chain.launch", lambda *args, **kwargs: None)
    monkeypatch.setattr("torch.is_autocast_enabled", lambda device: False)
    monkeypatch.setattr("torch.autocast", lambda *args, **kwargs: nullcontext())
    monkeypatch.setitem(FRECHET_STEPS, torch.float32, 1)
    layer = PoincareResNet(depth=8, norm=norm, learn_c=True).backbone[2].second.to("meta")
    images = torch.empty(2, 8, 4, 4, device="meta", requires_grad=True)
    layer(images, images).sum().backward()
    assert all(parameter.grad.shape == parameter.shape for parameter in layer.parameters())


@pytest.mark.slow
@pytest.mark.parametrize("norm", ["midpoint", "tangent"])
def test_the_triton_network_matches_the_pytorch_one(norm, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    model, images = (
        PoincareResNet(3, (2, 3, 3), 8, learn_c=True, norm=norm).to(DEVICE),
        torch.rand(3, 3, 6, 6, device=DEVICE),
    )
    with use_kernels("triton"):
        actual = logits_and_gradients(model, images)
    with use_kernels("torch"):
        expected = logits_and_gradients(model.double(), images.double())
    assert relative_error(actual[0], expected[0]) < 1e-4
    assert relative_error(actual[1], expected[1]) < 1e-3


@pytest.mark.slow
@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize(
    ("widths", "norm", "learn_c"), [((2, 3, 3), "midpoint", True), ((2, 33, 33), "tangent", False)]
)
def test_the_network_compiles_as_one_graph(widths, norm, learn_c, training):
    model = PoincareResNet(3, widths, 8, learn_c=learn_c, norm=norm).to(DEVICE).train(training)
    twin = copy.deepcopy(model)
    compiled = torch.compile(
        twin, fullgraph=True, backend="inductor" if DEVICE.type == "cuda" else "aot_eager"
    )
    # The second batch size makes the compiler treat it as a symbol.
    for batch in (3, 5) if training else (2,):
        images = torch.rand(batch, 3, 6, 6, device=DEVICE)
        actual, expected = logits_and_gradients(compiled, images), logits_and_gradients(model, images)
        assert max(map(relative_error, actual, expected)) < 1e-3
    torch.testing.assert_close(twin.state_dict(), model.state_dict(), rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("mistake", [{"depth": 21}, {"widths": (8, 16)}, {"stem": "big"}, {"norm": "mean"}])
def test_mistakes_are_named(mistake):
    with pytest.raises(UserError, match=next(iter(mistake))):
        PoincareResNet(**mistake)
