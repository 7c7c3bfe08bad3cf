"""A `Dataset` that was handed to `hypexp.evaluate`, with its images and labels as the model knows them."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn
from torch.utils.data import ConcatDataset, Subset

from hypexp.checks import require
from hypexp.data.images.sources import hashes_of
from hypexp.data.readers.classes import Classes, LayoutError
from hypexp.data.readers.listing import first_few
from hypexp.data.readers.torch_source import Indexable, TorchImages
from hypexp.errors import UserError
from hypexp.evaluation.users_model import example_parameter

# Published sets have a few copies across their splits, which cannot move a result.
TOLERATED_SHARE = 0.01


class UsersImages:
    """Streams a data set to a model, and remembers each image that it has read by its content.

    `classes` names the model's logits, if that is known. Unlabelled images get the label 0.
    """

    def __init__(
        self, dataset: Any, what: str, model: nn.Module, classes: Sequence[str] | None, labelled: bool = True
    ) -> None:
        require(
            isinstance(dataset, Indexable) and not isinstance(dataset, str),
            f"{what} must be a Dataset with a length, of (image, label) pairs, "
            f"not a {type(dataset).__name__}.",
        )
        require(len(dataset) > 0, f"There are no images in {what}.")
        self.groups = _groups(dataset, what) if labelled else None
        if labelled and classes is not None:
            dataset = _labelled_by_name(dataset, Classes(tuple(classes), "the model"), what)
        if hasattr(model, "image_format"):
            dataset = _Preprocessed(dataset, model)
        self.what, self.shape = what, getattr(getattr(model, "image_format", None), "shape", None)
        self.images = TorchImages(dataset, what, example_parameter(model), labelled)
        self.hashes: list[int] = []  # in the order in which they were read

    def __len__(self) -> int:
        return len(self.images)

    def with_classes(self, count: int) -> "UsersImages":
        """Refuse any label that the model has no logit for, from here on."""
        self.images = replace(self.images, num_classes=count)
        return self

    def batches(self, batch_size: int, indices: Tensor | None = None) -> Iterator[tuple[Tensor, Tensor]]:
        for pixels, labels in self.images.batches(batch_size, indices):
            require(
                self.shape in (None, pixels.shape[1:]),
                f"The run was trained on images of shape {self.shape}, and those of {self.what} have "
                f"{tuple(pixels.shape[1:])}. Give PIL images, or make model.preprocess their transform.",
            )
            levels = (255 * pixels).round().to("cpu", torch.uint8).numpy()
            self.hashes += hashes_of(image.tobytes() for image in levels).tolist()
            yield pixels, labels


def require_apart(fitted_on: UsersImages, test: UsersImages, fitted: str) -> None:
    """Refuse results for which something was fitted on the test images, however those were passed."""
    ours, theirs = set(fitted_on.hashes), set(test.hashes)
    shared = len(ours & theirs)
    require(
        shared <= TOLERATED_SHARE * min(len(ours), len(theirs)),
        f"{fitted} must not be fitted on the test images, and {shared:,} of them are in {fitted_on.what}. "
        f"Pass others as {fitted_on.what}.",
    )


def class_names(dataset: Any) -> list[str] | None:
    """Return what a data set calls its labels, if it says."""
    if isinstance(dataset, Subset):
        return class_names(dataset.dataset)
    # A target_transform makes other labels than those that `classes` names.
    if getattr(dataset, "classes", None) is None or getattr(dataset, "target_transform", None):
        return None
    return [str(name) for name in dataset.classes]


def _groups(dataset: Any, what: str) -> np.ndarray | None:
    """Return each image's group as text, if the data set, or any that it is made of, has `groups`."""
    if (groups := getattr(dataset, "groups", None)) is not None:
        require(len(groups) == len(dataset), f"The groups of {what} are not one for each image.")
        return np.asarray(groups).astype(str)
    if isinstance(dataset, Subset):
        groups = _groups(dataset.dataset, what)
        return None if groups is None else groups[np.asarray(dataset.indices)]
    if isinstance(dataset, ConcatDataset):
        named = [own for each in dataset.datasets if (own := _groups(each, what)) is not None]
        require(
            len(named) in (0, len(dataset.datasets)),
            f"Only some of the data sets in {what} have groups. Give `groups` to all of them, or to none.",
        )
        return np.concatenate(named) if named else None
    return None


def _labelled_by_name(dataset: Any, classes: Classes, what: str) -> Any:
    if isinstance(dataset, Subset):
        return Subset(_labelled_by_name(dataset.dataset, classes, what), dataset.indices)
    if isinstance(dataset, ConcatDataset):
        return ConcatDataset([_labelled_by_name(each, classes, what) for each in dataset.datasets])
    names = class_names(dataset)
    if names is None:
        return dataset
    # Where the model's classes are only numbers, names such as MNIST's "0 - zero" have nothing to match.
    numbered = classes.names == tuple(map(str, range(len(names))))
    if numbered and not any(name.isdecimal() for name in names):
        return dataset
    return _Relabelled(dataset, names, classes, what)


class _Relabelled:
    def __init__(self, dataset: Any, names: list[str], classes: Classes, what: str) -> None:
        self.dataset, self.names, self.classes, self.what = dataset, names, classes, what
        self.label_of = cache(self._match)

    def __len__(self) -> int:
        return len(self.dataset)

    def __getitem__(self, index: int) -> tuple[Any, int]:
        image, label = self.dataset[index]
        return image, self.label_of(self.names[int(label)])

    def _match(self, name: str) -> int:
        try:
            return int(self.classes.labels_of([name], self.what)[0])
        except LayoutError as error:
            raise UserError(
                f"{self.what} has the class {name!r}, and the model has {first_few(self.classes.names)}.\n"
                "Leave that class out or, if it is only named differently, name the logits with classes=[…]."
            ) from error


class _Preprocessed:
    """Gives a run's model each PIL image as its own test images were given."""

    def __init__(self, dataset: Any, model: Any) -> None:
        self.dataset, self.model = dataset, model

    def __len__(self) -> int:
        return len(self.dataset)

    def __getitem__(self, index: int) -> Any:
        item = self.dataset[index]
        if isinstance(item, tuple | list):
            return self._prepared(item[0]), *item[1:]
        return self._prepared(item)

    def _prepared(self, image: Any) -> Any:
        return self.model.preprocess(image) if isinstance(image, Image.Image) else image
