"""Negatives: uniform draws, and a running search for each node's nearest non-ancestors, its rivals.

A node's negatives fill k slots, and slot i only ever holds a node whose number is i modulo k. So none appears
twice, and an ancestor can be in one slot only: one comparison an edge rules them all out, with no search and
no second draw. A slot that holds the node itself is empty.
"""

import torch
from torch import Tensor

from hypexp.trees.embedding.batches import PairBatch, gather_columns

# Where a challenger comes from; see `challengers`.
RIVAL_AS_GUIDE = 0.4
GUIDES_RIVALS = 0.7


class Sampler:
    def __init__(self, size: int, rivals: int, generator: torch.Generator) -> None:
        self.size = size
        self.generator = generator
        self.rivals = torch.arange(size, device=generator.device).repeat(rivals, 1)

    def uniform(self, batch: PairBatch, slots: int) -> Tensor:
        """slots × nodes, every non-ancestor equally likely.

        Each slot takes one random shift along the numbering, so that memory is read in order.
        """
        rows = -(-self.size // slots)
        shifts = torch.randint(rows, (slots, 1), generator=self.generator, device=batch.nodes.device)
        drawn = batch.nodes // slots * slots + (shifts * slots + _slots(slots, batch))
        return self._admit(batch, torch.where(drawn < rows * slots, drawn, drawn - rows * slots))

    def challengers(self, batch: PairBatch) -> Tensor:
        """A candidate for each of the rivals' slots: a guide's own rivals, or the nodes numbered next to it.

        The guide is one of the node's rivals, or a relative at a log-uniform offset in the numbering.
        """
        slots = len(self.rivals)
        offset, side, slot, guide_kind, source = torch.rand(
            5, len(batch.nodes), generator=self.generator, device=batch.nodes.device
        )
        relative = (batch.nodes + (self.size**offset).copysign(side - 0.5).long()) % self.size
        rival = self.rivals[:, batch.span].gather(0, (slot * slots).long().clamp_max(slots - 1)[None])[0]
        guide = torch.where(guide_kind < RIVAL_AS_GUIDE, rival, relative)
        beside = guide // slots * slots + _slots(slots, batch)
        borrowed = gather_columns(self.rivals, guide)
        # The guide's empty slots hold the guide itself, whose number does not fit them.
        return self._admit(
            batch, torch.where((source < GUIDES_RIVALS) & (borrowed != guide), borrowed, beside)
        )

    def keep_nearer(
        self, batch: PairBatch, chords: Tensor, challengers: Tensor, challenger_chords: Tensor
    ) -> None:
        """`chords` are the squared chords to the present rivals."""
        rivals = self.rivals[:, batch.span]
        wins = (rivals == batch.nodes) | ((challenger_chords < chords) & (challengers != batch.nodes))
        rivals.copy_(torch.where(wins, challengers, rivals))

    def _admit(self, batch: PairBatch, drawn: Tensor) -> Tensor:
        """Empty the slots that hold an ancestor, or a number past the last node."""
        places = batch.ancestors % len(drawn) * len(batch.nodes) + batch.owners
        is_ancestor = drawn.view(-1).index_select(0, places) == batch.ancestors
        marked = drawn.view(-1).scatter_add(0, places, is_ancestor * self.size).view_as(drawn)
        return torch.where(marked < self.size, drawn, batch.nodes)


def _slots(count: int, batch: PairBatch) -> Tensor:
    return torch.arange(count, device=batch.nodes.device)[:, None]
