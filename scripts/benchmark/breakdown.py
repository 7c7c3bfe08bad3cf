"""Where a CPU step's time goes: the compiled jobs, by the kernels in them, and all else."""

import time
from collections import Counter
from unittest.mock import patch

from hypexp.kernels.simd.launch import Pipeline
from scripts.benchmark.timing import Work

# A job counts under the first of these kernels that it holds.
KINDS = {
    "epilogue": "Forward: convolution and epilogue",
    "sum_distances": "Forward: the norm's variance",
    "output": "Forward: norm, ⊕ and ReLU",
    "epilogue_backward": "Backward: statistics, epilogue and convolution",
    "output_backward": "Backward: ReLU, ⊕ and norm",
}
REST = "Python, autograd, Adam and small kernels"


def breakdown(work: Work) -> Counter[str]:
    seconds: Counter[str] = Counter()
    run = Pipeline.__call__

    def timed(job: Pipeline, buffers: dict) -> None:
        start = time.perf_counter()
        run(job, buffers)
        elapsed, names = time.perf_counter() - start, {k.signature.function.__name__ for k in job.kernels}
        if kinds := [kind for name, kind in KINDS.items() if name in names]:
            seconds[kinds[0]] += elapsed

    with patch.object(Pipeline, "__call__", timed):
        start = time.perf_counter()
        work()
        seconds[REST] = time.perf_counter() - start - seconds.total()
    return seconds
