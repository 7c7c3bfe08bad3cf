"""Logs a job's images before it trains: the classes, their counts, and whatever looks wrong."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import combinations

import numpy as np

from hypexp.console import log, logger, printable
from hypexp.data.duplicates import identical_images
from hypexp.data.finding import Found
from hypexp.data.groups import groups_of
from hypexp.data.readers.classes import absent_classes
from hypexp.data.readers.listing import SHOWN_NAMES, as_text, first_few

MOST_LISTED = 20  # classes


def show_overview(found: Found, held: np.ndarray | None) -> None:
    """Log the classes, groups and duplicates. `held` marks the training images kept for validation."""
    _show_classes(found, _by_split({name: each.labels for name, each in found.splits.items()}, held))
    groups = {name: each for name, source in found.splits.items() if (each := groups_of(source)) is not None}
    if groups:
        _show_groups(_by_split(groups, held))
    for line in filter(None, (found.all_classes.doubt, *_on_duplicates(found, held))):
        log(line)


def _by_split(values: dict[str, np.ndarray], held: np.ndarray | None) -> dict[str, np.ndarray]:
    if held is not None:
        values = values | {"train": values["train"][~held], "validation": values["train"][held]}
    return {name: values[name] for name in ("train", "validation", "test") if name in values}


def _show_classes(found: Found, labels: Mapping[str, np.ndarray]) -> None:
    names, total = found.classes, len(found.all_classes.names)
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


def _show_groups(groups: Mapping[str, np.ndarray]) -> None:
    names = {split: {*map(str, np.unique(each))} for split, each in groups.items()}
    every = set.union(*names.values())
    log(f"{len(every):,} groups ({_slashed(map(len, names.values()))}): {first_few(every)}")
    for one, other in combinations(names, 2):
        if shared := names[one] & names[other]:
            log(
                f"These groups are in both the {one} and the {other} split, which can flatter the results: "
                f"{first_few(shared)}. Move each into one, or give no splits, and whole groups are held out."
            )


def _on_duplicates(found: Found, held: np.ndarray | None) -> Iterator[str]:
    copies = identical_images(found.splits).sort_values("content", kind="stable")
    copies["place"] = copies["split"]
    if held is not None:
        is_held = (copies["split"] == "train") & copies["row"].isin(np.flatnonzero(held))
        copies.loc[is_held, "place"] = "validation"

    def named(split: str, row: int, label: int, place: str) -> str:
        names = getattr(found.splits[split], "names", None)
        name = f"image {row}" if names is None else as_text(names[row])
        return printable(f"{name} ({place}, {found.classes[label]})")

    for column, where in (("place", "splits, which can flatter the results"), ("label", "classes")):
        apart = copies.drop_duplicates(["content", column])
        apart = apart[apart.duplicated("content", keep=False)]
        if count := apart["content"].nunique():
            one, other = (named(*each) for each in apart[["split", "row", "label", "place"]].to_numpy()[:2])
            images = f"{count:,} images have" if count > 1 else "One image has"
            yield f"{images} identical copies in two {where}. For example, {one} is {other}."


def _slashed(counts: Iterable[int]) -> str:
    return "/".join(f"{count:,}" for count in counts)
