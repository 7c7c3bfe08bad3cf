"""The part of batch norm that is the same for every pixel: small kernels, in float64, between the others."""

from hypexp.kernels.poincare.arguments import MIN_GAMMA
from hypexp.kernels.poincare.cpu.tangents import BallConstants, Expmap, Logmap, Points
from hypexp.kernels.simd.functions import at_least, copysign, sqrt
from hypexp.kernels.simd.tracing import Pointer, Value, where
from hypexp.kernels.simd.vectors import Channels, Vector, per_channel, stored


class Frame:
    """The scale t, and the isometry that takes a point seen from the mean, m, to it seen from the bias, b.

    Both are points of the unit ball. Transport from m to b is the rotation gyr[b, −m], and the translation
    by b follows. Both act in the plane of m and b alone. For a point (Y, Y₀), the 3 × 3 `mixing` takes
    (⟨m, Y⟩, ⟨b, Y⟩, Y₀) to the multiples of m and b that are added to Y, and to the new time part. The
    `lever` is (−m) ⊕ b: moving either end by ξ turns the transport by ξ ∧ lever.
    """

    VECTORS, SCALARS = 3, 11

    def __init__(self, start: Pointer, channels: Value) -> None:
        self.centre, self.bias, self.lever, scalars = (start + channels * row for row in range(4))
        self.centre_factor, self.t, self.mixing = scalars, scalars + 1, scalars + 2


class Moments(Channels):
    """In float64: the mean m with its λ, Σ Y·δ/sinh δ, Σ cosh δ, the batch's size, σ² + eps, and t."""

    VECTORS, SCALARS = 2, 5

    def __init__(self, start: Pointer, channels: Value, frame: Frame, ball: BallConstants) -> None:
        super().__init__(channels)
        self.frame, self.ball = frame, ball
        self.centre, self.logarithms, scalars = (start + channels * row for row in range(3))
        self.factor, self.length, self.size, self.spread, self.t = (
            scalars + row for row in range(self.SCALARS)
        )

    def set_centre(self, point: Vector, factor: Value) -> None:
        self.evaluate(stored(self.centre, stored(self.frame.centre, point)))
        self.factor[0] = self.frame.centre_factor[0] = factor

    def set_mean_of(self, space: Vector, time: Value) -> None:
        """Set the mean to the point in the direction of this sum of points."""
        # Rounding can leave the sum of equal points outside the cone; the mean never lies past the cap.
        least = time / (self.ball.max_versine + 1)
        self.length[0] = length = sqrt(at_least(time * time - self.dot(space, space), least * least))
        self.set_centre(space * (1 / (time + length)), time / length + 1)


class Response:
    """What the batch's statistics add to Y's gradient: the mean's `vector`, and the variance's `rate`."""

    def __init__(self, start: Pointer, channels: Value, frechet: bool) -> None:
        self.vector, self.rate, self.frechet = start, start + channels, frechet


class Transport:
    def __init__(self, moments: Moments, bias: Pointer) -> None:
        self.moments, self.expmap = moments, Expmap(moments, per_channel(bias), moments.ball)
        self.factor = self.expmap.output.versine + 2
        self.m, self.b = per_channel(moments.centre), self.expmap.output.space * (1 / self.factor)
        self.mm, self.mb, self.bb = mm, mb, bb = moments.sums(
            self.m * self.m, self.m * self.b, self.b * self.b
        )
        self.inverse = inverse = 2 / (1 - mb * 2 + mm * bb)
        self.rotation = [[-bb * inverse, inverse], [(mb * 2 - 1) * inverse, -mm * inverse]]

    def rotate(self, vector: Vector) -> Vector:
        on_m, on_b = self.moments.sums(vector * self.m, vector * self.b)
        of_m, of_b = (first * on_m + second * on_b for first, second in self.rotation)
        return vector + self.m * of_m + self.b * of_b

    def write(self, frame: Frame) -> None:
        mm, mb, bb, scale = self.mm, self.mb, self.bb, self.factor * self.inverse
        lever = (self.b * (1 - mm) - self.m * (1 - mb * 2 + bb)) * (self.inverse / 2)
        self.moments.evaluate(stored(frame.bias, self.b), stored(frame.lever, lever))
        # λ_b·⟨b, RY⟩, as a combination of ⟨m, Y⟩ and ⟨b, Y⟩.
        advance = [scale * bb * (mb - 1), scale * (1 - mm * bb) / 2]
        rows = [
            [*self.rotation[0], self.factor * 0],
            [self.rotation[1][0] + advance[0], self.rotation[1][1] + advance[1], self.factor],
            [*advance, self.factor - 1],
        ]
        for place, value in enumerate(value for row in rows for value in row):
            frame.mixing[place] = value


