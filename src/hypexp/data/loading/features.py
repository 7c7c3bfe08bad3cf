"""Sets whose images have been replaced by a frozen network's features, and the cache that keeps those."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from hypexp.console import log, progress_bar
from hypexp.data.cache import Arrays, cached
from hypexp.data.images.augment import RawBatch
from hypexp.data.images.sources import hashes_of
from hypexp.data.interface import Images
from hypexp.data.loading.known_features import KnownFeatures

CHECKED_IMAGES = 4
# Of a feature vector's length. On a GPU, TF32 rounds each convolution's factors to ten bits.
CPU_TOLERANCE, GPU_TOLERANCE = 1e-4, 1e-2


@dataclass(frozen=True)
class FeatureSet:
    """A set that stands wherever images do, with features in the place of pixels."""

    features: Tensor  # float32, (images, dim), on the device
    labels: Tensor
    groups: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.labels)

    def take(self, indices: np.ndarray) -> "FeatureSet":
        return FeatureSet(self.features[indices], self.labels[indices])

    def joined(self, other: "FeatureSet") -> "FeatureSet":
        return FeatureSet(torch.cat([self.features, other.features]), torch.cat([self.labels, other.labels]))

    def batches(self, batch_size: int, indices: Tensor | None = None) -> Iterator[tuple[Tensor, Tensor]]:
        order = (torch.arange(len(self)) if indices is None else indices).to(self.labels.device)
        for batch in order.split(batch_size) if len(order) else ():
            yield self.features[batch], self.labels[batch]

    def training_batches(self, index_batches: Sequence[Tensor], seed: int, epoch: int) -> Iterator[RawBatch]:
        order = torch.cat(list(index_batches)).to(self.labels.device)
        for batch in order.split([len(each) for each in index_batches]):
            yield RawBatch(self.features[batch], self.labels[batch], batch.new_empty(len(batch), 0))

    @staticmethod
    def augment(batch: RawBatch) -> tuple[Tensor, Tensor]:
        return batch.images, batch.labels


def rows_agree(one: Tensor, other: Tensor, tolerance: float) -> bool:
    """Tell whether each row of one matrix is within `tolerance` times its length of the other's row."""
    if one.shape != other.shape:
        return False
    return bool(((one - other).norm(dim=1) <= tolerance * other.norm(dim=1)).all())


def cached_features(
    path: Path,
    images: Images,
    encode: Callable[[Tensor], Tensor],
    batch_size: int,
    device: torch.device,
    bfloat16: bool = False,
) -> FeatureSet:
    """Compute the features in one job, while any others that want them wait.

    Those in the cache are used only if `encode` gives the same again for a few images across the set. That
    check is always made in float32, since bfloat16's rounding would hide a small change. An image that is in
    another set of the same folder is not encoded again, if `encode` still gives the same for a fixed image.
    """
    on_gpu = device.type != "cpu"
    rows = torch.from_numpy(np.linspace(0, len(images) - 1, CHECKED_IMAGES, dtype=np.int64))
    if bfloat16:
        path = path.with_stem(f"{path.stem}-bfloat16")

    @torch.no_grad()
    def encode_checked() -> Tensor:
        return torch.cat([encode(pixels).float().cpu() for pixels, _ in images.batches(batch_size, rows)])

    def agree(now: Tensor, kept: np.ndarray, arrays: Arrays) -> bool:
        tolerance = GPU_TOLERANCE if on_gpu or arrays.get("on_gpu") else CPU_TOLERANCE
        return rows_agree(now, torch.from_numpy(kept), tolerance)

    def is_current(arrays: Arrays) -> bool:
        kept = arrays["checked"] if bfloat16 else arrays["features"][rows.numpy()]
        return agree(encode_checked(), kept, arrays)

    @torch.no_grad()
    def compute() -> Arrays:
        log(f"Computing the features of {len(images):,} images, once, into {path}")
        shape = next(images.batches(1, rows[:1]))[0].shape
        probe = encode(torch.rand(shape, generator=torch.Generator().manual_seed(0)).to(device)).float().cpu()

        def is_alike(other: Arrays) -> bool:
            rounds_alike = ("checked" in other, bool(other["on_gpu"])) == (bfloat16, on_gpu)
            return rounds_alike and agree(probe, other["probe"], other)

        known = KnownFeatures(sorted({*path.parent.glob("*.npz")} - {path}), is_alike)
        arrays = _encode_new(
            images, torch.autocast(device.type, torch.bfloat16, bfloat16)(encode), batch_size, known
        )
        arrays |= {"on_gpu": np.array(on_gpu), "probe": probe.numpy()}
        if bfloat16:
            arrays["checked"] = encode_checked().numpy()
        return arrays

    arrays = cached(path, compute, is_current)
    return FeatureSet(
        torch.from_numpy(arrays["features"]).to(device), torch.from_numpy(arrays["labels"]).to(device)
    )


def _encode_new(
    images: Images, encode: Callable[[Tensor], Tensor], batch_size: int, known: KnownFeatures
) -> Arrays:
    batches = []
    with progress_bar() as bar:
        task = bar.add_task("Features", total=len(images))
        for pixels, labels in images.batches(batch_size):
            hashes = hashes_of(image.tobytes() for image in pixels.cpu().numpy())
            rows: list[Any] = [*map(known.get, hashes.tolist())]
            if new := [index for index, row in enumerate(rows) if row is None]:
                for index, row in zip(new, encode(pixels[new]).float().cpu().numpy(), strict=True):
                    rows[index] = row
            # It copies them, since a view of a transformer's first token would keep all the others alive.
            batches.append((np.stack(rows), labels.cpu().numpy(), hashes))
            bar.advance(task, len(labels))
    columns = map(np.concatenate, zip(*batches, strict=True))
    return dict(zip(("features", "labels", "hashes"), columns, strict=True))
