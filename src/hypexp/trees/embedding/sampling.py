"""Draws each node's negatives uniformly, and searches for its hard negatives: the nearest non-ancestors.

A node's negatives fill k slots, and slot i only ever holds a node whose number is i modulo k. So none appears
twice, and an ancestor can be in one slot only: one comparison an edge rules them all out, with no search and
no second draw. A slot that holds the node itself is empty.
"""

import torch
from torch import Tensor

from hypexp.trees.embedding.batches import PairBatch, gather_columns

# The chances that the guide is a hard negative, and that the candidates are the guide's hard negatives.
HARD_GUIDE_CHANCE = 0.4
BORROWING_CHANCE = 0.7


class Sampler:
    def __init__(self, size: int, slots: int, generator: torch.Generator) -> None:
        self.size = size
        self.generator = generator
        self.hard_negatives = torch.arange(size, device=generator.device).repeat(slots, 1)

    def uniform(self, batch: PairBatch, slots: int) -> Tensor:
        """Draw slots × nodes negatives, with every non-ancestor equally likely.

        Each slot takes one random shift along the numbering, so that memory is read in order.
        """
        rows = -(-self.size // slots)
        shifts = torch.randint(rows, (slots, 1), generator=self.generator, device=batch.nodes.device)
        drawn = batch.nodes // slots * slots + (shifts * slots + _slots(slots, batch))
        return self._admit(batch, torch.where(drawn < rows * slots, drawn, drawn - rows * slots))

    def candidates(self, batch: PairBatch) -> Tensor:
        """Propose a node for each slot: a guide's own hard negatives, or the nodes numbered next to it.

        The guide is one of the node's hard negatives, or a relative at a log-uniform offset in the numbering.
        """
        slots = len(self.hard_negatives)
        offset, side, slot, guide_kind, source = torch.rand(
            5, len(batch.nodes), generator=self.generator, device=batch.nodes.device
        )
        relative = (batch.nodes + (self.size**offset).copysign(side - 0.5).long()) % self.size
        chosen_slot = (slot * slots).long().clamp_max(slots - 1)
        hard = self.hard_negatives[:, batch.span].gather(0, chosen_slot[None])[0]
        guide = torch.where(guide_kind < HARD_GUIDE_CHANCE, hard, relative)
        beside = guide // slots * slots + _slots(slots, batch)
        borrowed = gather_columns(self.hard_negatives, guide)
        # The guide's empty slots hold the guide itself, whose number does not fit them.
        borrows = (source < BORROWING_CHANCE) & (borrowed != guide)
        return self._admit(batch, torch.where(borrows, borrowed, beside))

    def keep_nearer(
        self, batch: PairBatch, chords: Tensor, candidates: Tensor, candidate_chords: Tensor
    ) -> None:
        """Replace each hard negative whose candidate is nearer. Both are measured by squared chords."""
        hard = self.hard_negatives[:, batch.span]
        wins = (hard == batch.nodes) | ((candidate_chords < chords) & (candidates != batch.nodes))
        hard.copy_(torch.where(wins, candidates, hard))

    def _admit(self, batch: PairBatch, drawn: Tensor) -> Tensor:
        """Empty the slots that hold an ancestor, or a number past the last node."""
        places = batch.ancestors % len(drawn) * len(batch.nodes) + batch.owners
        is_ancestor = drawn.view(-1).index_select(0, places) == batch.ancestors
        marked = drawn.view(-1).scatter_add(0, places, is_ancestor * self.size).view_as(drawn)
        return torch.where(marked < self.size, drawn, batch.nodes)


def _slots(count: int, batch: PairBatch) -> Tensor:
    return torch.arange(count, device=batch.nodes.device)[:, None]
