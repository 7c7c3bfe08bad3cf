"""The check of a job's first batch passes right kernels, stops wrong ones, and misses none."""

import math
from copy import deepcopy

import pytest
import torch
from torch import nn

from hypexp.errors import UserError
from hypexp.kernels import parity
from hypexp.kernels.backend import chosen_backend, use_kernels
from hypexp.kernels.head import triton
from hypexp.kernels.poincare.cpu import chain
from hypexp.kernels.recording import Call
from hypexp.kernels.simd import compiler
from hypexp.models import PoincareResNet, verify
from hypexp.models.verify import Pass, verify_kernels
from hypexp.nn import Curvature, GaneaHead, PoincareConv2d, PoincareResidualBlock
from tests.cli import run_cli
from tests.kernels.harness import DEVICE, KERNEL_TYPE

PASSES = [Pass("training"), Pass("training", "bfloat16"), Pass("evaluation"), Pass("attack")]


def check(model, passes=PASSES):
    with use_kernels("triton"):
        verify_kernels(model.to(DEVICE), torch.rand(4, 3, 3, 3).to(DEVICE), passes)


def hybrid():
    layers = nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.Dropout(), nn.Flatten()
    return nn.Sequential(*layers, GaneaHead(4, 3, clip_radius=1.0))


@pytest.mark.parametrize(
    "make", [hybrid, pytest.param(lambda: PoincareResidualBlock(3, 3), marks=pytest.mark.slow, id="block")]
)
def test_right_kernels_pass_and_nothing_changes(make):
    model = make().to(DEVICE)
    before = deepcopy(model.state_dict())
    check(model)
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    assert all(weight.grad is None and weight.requires_grad for weight in model.parameters())
    assert all(module.training for module in model.modules())


@pytest.mark.parametrize("backend", ["triton"])
def test_a_learned_c_keeps_its_gradient_in_bfloat16_where_the_ball_is_nearly_flat(backend, monkeypatch):
    monkeypatch.setattr(parity, "NUDGES", 1)
    device = "cpu" if backend == "cpu" else DEVICE
    layer = PoincareConv2d(3, 4, 3, c=Curvature(0.001, learnable=True)).to(device)
    with use_kernels(backend):
        findings = verify.measure_kernels(
            layer, torch.rand(4, 3, 5, 5).to(device), [Pass("training", "bfloat16")]
        )
    assert {quantity: deviation.error for *_, quantity, deviation in findings}["gradient of c"] < 0.03


def failing_to_compile(logits):
    raise RuntimeError("ptxas failed")


@pytest.mark.parametrize(
    ("fault", "phrase"),
    [
        (lambda logits: 1.002 * logits, "in the output"),
        (lambda logits: logits * math.nan, "in the output"),
        (lambda logits: 1.002 * logits - 0.002 * logits.detach(), "in the gradient of features"),
        (lambda logits: logits if logits.requires_grad else -logits, "evaluation"),
        (failing_to_compile, "ptxas failed"),
    ],
)
def test_a_faulty_kernel_stops_the_run(fault, phrase, monkeypatch):
    logits = triton.logits
    monkeypatch.setattr(triton, "logits", lambda *args: fault(logits(*args)))
    with pytest.raises(UserError, match=f"{phrase}.*\n.*kernels=torch"):
        check(hybrid(), [Pass("training"), Pass("evaluation")])


@pytest.fixture
def cpu_checks(tmp_path, monkeypatch):
    """The passes that jobs check on the CPU, with stamps that start afresh."""
    cached_path, checked = compiler.cached_path, []

    def path_with_own_stamps(name, content, suffix):
        path = cached_path(name, content, suffix)
        return tmp_path / path.name if name == "checked" else path

    def noting(model, pixels, passes):
        checked.extend(path.purpose for path in passes)
        verify_kernels(model, pixels, passes)

    monkeypatch.setattr(compiler, "cached_path", path_with_own_stamps)
    monkeypatch.setattr(verify, "verify_kernels", noting)
    return checked


def start_job(*purposes):
    model = PoincareResNet(3, (2, 2, 2), 8, norm="tangent")
    verify.verify_where_untested(model, lambda most: torch.rand(most, 3, 4, 4), [*map(Pass, purposes)])
    return torch.rand(())


def test_cpu_kernels_are_checked_once_for_each_pass_and_processor(cpu_checks, monkeypatch):
    draws = []
    for purposes in (["evaluation"], ["evaluation"], ["evaluation", "training"]):
        torch.manual_seed(0)
        draws.append(start_job(*purposes))
    assert cpu_checks == ["evaluation", "training"]
    assert draws[0] == draws[1] == draws[2]
    other = compiler.processor()._replace(name="another")
    monkeypatch.setattr(compiler, "processor", lambda: other)
    start_job("evaluation")
    assert cpu_checks == ["evaluation", "training", "evaluation"]


