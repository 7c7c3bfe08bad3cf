"""Divides a set's classes into those for training, those for validation, and those that are left out."""

from typing import NamedTuple

import numpy as np

from hypexp.checks import require
from hypexp.config.data import DatasetSettings
from hypexp.data.readers.classes import Classes


class Division(NamedTuple):
    train: tuple[str, ...]
    validation: tuple[str, ...]
    test: tuple[str, ...]


def divide(classes: Classes, settings: DatasetSettings) -> Division:
    if published := settings.published_division():
        splits = {name: published(name) for name in classes.names}
    else:
        chosen = classes.chosen(settings.classes, settings.split_seed)
        splits = dict.fromkeys(classes.names, "test") | dict.fromkeys(chosen, "train")
    train = [name for name in splits if splits[name] == "train"]
    require(
        len(train) > 1,
        f"The published division leaves {classes.owner} too few training classes. Add the others.",
    )
    if settings.val_classes:
        require(
            settings.val_classes + 2 <= len(train),
            f"Holding out {settings.val_classes} of the {len(train)} training classes for validation would "
            "leave fewer than two. Train on more with dataset.classes, or lower dataset.val_classes.",
        )
        random = np.random.RandomState(settings.seed_of("validation"))
        splits |= {
            train[index]: "validation" for index in random.permutation(len(train))[: settings.val_classes]
        }
    if settings.train_on_val:
        splits |= {name: "train" for name in splits if splits[name] == "validation"}
    return Division(*(tuple(name for name in splits if splits[name] == each) for each in Division._fields))
