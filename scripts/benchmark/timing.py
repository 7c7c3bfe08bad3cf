"""Time candidates side by side, once they are known to compute the same function."""

import math
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass, field

import torch
from torch import Tensor

OURS, HYPLL, PLAIN, TWIN = "hypexp", "HypLL", "plain backend", "twin"
# Float32 ball coordinates, and on a GPU TF32 convolutions, allow no less. The tests ask for 1e-6 in float64.
AGREEMENT = 2e-2
SECONDS_A_TURN = 0.25
# A candidate that takes seconds a call gets only the turns that fit in this long, a round.
SECONDS_A_ROUND = 1.5

Work = Callable[[], Tensor]


class DisagreementError(Exception):
    """Two candidates do not compute the same function."""


@dataclass
class Row:
    section: str
    label: str
    threads: int | None = None  # None on a GPU
    seconds: dict[str, float] = field(default_factory=dict)
    kept_bytes: dict[str, int] = field(default_factory=dict)
    shows_memory: bool = False
    disagreement: float = 0.0


@dataclass
class Stopwatch:
    device: torch.device
    rounds: int

    def compare(self, row: Row, candidates: dict[str, Work]) -> Row:
        """Fill the row. A candidate's first call is checked and weighed, and also warms it up."""
        results, turns = {}, {}
        if self.device.type == "cpu":
            row.threads = torch.get_num_threads()
        for name, work in candidates.items():
            try:
                results[name], row.kept_bytes[name], elapsed = self._first_call(work)
            except torch.OutOfMemoryError:
                if name not in (HYPLL, PLAIN):
                    raise
                print(f"{row.label}: {name} ran out of memory, and is left out.")
                continue
            if self.device.type == "cuda":
                if name != HYPLL:  # It runs as its users run it.
                    work = _captured(work)
                elapsed = self.time(work)
            elif name not in (HYPLL, PLAIN):
                # The first call may have compiled.
                elapsed = self.time(work)
            every = min(math.ceil(elapsed / SECONDS_A_ROUND), self.rounds)
            turns[name] = work, max(1, min(round(SECONDS_A_TURN / elapsed), 200)), every
        for name in {HYPLL, PLAIN} & results.keys():
            difference = float((results[name] - results[OURS]).norm() / results[OURS].norm())
            if not difference <= AGREEMENT:
                raise DisagreementError(
                    f"{row.label}: {name} and {OURS} differ by {difference:.1e}, so neither was timed."
                )
            row.disagreement = max(row.disagreement, difference)

        samples: dict[str, list[float]] = {name: [] for name in turns}
        for turn in range(self.rounds):
            for name, (work, calls, every) in turns.items():
                if turn % every == every // 2:
                    samples[name].append(self.time(work, calls))
        row.seconds = {name: statistics.median(values) for name, values in samples.items()}
        return row

    def time(self, work: Callable[[], object], calls: int = 1) -> float:
        self._wait()
        start = time.perf_counter()
        for _ in range(calls):
            work()
        self._wait()
        return (time.perf_counter() - start) / calls

    def _wait(self) -> None:
        if self.device.type == "cuda":
            torch.cuda.synchronize()

    def _first_call(self, work: Work) -> tuple[Tensor, int, float]:
        """Return the result, the bytes that autograd kept for the backward pass, and the time."""
        kept, results = {}, []

        def weigh(tensor: Tensor) -> Tensor:
            if not isinstance(tensor, torch.nn.Parameter):
                kept[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
            return tensor.detach()

        with torch.autograd.graph.saved_tensors_hooks(weigh, lambda tensor: tensor):
            elapsed = self.time(lambda: results.append(work().detach()))
        return results[0], sum(kept.values()), elapsed


def _captured(work: Work) -> Callable[[], None]:
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        work()
    torch.cuda.current_stream().wait_stream(stream)
    torch.cuda.empty_cache()
    with torch.cuda.graph(graph, stream=stream):
        work()
    return graph.replay
