"""Run from the repository's root: `python -m scripts.benchmark`."""

import argparse
import json
import platform
import re
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path

import torch

from hypexp.kernels.allocator import keeping_freed_memory
from scripts import benchmark
from scripts.benchmark import report
from scripts.benchmark.timing import DisagreementError, Row, Stopwatch
from scripts.benchmark.workloads import Workloads

HEADLINE = ("step", "hypll")
PARTS = (
    "step",
    "bfloat16",
    "hypll",
    "frechet",
    "lorentz",
    "airbench",
    "head",
    "evaluation",
    "start",
    "export",
)
PAGE = Path(__file__).parents[2] / "docs" / "performance.md"


def parse(words: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m scripts.benchmark", description=benchmark.__doc__)
    parser.add_argument(
        "--device", choices=["cpu", "cuda"], default="cuda" if torch.cuda.is_available() else "cpu"
    )
    parser.add_argument(
        "--only", nargs="+", choices=PARTS, help=f"the parts to run (default: {' '.join(HEADLINE)})"
    )
    parser.add_argument("--all", action="store_true", help="run every part")
    parser.add_argument("--rounds", type=int, default=9, help="turns for each candidate")
    parser.add_argument("--batch", type=int, default=128)
    parser.add_argument("--side", type=int, default=32, help="of the images, in pixels")
    parser.add_argument("--depth", type=int, default=20)
    parser.add_argument(
        "--output", type=Path, default=Path("outputs/benchmark"), help="a folder for the results"
    )
    parser.add_argument(
        "--docs", action="store_true", help="run every part, and put the results into the docs"
    )
    return parser.parse_args(words)


def hardware(device: torch.device) -> str:
    if device.type == "cuda":
        return f"{torch.cuda.get_device_name(device)}, Triton {version('triton')}"
    description = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", description.read_text()) if description.exists() else None
    return f"{model[1] if model else platform.machine()} with {torch.backends.cpu.get_cpu_capability()}"


def save(rows: list[Row], tables: str, device: str, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / f"{device}.json").write_text(json.dumps([asdict(row) for row in rows], indent=1))
    (folder / f"{device}.md").write_text(tables, encoding="utf-8")


def update_page(tables: str, device: str) -> None:
    opening, closing = f"<!-- benchmark:{device} -->\n", f"<!-- /benchmark:{device} -->"
    before, rest = PAGE.read_text(encoding="utf-8").split(opening)
    PAGE.write_text(f"{before}{opening}{tables}\n{rest[rest.index(closing) :]}", encoding="utf-8")


@keeping_freed_memory()
def main(words: list[str] | None = None) -> None:
    options = parse(words)
    device = torch.device(options.device)
    torch.backends.cudnn.benchmark = True
    workloads = Workloads(Stopwatch(device, options.rounds), options.batch, options.side, options.depth)
    setting = (
        f"{hardware(device)}; PyTorch {torch.__version__.partition('+')[0]}, HypLL {version('hypll')}. "
        f"Batches of {options.batch} images of {options.side} pixels; medians of {options.rounds} turns."
    )
    rows: list[Row] = []
    failures = []
    for part in options.only or (PARTS if options.all or options.docs else HEADLINE):
        torch.manual_seed(0)
        try:
            for row in getattr(workloads, part)():
                times = ", ".join(f"{name} {1e3 * seconds:.2f} ms" for name, seconds in row.seconds.items())
                print(f"{row.label}: {times}", flush=True)
                rows.append(row)
        except DisagreementError as error:
            failures.append(str(error))
        # After every part, so that an interrupted run keeps what it measured.
        tables = report.markdown(rows, setting)
        save(rows, tables, device.type, options.output)
    print(f"\n{tables}\nWritten to {options.output}")
    if failures:
        raise SystemExit("\n".join(failures))
    if options.docs:
        update_page(tables, device.type)


if __name__ == "__main__":
    main()
