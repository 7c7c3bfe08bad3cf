"""Replays the whole training step from a CUDA graph, since small networks are bound by launches."""

from collections.abc import Callable
from dataclasses import asdict

import torch

from hypexp import distributed
from hypexp.config.train import TrainConfig
from hypexp.config.unused import plugin_components
from hypexp.console import log
from hypexp.data.images.augment import RawBatch
from hypexp.errors import UserError
from hypexp.models.trained import is_probed

# Real steps, not extra ones. They compile the kernels and let cuDNN choose its algorithms.
EAGER_STEPS = 3


Update = Callable[[RawBatch, int, int | None], None]


def wants_graph(config: TrainConfig, device: torch.device, on_features: bool) -> bool:
    """Tell whether a job replays its steps.

    A replay runs no Python, in which others' code may count steps or draw numbers.
    """
    if config.cuda_graph is not None:
        return config.cuda_graph
    is_ours = not plugin_components(asdict(config)) and (on_features or not is_probed(config))
    return device.type == "cuda" and distributed.world_size() == 1 and is_ours


class GraphedStep:
    """Runs a step from a graph, which is captured anew when the side of the images changes.

    An `optional` graph is given up if the GPU lacks the memory for it.
    """

    def __init__(self, step: Update, batch_size: int, optional: bool = False) -> None:
        self.step, self.batch_size, self.optional, self.replays = step, batch_size, optional, True
        self.stream = torch.cuda.Stream()
        self._start(None)

    def _start(self, side: int | None) -> None:
        self.side, self.eager_steps_left = side, EAGER_STEPS
        self.captured: tuple[torch.cuda.CUDAGraph, RawBatch] | None = None

    def __call__(self, batch: RawBatch, total: int, side: int | None = None) -> None:
        if side != self.side:
            self._start(side)
        if total != self.batch_size or not self.replays:
            self._run_eagerly(batch, total)
        elif self.eager_steps_left:
            self.eager_steps_left -= 1
            self._run_eagerly(batch, total)
            if self.optional and not self.eager_steps_left and not _has_room_for_graph():
                self.replays = False
                log("The GPU has too little free memory for a CUDA graph, so the steps run without one.")
        else:
            graph, inputs = self.captured = self.captured or self._capture(batch)
            for slot, values in zip(inputs, batch, strict=True):
                slot.copy_(values)
            graph.replay()

    def _run_eagerly(self, batch: RawBatch, total: int) -> None:
        """On the capture's stream, where the libraries' workspaces must already exist."""
        self.stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self.stream):
            self.step(batch, total, self.side)
        torch.cuda.current_stream().wait_stream(self.stream)

    def _capture(self, batch: RawBatch) -> tuple[torch.cuda.CUDAGraph, RawBatch]:
        graph, inputs = torch.cuda.CUDAGraph(), RawBatch(*(values.clone() for values in batch))
        try:
            # A data loader's thread may pin memory meanwhile.
            with torch.cuda.graph(graph, stream=self.stream, capture_error_mode="thread_local"):
                self.step(inputs, self.batch_size, self.side)
        except torch.OutOfMemoryError:
            raise
        except RuntimeError as error:
            raise UserError(
                f"The step could not be captured in a CUDA graph: {str(error).splitlines()[0]}\n"
                "Pass cuda_graph=false to run it eagerly."
            ) from error
        return graph, inputs


def _has_room_for_graph() -> bool:
    """A graph keeps a step's memory to itself, and short batches and evaluation need as much again."""
    free, _ = torch.cuda.mem_get_info()
    return free >= torch.cuda.memory_reserved()
