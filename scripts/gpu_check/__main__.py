"""Run from the repository's root: `make gpu-check`."""

import argparse
import os
import tempfile
import time
from pathlib import Path

from scripts import gpu_check
from scripts.gpu_check import machine
from scripts.gpu_check.parts import Part, all_parts
from scripts.gpu_check.privacy import environment_without_secrets, without_paths
from scripts.gpu_check.running import Outcome, run_python
from scripts.markdown import table

REPOSITORY = Path(__file__).resolve().parents[2]
PART_NAMES = [part.name for part in all_parts(Path(), on_cpu=False, cifar10=None)]


def parse(words: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m scripts.gpu_check", description=gpu_check.__doc__)
    parser.add_argument("--output", type=Path, help="a new or empty folder (default: one in outputs/)")
    parser.add_argument("--only", nargs="+", choices=PART_NAMES, default=PART_NAMES, help="the parts to run")
    parser.add_argument("--minutes", type=float, default=9, help="the time that these parts share")
    parser.add_argument(
        "--cifar10",
        type=Path,
        help="a copy of CIFAR-10, as for dataset.path (default: hypexp's, if it has one)",
    )
    parser.add_argument("--on-cpu", action="store_true", help="try the check itself, at a tiny size")
    options = parser.parse_args(words)
    options.output = options.output or Path("outputs", time.strftime("gpu-check-%Y%m%d-%H%M%S"))
    if options.output.exists() and (options.output.is_file() or any(options.output.iterdir())):
        parser.error(f"{options.output} is not an empty folder. Choose another --output.")
    if options.cifar10 and not options.cifar10.exists():
        parser.error(f"There is no {options.cifar10}.")
    if not options.minutes > 0:
        parser.error("--minutes must be above 0.")
    return options


class Report:
    """The folder to attach. It is up to date after every part, and all its text has lost the user's paths."""

    def __init__(self, folder: Path, scratch: Path, private: dict[str, Path], on_cpu: bool) -> None:
        self.folder, self.scratch, self.private = folder, scratch, private
        facts = [f"- {name}: {value}" for name, value in machine.describe(REPOSITORY).items()]
        title = "# A trial of the GPU check on the CPU, at a tiny size" if on_cpu else "# GPU check"
        self.heading = [title, "\n".join(facts)]
        self.lines: list[list[str]] = []
        self.sections: list[str] = []
        folder.mkdir(parents=True, exist_ok=True)

    def add(self, part: Part, outcome: Outcome, log: Path) -> None:
        self._keep(log, log.name)
        if part.data:
            self._keep(self.scratch / part.name / part.data, f"{part.name}.json")
        if part.tables and (tables := self.scratch / part.name / part.tables).exists():
            self.sections += [f"## {part.title}", tables.read_text(encoding="utf-8").strip()]
        self.lines.append([part.title, outcome.result, f"{outcome.seconds:.0f}", log.name])
        self._write("summary.md", self.summary())

    def summary(self) -> str:
        results = table(["Part", "Result", "Seconds", "Log"], self.lines)
        return "\n\n".join([*self.heading, results, *self.sections]) + "\n"

    def _keep(self, source: Path, name: str) -> None:
        if source.exists():
            self._write(name, source.read_text(encoding="utf-8", errors="replace"))

    def _write(self, name: str, text: str) -> None:
        (self.folder / name).write_text(without_paths(text, self.private), encoding="utf-8")


def environment_of_parts(scratch: Path) -> dict[str, str]:
    environment = environment_without_secrets()
    environment.pop("TRITON_INTERPRET", None)
    return environment | {
        "PYTHONUNBUFFERED": "1",
        "COLUMNS": "1000",  # A path that is wrapped over two lines could not be replaced.
        "WANDB_MODE": "disabled",
        "WANDB_ERROR_REPORTING": "false",
        "HF_HUB_OFFLINE": "1",
        "TMPDIR": str(scratch),
    }


def private_folders(scratch: Path, cifar10: Path | None) -> dict[str, Path]:
    folders = {"repository": REPOSITORY, "scratch": scratch}
    if cifar10:
        folders["cifar10"] = cifar10
    for name in ("HYPEXP_DATA", "HYPEXP_KERNEL_CACHE", "TRITON_CACHE_DIR", "XDG_CACHE_HOME"):
        if os.environ.get(name):
            folders[name] = Path(os.environ[name])
    return folders


def main(words: list[str] | None = None) -> None:
    options = parse(words)
    machine.require_packages()
    if not options.on_cpu:
        machine.require_gpu()
    cifar10, results = options.cifar10 and options.cifar10.absolute(), []
    with tempfile.TemporaryDirectory(prefix="gpu-check-") as name:
        scratch = Path(name)
        report = Report(options.output, scratch, private_folders(scratch, cifar10), options.on_cpu)
        parts = [part for part in all_parts(scratch, options.on_cpu, cifar10) if part.name in options.only]
        stretch, limit = 60 * options.minutes / sum(part.seconds for part in parts), 0.0
        for part in parts:
            limit += stretch * part.seconds
            print(f"{part.title}, for up to {limit:.0f} s: ", end="", flush=True)
            (scratch / part.name).mkdir()
            log = scratch / f"{part.name}.log"
            outcome = run_python(part.arguments, limit, log, REPOSITORY, environment_of_parts(scratch))
            print(outcome.result)
            report.add(part, outcome, log)
            results.append(outcome.result)
            limit = max(limit - outcome.seconds, 0)
    print(f"\n{report.summary()}\nThe folder to attach to a report is {options.output}")
    if failures := len(results) - results.count("passed"):
        raise SystemExit(f"{failures} of the {len(results)} parts did not pass.")


if __name__ == "__main__":
    main()
