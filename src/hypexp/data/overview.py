"""Logs a job's images before it trains: the classes, their counts, and what is left out."""

from collections.abc import Iterable, Mapping

import numpy as np

from hypexp.console import log, logger, printable
from hypexp.data.manifest import Manifest
from hypexp.data.readers.classes import absent_classes
from hypexp.data.readers.listing import SHOWN_NAMES, first_few
from hypexp.data.splitting import HELD_OUT, Partition
from hypexp.text import counted

MOST_LISTED = 20  # classes


def show_overview(found: Partition, folds: int) -> None:
    manifest = found.manifest
    if folds:
        log(f"{manifest.place} has no test split, so it is divided into {folds} folds. In one of them:")
    elif found.test_origin == HELD_OUT and (count := manifest.count("test")):
        log(f"{manifest.place} has no test split, so {count:,} of its images are held out as one.")
    splits = {name: part for name in ("train", "validation", "test") if (part := manifest.only(name))}
    _show_classes(found, {name: part.labels for name, part in splits.items()})
    if manifest.has_groups:
        counts = _slashed(part.rows["group"].nunique() for part in splits.values())
        names = manifest.only(*splits).rows["group"].dropna().unique().tolist()
        log(f"{len(names):,} groups ({counts}): {first_few(names)}")
    show_leaks(manifest)


def show_leaks(manifest: Manifest) -> None:
    """Log the images that are left out of an evaluation."""
    for split in ("validation", "test"):
        if leaks := manifest.only(f"{split} leak"):
            log(
                f"Leaving out {counted(len(leaks), f'{split} image')}, such as "
                f"{printable(manifest.name_of(leaks.rows.index[0]))}. Each is a copy of an image that the "
                "model sees elsewhere, shares a group with one, or has a copy with another label."
            )


def _show_classes(found: Partition, labels: Mapping[str, np.ndarray]) -> None:
    names, total = found.manifest.classes, len(found.all_classes)
    counts = np.stack([np.bincount(each, minlength=len(names)) for each in labels.values()])
    items = [f"{printable(name)} ({_slashed(each)})" for name, each in zip(names, counts.T, strict=True)]
    count = f"{len(names):,} of {total:,}" if total > len(names) else f"{len(names):,}"
    heading = f"{count} classes ({'/'.join(labels)} images)"
    if len(names) <= MOST_LISTED:
        log(f"{heading}: {', '.join(items)}")
    else:
        by_size = [items[label] for label in np.argsort(-counts[0], kind="stable")]
        log(f"{heading}, largest first: {', '.join([*by_size[:SHOWN_NAMES], '…', *by_size[-SHOWN_NAMES:]])}")
        logger.info("All the classes: %s", ", ".join(items))
    for split, each in labels.items():
        if absent := absent_classes(each, names):
            log(f"The {split} split has no image of {first_few(absent)}.")


def _slashed(counts: Iterable[int]) -> str:
    return "/".join(f"{count:,}" for count in counts)
