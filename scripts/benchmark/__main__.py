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

HEADLINE = ("step", "evaluation")
PARTS = (
    *HEADLINE, "tangent", "frechet", "one_thread", "plain", "tenfold", "epoch", "widths", "operations",
    "head", "lorentz", "breakdown", "memory", "start",
)  # fmt: skip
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
    parser.add_argument("--epoch-images", type=int, help="default: 10,000, or 50,000 on a GPU")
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
    return f"{model[1] if model else platform.machine()}, {torch.get_num_threads()} threads"


def write(rows: list[Row], device: str, setting: str, folder: Path, page: Path | None) -> None:
    picture = f"performance-{device}.png"
    folder.mkdir(parents=True, exist_ok=True)
    (folder / f"{device}.json").write_text(json.dumps([asdict(row) for row in rows], indent=1))
    (folder / f"{device}.md").write_text(report.markdown(rows, device, setting, picture), encoding="utf-8")
    report.plot(rows, folder / picture)
    if page:
        opening, closing = f"<!-- benchmark:{device} -->\n", f"<!-- /benchmark:{device} -->"
        before, rest = page.read_text(encoding="utf-8").split(opening)
        tables = report.markdown(rows, device, setting, f"images/{picture}", brief=True)
        page.write_text(f"{before}{opening}{tables}\n{rest[rest.index(closing) :]}", encoding="utf-8")
        report.plot(rows, page.parent / "images" / picture)


@keeping_freed_memory()
def main(words: list[str] | None = None) -> None:
    options = parse(words)
    device, on_gpu = torch.device(options.device), options.device == "cuda"
    torch.backends.cudnn.benchmark = True
    watch = Stopwatch(device, options.rounds)
    images = options.epoch_images or (50_000 if on_gpu else 10_000)
    workloads = Workloads(watch, options.batch, options.side, options.depth, images)
    setting = (
        f"{hardware(device)}; PyTorch {torch.__version__.partition('+')[0]}, HypLL {version('hypll')}. "
        f"ResNet-{options.depth} (8, 16, 32) on {options.side}-pixel images; medians of {watch.rounds}."
    )
    rows: list[Row] = []
    failures = []
    for part in options.only or (PARTS if options.all or options.docs else HEADLINE):
        torch.manual_seed(0)
        try:
            for row in getattr(workloads, part)():
                print(
                    row.label,
                    {name: f"{1e3 * seconds:.2f} ms" for name, seconds in row.seconds.items()},
                    flush=True,
                )
                rows.append(row)
        except DisagreementError as error:
            failures.append(str(error))
        # After every part, so that an interrupted run keeps what it measured.
        write(rows, device.type, setting, options.output, PAGE if options.docs else None)
    print(
        f"\n{(options.output / f'{device.type}.md').read_text(encoding='utf-8')}\nWritten to {options.output}"
    )
    if failures:
        raise SystemExit("\n".join(failures))


if __name__ == "__main__":
    main()
