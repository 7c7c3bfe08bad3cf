"""The parts of the check: what each runs, for how long, and which of its files are kept."""

import os
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

# Each worker compiles kernels on one core, and holds about a gibibyte of the GPU's memory.
MOST_WORKERS = 12


class Part(NamedTuple):
    name: str
    title: str
    seconds: float  # It may also use the time that the parts before it have left over.
    arguments: list[str]  # of Python
    data: str | None = None  # the JSON file in its scratch folder that is kept
    tables: str | None = None  # the Markdown file there that goes into the summary


def all_parts(scratch: Path, on_cpu: bool, cifar10: Path | None) -> list[Part]:
    """Return the parts, whose seconds add up to nine minutes. `on_cpu` makes each of them tiny."""
    device = "cpu" if on_cpu else "cuda"
    check = ["-m", "hypexp", "check", f"device={device}", f"hydra.run.dir='{scratch / 'check'}'"]
    benchmark = ["-m", "scripts.benchmark", "--device", device, "--output", str(scratch / "benchmark")]
    recipe = ["-m", "scripts.gpu_check.recipe", "--device", device, "--output", str(scratch / "recipe")]
    kernel_tests = ["tests/kernels", "-k", "triton or head"]
    job_tests = ["tests/cuda", "--ignore=tests/cuda/test_commands.py"]
    if cifar10:
        recipe += ["--cifar10", str(cifar10)]
    if on_cpu:
        check += ["depth=8", "batch_size=2", "size=4"]
        benchmark += ["--only", "hypll", "--batch", "2", "--side", "12", "--depth", "8", "--rounds", "1"]
        recipe += ["--tiny"]
        kernel_tests = ["tests/kernels/test_triton_math.py"]
        job_tests = ["tests/cuda/test_simulation.py", "-k", "graph"]
    else:
        benchmark += ["--only", "hypll", "step", "bfloat16", "airbench", "--rounds", "5"]
    return [
        # The tests come first. They fill Triton's cache side by side, and the other parts then compile less.
        Part("kernels", "The kernel tests", 110, _pytest(kernel_tests, scratch / "kernels", on_cpu)),
        Part("graphs", "Steps and CUDA graphs", 70, _pytest(job_tests, scratch / "graphs", on_cpu)),
        Part("check", "`hypexp check`", 140, check, data="check.json"),
        Part("benchmark", "The benchmark", 100, benchmark, f"{device}.json", f"{device}.md"),
        Part("recipe", "The fast recipe", 120, recipe, tables="recipe.md"),
    ]


def _pytest(selection: list[str], scratch: Path, on_cpu: bool) -> list[str]:
    arguments = ["-m", "pytest", *selection, "-q", "--tb=short", "-p", "no:cacheprovider"]
    arguments += [f"--basetemp={scratch / 'files'}", "--durations=5"]
    if find_spec("xdist") and not on_cpu:
        workers = min(len(os.sched_getaffinity(0)), MOST_WORKERS)
        arguments += [f"--numprocesses={workers}", "--dist=worksteal"]
    return arguments
