"""Decorators that make a function a component, to be chosen by its name.

A parameter named after one of its kind's inputs gets that input. Any other is a setting: its annotation is
checked and its default is the setting's. With `Annotated[int, "text"]`, `--help-all` shows that text.
With `Annotated[float, Tuned(0.1, 1)]`, `hypexp compare` searches that range.
`title` is the component's name in tables and figures.
"""

import inspect
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol, TypeVar

from hypexp.checks import positive, require
from hypexp.errors import UserError
from hypexp.registry.component import KINDS, Component, Tuned
from hypexp.registry.table import add

__all__ = [
    "Tuned",
    "attack",
    "augmentation",
    "backbone",
    "dataset",
    "head",
    "loss",
    "metric",
    "network",
    "score",
]

_Function = TypeVar("_Function", bound=Callable[..., Any])


# The names that hypexp's own results take under test/.
_OWN_METRICS = ("top1", "balanced_top1", "top5", "loss", "ece", "mistake_severity")


class _Decorator(Protocol):
    def __call__(self, function: _Function) -> _Function: ...


def backbone(
    name: str,
    title: str | None = None,
    *,
    matches: Callable[[str], object] | None = None,
    preprocessing: Callable[[str], Mapping[str, Any]] | None = None,
    channels_last: bool = False,
) -> _Decorator:
    """Register a function (channels, size) → a module from normalised images to (batch, features).

    With `matches`, it is a family, and is passed the `name` that was typed. `preprocessing` maps that name to
    the `dataset.` settings that its pretrained weights expect; a dotted key, such as "model.bgr", names one
    of its own. `channels_last` is faster, but breaks `.view`.
    """
    return _decorator("backbone", **locals())


def head(name: str, title: str | None = None, *, recipe: Mapping[str, Any] | None = None) -> _Decorator:
    """Register a function (in_features, num_classes) → a module from features to logits.

    A hyperbolic head takes `curvature`. One that uses the tree takes `taxonomy`. `restoring` is true if a
    checkpoint is about to fill the module. `recipe` holds the settings that `model=NAME` brings with it, by
    their dotted keys.
    """
    return _decorator("head", **locals())


def network(name: str, title: str | None = None, *, recipe: Mapping[str, Any] | None = None) -> _Decorator:
    """Register a function (channels, size, num_classes) → a module from normalised images to logits.

    It may return a (body, head) pair in place of one module. `backbone()` builds the chosen backbone and
    `head(body)` the chosen head. `recipe` is as for a head.
    """
    return _decorator("network", **locals())


def dataset(
    name: str,
    title: str | None = None,
    *,
    classes: Sequence[str] | None = None,
    size: int | None = None,
    channels: int | None = None,
    mean: Sequence[float] = (0.485, 0.456, 0.406),
    std: Sequence[float] = (0.229, 0.224, 0.225),
    augment: str = "none",
    eps: Mapping[str, str] | None = None,
    ood_sets: Sequence[str] = ("photo_patches", "gaussian", "uniform"),
    recipe: Mapping[str, Any] | None = None,
    streamed: bool = False,
    ood_only: bool = False,
    files: Sequence[str] = (),
    undivided: bool = False,
    division: Callable[[str], str] | None = None,
    family: Callable[[str], str] | None = None,
) -> _Decorator:
    """Register a function (split) → a `Dataset` of (PIL image or tensor, label), for "train" and "test".

    The arguments are its defaults. Without `size` and `channels`, the first image decides. `eps` is by norm.
    A `streamed` set is never held on the device. An `ood_only` set is asked for "test" alone.
    `files` is for built-in sets that lie in one file: the suffixes by which `ood.path` knows them.
    An `undivided` set was published without a test split, so it is asked for "all" to be cut into folds.
    `division` maps a class's name to "train", "validation" or "test", if the set is divided by its classes.
    `family` maps the names of classes that are variants of each other to one name, for intervals to count.
    """
    return _decorator("dataset", **locals())


