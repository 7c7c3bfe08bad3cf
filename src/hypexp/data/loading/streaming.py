"""A set that worker processes decode batch by batch."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from hypexp.data.images.augment import Augmentation, RawBatch, to_pixels
from hypexp.data.images.decoding import Decoder, decode_batches
from hypexp.data.images.pixels import ImageFormat
from hypexp.data.images.sources import Source
from hypexp.errors import UserError


class StreamedImages:
    def __init__(
        self,
        source: Source,
        image_format: ImageFormat,
        device: torch.device,
        workers: int | None,
        augmentation: Augmentation | None = None,
    ) -> None:
        self.source, self.image_format, self.device, self.workers = source, image_format, device, workers
        self.labels = torch.from_numpy(source.labels)
        self.names = getattr(source, "names", None)
        self.augment = augmentation or Augmentation()

    def __len__(self) -> int:
        return len(self.labels)

    def take(self, indices: np.ndarray) -> "StreamedImages":
        source = self.source.take(indices)
        return StreamedImages(source, self.image_format, self.device, self.workers, self.augment)

    def batches(self, batch_size: int, indices: Tensor | None = None) -> Iterator[tuple[Tensor, Tensor]]:
        order = torch.arange(len(self)) if indices is None else indices
        index_batches = order.split(batch_size) if len(order) else ()
        for images, labels, _ in self._stream(Decoder(self.source, self.image_format), index_batches):
            yield to_pixels(images), labels

    def training_batches(self, index_batches: Sequence[Tensor], seed: int, epoch: int) -> Iterator[RawBatch]:
        def augment(picture: Image.Image, index: int) -> Image.Image:
            return self.augment.picture(
                picture, int(np.random.default_rng([seed, epoch, index]).integers(2**32))
            )

        decoder = Decoder(self.source, self.image_format, augment if self.augment.of_pictures else None)
        draws = self.augment.draws(len(self), seed, epoch, self.device)
        for images, labels, batch in self._stream(decoder, index_batches):
            yield RawBatch(images, labels, draws[batch])

    def _stream(self, decoder: Decoder, index_batches: Sequence[Tensor]) -> Iterator[list[Tensor]]:
        """Yield images, labels and indices, on the device."""
        on_host = [batch.cpu().numpy() for batch in index_batches]
        decoded = decode_batches(decoder, on_host, self.workers, pin_memory=self.device.type == "cuda")
        for (images, failures), batch in zip(decoded, map(torch.from_numpy, on_host), strict=True):
            if failures:
                raise UserError(next(iter(failures.values())))
            yield [part.to(self.device, non_blocking=True) for part in (images, self.labels[batch], batch)]
