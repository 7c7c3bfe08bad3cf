"""A set that is arrays in one .npz file, as MedMNIST and Keras save them."""

import re
import shutil
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Annotated
from zipfile import BadZipFile, ZipFile

import numpy as np
from PIL import Image

from hypexp import register
from hypexp.checks import require
from hypexp.config.identity import digest_of
from hypexp.console import log_once
from hypexp.data.cache import cached
from hypexp.data.images.decoding import pixel_hashes
from hypexp.data.images.pixels import ImageFormat
from hypexp.data.images.sources import ArraySource, hash_table, take_rows
from hypexp.data.manifest import Manifest
from hypexp.data.readers.listing import first_few
from hypexp.data.readers.split_names import SPLIT_WORDS
from hypexp.data.readers.unpacking import unpacked
from hypexp.data.readers.wanted import RowsBySplit, Wanted, are_withheld
from hypexp.errors import UserError
from hypexp.registry.component import Example
from hypexp.text import counted

MAX_HELD_BYTES = 2**29  # A larger array is unpacked into the cache, and mapped into memory.
KNOWN_KEYS = {"image": r"x|im(age|g)s?|data", "label": r"y|labels?|targets?"}
CLASS_KEYS = ("classes", "class_names", "label_names")
# As in x_train, trainX and trainx, but not in pixel_values.
_SPLIT_IN_KEY = re.compile(rf"_?((?i:{'|'.join(SPLIT_WORDS)}))(?![a-z]{{2}})_?")


@dataclass(frozen=True)
class MappedSource:
    images: np.ndarray  # (count, channels, height, width), of which `rows` are taken
    scale: int  # to the range 0 to 255
    checksum: str  # of all the images
    rows: np.ndarray
    labels: np.ndarray

    def picture(self, index: int) -> Image.Image:
        return ArraySource(_as_bytes(self.images[self.rows[index], None], self.scale), self.labels).picture(0)

    def take(self, indices: np.ndarray) -> "MappedSource":
        return take_rows(self, indices, "rows", "labels")

    def hashes(self, workers: int | None = None, image_format: ImageFormat | None = None) -> np.ndarray:
        path = Path(self.images.filename).with_suffix(".npz")  # type: ignore[attr-defined]
        every = replace(self, rows=np.arange(len(self.images)), labels=np.zeros(len(self.images), np.int64))
        hashes = cached(path, lambda: {"pixels": pixel_hashes(every, workers)[0]})["pixels"]
        return hash_table(len(self.rows), of_pixels=hashes[self.rows])

    def digest(self) -> str:
        return digest_of(self.checksum, self.rows, self.labels)


@register.dataset("arrays", augment="shift", files=(".npz",))
def arrays(
    path: Annotated[str, Example("FILE, an .npz with arrays of images and of labels")],
    data_dir: Path,
    wanted: Wanted,
    image: str | None = None,
    label: str | None = None,
    group: str | None = None,
    labels_are_names: Annotated[
        bool,
        "Take a label such as 2 for the class called 2, if the array of classes has such names. Otherwise it "
        "is the class at position 2 of that array.",
    ] = False,
) -> RowsBySplit:
    file, section = Path(path), wanted.section
    require(file.is_file(), f"{file} is not a file. Point {wanted.key} at an .npz file.")
    with _opened(file) as archive:
        keys = [name.removesuffix(".npy") for name in archive.namelist() if name.endswith(".npy")]
        found = {"image": _keys_by_split(keys, "image", image, section)}
        for role, chosen in (("label", label), ("group", group)):
            if wanted.is_labelled and (chosen or role in KNOWN_KEYS):
                found[role] = _keys_by_split(keys, role, chosen, section)
        order = _class_names(archive, keys) if "label" in found else []
        labels = {split: _array(archive, key) for split, key in found.get("label", {}).items()}
    splits = [*found["image"]]
    for split in ("val", "test"):
        if labels and split in splits and len(splits) > 1 and _has_no_labels(split, labels):
            log_once(f"Leaving out {found['image'][split]} in {file}, since it has no labels.")
            splits.remove(split)
            labels.pop(split, None)
    # Decided for the whole file, since a split may have only some of the classes.
    are_positions = not labels_are_names and all(_are_positions(each, len(order)) for each in labels.values())

    def read(split: str) -> Manifest:
        with _opened(file) as archive:
            key = found["image"][split]
            images = _channels_first(_array(archive, key, data_dir), key)
            columns = {}
            for role in found.keys() - {"image"}:
                require(split in found[role], f"{key} has no {role}s. Save them beside it, named alike.")
                values = labels[split] if role == "label" else _array(archive, found[role][split])
                columns[role] = _one_each(values, found[role][split], len(images))
            rows, scale = np.arange(len(images)), _scale(images, key)
            checksum = f"{archive.getinfo(f'{key}.npy').CRC} {images.shape}"
        source = (
            MappedSource(images, scale, checksum, rows, rows)
            if isinstance(images, np.memmap)
            else ArraySource(_as_bytes(images, scale), rows)
        )
        names = _named(columns.get("label", rows), order, are_positions, file)
        return wanted.labelled(source, names, columns.get("group"), order)

    return wanted.read(file, splits, read)


