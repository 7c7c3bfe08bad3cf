"""Cross-entropy over negated distances, one ancestor against its node's negatives, with its gradient."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import softplus

from hypexp.trees.embedding.batches import PairBatch, add_to_columns, gather_columns
from hypexp.trees.embedding.chart import chart_of, dot

EMPTY_LOGIT = -1e30
# exp is many times slower where it underflows.
LOWEST_EXPONENT = -200.0
TINY = 1e-150


class Pairs(NamedTuple):
    offsets: Tensor  # y − x
    scales: Tensor  # λ_x λ_y
    squared_chords: Tensor  # ‖y − x‖² λ_x λ_y


class Objective:
    """Sums the loss and its gradient over batches, at fixed points.

    A node's ancestors all face the same negatives, so those are measured once a node, not once an edge.
    """

    def __init__(self, points: Tensor, curved: bool, temperature: float) -> None:
        self.curved, self.temperature = curved, temperature
        self.chart = chart_of(points, curved)
        self.loss = points.new_zeros(())
        self._table = torch.vstack(self.chart)
        # By the coordinates and, in the last row, by log λ; both times the temperature.
        self._derivatives = torch.zeros_like(self._table)

    def squared_chords(self, batch: PairBatch, others: Tensor) -> Tensor:
        return _pairs(self._table[:, None, batch.span], gather_columns(self._table, others)).squared_chords

    def add(self, batch: PairBatch, negatives: Tensor) -> Tensor:
        """Add a batch's terms, and return its squared chords to `negatives` (slots × nodes)."""
        own = self._table[:, batch.span]
        far_ends, near_ends = (
            gather_columns(self._table, negatives),
            gather_columns(self._table, batch.ancestors),
        )
        far, near = _pairs(own[:, None], far_ends), _pairs(gather_columns(own, batch.owners), near_ends)
        far_distance, far_slope = self._distance(far.squared_chords)
        near_distance, near_slope = self._distance(near.squared_chords)

        empty = negatives == batch.nodes
        logits = far_distance.div_(-self.temperature).masked_fill_(empty, EMPTY_LOGIT)
        largest = logits.amax(0)
        shares = logits.sub_(largest).clamp_min_(LOWEST_EXPONENT).exp_()
        total = shares.sum(0)
        margins = near_distance / self.temperature + (largest + total.log()).index_select(0, batch.owners)
        self.loss += softplus(margins) @ batch.weights

        pulls = margins.clamp_min_(LOWEST_EXPONENT).sigmoid_() * batch.weights
        pushes = torch.zeros_like(total).scatter_add_(0, batch.owners, pulls) / -total
        _differentiate(far_ends, far, (shares * pushes * far_slope).masked_fill_(empty, 0))
        _differentiate(near_ends, near, pulls * near_slope)
        add_to_columns(self._derivatives, negatives, far_ends)
        add_to_columns(self._derivatives, batch.ancestors, near_ends)
        # The pair's other end: the same derivative by log λ, and the opposite one by the coordinates.
        own_ends = far_ends.sum(1)
        add_to_columns(own_ends, batch.owners, near_ends)
        own_ends[:-1].neg_()
        self._derivatives[:, batch.span] += own_ends
        return far.squared_chords

    def gradient(self) -> Tensor:
        """Return the Riemannian gradient, in the embedder's orthonormal frame."""
        derivatives = self._derivatives / self.temperature
        if not self.curved:
            return derivatives[:-1]
        # ∂ log λ/∂x = λx, and the frame's vectors are 1/λ long in the chart.
        return torch.addcmul(derivatives[:-1] / self.chart.scale, self.chart.coordinates, derivatives[-1])

    def _distance(self, squared_chord: Tensor) -> tuple[Tensor, Tensor]:
        """Return the distance d, and its derivative by the squared chord q, which is finite at 0 too."""
        if not self.curved:
            distance = squared_chord.sqrt()
            return distance, 0.5 / distance.clamp_min(TINY)
        half = squared_chord / 2  # cosh d = 1 + q/2
        sinh = torch.addcmul(squared_chord, half, half).sqrt()
        return (half + sinh).log1p(), 0.5 / sinh.clamp_min(TINY)


def _pairs(own: Tensor, ends: Tensor) -> Pairs:
    """Measure each pair of points. The offsets overwrite the coordinates in `ends`."""
    offsets, scales = ends[:-1].sub_(own[:-1]), ends[-1] * own[-1]
    return Pairs(offsets, scales, dot(offsets, offsets) * scales)


def _differentiate(ends: Tensor, pairs: Pairs, by_chord: Tensor) -> None:
    """Overwrite `ends` with the derivatives by y and by log λ_y."""
    torch.mul(pairs.offsets, 2 * by_chord * pairs.scales, out=ends[:-1])
    torch.mul(pairs.squared_chords, by_chord, out=ends[-1])
