"""The OOD sets that the settings ask for, and what each is called in keys, tables and figures."""

import os
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch

from hypexp import registry
from hypexp.config.data import DatasetSettings
from hypexp.config.identity import digest_of, short_digest
from hypexp.config.ood import IN_DISTRIBUTION, MEAN, OTHER_CLASSES, OodSettings
from hypexp.data.draws import cap
from hypexp.data.images.sources import DatasetSource, DrawnSource, Source
from hypexp.data.interface import DataInfo, Images
from hypexp.data.ood_sets import like_test_images, read_ood_path, read_ood_set
from hypexp.data.splitting import other_classes
from hypexp.errors import UserError


@dataclass(frozen=True)
class OodSets:
    settings: OodSettings
    info: DataInfo
    data_dir: Path
    seed: int
    workers: int | None = None
    lazily: bool = False  # stream them, for a job that may need none of their pixels
    dataset: DatasetSettings | None = None  # the run's own, which holds its other classes

    @property
    def named(self) -> list[str]:
        return self.settings.named_sets(self.info.name, bool(self.info.all_classes))

    @property
    def folders(self) -> dict[str, Path]:
        return name_folders(self.settings.path, self.named)

    def sources(self) -> dict[str, str]:
        """Return where each set comes from, so that a folder called svhn is not taken for SVHN."""
        return {name: name for name in self.named} | {
            name: f"{'file' if path.is_file() else 'folder'} at {path}" for name, path in self.folders.items()
        }

    def read(self, name: str) -> DatasetSource | DrawnSource:
        """Return the whole set, with no image decoded yet."""
        if name not in self.named:
            return read_ood_path(self.folders[name], self.settings, self.data_dir)
        try:
            if name == OTHER_CLASSES:
                assert self.dataset
                return other_classes(self.dataset, self.data_dir, self.info).source()
            return read_ood_set(name, self.info, self.data_dir, self.seed)
        except UserError as error:
            raise UserError(f"OOD set {name}: {error}") from error

    def load(self, name: str, device: torch.device | str) -> Images:
        source: Source = self.read(name)
        return like_test_images(
            cap(source, self.settings.limit, self.seed), self.info, device, self.workers, self.lazily
        )

    def digest_of_loaded(self, name: str) -> str:
        """Return the digest of the images that `load` gives. Seeds share it where a set is taken whole."""
        source = self.read(name)
        if isinstance(source, DrawnSource):
            return digest_of(name, str(self.seed), cap(source, self.settings.limit, self.seed).numbers)
        return cap(source, self.settings.limit, self.seed).digest()

    def digests(self) -> dict[str, str]:
        """Return each whole set's digest, since seeds take different subsets. A drawn set has only a name."""
        try:
            sets = {name: self.read(name) for name in self.sources()}
        except UserError:
            self.check()  # It names every set that is missing, with the remedy.
            raise
        return {
            name: digest_of(name)[:10] if isinstance(each, DrawnSource) else short_digest(each.digest())
            for name, each in sets.items()
        }

    def check(self) -> None:
        """Fetch and decode every set, into the cache, or name all those that are missing."""
        for name in self.folders:
            self.load(name, "cpu")
        missing = {}
        drawn = [
            name
            for name, component in registry.components("dataset").items()
            if component.built_in and component.takes("seed")
        ]
        for name in (name for name in self.named if name not in drawn):
            try:
                self.load(name, "cpu")
            except UserError as error:
                missing[name] = error
        if missing:
            present = [name for name in self.named if name not in missing]
            remedy = (
                f"To score only the others, add ood.sets=[{','.join(present)}]."
                if present
                else "Sets that need no download: " + ", ".join(drawn) + "."
            )
            first = next(iter(missing.values()))
            raise UserError(f"{first}\nMissing OOD sets: {', '.join(missing)}. {remedy}") from first


def name_folders(folders: Sequence[str], named_sets: Collection[str]) -> dict[str, Path]:
    """Name each folder by its own name. If that is taken, add its parent's, and then a number."""
    paths = [Path(os.path.normpath(folder)) for folder in folders]
    own_names = [_printable(path.name) for path in paths]
    taken = {"", MEAN, IN_DISTRIBUTION, *named_sets}
    ambiguous = taken | {name for name in own_names if own_names.count(name) > 1}
    taken.update(own_names)
    named = {}
    for path, name in zip(paths, own_names, strict=True):
        if name in ambiguous:
            name = stem = f"{_printable(path.parent.name)}-{name}"
            number = 1
            while name in taken:
                number += 1
                name = f"{stem}-{number}"
            taken.add(name)
        named[name] = path
    return named


def _printable(name: str) -> str:
    return "".join(character if character.isprintable() else "_" for character in name)
