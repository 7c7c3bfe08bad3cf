"""Finds the images on which few-shot learning and retrieval are measured."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from hypexp import registry
from hypexp.checks import require
from hypexp.config.data import DatasetSettings
from hypexp.config.unseen import UnseenSettings
from hypexp.data.cache import read_once
from hypexp.data.division import divide
from hypexp.data.interface import NO_HASHES, DataInfo, History
from hypexp.data.leaks import clusters_of, history_of, is_among, with_their_clusters
from hypexp.data.manifest import Manifest
from hypexp.data.readers.classes import Classes, share_no_class
from hypexp.data.readers.reading import read_for_testing, read_for_training, read_with_own_classes
from hypexp.data.splitting import hashed, limited, of_classes, partition_of_run, without_new_groups


@dataclass(frozen=True)
class UnseenClasses:
    """The classes that a run has left out, or the images that stand in for them."""

    dataset: DatasetSettings
    data_dir: Path
    info: DataInfo

    def validation(self) -> Manifest | None:
        """Return the training images of the validation classes, if there are any."""
        if not (names := self._names("validation")):
            return None
        images = _listed(self.dataset, self.data_dir, self.info, names, "validation")
        if images.has_groups and (tested := self._names("test")) and not self.dataset.allow_leaks:
            # A group may span classes, and validation images make way for test images.
            test = _listed(self.dataset, self.data_dir, self.info, tested, "test")
            return _without(images, history_of(test.moved("train", test.rows.index), NO_HASHES).trained)
        return images

    def apart(self, settings: UnseenSettings) -> Manifest | None:
        """Return the images at the evaluation's path, or else the test images of any left-out classes."""
        if settings.path:
            path, key = Path(settings.path), f"{settings.prefix}.path"
            return hashed(
                read_with_own_classes(path, key, self.dataset, self.data_dir), self.dataset, lazily=True
            )
        names = self._names("test")
        return _listed(self.dataset, self.data_dir, self.info, names, "test") if names else None

    def test(self, settings: UnseenSettings, history: History | None) -> Manifest:
        """Return the images that lie apart, or else the ordinary test images."""
        if images := self.apart(settings):
            return images
        require(
            bool(self.info.fingerprint.partition("-")[2] or self.dataset.test_path),
            f"The run has no test images and leaves no class out. Add {settings.prefix}.path=PATH",
        )
        return partition_of_run(self.dataset, self.data_dir, self.info, history).manifest.only("test")

    def without_trained(self, images: Manifest, history: History | None) -> Manifest:
        """Leave out the images that the run has trained on, with their copies and their groups."""
        if history is None or self.dataset.allow_leaks:
            return images
        return _without(images, without_new_groups(history.trained, images, self.dataset))

    def are_unseen(self, images: Manifest) -> bool:
        """Tell whether neither the run nor one that it started from was trained on any of these classes."""
        present = (images.classes[label] for label in np.unique(images.labels))
        return share_no_class(present, (*self.info.classes, *self.info.earlier_classes))

    def families(self, images: Manifest) -> list[str]:
        """Return for each class the name that it shares with its variants."""
        component = registry.find("dataset", self.info.name)
        return [*map((component and component.traits["family"]) or str, images.classes)]

    def _names(self, split: str) -> tuple[str, ...]:
        if not self.info.all_classes:
            return ()
        return getattr(divide(Classes(self.info.all_classes, self.info.name), self.dataset), split)


@read_once
def _listed(
    settings: DatasetSettings, data_dir: Path, info: DataInfo, names: tuple[str, ...], split: str
) -> Manifest:
    """Return some classes' images. Where the set has no test split, all of them serve."""
    if split == "validation":
        images = read_for_training(settings, data_dir)[0].only("train")
    else:
        images = read_for_testing(settings, data_dir, info)[0]
    return hashed(limited(of_classes(images, names), settings), settings, lazily=True)


def _without(images: Manifest, barred: np.ndarray) -> Manifest:
    leaks = with_their_clusters(is_among(images, barred), clusters_of(images))
    require(
        not leaks.all(),
        f"Every image of the left-out classes in {images.place} is a copy of one that is used elsewhere, or "
        "shares a group with one.\n"
        "Choose other classes, or accept results that are too good with dataset.allow_leaks=true",
    )
    return images.take(~leaks)
