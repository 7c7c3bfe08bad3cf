"""Which input pixel each tap of a convolution meets, as tables that make one kernel serve every geometry.

A channel is first copied into a few planes: one for each column of the filter, and for each row's phase in
the stride. A tap's inputs for a run of output pixels then lie side by side, at a fixed offset in them.
"""

from typing import NamedTuple

import numpy as np


class Axis(NamedTuple):
    """Output position p meets the input at (p·`up` + tap)/`down`, if that is whole and in range."""

    inputs: int
    outputs: int
    taps: tuple[int, ...]
    up: int = 1
    down: int = 1

    def transposed(self) -> "Axis":
        return Axis(self.outputs, self.inputs, tuple(-tap for tap in self.taps), self.down, self.up)

    def met(self, count: int, tap: int) -> np.ndarray:
        """For `count` positions, the input that this tap meets, or −1."""
        index, remainder = np.divmod(np.arange(count) * self.up + tap, self.down)
        return np.where((remainder == 0) & (index >= 0) & (index < self.inputs), index, -1)


class Stencil(NamedTuple):
    indices: np.ndarray  # for each place in a channel's planes, the input pixel, or −1 for a zero
    starts: np.ndarray | None  # for each tile of those, where its pixels begin if they are consecutive
    offsets: np.ndarray  # of each channel's taps
    channel_stride: int


def stencil(rows: Axis, columns: Axis, channels: int, lanes: int) -> Stencil:
    first = min(rows.taps)
    shifts = [divmod(tap - first, rows.up) for tap in rows.taps]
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
    offsets = (np.arange(channels, dtype=np.int64)[:, None] * stride + taps).ravel()
    return Stencil(indices, _starts(indices.reshape(-1, lanes)), offsets, stride)


def _starts(tiles: np.ndarray) -> np.ndarray | None:
    shifted = np.ma.masked_where(tiles < 0, tiles - np.arange(tiles.shape[1]))
    lowest, highest = shifted.min(1).filled(0), shifted.max(1).filled(0)
    return lowest.astype(np.int64) if np.array_equal(lowest, highest) else None
