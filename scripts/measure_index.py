"""Start-up time and memory of `dataset=imagenet` on a tree with as many files as ImageNet. Linux only.

    python scripts/measure_index.py [--images N] [--batches N] [--scratch FOLDER]

The tree is made of hard links to one small JPEG a class, and is deleted afterwards.
"""

import argparse
import multiprocessing
import os
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torchvision.datasets import ImageFolder

from hypexp.config.data import DatasetSettings
from hypexp.console import print_table
from hypexp.data.splits import load_splits

CLASSES, VALIDATION_IMAGES, BATCH_SIZE, WORKERS = 1000, 50_000, 64, 2


def build_tree(root: Path, training_images: int) -> None:
    rng = np.random.default_rng(0)
    for label in range(CLASSES):
        wnid = f"n{label:08d}"
        original = root / f"{wnid}.JPEG"
        Image.fromarray(rng.integers(256, size=(48, 64, 3), dtype=np.uint8)).save(original)
        for split, total in (("train", training_images), ("val", VALIDATION_IMAGES)):
            folder = root / split / wnid
            folder.mkdir(parents=True)
            for number in range(len(range(label, total, CLASSES))):
                os.link(original, f"{folder}/{wnid}_{number:05d}.JPEG")
        original.unlink()


def mebibytes(file: str, field: str, pid: int | str | None = "self") -> float:
    lines = Path(f"/proc/{pid}/{file}").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(f"{field}:")) / 1024


def load_ours(root: Path) -> object:
    settings = DatasetSettings("imagenet", str(root), workers=WORKERS)
    return load_splits(settings, root.parent, "cpu", overview=True)


def load_torchvision(root: Path) -> object:
    return ImageFolder(root / "train"), ImageFolder(root / "val")


def start_up(load: Callable[[Path], object], root: Path) -> list[str]:
    """Seconds on the clock and on the CPU, then the memory added at the peak and at the end."""
    before, clock, cpu = mebibytes("status", "VmRSS"), time.perf_counter(), sum(os.times()[:4])
    loaded = load(root)
    seconds = time.perf_counter() - clock, sum(os.times()[:4]) - cpu
    memory = [mebibytes("status", field) - before for field in ("VmHWM", "VmRSS")]
    del loaded
    return [*(f"{value:.1f}" for value in seconds), *(f"{value:.0f}" for value in memory)]


def stream(root: Path, batches: int) -> list[list[str]]:
    """The job's and its workers' own memory, with shared pages counted once, as an epoch goes on."""
    train = load_splits(DatasetSettings("imagenet", str(root), workers=WORKERS), root.parent, "cpu").train
    order = torch.randperm(len(train), generator=torch.Generator().manual_seed(0)).split(BATCH_SIZE)
    rows = []
    for step, _ in enumerate(train.training_batches(order, seed=0, epoch=1), 1):
        if step % max(1, batches // 6) == 0:
            processes = [os.getpid(), *(child.pid for child in multiprocessing.active_children())]
            total = sum(mebibytes("smaps_rollup", "Pss_Anon", pid) for pid in processes)
            rows.append([f"{step * BATCH_SIZE:,}", f"{total:.0f}"])
        if step == batches:
            break
    return rows


def in_new_process(function: Callable[..., list], *arguments: object) -> list:
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        return pool.submit(function, *arguments).result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--images", type=int, default=1_281_167, help="training images")
    parser.add_argument("--batches", type=int, default=600, help=f"batches of {BATCH_SIZE} to stream")
    parser.add_argument("--scratch", type=Path, help="where to build the tree")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=options.scratch) as scratch:
        root = Path(scratch) / "imagenet"
        root.mkdir()
        build_tree(root, options.images)
        loads = {"first run": load_ours, "cached index": load_ours, "ImageFolder": load_torchvision}
        print_table(
            f"Start-up on {options.images:,} + {VALIDATION_IMAGES:,} files",
            ["", "seconds", "CPU seconds", "peak MiB added", "MiB kept"],
            [[name, *in_new_process(start_up, load, root)] for name, load in loads.items()],
        )
        print_table(
            f"Streaming with {WORKERS} workers",
            ["images read", "MiB, all processes"],
            in_new_process(stream, root, options.batches),
            labels=0,
        )
        cache = sum(path.stat().st_size for path in (root.parent / "cache").rglob("*.npz"))
        print(f"The cache takes {cache / 2**20:.0f} MiB on disk.")


if __name__ == "__main__":
    main()
