"""The Caltech-UCSD Birds-200-2011, with its published split."""

from pathlib import Path

import pandas as pd

from hypexp import register
from hypexp.checks import require
from hypexp.data.datasets.published import UNPACK_AGAIN, listed_files, published_root, read_pairs
from hypexp.data.manifest import Manifest
from hypexp.data.readers.wanted import RowsBySplit, Wanted


@register.dataset("cub", "CUB-200", size=224, channels=3, augment="imagenet", recipe={"backbone": "resnet18"})
def cub(path: str | None, data_dir: Path, wanted: Wanted) -> RowsBySplit:
    root = published_root(path, data_dir, wanted.section, "CUB_200_2011", "image_class_labels.txt")
    classes, files, labels, in_train = (
        read_pairs(root / f"{name}.txt", "space")
        for name in ("classes", "images", "image_class_labels", "train_test_split")
    )
    rows = pd.DataFrame(
        {"file": files, "class": labels.map(classes), "split": in_train.map({"1": "train", "0": "test"})}
    )
    require(
        bool(rows.notna().to_numpy().all()),
        f"The lists in {root} do not give each image a file, a class and a split. {UNPACK_AGAIN}",
    )

    def read(split: str) -> Manifest:
        taken = rows[rows["split"] == split]
        source = listed_files(root / "images", [*taken["file"]], data_dir)
        return wanted.labelled(source, taken["class"], order=[*classes])

    return wanted.read(root, rows["split"].unique().tolist(), read)
