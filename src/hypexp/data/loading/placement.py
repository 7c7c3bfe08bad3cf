"""The rule that keeps a set on the device or streams it, and the decoding that either needs."""

import io
import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from hypexp import registry
from hypexp.config.data import DatasetSettings
from hypexp.config.identity import digest_of
from hypexp.console import progress_bar
from hypexp.data.cache import write_lock
from hypexp.data.images.augment import Augmentation
from hypexp.data.images.bit_depth import FULL_DEPTH
from hypexp.data.images.decoding import DECODED_AT_ONCE, Decoder, batches_of, decode_batches
from hypexp.data.images.image_files import open_image
from hypexp.data.images.pixels import ImageFormat
from hypexp.data.images.sources import ArraySource, Source
from hypexp.data.interface import TrainingImages
from hypexp.data.loading.resident import ResidentImages
from hypexp.data.loading.streaming import StreamedImages
from hypexp.data.readers.file_source import FileSource
from hypexp.data.readers.listing import SHOWN_NAMES, as_text, first_few
from hypexp.errors import UserError
from hypexp.files import write_text

# Enough for Tiny-ImageNet, whose small files would take a GPU far longer to decode than to learn from.
MAX_RESIDENT_BYTES = 2 * 2**30


class _Unreadable(Exception):
    def __init__(self, failures: dict[Path, str], cache: Path) -> None:
        self.failures, self.cache = failures, cache


@dataclass(frozen=True)
class Placement:
    image_format: ImageFormat
    device: torch.device
    streamed: bool
    workers: int | None = None

    def prepare(self, *sources: Source) -> list[Source]:
        """Do the slow part, once, for each source and its subsets: decode it, or check it for streaming."""
        prepared, unreadable = [], []
        for source in sources:
            try:
                prepared.append(self._prepare(source))
            except _Unreadable as error:
                unreadable.append(error)
        if unreadable:
            raise _naming_all(unreadable)
        return prepared

    def place(self, prepared: Source, augmentation: Augmentation | None = None) -> TrainingImages:
        if self.streamed:
            return StreamedImages(prepared, self.image_format, self.device, self.workers, augmentation)
        assert isinstance(prepared, ArraySource)
        return ResidentImages(prepared, self.device, augmentation)

    def _prepare(self, source: Source) -> Source:
        image_format = self.image_format
        if not isinstance(source, FileSource):
            if self.streamed or (isinstance(source, ArraySource) and source.fits(image_format)):
                return source
            return ArraySource(self._decode(source, image_format), source.labels)
        if self.streamed:
            checked, smallest = source.affordable(), image_format.smallest()
            checked.derived(
                "checked", lambda: {"images": self._decode(checked, smallest)}, str(smallest.bit_depth)
            )
            return source
        decoding = repr(image_format) + _digest_of_decoding(image_format)
        pixels = source.derived("pixels", lambda: {"images": self._decode(source, image_format)}, decoding)
        return ArraySource(pixels["images"], source.labels, source.names)

    def _decode(self, source: Source, image_format: ImageFormat) -> np.ndarray:
        """Return all the pixels. Go on past a bad file, so that one message names them all."""
        if isinstance(source, FileSource) and (kept := source.kept_pixels(image_format)) is not None:
            return kept
        images = np.empty((len(source.labels), *image_format.shape), np.uint8)
        batches = batches_of(len(images), DECODED_AT_ONCE)
        workers = self.workers if isinstance(source, FileSource) else 0
        failures: dict[int, str] = {}
        with progress_bar() as bar:
            task = bar.add_task("Reading images", total=len(images))
            for batch, decoded in zip(
                batches, decode_batches(Decoder(source, image_format), batches, workers), strict=True
            ):
                failures |= decoded.failures
                images[batch] = decoded.images.numpy()
                bar.advance(task, len(batch))
        if not failures:
            return images
        if not isinstance(source, FileSource):
            raise UserError(next(iter(failures.values())))
        raise _Unreadable({source.path(index): message for index, message in failures.items()}, source.cache)


def image_format_of(settings: DatasetSettings) -> ImageFormat:
    assert settings.size and settings.channels and settings.resize and settings.interpolation
    crop_fraction, bit_depth = settings.test_crop_fraction(), settings.bit_depth or FULL_DEPTH
    return ImageFormat(
        settings.size, settings.channels, crop_fraction, settings.resize, settings.interpolation, bit_depth
    )


def is_streamed(settings: DatasetSettings, image_format: ImageFormat, count: int) -> bool:
    return (
        registry.get("dataset", settings.name).traits["streamed"]
        or any(each.takes("picture") for each in settings.augmentations())
        or too_big_for_device(image_format, count)
    )


def too_big_for_device(image_format: ImageFormat, count: int) -> bool:
    return count * math.prod(image_format.shape) > MAX_RESIDENT_BYTES


def _digest_of_decoding(image_format: ImageFormat) -> str:
    """Digest the pixels of a made-up JPEG, which change with the code and the libraries that decode it."""
    noise, file = np.random.RandomState(0).randint(256, size=(45, 70, 3), dtype=np.uint8), io.BytesIO()
    Image.fromarray(noise).save(file, "JPEG")
    return digest_of(image_format.centre(open_image(Path("noise.jpg"), file.getvalue())))


def _naming_all(unreadable: list[_Unreadable]) -> UserError:
    failures = {path: message for each in unreadable for path, message in each.failures.items()}
    first, *rest = sorted(failures)
    message = failures[first]
    if rest:
        message += f"\nThese cannot be read either: {first_few([str(path) for path in rest])}"
    if len(rest) > SHOWN_NAMES:
        listed = unreadable[0].cache / "unreadable.txt"
        with write_lock(listed):
            write_text(listed, "".join(f"{as_text(str(path))}\n" for path in (first, *rest)))
        message += f". All are listed in {listed}"
    return UserError(message)
