"""exp₀, log₀ and the Möbius residual on a tile of pixels, each with its gradient."""

from typing import NamedTuple

from hypexp.kernels.simd.functions import at_least, at_most, epsilon, hyperbolic_angle, sinh_and_versine, sqrt
from hypexp.kernels.simd.tiles import Pixels, Planes
from hypexp.kernels.simd.tracing import Pointer, Value, real_type, where
from hypexp.kernels.simd.vectors import Channels, Vector, elementwise


class Points(NamedTuple):
    """Points X of the unit hyperboloid with their versines X₀ − 1, or the gradients of both.

    The two are differentiated as if they were independent. Carrying the versine saves a sum over channels
    wherever a norm is needed.
    """

    space: Vector
    versine: Value


class BallConstants:
    """c and 2√c, and the cap as a θ, its sinh and its versine."""

    def __init__(self, c: Pointer, max_theta: Value, max_sinh: Value, max_versine: Value) -> None:
        self.c = c[0].to(real_type())
        self.two_s = sqrt(self.c) * 2
        self.max_theta, self.max_sinh, self.max_versine = max_theta, max_sinh, max_versine


def sinh_of(versine: Value) -> Value:
    return sqrt(versine * (versine + 2))


def rectified(vector: Vector) -> Vector:
    """Return the ReLU of a vector."""
    return elementwise(at_least, vector, 0.0)


def rectified_backward(grad: Vector, vector: Vector) -> Vector:
    return elementwise(lambda g, x: where(x <= 0, 0.0, g), grad, vector)


class Exponential:
    """exp₀ for vectors v of given squared norms: X = gain·v, at θ = min(scale·‖v‖, cap)."""

    def __init__(self, squares: Value, scale: Value, ball: BallConstants) -> None:
        self.scale, self.ball = scale, ball
        # Below this floor the gain and cosh θ are constant to the last bit.
        self.theta = sqrt(at_least(squares * (scale * scale), epsilon()))
        self.inverse = 1 / self.theta
        self.sinh, self.versine = sinh_and_versine(at_most(self.theta, ball.max_theta))
        self.gain = self.sinh * self.inverse * scale

    def radial_gradient(self, projection: Value, grad_versine: Value) -> Value:
        """Return the multiple of v in v's gradient, besides gain·∇X. `projection` is ⟨∇X, v⟩."""
        along = projection * self.inverse
        grad_theta = along * self.scale * (self.versine + 1) + grad_versine * self.sinh
        grad_theta = where(self.theta < self.ball.max_theta, grad_theta, 0.0)
        return (grad_theta - along * self.gain) * self.inverse * (self.scale * self.scale)


class Expmap:
    def __init__(self, tile: Channels, tangents: Vector, ball: BallConstants) -> None:
        self.tile, self.tangents = tile, tangents
        self.map = Exponential(tile.dot(tangents, tangents), ball.two_s, ball)
        self.output = Points(tangents * self.map.gain, self.map.versine)

    def backward(self, grad: Points) -> Vector:
        radial = self.map.radial_gradient(self.tile.dot(grad.space, self.tangents), grad.versine)
        return grad.space * self.map.gain + self.tangents * radial


class Logmap:
    """log₀, then ReLU if asked: v = gain·X."""

    def __init__(self, tile: Channels, points: Points, ball: BallConstants, relu: bool) -> None:
        self.tile, self.space, self.ball, self.relu = tile, points.space, ball, relu
        versine = at_least(points.versine, epsilon())
        sinh, self.cosh = sinh_of(versine), versine + 1
        self.theta, self.inverse = hyperbolic_angle(sinh, self.cosh), 1 / sinh
        self.gain = at_most(self.theta, ball.max_theta) * self.inverse * (1 / ball.two_s)
        self.output = self.space * self.gain
        if relu:
            self.output = rectified(self.output)

    def through_relu(self, grad: Vector) -> Vector:
        return rectified_backward(grad, self.space) if self.relu else grad

    def backward(self, grad: Vector, also: tuple[Vector, ...] = ()) -> Points:
        """Return the points' gradients, from a `grad` that has been `through_relu`."""
        slope = where(self.theta < self.ball.max_theta, 1 / self.theta, 0.0) - self.cosh * self.inverse
        (along,) = self.tile.sums(grad * self.space, also=also)
        return Points(grad * self.gain, along * self.gain * slope * self.inverse)

    def write_backward(self, grad: Vector, gradients: Planes) -> None:
        """Write the result of `backward`, in its own loop over channels."""
        tile = self.tile
        assert isinstance(tile, Pixels)
        grad_versine = self.backward(grad, also=(tile.written(gradients, grad * self.gain),)).versine
        gradients.store(tile, tile.channels, grad_versine)


class MobiusSum:
    """X ⊕ Z = Z + κ·x, where x is the capped X in the unit ball, and κ is λ_Z plus the sum's versine."""

    def __init__(self, tile: Pixels, left: Points, right: Points, ball: BallConstants) -> None:
        self.tile, self.left, self.right = tile, left.space, right.space
        self.versine = at_least(left.versine, epsilon())
        self.within = self.versine < ball.max_versine
        self.left_factor, self.right_factor = at_most(self.versine, ball.max_versine) + 2, right.versine + 2
        # x = shrink·X
        radius = where(self.within, 1.0, ball.max_sinh / (ball.max_versine + 2))
        self.shrink = radius / where(self.within, self.left_factor, sinh_of(self.versine))
        # λ_Z·(x + z): nearly opposed points cancel here, before anything large multiplies them.
        total = right.space + left.space * (self.shrink * self.right_factor)
        versine = tile.dot(total, total) * self.left_factor / (self.right_factor * 2)
        self.output = Points(total + left.space * (self.shrink * versine), versine)

    def backward(self, grad: Points) -> tuple[Points, Points]:
        """Return the gradients of X and Z, through κ = λ_X·(Z₀ + ⟨x, Z⟩)."""
        tile, kappa = self.tile, self.output.versine + self.right_factor
        along, crossed = tile.sums(grad.space * self.left, self.right * self.left)
        grad_kappa = along * self.shrink + grad.versine
        pull = grad_kappa * self.left_factor
        grad_left = tile.keep(grad.space * (kappa * self.shrink) + self.right * (pull * self.shrink))
        grad_log_shrink = (along * kappa + crossed * pull) * self.shrink
        # Within the cap, the shrink is 1/λ_X. Past it, λ_X is fixed and the shrink goes as 1/‖X‖.
        within = grad_kappa * kappa - grad_log_shrink
        past = grad_log_shrink * (-1 - 1 / self.versine)
        grad_versine = where(self.within, within, past) / (self.versine + 2)
        grad_right = grad.space + self.left * (pull * self.shrink)
        return Points(grad_left, grad_versine), Points(grad_right, pull - grad.versine)
