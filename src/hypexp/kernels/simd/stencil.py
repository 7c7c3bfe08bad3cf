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


class Runs(NamedTuple):
    """How a channel is copied into its planes: in runs of one length, each from one stretch of pixels.

    A run may overshoot into the next one's place, so they are copied in order.
    """

    places: np.ndarray  # where each run begins in the planes
    starts: np.ndarray  # where its stretch begins in the channel, which may be outside it
    wanted: np.ndarray  # for each pixel of each stretch, −1 if it is copied and 0 if it counts as zero
    whole_tiles: bool  # whether a run is a tile, or else one register's worth of one row


class Stencil(NamedTuple):
    runs: Runs
    offsets: np.ndarray  # of the taps: (channels, rows, columns)
    channel_stride: int


def stencil(rows: Axis, columns: Axis, channels: int, lanes: int, register: int) -> Stencil:
    """Return the tables for tiles of these `lanes`, and registers that hold `register` numbers."""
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
    length = len(planes[0])
    taps = [
        (phases.index(phase) * len(columns.taps) + column) * length + shift * columns.outputs
        for shift, phase in shifts
        for column in range(len(columns.taps))
    ]
    indices = np.stack(planes)
    # Unless the rows change their length or skip some, a tile's pixels lie side by side in the channel.
    whole_tiles = rows.stride == columns.stride == 1 and columns.inputs == columns.outputs
    if whole_tiles:
        runs = _runs(indices, length, lanes, 1, whole_tiles)
    else:
        runs = _runs(indices, columns.outputs, register, columns.stride, whole_tiles)
    # The extra cache line keeps the channels in different cache sets, and takes the last run's overshoot.
    stride = indices.size + 16
    offsets = np.arange(channels, dtype=np.int64)[:, None] * stride + taps
    return Stencil(runs, offsets.reshape(channels, len(rows.taps), -1), stride)


def _runs(indices: np.ndarray, width: int, lanes: int, stride: int, whole_tiles: bool) -> Runs:
    """Cut planes into rows of this `width`, and those into runs. `indices` holds the pixels, or −1."""
    count, length = indices.shape
    firsts = np.flatnonzero(np.arange(length) % width % lanes == 0)
    members = firsts[:, None] + np.arange(lanes)
    within = members < np.append(firsts[1:], length)[:, None]
    pixels = np.where(within, indices[:, np.minimum(members, length - 1)], -1).reshape(-1, lanes)
    copied = pixels >= 0
    lane = copied.argmax(1)
    starts = pixels[np.arange(len(pixels)), lane] - lane * stride
    wanted = np.zeros((len(pixels), lanes, stride), np.int32)
    wanted[copied, 0] = -1
    places = np.arange(count)[:, None] * length + firsts
    return Runs(places.ravel().astype(np.int64), starts.astype(np.int64), wanted.ravel(), whole_tiles)
