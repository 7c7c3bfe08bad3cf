"""A Euclidean network, and the layer that sizes its embedding."""

from typing import Self

import torch
from torch import Tensor, nn


class Backbone(nn.Module):
    def __init__(
        self,
        network: nn.Module,
        width: int,
        embedding_dim: int | None,
        freeze: bool,
        channels_last: bool = True,
    ) -> None:
        super().__init__()
        # Channels last is the layout that both cuDNN and oneDNN convolve fastest.
        self.layout = torch.channels_last if channels_last else torch.contiguous_format
        self.network = network.to(memory_format=self.layout) if channels_last else network
        if freeze:
            self.network.requires_grad_(False)
        self.projection = nn.Linear(width, embedding_dim) if embedding_dim else nn.Identity()
        self.width, self.out_features = width, embedding_dim or width
        self.freeze = freeze
        self.train()

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        if self.freeze:
            self.network.eval()  # Its batch norms' statistics are frozen too.
        return self

    def unprojected(self, images: Tensor) -> Tensor:
        return self.network(images.contiguous(memory_format=self.layout))

    def forward(self, images: Tensor) -> Tensor:
        return self.projection(self.unprojected(images))
