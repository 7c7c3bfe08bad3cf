"""Times whole jobs with `recipe=fast`: on made-up images, and on CIFAR-10 if that is on the disk."""

import argparse
import json
import time
import traceback
from pathlib import Path

import numpy as np

import hypexp
from scripts.benchmark.recipe import cifar10_recipe
from scripts.markdown import table

CLASSES, SIDE = 10, 32
TRAINING_IMAGES, TEST_IMAGES = 50_000, 10_000
TINY_JOB = ("model.widths=[8,8,8]", "epochs=3", "batch_size=20", "dataset.limit=300")
# Three times chance. The made-up classes are easy, so a model that scores less has not learned.
LEAST_TOP1 = 30
HEADER = ["Images", "Model", "CUDA graph", "Epochs", "Top-1 %", "Last epoch, s", "All epochs, s", "Job, s"]


def made_up_images(counts: dict[str, int], scratch: Path) -> tuple[str, ...]:
    """Save noise in which each class has its own tint. Return the words that train on it as on CIFAR-10."""
    random, arrays = np.random.default_rng(0), {}
    tints = random.integers(128, size=(CLASSES, 1, 1, 3), dtype=np.uint8)
    for split, count in counts.items():
        labels = np.arange(count) % CLASSES
        noise = random.integers(128, size=(count, SIDE, SIDE, 3), dtype=np.uint8)
        arrays |= {f"x_{split}": noise + tints[labels], f"y_{split}": labels}
    np.savez(scratch / "images.npz", **arrays)
    cifar10 = cifar10_recipe()
    augmentations = ",".join(each.name for each in cifar10.dataset.augmentations())
    data = ("dataset=arrays", f"dataset.path='{scratch / 'images.npz'}'", f"data_dir='{scratch}'")
    return *data, f"dataset.augment=[{augmentations}]", f"epochs={cifar10.epochs}"


def real_images(copy: Path | None, scratch: Path) -> tuple[str, ...] | None:
    """Return the words that read CIFAR-10 without a download, or None if it is not on the disk."""
    if copy:
        return "dataset=cifar10", f"dataset.path='{copy}'", f"data_dir='{scratch}'"
    if Path(cifar10_recipe().data_dir, "cifar-10-batches-py").is_dir():
        return ("dataset=cifar10",)
    return None


def train(words: tuple[str, ...], folder: Path, least_top1: float) -> list[str]:
    """Run a job, and return its figures in the order of the header."""
    start = time.perf_counter()
    results = hypexp.run("train", *words, f"hydra.run.dir='{folder}'").results
    seconds = time.perf_counter() - start
    last = json.loads((folder / "metrics.jsonl").read_text().splitlines()[-1])
    if results["test/top1"] < least_top1:
        raise RuntimeError(f"The model has not learned: its accuracy is {results['test/top1']:.1f}%.")
    figures = (results["test/top1"], last["train/seconds"], results["train/seconds"], seconds)
    return [str(last["epoch"]), *(f"{figure:.2f}" for figure in figures)]


def main(words: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", required=True)
    parser.add_argument("--output", type=Path, required=True, help="a folder for recipe.md and the runs")
    parser.add_argument("--cifar10", type=Path)
    parser.add_argument("--tiny", action="store_true")
    options = parser.parse_args(words)
    shared = ("recipe=fast", f"device={options.device}", "wandb.mode=disabled", "report=false")
    counts = {"train": TRAINING_IMAGES, "test": TEST_IMAGES}
    if options.tiny:
        shared, counts = (*shared, *TINY_JOB), {"train": 300, "test": 50}
    sets = {"made up": made_up_images(counts, options.output)}
    real = real_images(options.cifar10, options.output)
    graph = options.device == "cuda"
    # The most telling jobs come first, in case the time runs out.
    jobs = [("made up", "clipped_hnn", graph)]
    if real:
        sets["CIFAR-10"] = real
        jobs.append(("CIFAR-10", "clipped_hnn", graph))
    jobs += [("made up", "euclidean", graph), ("made up", "poincare_airbench", graph)]
    if graph:
        jobs.append(("made up", "clipped_hnn", False))

    lines, failed = [], False
    note = "" if real else "\n\nCIFAR-10 is not on the disk, so its accuracy was not measured."
    for number, (images, model, graphed) in enumerate(jobs):
        job = (*sets[images], f"model={model}", *shared, f"cuda_graph={str(graphed).lower()}")
        try:
            figures = train(job, options.output / f"run{number}", LEAST_TOP1 if images == "made up" else 0)
        except Exception:
            traceback.print_exc()
            figures, failed = ["failed", "", "", "", ""], True
        lines.append([images, model, "yes" if graphed else "no", *figures])
        (options.output / "recipe.md").write_text(table(HEADER, lines) + note, encoding="utf-8")
    if failed:
        raise SystemExit("A job failed.")


if __name__ == "__main__":
    main()
