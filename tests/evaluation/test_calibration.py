import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from scipy.optimize import minimize_scalar
from sklearn.calibration import calibration_curve
from sklearn.metrics import log_loss
from torch import nn
from torch.utils.data import TensorDataset

import hypexp
from hypexp.errors import UserError
from hypexp.evaluation.calibration import confidence_bins, expected_calibration_error, fit_temperature


def calibrated(images, classes=5):
    """Logits whose labels are drawn from their own probabilities."""
    logits = 2 * torch.randn(images, classes).double()
    return logits, torch.multinomial(logits.softmax(1), 1)[:, 0]


def test_the_worked_example():
    assert expected_calibration_error([0.9, 0.9, 0.7, 0.7], [1, 0, 1, 1]) == pytest.approx(35)


def test_bins_are_closed_on_the_right():
    assert np.flatnonzero(confidence_bins([0.2, 0.2001, 1.0], [1, 1, 1]).images).tolist() == [2, 3, 14]


def test_the_error_is_that_of_scikit_learns_curve():
    confidence, correct = torch.rand(500).double().numpy(), (torch.rand(500) < 0.7).numpy()
    accuracy, mean = calibration_curve(correct, confidence, n_bins=15)
    expected = np.average(np.abs(accuracy - mean), weights=np.histogram(confidence, 15, (0, 1))[0])
    assert expected_calibration_error(confidence, correct) == pytest.approx(100 * expected)


@pytest.mark.parametrize("scale", [0.02, 1, 3, 200])
def test_the_temperature_undoes_a_scale_and_minimises_the_loss(scale):
    logits, labels = calibrated(10_000)
    found = fit_temperature(scale * logits.numpy(), labels.numpy())
    assert found.bound == "none" and found.value == pytest.approx(scale, rel=0.04)
    best = minimize_scalar(lambda x: float(F.cross_entropy(scale * logits / math.exp(x), labels)))
    assert found.value == pytest.approx(math.exp(best.x), rel=1e-5)


def test_a_bound_is_named():
    logits = calibrated(50)[0].numpy()
    temperature, bound = fit_temperature(logits, logits.argmax(1))
    assert bound == "lower"
    confidence = torch.from_numpy(logits / temperature).softmax(1).amax(1).mean()
    assert confidence == pytest.approx(51 / 52, abs=1e-4)  # Laplace's rule, after 50 right answers in 50.
    assert fit_temperature(logits, logits.argmin(1)) == (math.exp(7), "upper")


class Overconfident(nn.Module):
    def forward(self, pixels):
        return 3 * (40 * pixels.flatten(1) - 20)


def test_evaluate_fits_on_the_validation_images_alone():
    (logits, labels), held = calibrated(2000), calibrated(2000)
    test, validation, shuffled = (
        TensorDataset((each.view(-1, 1, 1, 5).float() + 20) / 40, truth)
        for each, truth in ((logits, labels), held, (logits, labels.roll(1)))
    )
    results = hypexp.evaluate(Overconfident(), test, validation=validation)
    temperature = results["calibration/temperature"]
    assert temperature == pytest.approx(3, rel=0.1)
    assert results["test/calibrated/ece"] < 4 < 15 < results["test/ece"]
    for key, divisor in (("test/loss", 1), ("test/calibrated/loss", temperature)):
        assert results[key] == pytest.approx(log_loss(labels, (3 * logits / divisor).softmax(1)), rel=1e-4)

    plain = hypexp.evaluate(Overconfident(), test)
    assert plain == {key: results[key] for key in plain} and not any("calibrat" in key for key in plain)
    assert (
        hypexp.evaluate(Overconfident(), shuffled, validation=validation)["calibration/temperature"]
        == temperature
    )
    with pytest.raises(UserError, match="test images"):
        hypexp.evaluate(Overconfident(), test, validation=test)
