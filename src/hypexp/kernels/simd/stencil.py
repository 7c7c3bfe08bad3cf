"""Which input pixel each tap of a convolution meets, as tables that make one kernel serve every geometry.

A channel is first copied into a few planes: one for each column of the filter, and for each row's phase in
the stride. A tap's inputs for a run of output pixels then lie side by side, at a fixed offset in them.
"""

from typing import NamedTuple

import numpy as np


class Axis(NamedTuple):
    """One axis of a convolution: output p meets the input at p·`stride` + tap, if that is in range."""

    inputs: int
    outputs: int
    taps: tuple[int, ...]
    stride: int = 1

    def met(self, count: int, tap: int) -> np.ndarray:
        """For `count` positions, the input that this tap meets, or −1."""
        index = np.arange(count) * self.stride + tap
        return np.where((index >= 0) & (index < self.inputs), index, -1)

    def phases(self) -> "Axis":
        """Its taps deal the inputs out by their phase in the stride."""
        return Axis(self.inputs, -(-self.inputs // self.stride), tuple(range(self.stride)), self.stride)

    def transposed(self) -> tuple["Axis", list[tuple[list[int], list[int]]]]:
        """From the outputs back to the inputs of any one phase, which takes no stride.

        Also, for each phase, which of the forward taps reach it, and which of the new taps they become.
        """
        reaching = [
            {
                index: (phase - tap) // self.stride
                for index, tap in enumerate(self.taps)
                if (phase - tap) % self.stride == 0
            }
            for phase in range(self.stride)
        ]
        taps = tuple(sorted({tap for phase in reaching for tap in phase.values()}))
        pairs = [(list(phase), [taps.index(tap) for tap in phase.values()]) for phase in reaching]
        return Axis(self.outputs, self.phases().outputs, taps), pairs


class Stencil(NamedTuple):
    indices: np.ndarray  # for each place in a channel's planes, the input pixel, or −1 for a zero
    starts: np.ndarray | None  # for each tile of those, where its pixels begin if they are consecutive
    offsets: np.ndarray  # of the taps: (channels, rows, columns)
    channel_stride: int


def stencil(rows: Axis, columns: Axis, channels: int, lanes: int) -> Stencil:
    first = min(rows.taps)
    shifts = [divmod(tap - first, rows.stride) for tap in rows.taps]
    phases = sorted({phase for _, phase in shifts})
    height, pixels = rows.outputs + max(shifts)[0], rows.outputs * columns.outputs
    planes = []
    for phase in phases:
        for tap in columns.taps:
            down, across = rows.met(height, first + phase)[:, None], columns.met(columns.outputs, tap)
            plane = np.where((down >= 0) & (across >= 0), down * columns.inputs + across, -1).ravel()
            # Whole tiles, with room for the dead lanes of the last tile of outputs.
            spare = -pixels % lanes
            planes.append(np.pad(plane, (0, spare + -(len(plane) + spare) % lanes), constant_values=-1))
    taps = [
        (phases.index(phase) * len(columns.taps) + column) * len(planes[0]) + shift * columns.outputs
        for shift, phase in shifts
        for column in range(len(columns.taps))
    ]
    indices = np.concatenate(planes).astype(np.int32)
    # The extra cache line keeps the channels in different cache sets.
    stride = len(indices) + 16
    offsets = (np.arange(channels, dtype=np.int64)[:, None] * stride + taps).reshape(
        channels, len(rows.taps), -1
    )
    return Stencil(indices, _starts(indices.reshape(-1, lanes)), offsets, stride)


def _starts(tiles: np.ndarray) -> np.ndarray | None:
    shifted = np.ma.masked_where(tiles < 0, tiles - np.arange(tiles.shape[1]))
    lowest, highest = shifted.min(1).filled(0), shifted.max(1).filled(0)
    return lowest.astype(np.int64) if np.array_equal(lowest, highest) else None
