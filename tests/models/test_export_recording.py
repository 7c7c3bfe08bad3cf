"""The quick way to ONNX: what it translates gives the same numbers, and it declines all the rest."""

import onnx
import pytest
import torch
from torch import nn
from torch.nn import functional as F

from hypexp.models import export
from hypexp.models.export_onnx import _TRANSLATIONS, translate
from hypexp.models.export_recording import Unsupported, as_module, record

GENERATOR = torch.Generator().manual_seed(0)
FILTERS, MATRIX = torch.randn(4, 2, 3, 2, generator=GENERATOR), torch.randn(5, 7, generator=GENERATOR)
VECTOR = torch.rand(4, generator=GENERATOR) + 0.5


class Model(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def images(count):
    return torch.randn(count, 4, 6, 5, generator=torch.Generator().manual_seed(count))


TRANSLATED = {
    "unary": lambda x: x.sinh() * x.cosh().reciprocal() + (-x).asinh().tanh() + x.abs().sqrt() + x.relu(),
    "powers": lambda x: x.square() + (x.abs() + 1) ** -1.5 + (x * x + 1).rsqrt() + 2**x,
    "gelu": lambda x: F.gelu(x) + 50 * F.gelu(x, approximate="tanh"),
    "alpha": lambda x: torch.add(x, x * x, alpha=3) - torch.sub(x, 2, alpha=0.5) / 3,
    "lerp": lambda x: torch.lerp(x.detach(), x * x, x.tanh()),
    "clamps": lambda x: x.clamp(-1, 0.5) + x.clamp(max=x * x) + x.clamp_min(0.1) * x.clamp_max(0.3),
    "reductions": lambda x: x.sum((1, -1)) + x.mean((1, 3)) + x.amax((1, 3)) + x.norm(dim=(1, 3)),
    "a count": lambda x: x / torch.ones_like(x).sum(1, keepdim=True),
    "products": lambda x: torch.addmm(MATRIX[0], x[:, 0, 0], MATRIX, beta=2, alpha=3) + x[:, 1, 1] @ MATRIX,
    "convolution": lambda x: F.conv2d(x, FILTERS, VECTOR, (2, 1), (1, 2), (1, 2), groups=2),
    "pools": lambda x: F.max_pool2d(F.max_pool2d(x, (3, 2), 1, 1), 2),
    "a pool that rounds up": lambda x: F.max_pool2d(x, 2, ceil_mode=True),
    "global pool": lambda x: F.adaptive_avg_pool2d(x.contiguous(memory_format=torch.channels_last), 1),
    "batch norm": lambda x: F.batch_norm(x, VECTOR, VECTOR * 2, -VECTOR, VECTOR * 3, eps=0.1),
    "rows": lambda x: (x.movedim(1, -1).flatten(0, 2) * VECTOR).reshape(len(x), 6, -1),
    "batch last": lambda x: x.permute(1, 2, 3, 0).reshape(24, 5, -1).sum(0).permute(1, 0),
    "slices": lambda x: torch.cat([x[..., 1::2], x[..., :-1], x[...]], -1),
    "in place": lambda x: (x + 1).mul_(x).relu_(),
    "weights alone": lambda x: x * VECTOR.double().erfc().sort().values.float()[:, None, None],
}


def changes_a_view(x):
    doubled = 2 * x
    view = doubled.flatten(1)
    doubled.clamp_(max=100)
    return view


def changes_a_constant(x):
    constant = torch.ones(5)
    product = x * constant
    constant += 1
    return product * constant


UNRECORDED = {
    "a changed view": changes_a_view,
    "a changed constant": changes_a_constant,
    "a value in Python": lambda x: x if x.abs().sum().item() else -x,
    "the batch size as a number": lambda x: x / len(x),
    "a constant as long as the batch": lambda x: x + torch.zeros(len(x), 1, 1, 1),
    "a loop over the batch": lambda x: torch.stack(list(x)),
    "random numbers": lambda x: x + torch.rand(5),
    "float64": lambda x: x.double().sinh().float(),
    "a second result": lambda x: x.split(2, 1)[1],
}
UNTRANSLATED = {
    "another operation": torch.erf,
    "another overload": lambda x: x.div(2, rounding_mode="floor"),
    "another norm": lambda x: x.norm(1, dim=1),
    "a transposed convolution": lambda x: F.conv_transpose2d(x, FILTERS),
    "a padded pool that rounds up": lambda x: F.max_pool2d(x, 2, padding=1, ceil_mode=True),
    "a pool without channels": lambda x: F.max_pool2d(x.sum(1), 2),
    "the batch's statistics": lambda x: F.batch_norm(x, None, None, VECTOR, VECTOR, training=True),
}


@pytest.mark.parametrize("name", TRANSLATED)
def test_the_file_and_the_module_give_the_models_numbers_for_any_batch(name):
    model = Model(TRANSLATED[name])
    exported = export.to_onnx(model, images(2), {})
    written = onnx.load_from_string(exported.files["model.onnx"])
    assert written.producer_name == "hypexp"
    onnx.checker.check_model(written, full_check=True)
    for run in (exported.run, as_module(record(model, images(2)))):
        for count in (1, 7):
            torch.testing.assert_close(run(images(count)), model(images(count)), rtol=1e-5, atol=2e-5)


def test_those_cases_cover_every_translation():
    recordings = [record(Model(function), images(2)) for function in TRANSLATED.values()]
    assert {operation.name for each in recordings for operation in each.operations} == set(_TRANSLATIONS)


@pytest.mark.parametrize("name", UNRECORDED)
def test_what_a_recording_cannot_follow_is_declined(name):
    with pytest.raises(Unsupported):
        record(Model(UNRECORDED[name]), images(2))


@pytest.mark.parametrize("name", UNTRANSLATED)
def test_what_has_no_translation_is_declined(name):
    recording = record(Model(UNTRANSLATED[name]), images(2))
    with pytest.raises(Unsupported):
        translate(recording)
