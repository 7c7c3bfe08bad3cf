"""`hypexp.evaluate`: the commands' measurements, on any model and any `Dataset`."""

from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field, replace
from itertools import chain
from typing import Any

import torch
from torch import Tensor, nn

from hypexp import registry
from hypexp.data.images import Images
from hypexp.data.torch_source import Indexable, TorchImages
from hypexp.errors import UserError
from hypexp.measures.predictions import TEMPERATURE, calibrate, predict, summarise
from hypexp.models.modes import device_of, evaluating
from hypexp.models.tested import ModelUnderTest
from hypexp.settings.attack import DEFAULT_EPS, AttackSettings, check_eps
from hypexp.settings.checks import at_least, one_of, require
from hypexp.settings.idle import idle_settings
from hypexp.settings.job import STATISTICS
from hypexp.settings.ood import IN_DISTRIBUTION, MEAN, OodSettings
from hypexp.settings.plain import from_plain, nested


@dataclass
class _Settings:
    seed: int = 0
    batch_size: int = 128
    statistics: str = "running"
    attack: AttackSettings = field(default_factory=AttackSettings)
    ood: OodSettings = field(default_factory=OodSettings)

    def __post_init__(self) -> None:
        at_least("seed", self.seed, 0)
        at_least("batch_size", self.batch_size, 1)
        one_of("statistics", self.statistics, STATISTICS)
        require(not (self.ood.sets or self.ood.path), 'Pass OOD sets as ood={"name": dataset}.')


def evaluate(
    model: nn.Module,
    dataset: Any,
    *,
    attack: str | None = None,
    eps: Any = None,
    audit: bool = False,
    ood: Mapping[str, Any] | None = None,
    features: Callable[[Tensor], Tensor] | None = None,
    train: Any = None,
    validation: Any = None,
    batch_size: int = 128,
    seed: int = 0,
    settings: Mapping[str, Any] | None = None,
) -> dict[str, Any]:
    """Accuracy, calibration and, on request, robustness and OOD detection, under the keys of `results.json`.

    `model` maps pixels in [0, 1] to logits, on its own device, and is left as it was. `dataset`, `train` and
    the values of `ood` yield (PIL image or tensor, label). Scores of embeddings need `features`, from pixels
    to (batch, dim), unless the model is hypexp's; those that are fitted need `train` too. `settings` takes
    the command line's other keys, such as {"attack.steps": 10, "statistics": "batch"}. A temperature is
    fitted on `validation`, if that is given.
    """
    require(isinstance(model, nn.Module), f"model must be a torch.nn.Module, not a {type(model).__name__}.")
    require(isinstance(ood or {}, Mapping), 'ood maps names to data sets. Write it like ood={"svhn": svhn}.')
    registry.load_plugins()
    typed = {"seed": seed, "batch_size": batch_size, "attack.name": attack or "none", "attack.audit": audit}
    typed |= {"ood.name": "default" if ood else "none"} | ({"ood.bank": 0} if train is None else {})
    config = _read_settings(typed, settings or {})
    eps = list(eps) if isinstance(eps, tuple) else eps
    check_eps(eps, config.attack)

    floats = (each for each in chain(model.parameters(), model.buffers()) if each.is_floating_point())
    like = next(floats, torch.empty(0, device=device_of(model)))
    test = _images(dataset, "dataset", like)
    sets = {name: _images(each, f"ood[{name!r}]", like, labelled=False) for name, each in (ood or {}).items()}
    for name in sets:
        require(
            isinstance(name, str) and name not in ("", MEAN, IN_DISTRIBUTION) and "/" not in name,
            f"{name!r} cannot name an OOD set, since it becomes part of the results' keys. Choose another.",
        )
    with evaluating(model):
        classes = _count_classes(model, test)
        tested = ModelUnderTest(
            model,
            replace(test, num_classes=classes),
            lambda: _images(train, "train", like),
            classes,
            config.batch_size,
            config.statistics,
            config.seed,
        )
        results: dict[str, Any] = {"data/test_count": len(test), "data/class_count": classes}
        if validation is not None:
            require(
                validation is not dataset,
                "A temperature must not be fitted on the test images. Pass others as validation.",
            )
            held = replace(_images(validation, "validation", like), num_classes=classes)
            results |= calibrate(model, held, config.batch_size, config.statistics, config.seed)
        results |= summarise(predict(tested, results.get(TEMPERATURE)))
        if attack:
            from hypexp.attacks.evaluation import attack_model

            results |= attack_model(
                tested, config.attack, DEFAULT_EPS[config.attack.norm] if eps is None else eps
            )[1]
        if sets:
            from hypexp.ood.protocol import score_model
            from hypexp.ood.scoring import select

            limited = (
                (name, select(each, config.ood.limit or None, config.seed)) for name, each in sets.items()
            )
            results |= score_model(tested, config.ood, limited, {name: name for name in sets}, features)[1]
    return results


def _read_settings(arguments: Mapping[str, Any], settings: Mapping[str, Any]) -> _Settings:
    config = from_plain(_Settings, nested({**arguments, **settings}))
    for key, reason in idle_settings(asdict(config)).items():
        require(key not in settings, f"{key} has no effect, since {reason}. Leave it out.")
    return config


def _images(dataset: Any, what: str, like: Tensor, labelled: bool = True) -> TorchImages:
    require(
        isinstance(dataset, Indexable) and not isinstance(dataset, str),
        f"{what} must be a Dataset with a length, of (image, label) pairs, not a {type(dataset).__name__}.",
    )
    require(len(dataset) > 0, f"There are no images in {what}.")
    return TorchImages(dataset, what, like, labelled)


@torch.no_grad()
def _count_classes(model: nn.Module, images: Images) -> int:
    pixels, _ = next(images.batches(2))
    logits = model(pixels)
    if not (
        isinstance(logits, Tensor)
        and logits.dim() == 2
        and len(logits) == len(pixels)
        and logits.shape[1] > 1
    ):
        given = (
            f"the shape {tuple(logits.shape)}" if isinstance(logits, Tensor) else f"a {type(logits).__name__}"
        )
        raise UserError(
            f"The model returned {given} for {len(pixels)} images. "
            f"It must return logits of shape ({len(pixels)}, classes), for two classes or more."
        )
    return logits.shape[1]