def augmentation(
    name: str,
    title: str | None = None,
    *,
    draws: Callable[[int], Sequence[int]] | None = None,
    crop_fraction: float = 1.0,
) -> _Decorator:
    """Register a function (pixels) → pixels, which runs on the device.

    One that mixes images maps (pixels, labels, num_classes) to (pixels, class probabilities). One that takes
    `picture` maps a PIL image at its own size to another, in the data workers. `draws` maps the image size to
    how many values each of an image's random choices has; it is then passed `draws`, (batch, choices).
    `crop_fraction` is the share of a test image's shorter side that goes with it.
    """
    return _decorator("augmentation", **locals())


def loss(
    name: str,
    title: str | None = None,
    *,
    whole_batch: bool = False,
    per_class: Callable[[Any], int] | None = None,
    recipe: Mapping[str, Any] | None = None,
) -> _Decorator:
    """Register a function (logits, labels) → each image's loss.

    One that takes neither is called once, and returns such a function. A `whole_batch` loss relates the
    images' features to each other, so it gets those of all ranks. A loss that learns distances gives
    `per_class`, which maps the `loss.` settings to a number: each batch then holds so many images of one
    class after another. `recipe` holds the settings that `loss=NAME` brings with it.
    """
    return _decorator("loss", **locals())


def attack(
    name: str,
    title: str | None = None,
    *,
    deterministic: bool = False,
    training: bool = True,
    standard: bool = False,
    derived: Mapping[str, Callable[[Any], Any]] | None = None,
) -> _Decorator:
    """Register a function (model, pixels, labels, eps, norm) → adversarial pixels.

    One that takes no `pixels` returns a list of such functions. A `deterministic` one is never restarted.
    `training` offers it to `adversarial=`. A `standard` one is called "shortened" below its defaults.
    `derived` fills settings that are left out, from the others.
    """
    return _decorator("attack", **locals())


def score(
    name: str, title: str | None = None, *, axis: str = "score", hyperbolic: bool = False
) -> _Decorator:
    """Register a function (logits, embedding) → a number for each image, higher for familiar ones.

    One that takes `train`, the training images' logits, embeddings and labels, returns such a function.
    `axis` labels its histogram. A `hyperbolic` score is left out for a Euclidean head.
    """
    return _decorator("score", **locals())


def metric(
    name: str, title: str | None = None, *, higher_is_better: bool, margin: float | None = None
) -> _Decorator:
    """Register (logits, probabilities, labels) → a number for each test image, or one for all of them.

    The function is called once, with the whole test set, and its result is saved as `test/NAME`. A number
    for each image is averaged, without the NaNs. `margin` is the largest difference that does not matter,
    in the metric's own units. Without it, two models are never called equivalent in this metric.
    """
    require(name not in _OWN_METRICS, f"hypexp has its own metric {name}. Choose another name.")
    if margin is not None:
        positive(f"The margin of the metric {name}", margin)
    register = _decorator("metric", **locals())

    def decorate(function: _Function) -> _Function:
        # A metric is first called after training, which is too late to learn of a misspelt parameter.
        inputs = KINDS["metric"].inputs
        for parameter in inspect.signature(function).parameters.values():
            require(
                parameter.name in inputs or parameter.default is not parameter.empty,
                f"The metric {name} takes {parameter.name}, which hypexp cannot pass. "
                f"Choose from: {', '.join(inputs)}.",
            )
        return register(function)

    return decorate


def _decorator(kind: str, name: str, title: str | None, **traits: Any) -> _Decorator:
    if not isinstance(name, str):
        raise UserError(f'register.{kind} needs a name. Write it like @register.{kind}("my_{kind}").')

    def decorate(function: _Function) -> _Function:
        namespace = getattr(function, "__globals__", None) or vars(sys.modules[function.__module__])
        add(Component(kind, name, title or name, function, traits, namespace.get("__spec__")))
        return function

    return decorate
