"""The norm's passes over the pixels, three forward and two backward, in the notation of `plain`.

The backward passes recompute what they need from the inputs. Each also sums the product of X with its
gradient, from which the gradient of s follows, since s only scales what comes in and goes out.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from hypexp.kernels.lorentz.cpu.rows import Image, RowTile
from hypexp.kernels.lorentz.plain import MAX_DELTA
from hypexp.kernels.simd.functions import at_least, at_most, epsilon, hyperbolic_angle, sinh_and_cosh, sqrt
from hypexp.kernels.simd.tracing import CHUNK, Pointer, Value, where
from hypexp.kernels.simd.vectors import Vector, elementwise


@dataclass
class Centre:
    """What takes the `inputs` to the points Z."""

    inputs: Pointer
    s: Value
    mu: Pointer
    mu_square: Value

    def offsets(self, tile: RowTile) -> Vector:
        """Return D = X − μ. Products of X itself would cancel in a tight batch."""
        return tile.read(self.inputs) * self.s - tile.per_channel(self.mu)


@dataclass
class Target:
    """What takes the points Z to the output."""

    scale: Value  # τ/δ
    beta: Pointer
    beta_time: Value
    mu_on_beta: Value


class _Centred:
    """The points Z = −μ ⊕ X = D + `mu_share`·μ, at the distance δ from the origin.

    Their loop over the channels also finds the `sums` of the vectors in `also`.
    """

    def __init__(self, tile: RowTile, centre: Centre, also: Sequence[Vector] = ()) -> None:
        self.tile, self.mu, self.offsets = tile, tile.per_channel(centre.mu), centre.offsets(tile)
        self.mu_time = mu_time = sqrt(centre.mu_square + 1)
        products = (self.offsets * self.offsets, self.offsets * self.mu)
        squares, self.offsets_on_mu, *self.sums = tile.sums(*products, *also)
        growth = squares + 2 * self.offsets_on_mu
        self.time = sqrt(at_least(growth + mu_time * mu_time, 1.0))
        self.rise = growth / (self.time + mu_time)
        versine = (mu_time * squares - self.offsets_on_mu * self.rise) / (self.time + mu_time)
        self.is_floored = versine < epsilon() ** 2
        versine = at_least(versine, epsilon() ** 2)
        self.sinh, self.cosh = sqrt(versine * (versine + 2)), versine + 1
        self.delta = hyperbolic_angle(self.sinh, self.cosh)
        self.mu_share = self.offsets_on_mu / (1 + mu_time) - self.rise
        self.on_mu = self.offsets_on_mu + self.mu_share * centre.mu_square

    def times(self, factor: Value) -> Vector:
        return self.tile.combine((factor, self.offsets), (factor * self.mu_share, self.mu))

    def radial_share(self, grad_sinh: Value) -> Value:
        """Return the multiple of Z in its own gradient that comes from a gradient of ‖Z‖."""
        return where(self.is_floored, 0.0, grad_sinh / self.sinh)

    def backward(self, grad: Vector, grad_on_mu: Value, grad_on_z: Value) -> tuple[Vector, Vector, Value]:
        """Return the gradients of X and μ, and the first's product with X.

        It takes Z's gradient, and that gradient's products with μ and Z.
        """
        mu_factor = 1 + self.mu_time
        over_time, over_factor = grad_on_mu / self.time, grad_on_mu / mu_factor
        grad_points = grad + self.tile.combine(
            (-over_time, self.offsets), (over_time * (self.rise - 1) / mu_factor, self.mu)
        )
        grad_mu = self.tile.combine(
            (self.mu_share - 1, grad),
            (over_factor, self.offsets),
            (over_factor * (mu_factor - self.offsets_on_mu) / (self.mu_time * mu_factor), self.mu),
        )
        return grad_points, grad_mu, grad_on_z + over_time

    def distance_backward(self, grad_delta: Value | float) -> tuple[Vector, Vector, Value]:
        """Return what `backward` does, for a gradient of δ."""
        radial = self.radial_share(grad_delta / self.cosh)
        return self.backward(self.times(radial), radial * self.on_mu, radial * self.sinh * self.sinh)


class _Moved:
    """The points β ⊕ W = W + `beta_share`·β, with W = `stretch`·Z at the distance τ from the origin."""

    def __init__(self, z: _Centred, target: Target, offsets_on_beta: Value) -> None:
        tau = target.scale * z.delta
        self.is_capped = abs(tau) > MAX_DELTA
        self.sinh, self.cosh = sinh_and_cosh(at_least(at_most(tau, MAX_DELTA), -MAX_DELTA))
        self.stretch = self.sinh / z.sinh
        self.z_on_beta = offsets_on_beta + z.mu_share * target.mu_on_beta
        self.beta_share = self.cosh + self.stretch * self.z_on_beta / (1 + target.beta_time)


def sum_points(image: Image, inputs: Pointer, s: Value) -> None:
    """Sum the number X₀ and the vector X."""
    for tile in image:
        points = tile.read(inputs) * s
        (squares,) = tile.sums(tile.added(0, points) * points)
        tile.add(0, sqrt(squares + 1))


def sum_distances(image: Image, centre: Centre) -> None:
    for tile in image:
        tile.add(0, _Centred(tile, centre).delta)


def move(
    image: Image, centre: Centre, target: Target, shortcut: Pointer | None, relu: bool, output: Pointer
) -> None:
    for tile in image:
        beta = tile.per_channel(target.beta)
        z = _Centred(tile, centre, [centre.offsets(tile) * beta])
        moved = _Moved(z, target, *z.sums)
        result = z.times(moved.stretch / centre.s) + tile.combine((moved.beta_share / centre.s, beta))
        if shortcut is not None:
            result += tile.read(shortcut)
        if relu:
            result = elementwise(at_least, result, 0.0)
        tile.evaluate(tile.written(output, result))


def move_backward(
    image: Image,
    centre: Centre,
    target: Target,
    from_batch: bool,
    relu_output: Pointer | None,
    grad_output: Pointer,
    grad_inputs: Pointer,
    grad_shortcut: Pointer | None,
) -> None:
    """Write the gradients of the maps for fixed statistics, and sum s times the others.

    The numbers are for log s and the scale, and the vectors for μ and β. If the statistics are `from_batch`,
    a third vector is the derivative of δ by μ.
    """
    for tile in image:
        offsets, mu, beta = centre.offsets(tile), tile.per_channel(centre.mu), tile.per_channel(target.beta)
        grad = tile.read(grad_output)
        if relu_output is not None:
            grad = elementwise(lambda kept, each: where(kept <= 0, 0.0, each), tile.read(relu_output), grad)
        z = _Centred(tile, centre, [offsets * beta, grad * offsets, grad * mu, grad * beta])
        offsets_on_beta, on_offsets, on_mu, on_beta = z.sums
        moved = _Moved(z, target, offsets_on_beta)
        on_z = on_offsets + z.mu_share * on_mu

        # W's gradient is grad + lift·β.
        lift = on_beta / (1 + target.beta_time)
        stretched_lift, grad_stretch = moved.stretch * lift, on_z + lift * moved.z_on_beta
        grad_tau = where(moved.is_capped, 0.0, grad_stretch * moved.cosh / z.sinh + on_beta * moved.sinh)
        radial = z.radial_share(grad_tau * target.scale / z.cosh - grad_stretch * moved.stretch / z.sinh)
        grad_points, grad_mu, scaling = z.backward(
            tile.combine((moved.stretch, grad), (stretched_lift, beta)) + z.times(radial),
            moved.stretch * on_mu + stretched_lift * target.mu_on_beta + radial * z.on_mu,
            moved.stretch * grad_stretch + radial * z.sinh * z.sinh,
        )
        through_time = -stretched_lift * moved.z_on_beta / ((1 + target.beta_time) * target.beta_time)
        grad_beta = tile.combine((moved.beta_share, grad), (through_time, beta))
        grad_beta += z.times(stretched_lift)

        results = [tile.written(grad_inputs, grad_points), tile.added(0, grad_mu), tile.added(1, grad_beta)]
        if from_batch:
            results.append(tile.added(2, z.distance_backward(1.0)[1]))
        if grad_shortcut is not None:
            results.append(tile.written(grad_shortcut, grad))
        tile.evaluate(*results)
        tile.add(0, scaling - moved.stretch * on_z - moved.beta_share * on_beta)
        tile.add(1, grad_tau * z.delta)


def statistics_backward(
    image: Image, centre: Centre, grad_delta: Value, grad_sums: Pointer, grad_inputs: Pointer
) -> None:
    """Add the statistics' share to the inputs' gradient, and sum their share of the gradient of log s.

    `grad_sums` holds the gradient of each image's sum of points (X₀, X).
    """
    grad_sums += CHUNK * (image.channels + 1)
    for tile in image:
        z = _Centred(tile, centre)
        grad_points, _, scaling = z.distance_backward(grad_delta)
        share = grad_sums[0] / z.time
        grad_points += tile.per_channel(grad_sums + 1) + tile.combine((share, z.offsets + z.mu))
        tile.evaluate(tile.written(grad_inputs, tile.read(grad_inputs) + grad_points * centre.s))
        # A midpoint ignores the length of the sum, so all else in the mean's share adds up to 0.
        tile.add(0, scaling - share)