@contextmanager
def _opened(file: Path) -> Iterator[ZipFile]:
    try:
        with ZipFile(file) as archive:
            yield archive
    except UserError as error:
        raise UserError(f"{file}: {error}") from None
    # zipfile refuses a password or an unknown compression with a RuntimeError.
    except (BadZipFile, zlib.error, OSError, EOFError, ValueError, RuntimeError, MemoryError) as error:
        if "pickle" in str(error):
            raise UserError(
                f"{file} holds Python objects, which could run code as they load. "
                "Save it again with arrays of numbers or text, and images of one size."
            ) from error
        raise UserError(f"Cannot read {file}: {error}. Save it again with numpy.savez.") from error


def _keys_by_split(keys: list[str], role: str, chosen: str | None, section: str) -> dict[str, str]:
    """Return the key of each split's images, labels or groups.

    An array is known by what its key holds beside the split: the x of x_train.
    """
    pattern = re.escape(_SPLIT_IN_KEY.sub("", chosen)) if chosen else KNOWN_KEYS[role]
    matching = [key for key in keys if re.fullmatch(pattern, _SPLIT_IN_KEY.sub("", key), re.IGNORECASE)]
    words = [_SPLIT_IN_KEY.search(key) for key in matching]
    found = {
        SPLIT_WORDS[word[1].lower()] if word else "all": key
        for word, key in zip(words, matching, strict=True)
    }
    require(
        0 < len(found) == len(matching) and not {"all", "train"} <= {*found},
        f"which arrays hold the {role}s? It has {first_few(keys) or 'none'}. Add {section}.{role}=KEY.",
    )
    return found


def _class_names(archive: ZipFile, keys: list[str]) -> list[str]:
    found = (_array(archive, key) for key in keys if key in CLASS_KEYS)
    return next((each.astype(str).ravel().tolist() for each in found if each.dtype.kind in "SU"), [])


def _has_no_labels(split: str, labels: dict[str, np.ndarray]) -> bool:
    if split not in labels:
        return True
    own, training = labels[split], labels.get("train", labels.get("all", np.array([])))
    is_blank_one_hot = own.ndim == 2 and own.shape[1] > 1 and bool((own == 0).all())
    return is_blank_one_hot or are_withheld(np.unique(own).astype(str), np.unique(training).astype(str))


def _are_positions(labels: np.ndarray, count: int) -> bool:
    """Tell whether labels are numbers or one-hot rows that all point into a list of `count` classes."""
    return labels.dtype.kind in "biuf" and bool(np.isin(labels, np.arange(count)).all())


