"""A frozen first layer that whitens the patches of the training images."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from hypexp.data.interface import Images, shuffled_order
from hypexp.models.classifier import Classifier

# It keeps the directions in which patches hardly vary from being amplified without bound.
EPS = 5e-4
# All those of a 2 × 2 colour patch. Larger patches keep the directions in which they vary most.
MOST_DIRECTIONS = 12
# Images are shrunk to a map with a side below this.
LARGEST_MAP = 48
PATCHES_TO_FIT, IMAGES_AT_ONCE = 1_000_000, 32


class WhiteningStem(nn.Module):
    """A convolution whose filters are ±e/√(λ + eps), for the patches' eigenvectors e and eigenvalues λ.

    Both signs are there so that the activation which follows loses nothing.
    """

    weight: Tensor
    fitted: Tensor

    def __init__(self, channels: int, size: int) -> None:
        super().__init__()
        self.stride = 1
        while size // self.stride >= LARGEST_MAP:
            self.stride *= 2
        self.patch = min(max(2, self.stride), size)
        self.output_size = (size - self.patch) // self.stride + 1
        self.out_channels = 2 * min(channels * self.patch**2, MOST_DIRECTIONS)
        self.register_buffer("weight", torch.empty(self.out_channels, channels, self.patch, self.patch))
        self.register_buffer("fitted", torch.tensor(False))
        self._whiten(torch.eye(channels * self.patch**2))

    def fit(self, batches: Iterable[Tensor]) -> None:
        """Set the filters from some normalised training images."""
        products, count = [], 0
        for images in batches:
            patches = F.unfold(images.cpu().double(), self.patch, stride=self.stride).mT.flatten(0, 1)
            products.append(patches.T @ patches)
            count += len(patches)
        self._whiten(torch.stack(products).sum(0) / count)
        self.fitted.fill_(True)

    def _whiten(self, second_moments: Tensor) -> None:
        values, vectors = torch.linalg.eigh(second_moments)
        filters = (vectors * (values + EPS).rsqrt()).T[-(self.out_channels // 2) :]
        self.weight.copy_(torch.cat([filters, -filters]).view(self.weight.shape))

    def forward(self, images: Tensor) -> Tensor:
        return F.conv2d(images, self.weight, stride=self.stride)


def fit_stems(model: Classifier, images: Images, seed: int) -> None:
    """Fit the model's whitening stem on a sample of the training images, unless it comes from a saved run."""
    for stem in model.modules():
        if isinstance(stem, WhiteningStem) and not stem.fitted:
            count = min(len(images), PATCHES_TO_FIT // stem.output_size**2)
            batches = images.batches(IMAGES_AT_ONCE, shuffled_order(len(images), count, seed))
            stem.fit(model.normalise(pixels) for pixels, _ in batches)