def given_mean(moments: Moments, mean: Pointer, variance: Pointer, statistics: Pointer) -> None:
    point = Expmap(moments, stored(statistics, per_channel(mean)), moments.ball).output
    moments.set_centre(point.space * (1 / (point.versine + 2)), point.versine + 2)
    statistics[moments.channels] = variance[0]


def midpoint(moments: Moments, total: Pointer) -> None:
    """Find the midpoint from the `total` of `sum_points`."""
    moments.size[0] = total[moments.channels + 1]
    moments.set_mean_of(per_channel(total), total[moments.channels])


def frechet_step(moments: Moments, total: Pointer) -> None:
    """Step towards the Fréchet mean. The `total` of `sum_distances` is seen from the mean."""
    m, factor, time = per_channel(moments.centre), moments.factor[0], total[moments.channels]
    along = moments.dot(per_channel(total), m) * factor
    moments.set_mean_of(per_channel(total) + m * (factor * time + along), (factor - 1) * time + along)


def batch_statistics(moments: Moments, total: Pointer, statistics: Pointer) -> None:
    """log₀ μ and σ², from the last `total` of `sum_distances`."""
    mean = Points(per_channel(moments.centre) * moments.factor[0], moments.factor[0] - 2)
    tangent = Logmap(moments, mean, moments.ball, relu=False).output
    moments.evaluate(stored(statistics, tangent), stored(moments.logarithms, per_channel(total)))
    statistics[moments.channels] = total[moments.channels + 1] / (moments.size[0] * moments.ball.c)


def set_frame(moments: Moments, statistics: Pointer, gamma: Pointer, bias: Pointer, eps: Value) -> None:
    moments.spread[0] = spread = statistics[moments.channels].to("double") + eps
    moments.t[0] = moments.frame.t[0] = sqrt(at_least(abs(gamma[0].to("double")), MIN_GAMMA) / spread)
    Transport(moments, bias).write(moments.frame)


def norm_gradients(
    moments: Moments,
    total: Pointer,
    gamma: Pointer,
    bias: Pointer,
    grad_gamma: Pointer,
    grad_bias: Pointer,
    grad_centre: Pointer,
) -> None:
    """Find the gradients of the norm's parameters from this rank's `total` of `output_backward`."""
    sign, grad_t = gamma[0].to("double"), total[moments.channels * 2]
    grad_size = grad_t / (moments.t[0] * moments.spread[0] * 2)
    grad_gamma[0] = grad_size * copysign(where(abs(sign) > 0, 1.0, 0.0), sign)
    # A unit step moves β along its ray as far as its tangent vector, and sideways less by sinh θ/θ.
    transport = Transport(moments, bias)
    step, tangent, exp = (
        transport.rotate(per_channel(total + moments.channels)),
        per_channel(bias),
        transport.expmap.map,
    )
    ball = moments.ball
    radial = where(exp.theta < ball.max_theta, ball.two_s, 0.0) - exp.gain
    radial *= moments.dot(step, tangent) * (ball.c * 4) * exp.inverse * exp.inverse
    moments.evaluate(
        stored(grad_bias, step * exp.gain + tangent * radial), stored(grad_centre, per_channel(total))
    )


def batch_response(moments: Moments, total: Pointer, response: Response) -> None:
    """Find the `Response` from all ranks' `total` of `output_backward`. The `vector` is the midpoint's."""
    rate = total[moments.channels * 2] * moments.t[0] / (moments.size[0] * moments.spread[0] * moments.ball.c)
    response.rate[0] = rate
    pull = per_channel(total) + per_channel(moments.logarithms) * rate
    moments.evaluate(stored(response.vector, pull * (1 / moments.length[0])))