def _named(labels: np.ndarray, names: list[str], are_positions: bool, file: Path) -> np.ndarray:
    if not names or (not are_positions and np.isin(labels, names).all()):
        return labels
    require(
        len({*names}) == len(names) and bool(np.isin(labels, np.arange(len(names)).astype(str)).all()),
        f"The {len(names):,} class names in {file} do not fit its labels. Give each number from 0 one name.",
    )
    named = np.array(names)[labels.astype(np.int64)]
    if np.isin(labels, names).all() and (differs := named != labels).any():
        log_once(
            f"In {file}, each label is a position in the list of classes, "
            f"so the label {labels[differs][0]} is the class {str(named[differs][0])!r}. "
            "If the labels are the classes' names, add dataset.labels_are_names=true"
        )
    return named


def _array(archive: ZipFile, key: str, data_dir: Path | None = None) -> np.ndarray:
    """Read one array.

    Only the images, for which `data_dir` is given, may be larger than memory.
    """
    size = archive.getinfo(f"{key}.npy").file_size
    with archive.open(f"{key}.npy") as member:
        if size <= MAX_HELD_BYTES:
            return np.lib.format.read_array(member, allow_pickle=False)
        if data_dir is None:
            raise UserError(
                f"{key} is over the limit of {MAX_HELD_BYTES // 2**20} MiB. Use a part of the set."
            )
        copy = unpacked(Path(str(archive.filename)), key, size, data_dir, partial(shutil.copyfileobj, member))
    return np.load(copy, mmap_mode="r", allow_pickle=False)


def _channels_first(images: np.ndarray, key: str) -> np.ndarray:
    if images.ndim == 3:
        images = images[..., None]
    require(
        images.ndim == 4 and images.size > 0 and bool({images.shape[1], images.shape[3]} & {1, 3}),
        f"{key} has the shape {images.shape}. Save it as (count, height, width), or with 1 or 3 channels.",
    )
    return images.transpose(0, 3, 1, 2) if images.shape[3] in (1, 3) else images


def _scale(images: np.ndarray, key: str) -> int:
    if images.dtype == np.uint8 and images[0].max() > 1:  # A mapped array need not be read.
        return 1
    require(images.dtype.kind in "biuf", f"{key} holds {images.dtype}, not pixels. Save them as uint8.")
    low, high = images.min(), images.max()
    require(
        0 <= low <= high <= 255,
        f"{key} runs from {low:g} to {high:g}. Save pixels from 0 to 255 or from 0 to 1, not normalised.",
    )
    if high <= 1:
        return 255
    # Fractions just past 1, as resizing leaves them, would otherwise come out black.
    require(
        high > 2 or images.dtype.kind != "f", f"{key} runs up to {high:g}. Clip it to 1, or scale it to 255."
    )
    return 1


def _as_bytes(images: np.ndarray, scale: int) -> np.ndarray:
    is_bytes = images.dtype == np.uint8 and scale == 1
    return np.ascontiguousarray(images if is_bytes else np.rint(images * float(scale)), np.uint8)


def _one_each(values: np.ndarray, key: str, count: int) -> np.ndarray:
    """Return one text for each image, from numbers or names in a row or a column, or one-hot rows."""
    require(
        values.shape[:1] == (count,),
        f"{key} has the shape {values.shape}, for {count:,} images. Give each one value.",
    )
    values = values.reshape(count, -1)
    if values.shape[1] != 1:
        require(
            bool(np.isin(values, (0, 1)).all() and (values.sum(axis=1) == 1).all()),
            f"{key} has {values.shape[1]} values for each image, and is not one-hot. Give each one class.",
        )
        return values.argmax(axis=1).astype(str)
    values = values[:, 0]
    floats = values.dtype.kind == "f"
    odd = np.flatnonzero(
        ~np.isfinite(values) | (values != values.round()) if floats else values.astype(str) == ""
    )
    require(
        not len(odd),
        f"{key} has no {'whole number' if floats else 'value'} for {counted(len(odd), 'image')}, "
        f"at {first_few([*map(str, odd)])}. Correct or remove them.",
    )
    return (values.astype(np.int64) if floats else values).astype(str)