def test_wrong_cpu_kernels_stop_every_job_but_those_on_the_plain_backend(cpu_checks, monkeypatch):
    def wrong(*arguments, forward=chain.forward):
        output, *rest = forward(*arguments)
        return 1.01 * output, *rest

    monkeypatch.setattr(chain, "forward", wrong)
    for _ in range(2):
        with pytest.raises(UserError, match=r"in the output.*\n.*kernels=torch"):
            start_job("evaluation")
    with use_kernels("torch"):
        start_job("evaluation")
    assert len(cpu_checks) == 2


@pytest.mark.slow
@pytest.mark.parametrize(
    ("settings", "checks"),
    [
        ("model=poincare_resnet model.depth=8 model.widths=[2,17,33] precision=bfloat16", True),
        ("model=lorentz_resnet model.depth=8 model.widths=[2,2,3]", True),
        ("model=clipped_hnn backbone=airbench model.widths=[8,8,8] precision=bfloat16", True),
        ("model=clipped_hnn", False),
    ],
)
def test_a_job_checks_the_cpu_kernels_that_its_model_has(settings, checks, cpu_checks, tmp_path):
    words = (*settings.split(), "epochs=1", "dataset.limit=20", "report=false", "device=cpu")
    result = run_cli("train", *words, folder=tmp_path / "run")
    assert result.code == 0, result.out
    assert ("training" in cpu_checks) == checks


def worst(operation, inputs):
    with use_kernels("triton"):
        deviations = parity.compare_backends(
            Call(operation, {"x": inputs.to(DEVICE).requires_grad_()}), "float32"
        )
    return max(deviation.excess for deviation in deviations.values())


def rounding(x):
    """A fast backend's last bits, as a factor."""
    return 1 if chosen_backend(x.device) == "torch" else 1 + 1e-6


def test_relu_inputs_that_round_across_zero_are_no_mismatch():
    assert worst(lambda x: (x * rounding(x) - x.detach().clamp_max(1)).relu(), 2 * torch.rand(9, 9)) < 1


def test_vectors_on_the_clip_radius_are_no_mismatch():
    def clip(x):
        return x / (x.norm(dim=1, keepdim=True) * rounding(x)).clamp_min(1 + 5e-7)

    assert worst(clip, nn.functional.normalize(torch.randn(9, 9))) < 1


def test_a_relu_that_drops_too_much_is_a_mismatch():
    assert worst(lambda x: x * (x > (0 if rounding(x) == 1 else 0.2)), torch.randn(9, 9)) > 1


@pytest.fixture
def variants(monkeypatch):
    """The kernels launched in checks and outside them, told apart as the compiler would. None is run."""
    found = {"checked": set(), "used": set()}
    stage = ["used"]

    def note(kernel, *args, grid, warmup, **kwargs):
        def describe(name, value):
            if torch.is_tensor(value):
                value.data.fill_(0.5)
                return name, value.dtype
            return name, value if name.isupper() or value is None else type(value)

        arguments = dict(zip(kernel.arg_names, args, strict=False)) | kwargs
        found[stage[0]].add((kernel.fn.__name__, *(describe(*each) for each in arguments.items())))

    def measure(*args):
        stage[0] = "checked"
        measure_kernels(*args)
        stage[0] = "used"
        return []

    measure_kernels = verify.measure_kernels
    monkeypatch.setattr(verify, "measure_kernels", measure)
    monkeypatch.setattr(parity, "NUDGES", 1)
    monkeypatch.setattr(KERNEL_TYPE, "run", note)
    return found


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings",
    [
        "model=poincare_resnet model.depth=8 model.widths=[2,2,3] precision=bfloat16 attack=fgsm",
        "model=poincare_resnet model.depth=8 model.widths=[2,2,3] adversarial=fgsm statistics=batch",
        "model=clipped_hnn model.learn_c=true attack=fgsm",
    ],
)
def test_every_kernel_that_a_job_launches_has_been_checked(settings, variants, tmp_path):
    jobs = [
        ("train", *settings.split(), "epochs=1", "dataset.limit=20", "report=false"),
        ("eval", f"run={tmp_path / 'train'}"),
        ("attack", f"run={tmp_path / 'train'}", "attack=fgsm"),
    ]
    for words in jobs:
        result = run_cli(*words, "kernels=triton", folder=tmp_path / words[0])
        assert result.code == 0, result.out
        assert variants["used"]
        assert variants["used"] - variants["checked"] == set(), words[0]
        variants.update(checked=set(), used=set())


@pytest.mark.parametrize(
    "mistake", [{"temperature": 0}, {"temperature": 1e-50}, {"std": (0.5, 0.0)}, {"c": 1e40}, {"c": 1e-50}]
)
def test_a_number_that_would_give_infinite_logits_is_refused_by_name(mistake):
    with pytest.raises(UserError, match=f"^{next(iter(mistake))}"):
        PoincareResNet(**mistake)


@pytest.mark.parametrize("setting", ["c=1e40", "r=1e-60", "lr=1e39", "model.norm_penalty=1e39"])
def test_a_setting_beyond_float32_is_refused_by_name(setting, tmp_path):
    run_cli("train", setting, folder=tmp_path).assert_refused(setting.partition("=")[0], "beyond float32")
