"""The supplements' gradients, as printed, against autograd."""

import pytest
import torch
from torch.autograd.functional import jacobian, vjp

C = 0.7
S = C**0.5
X, Y, U = torch.tensor([[0.3, -0.5, 0.2], [-0.1, 0.4, 0.6], [1.0, 2.0, -0.5]], dtype=torch.float64)
A, B = 1 + 2 * C * X @ Y + C * Y @ Y, 1 - C * X @ X
D = 1 + 2 * C * X @ Y + C**2 * (X @ X) * (Y @ Y)
THETA = A * U @ X + B * U @ Y
N = Y.norm()


def add(x, y):
    numerator = (1 + 2 * C * x @ y + C * y @ y) * x + (1 - C * x @ x) * y
    return numerator / (1 + 2 * C * x @ y + C**2 * (x @ x) * (y @ y))


def along(v, function):
    return function(S * v.norm()) * v / (S * v.norm())


def step(x, v):
    return along(v, lambda length: torch.tanh(length / (1 - C * x @ x)))


def log(x, z):
    return (1 - C * x @ x) * along(z, torch.atanh)


def radial(slope, value):
    """The shape that equations 9, 11, 16, 21 and 25 share."""
    return U @ Y * (slope / N**2 - value / (S * N**3)) * Y + value / (S * N) * U


def equation_16(power):
    return radial(1 / (torch.cosh(S * N / B) ** 2 * B**power), torch.tanh(S * N / B))


# Each function, where it is differentiated, and the printed product of U and its Jacobian.
EQUATIONS = {
    2: (
        lambda x: add(x, Y),
        X,
        A / D * U - 2 * C / D * (U @ Y + THETA * C * N**2 / D) * X + 2 * C / D * (U @ X - THETA / D) * Y,
    ),
    3: (
        lambda y: add(X, y),
        Y,
        B / D * U + 2 * C / D * (U @ X - THETA / D) * X + 2 * C / D * (U @ X - C * X @ X * THETA / D) * Y,
    ),
    9: (lambda v: along(v, torch.tanh), Y, radial(torch.cosh(S * N) ** -2, torch.tanh(S * N))),
    11: (lambda y: along(y, torch.atanh), Y, radial(1 / (1 - C * N**2), torch.atanh(S * N))),
    15: (lambda x: step(x, Y), X, 2 * C * U @ Y / (torch.cosh(S * N / B) * B) ** 2 * X),
    20: (lambda x: log(x, Y), X, -torch.atanh(S * N) * 2 * C * U @ Y / (S * N) * X),
    21: (lambda z: log(X, z), Y, radial(B / (1 - C * N**2), B * torch.atanh(S * N))),
    23: (lambda x: 2 / (1 - C * x @ x) * U / (U @ U), X, 4 * C / B**2 * X),
    25: (lambda x: x / (S * x.norm()), Y, radial(0, 1)),
}


@pytest.mark.parametrize("number", EQUATIONS)
def test_nine_are_right(number):
    function, point, printed = EQUATIONS[number]
    torch.testing.assert_close(printed, vjp(function, point, U)[1])


def test_equation_16_has_a_square_too_many():
    true = vjp(lambda v: step(X, v), Y, U)[1]
    torch.testing.assert_close(equation_16(power=1), true)
    assert not torch.allclose(equation_16(power=2), true, rtol=0.01)


def test_the_clipped_supplements_equation_9_is_no_gradient_of_exp0():
    printed = 1 - torch.tanh(S * N) ** 2 + 2 * torch.tanh(S * N) / (S * N)
    stretches = torch.linalg.svdvals(jacobian(lambda v: along(v, torch.tanh), Y))
    assert stretches.min() < stretches.max() < 1 < printed
