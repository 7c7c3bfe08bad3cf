"""What the papers say: their data, their recipes and their figures."""

import csv
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from typing import Any, NamedTuple

from hypexp.analysis.statistics import Estimate

CLIPPED_PAPER = "Guo et al., Clipped Hyperbolic Classifiers Are Super-Hyperbolic Classifiers (CVPR 2022)"
RESNET_PAPER = "van Spengler et al., Poincaré ResNet (ICCV 2023)"
PAPERS_OOD_SETS = {"isun", "places365", "textures", "svhn", "lsun_crop", "lsun_resize"}
PAPERS_NORM = "linf"
# Training images, test images and classes.
SIZES = {
    "mnist": (60_000, 10_000, 10),
    "cifar10": (50_000, 10_000, 10),
    "cifar100": (50_000, 10_000, 100),
    "imagenet": (1_281_167, 50_000, 1000),
}
CIFARS = ("cifar10", "cifar100")

_CLIPPED_RECIPE = {"c": 1, "r": 1, "adversarial.name": "none"}
_RESNET_RECIPE = {
    "c": 0.1, "optimizer": "adam", "lr": 1e-3, "weight_decay": 1e-4, "epochs": 100, "batch_size": 128,
    "schedule": "constant", "model.norm": "midpoint", "model.temperature": 1, "model.bias_lr_factor": 1,
    "model.init": "identity", "statistics": "batch", "dataset.augment": "crop_flip",
}  # fmt: skip
_UNPUBLISHED_RECIPE = ("backbone", "optimizer", "lr", "epochs", "batch_size")


@dataclass(frozen=True)
class Paper:
    """What a paper says about one of its experiments."""

    citation: str
    data: tuple[str, ...]
    recipe: Mapping[str, Any]  # the settings that it gives, less the ones that the experiment sweeps
    unknown: tuple[str, ...] = ()  # those that it does not give
    claim: str = ""  # where it shows a plot, with no values
    method: str = ""  # a departure that no setting shows


def _clipped(data: tuple[str, ...], recipe: Mapping[str, Any] = _CLIPPED_RECIPE, claim: str = "") -> Paper:
    return Paper(CLIPPED_PAPER, data, recipe, _UNPUBLISHED_RECIPE, claim)


def _resnet(recipe: Mapping[str, Any] = _RESNET_RECIPE, claim: str = "") -> Paper:
    return Paper(RESNET_PAPER, CIFARS, recipe, claim=claim)


PAPERS = {
    "clip_radius": _clipped(
        ("mnist", *CIFARS),
        _CLIPPED_RECIPE | {"r": None},
        "Its supplement's figure 1, over five seeds, shows accuracy falling at large r, and at small r too, "
        "above all on CIFAR.",
    ),
    "temperature": _clipped(
        (),
        claim="Its supplement's figure 3, over ten seeds, shows a tuned temperature coming close to clipping "
        "in 2 dimensions and falling far short of it in 64.",
    ),
    "adversarial_training": _clipped(
        ("mnist",),
        _CLIPPED_RECIPE
        | {"adversarial.name": "fgsm", "adversarial.eps": 0.05, "adversarial.norm": PAPERS_NORM}
        | {"attack.name": "fgsm", "attack.norm": PAPERS_NORM, "attack.limit": 0},
    ),
    "ood_cifar": _clipped(CIFARS, _CLIPPED_RECIPE | {"ood.temperature": 1, "ood.repeats": 10}),
    "norm_penalty": Paper(
        CLIPPED_PAPER, CIFARS, _CLIPPED_RECIPE, (*_UNPUBLISHED_RECIPE, "model.norm_penalty")
    ),
    "accuracy_mnist": _clipped(("mnist",)),
    "accuracy_cifar": _clipped(CIFARS),
    "accuracy_imagenet": _clipped(("imagenet",)),
    "wordnet": Paper(
        CLIPPED_PAPER,
        ("nouns",),
        {"dim": 10},
        ("r", "lr", "epochs", "temperature", "rivals"),
        method="Our training adds mined negatives, a temperature and a growing radius to the paper's.",
    ),
    "resnet_sizes": _resnet(),
    "resnet_fgsm": _resnet(
        _RESNET_RECIPE | {"statistics": None, "attack.name": "fgsm", "attack.norm": PAPERS_NORM},
        "Its supplement's figure 1 shows running statistics making the Euclidean models slightly more "
        "accurate and much easier to attack.",
    ),
    "resnet_ood": _resnet(_RESNET_RECIPE | {"ood.batches": "separate"}),
    "resnet_norm": _resnet(_RESNET_RECIPE | {"model.norm": None}),
    "resnet_curvature": _resnet(_RESNET_RECIPE | {"c": None, "model.temperature": None}),
}


class Published(NamedTuple):
    value: Estimate
    source: str  # "table 6", or "second-hand"


@cache
def published_figures() -> dict[tuple[str, ...], Published]:
    lines = files("hypexp.report").joinpath("published.csv").read_text(encoding="utf-8").splitlines()
    return {
        (row["experiment"], row["data"], row["model"], row["metric"]): Published(
            Estimate(float(row["mean"]), float(row["std"]) if row["std"] else None), row["source"]
        )
        for row in csv.DictReader(lines)
    }


def papers_scores() -> list[str]:
    """The OOD scores that have published figures."""
    metrics = (key[-1].split("/") for key in published_figures())
    return list(dict.fromkeys(words[2] for words in metrics if words[0] == "ood"))
