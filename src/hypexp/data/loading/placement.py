"""The rule that keeps a set on the device or streams it, and the decoding that either needs."""

import io
import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from hypexp.config.identity import digest_of
from hypexp.console import progress_bar
from hypexp.data.cache import Arrays, write_lock
from hypexp.data.images.augment import Augmentation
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

MAX_RESIDENT_BYTES = 2**30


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
        if self.streamed:
            if isinstance(source, FileSource):
                checked = source.affordable()
                checked.derived("checked", lambda: self._check(checked), str(self.image_format.bit_depth))
            return source
        if isinstance(source, FileSource):
            decoding = repr(self.image_format) + _digest_of_decoding(self.image_format)
            pixels = source.derived("pixels", lambda: {"images": self._decode(source)}, decoding)
            return ArraySource(pixels["images"], source.labels, source.names)
        if isinstance(source, ArraySource) and source.fits(self.image_format):
            return source
        return ArraySource(self._decode(source), source.labels)

    def _decode(self, source: Source) -> np.ndarray:
        images = np.empty((len(source.labels), *self.image_format.shape), np.uint8)
        for batch, pixels in self._read_all(source, self.image_format):
            images[batch] = pixels
        return images

    def _check(self, source: FileSource) -> Arrays:
        smallest = ImageFormat(1, 1, bit_depth=self.image_format.bit_depth)
        return {"count": np.array(sum(len(batch) for batch, _ in self._read_all(source, smallest)))}

    def _read_all(self, source: Source, image_format: ImageFormat) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield indices and their pixels. Go on past a bad file, so that one message names them all."""
        count = len(source.labels)
        batches = batches_of(count, DECODED_AT_ONCE)
        workers = self.workers if isinstance(source, FileSource) else 0
        failures: dict[int, str] = {}
        with progress_bar() as bar:
            task = bar.add_task("Reading images", total=count)
            for batch, decoded in zip(
                batches, decode_batches(Decoder(source, image_format), batches, workers), strict=True
            ):
                failures |= decoded.failures
                yield batch, decoded.images.numpy()
                bar.advance(task, len(batch))
        if failures:
            if not isinstance(source, FileSource):
                raise UserError(next(iter(failures.values())))
            named = {source.path(index): message for index, message in failures.items()}
            raise _Unreadable(named, source.cache)


def too_big_for_device(image_format: ImageFormat, *sources: Source) -> bool:
    return sum(len(source.labels) for source in sources) * math.prod(image_format.shape) > MAX_RESIDENT_BYTES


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
