"""Each patch's squared norm: the pixels' own, and a box filter over those, which PyTorch is slow at."""

from collections.abc import Sequence

import numpy as np
import torch

from hypexp.kernels.simd.functions import fold
from hypexp.kernels.simd.launch import ELEMENTS, Bound, Buffer, Pipeline, bind
from hypexp.kernels.simd.plan import MIN_CHUNKS, ceil_div
from hypexp.kernels.simd.stencil import Axis
from hypexp.kernels.simd.tiles import FeatureMap, Planes, Tiles, chunk_range, register_lanes
from hypexp.kernels.simd.tracing import Pointer, Value, Variable, integers, loop, real_type, when, zeros


def pixel_squares(tiles: Tiles, inputs: FeatureMap, into: Planes) -> None:
    """Write each pixel's squared norm."""
    if isinstance(inputs, Planes):
        for tile in tiles:
            pixels = tile.read_once(inputs)
            into.store(tile, 0, tile.dot(pixels, pixels))
        return
    # So little arithmetic would not repay transposing the tiles.
    lanes = register_lanes(real_type())
    for pixel in tiles.pixel_indices():
        total = Variable(zeros(lanes))
        for channel, mask in tiles.channel_runs():
            values = (inputs.pixel(pixel) + channel).load(lanes, mask)
            total.add(values * values)
        into.start[pixel] = fold(total.get(), 1)


class _Taps:
    """One axis. For each tap and each of the `outputs`, `met` holds the input that is added, or −1."""

    def __init__(
        self, met: Pointer, shifts: Pointer | None, count: Value, inputs: Value, outputs: Value
    ) -> None:
        self.met, self.count, self.inputs, self.outputs = met, count, inputs, outputs
        # Without a stride, a tap meets each output's own position plus its shift, so no gather is needed.
        self.shifts = shifts


def box_filter(
    source: Pointer, into: Pointer, rows: _Taps, columns: _Taps, lines: Value, lines_per_chunk: Value
) -> None:
    """Fill this chunk's share of the `lines`, which are the output rows of all images."""
    lanes = register_lanes(real_type())
    for line in chunk_range(lines_per_chunk, lines):
        image = line // rows.outputs
        for first in loop(columns.outputs, step=lanes):
            live = integers(range(lanes)) < (columns.outputs - first).cast("trunc", "i32")
            total = Variable(zeros(lanes))
            for down in loop(rows.count):
                row = rows.met[down * rows.outputs + line - image * rows.outputs].cast("sext", "i64")
                with when(row > -1):
                    start = source + (image * rows.inputs + row) * columns.inputs
                    for across in loop(columns.count):
                        met = (columns.met + (across * columns.outputs + first)).load(lanes)
                        position = met if columns.shifts is None else columns.shifts[across] + first
                        total.add((start + position).load(lanes, live.bitwise("and", met > -1)))
            (into + (line * columns.outputs + first)).store(total.get(), live)


def box_job(
    source: Buffer, into: Buffer, axes: Sequence[Axis], batch: int, threads: int, transposed: bool = False
) -> Pipeline:
    """Return a job that sums each patch of `source` or, `transposed`, all patches that hold each pixel."""
    rows, columns = (_bind_taps(axis, transposed, source.dtype) for axis in axes)
    lines = batch * (axes[0].inputs if transposed else axes[0].outputs)
    per_chunk = max(lines // MIN_CHUNKS, 1)
    kernel = bind(
        box_filter,
        source=source,
        into=into,
        rows=rows,
        columns=columns,
        lines=lines,
        lines_per_chunk=per_chunk,
    )
    return Pipeline([kernel], source.dtype, ceil_div(lines, per_chunk), threads)


def _bind_taps(axis: Axis, transposed: bool, dtype: torch.dtype) -> Bound:
    met = np.stack([axis.met(axis.outputs, tap) for tap in axis.taps])
    inputs, outputs, shifts = axis.inputs, axis.outputs, np.array(axis.taps, np.int64)
    if transposed:
        taps, places = np.nonzero(met >= 0)
        forward, met = met, np.full((len(met), inputs), -1)
        met[taps, forward[taps, places]] = places
        inputs, outputs, shifts = outputs, inputs, -shifts
    # The padding lets the kernel read a whole register past the last output.
    table = np.pad(met.ravel(), (0, register_lanes(ELEMENTS[dtype]))).astype(np.int32)
    return bind(
        _Taps,
        met=table,
        shifts=shifts if axis.stride == 1 else None,
        count=len(met),
        inputs=inputs,
        outputs=outputs,
    )
