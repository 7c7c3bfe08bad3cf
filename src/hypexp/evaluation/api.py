"""`hypexp.evaluate`: the commands' measurements, on any model and any `Dataset`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, cast

from torch import Tensor, nn

from hypexp import registry
from hypexp.checks import at_least, float64_on, one_of, require
from hypexp.config.attack import DEFAULT_EPS, AttackSettings, check_eps
from hypexp.config.job import STATISTICS
from hypexp.config.ood import IN_DISTRIBUTION, MEAN, OodSettings
from hypexp.config.plain import from_plain, nested
from hypexp.config.unseen import FewshotSettings, RetrievalSettings, chosen_evaluations
from hypexp.config.unused import unused_settings
from hypexp.data.loading.selection import select
from hypexp.evaluation.predictions import TEMPERATURE, calibrate, predict, summarise
from hypexp.evaluation.unseen.users import UsersEmbeddings, are_unseen
from hypexp.evaluation.users_images import UsersImages, class_names, require_apart
from hypexp.evaluation.users_model import are_probabilities, first_logits
from hypexp.models.modes import device_of, evaluating
from hypexp.models.tested import ModelUnderTest


@dataclass
class _Settings:
    seed: int = 0
    batch_size: int = 128
    statistics: str = "running"
    attack: AttackSettings = field(default_factory=AttackSettings)
    ood: OodSettings = field(default_factory=OodSettings)
    fewshot: FewshotSettings = field(default_factory=FewshotSettings)
    retrieval: RetrievalSettings = field(default_factory=RetrievalSettings)

    def __post_init__(self) -> None:
        at_least("seed", self.seed, 0)
        at_least("batch_size", self.batch_size, 1)
        one_of("statistics", self.statistics, STATISTICS)
        require(not (self.ood.sets or self.ood.path), 'Pass OOD sets as ood={"name": dataset}.')
        require(
            not (self.fewshot.path or self.retrieval.path), "Pass images as fewshot=dataset, not as a path."
        )


def evaluate(
    model: nn.Module,
    dataset: Any,
    *,
    attack: str | None = None,
    eps: Any = None,
    audit: bool = False,
    ood: Mapping[str, Any] | None = None,
    fewshot: Any = None,
    retrieval: Any = None,
    features: Callable[[Tensor], Tensor] | None = None,
    train: Any = None,
    validation: Any = None,
    classes: Sequence[str] | None = None,
    batch_size: int = 128,
    seed: int = 0,
    settings: Mapping[str, Any] | None = None,
) -> dict[str, Any]:
    """Measure accuracy, calibration and, on request, robustness and OOD detection, as in `results.json`.

    `model` maps pixels in [0, 1] to logits, on its own device, and is left as it was. `dataset`, `train` and
    the values of `ood` yield (PIL image or tensor, label). Scores of embeddings need `features`, from pixels
    to (batch, dim), unless the model is hypexp's; those that are fitted need `train` too. `settings` takes
    the command line's other keys, such as {"attack.steps": 10, "statistics": "batch"}. A temperature is
    fitted on `validation`, if that is given. A data set that names its classes is matched by name to
    `classes`, which defaults to the model's own, or else to those of `train`. If `dataset` has `groups`, one
    for each image, the intervals count groups.

    `fewshot` and `retrieval` are each "default", to measure them on `dataset`, or a data set of other
    classes. With either, `dataset` is not classified if it is None, or has none of the model's classes.
    """
    require(isinstance(model, nn.Module), f"model must be a torch.nn.Module, not a {type(model).__name__}.")
    require(isinstance(ood or {}, Mapping), 'ood maps names to data sets. Write it like ood={"svhn": svhn}.')
    registry.load_plugins()
    typed = {"seed": seed, "batch_size": batch_size, "attack.name": attack or "none", "attack.audit": audit}
    typed["ood.name"] = "default" if ood else "none"
    apart = {}  # the evaluations' own data sets
    for name, given in (("fewshot", fewshot), ("retrieval", retrieval)):
        if not isinstance(given, str | bool | None):
            apart[name], given = given, True
        typed[f"{name}.name"] = "default" if given is True else given or "none"
    if train is None:
        typed["ood.bank"] = 0
    config = _read_settings(typed, settings or {})
    eps = list(eps) if isinstance(eps, tuple) else eps
    check_eps(eps, config.attack)

    float64_on(device_of(model).type, "evaluate")
    if classes is None:
        classes = class_names(model) or class_names(train)
    chosen, results = chosen_evaluations(config), dict[str, Any]()
    embeddings = UsersEmbeddings(model, features, config.batch_size, config.statistics, config.seed)
    for each in chosen:
        images = apart.get(each.prefix, dataset)
        with evaluating(model):
            results |= embeddings.results(images, each)
        results[f"{each.prefix}/unseen"] = are_unseen(images, classes)
    if chosen and (dataset is None or are_unseen(dataset, classes)):
        require(not (attack or ood), "Attacks and OOD scores need a dataset of the model's own classes.")
        return results
    classes = class_names(dataset) if classes is None else classes
    results |= {f"{each.prefix}/unseen": False for each in chosen if each.prefix not in apart}
    results |= _classify(model, dataset, config, eps, ood, features, train, validation, classes)
    return results


def _classify(
    model: nn.Module,
    dataset: Any,
    config: _Settings,
    eps: Any,
    ood: Mapping[str, Any] | None,
    features: Callable[[Tensor], Tensor] | None,
    train: Any,
    validation: Any,
    classes: Sequence[str] | None,
) -> dict[str, Any]:
    """Return all the results that come from the model's logits."""
    test = UsersImages(dataset, "dataset", model, classes)
    sets = {
        name: UsersImages(each, f"ood[{name!r}]", model, None, False) for name, each in (ood or {}).items()
    }
    for name in sets:
        require(
            isinstance(name, str) and name not in ("", MEAN, IN_DISTRIBUTION) and "/" not in name,
            f"{name!r} cannot name an OOD set, since it becomes part of the results' keys. Choose another.",
        )
    with evaluating(model):
        logits = first_logits(model, test)
        count = logits.shape[1]
        if classes is not None:
            require(
                len(classes) >= count,
                f"The model has {count} logits, and only {len(classes)} classes are named. "
                "Name the logits, in their order, with classes=[…].",
            )
        require(
            not (sets and are_probabilities(logits.exp())),
            "The model ends in a log-softmax, which gives every image the same energy. "
            "Pass it without that last step, so that it returns logits.",
        )
        bank = None if train is None else UsersImages(train, "train", model, classes)
        tested = ModelUnderTest(
            model,
            test.with_classes(count),
            lambda: cast(UsersImages, bank),
            count,
            config.batch_size,
            config.statistics,
            config.seed,
        )
        results: dict[str, Any] = {"data/test_count": len(test), "data/class_count": count}
        if test.groups is not None:
            results["data/test_groups"] = len(set(test.groups))
        if validation is not None:
            held = UsersImages(validation, "validation", model, classes).with_classes(count)
            results |= calibrate(model, held, config.batch_size, config.statistics, config.seed)
        results |= summarise(predict(tested, results.get(TEMPERATURE)))
        if validation is not None:
            require_apart(held, test, "A temperature")
        if config.attack.name != "none":
            from hypexp.evaluation.attacks.evaluation import attack_model

            results |= attack_model(
                tested, config.attack, DEFAULT_EPS[config.attack.norm] if eps is None else eps
            )[1]
        if sets:
            from hypexp.evaluation.ood.protocol import score_model

            limited = (
                (name, select(each, config.ood.limit or None, config.seed)) for name, each in sets.items()
            )
            results |= score_model(tested, config.ood, limited, {name: name for name in sets}, features)[1]
            if bank is not None:
                require_apart(bank, test, "An OOD score")
    return results


def _read_settings(arguments: Mapping[str, Any], settings: Mapping[str, Any]) -> _Settings:
    config = from_plain(_Settings, nested({**arguments, **settings}))
    for key, reason in unused_settings(asdict(config)).items():
        require(key not in settings, f"{key} has no effect, since {reason}. Leave it out.")
    return config
