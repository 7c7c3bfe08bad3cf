"""How long each command takes, on the digits and on a made-up set of 10,000 classes.

    python scripts/measure_waits.py [--sizes small large] [--scratch FOLDER]

Each row runs in a process of its own, as it does for a user. Nothing is downloaded or uploaded.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

CLASSES, TEST_IMAGES = 10_000, 4000
MANY = "dataset=arrays dataset.path=many.npz backbone=lenet dataset.augment=none dataset.val_fraction=0.1"
RECIPE = "model.embedding_dim=64 optimizer=adam lr=0.003 epochs=1"
IMAGES = "torch.utils.data.TensorDataset(torch.rand(4000, {}, 8, 8), torch.arange(4000) % 10)"
# Rows that begin with "hypexp." are Python.
ROWS = {
    "small": [
        "--help",
        "train --help",
        "train epochs=1 hydra.run.dir=small",
        "eval run=small",
        "attack run=small",
        "ood run=small",
        "predict run=small images=small/report/figures",
        "report runs=small",
        "embed hierarchy=file hierarchy.path=small.csv epochs=1",
        "check depth=8 batch_size=8",
        "dashboard save=false",
        "compare epochs=1 trials=2 seeds=2",
        "hypexp.run('train', epochs=1)",
        "hypexp.load('small')",
        f"hypexp.evaluate(hypexp.load('small'), {IMAGES.format(1)})",
    ],
    "large": [
        f"train {MANY} {RECIPE} hydra.run.dir=large",
        "eval run=large",
        "eval run=large taxonomy=file taxonomy.path=large.csv",
        "attack run=large attack=fgsm attack.limit=1000",
        "ood run=large ood.sets=[uniform] ood.limit=1000",
        "embed hierarchy=file hierarchy.path=large.csv dim=2 epochs=1",
        f"hypexp.evaluate(hypexp.load('large'), {IMAGES.format(3)})",
    ],
}


def write_inputs(folder: Path) -> None:
    """Write noisy copies of one pattern a class, and trees in which every node has ten children."""
    rng = np.random.default_rng(0)
    patterns = rng.integers(0, 256, (CLASSES, 8, 8, 3))
    splits = {"train": np.arange(2 * CLASSES) % CLASSES, "test": rng.permutation(CLASSES)[:TEST_IMAGES]}
    arrays = {}
    for split, labels in splits.items():
        arrays[f"{split}_images"] = rng.normal(patterns[labels], 20).clip(0, 255).astype(np.uint8)
        arrays[f"{split}_labels"] = labels
    np.savez(folder / "many.npz", **arrays)
    for size, leaves in (("small", 100), ("large", CLASSES)):
        links = [f"{leaf},a{leaf // 10}" for leaf in range(leaves)]
        links += [f"a{node},b{node // 10}" for node in range(leaves // 10)]
        links += [f"b{node},c{node // 10}" for node in range(leaves // 100)]
        (folder / f"{size}.csv").write_text("\n".join(["child,parent", *links]))


def measure(row: str, folder: Path) -> tuple[float, float]:
    """Return the seconds that a row takes, on the clock and on the processor."""
    is_python = row.startswith("hypexp.")
    words = ["-c", f"import hypexp, torch; {row}"] if is_python else ["-m", "hypexp", *row.split()]
    environment = os.environ | {"WANDB_MODE": "offline", "HYPEXP_DATA": str(folder / "data")}
    start, before = time.perf_counter(), os.times()
    subprocess.run([sys.executable, *words], cwd=folder, env=environment, stdout=subprocess.PIPE, check=True)
    after = os.times()
    used = after.children_user + after.children_system - before.children_user - before.children_system
    return time.perf_counter() - start, used


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--sizes", nargs="+", choices=ROWS, default=list(ROWS))
    parser.add_argument("--scratch", type=Path, help="where to make the temporary folder")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=arguments.scratch) as name:
        folder = Path(name).resolve()
        write_inputs(folder)
        print("| Command | Seconds | CPU seconds |\n|---|---|---|")
        for size in arguments.sizes:
            for row in ROWS[size]:
                seconds, used = measure(row, folder)
                print(f"| `{row}` | {seconds:.1f} | {used:.1f} |", flush=True)


if __name__ == "__main__":
    main()
