"""Decides which settings each model's search varies, and over what ranges."""

from collections.abc import Sequence
from dataclasses import asdict, fields
from functools import cache
from typing import Any

from hypexp import registry
from hypexp.checks import require
from hypexp.compare.candidates import Candidate, must_be_shared
from hypexp.compare.scale import logit_gain
from hypexp.compare.search import Axis, Space, Values, rounded
from hypexp.config.compare import SCALE, TEMPERATURE, CompareConfig, setting_of
from hypexp.config.data import DatasetSettings
from hypexp.config.identity import EXECUTION, under
from hypexp.config.plain import changed, flatten, unknown_setting
from hypexp.config.train import TrainConfig
from hypexp.config.unused import chosen_components, unused_settings
from hypexp.errors import UserError
from hypexp.nn.heads import Head
from hypexp.registry.component import Tuned
from hypexp.text import is_number

Ranges = dict[str, Sequence[float]]

LR_FACTOR = 10
RANGES: Ranges = {SCALE: (0.125, 8.0), "r": (0.25, 4.0), "c": (0.03, 3.0)}
# Weight decay is added to the gradient under SGD and Adam, and multiplies the weights under the others. A
# head on frozen features takes few steps, and needs the most.
COUPLED_DECAY, DECOUPLED_DECAY, FROZEN_DECAY = (1e-5, 1e-2), (1e-3, 1.0), (1e-2, 10.0)
# At the low end of their usual ranges these have no effect left, so nothing lies beyond it.
VANISHING = ("c", "weight_decay")
# How far beyond a range's end to look for the last value that a setting accepts, as shares of the range.
REACHES = (1.0, 0.5, 0.25, 0.1, 0.0)


def ranges_of(config: CompareConfig, candidate: Candidate) -> Ranges:
    """Return the range of each quantity that this model has, and that the user has not fixed."""
    trained = candidate.config
    decay = FROZEN_DECAY if trained.on_cached_features else DECOUPLED_DECAY
    usual = {
        "lr": (rounded(trained.lr / LR_FACTOR), rounded(trained.lr * LR_FACTOR)),
        **RANGES,
        "weight_decay": COUPLED_DECAY if trained.optimizer in ("sgd", "adam") else decay,
    }
    if config.on_classes and trained.loss.images_per_class():  # The logits then move no distance.
        del usual[SCALE]
    settings, unused = flatten(asdict(trained)), unused_settings(asdict(trained))
    free = settings.keys() - unused.keys() - candidate.fixed
    ranges = usual | _named_by_components(trained) | config.ranges
    if ranges.get(TEMPERATURE):  # The scale would decide it too.
        ranges[SCALE] = None
    return {name: ends for name, ends in ranges.items() if ends and setting_of(name) in free}


def check_ranges(config: CompareConfig, candidates: Sequence[Candidate]) -> None:
    """Refuse a range of the user's that no model could search."""
    declared = {f"dataset.{item.name}" for item in fields(DatasetSettings)}
    for name in (name for name, ends in config.ranges.items() if ends):
        key = setting_of(name)
        if not any(key in flatten(asdict(each.config)) for each in candidates):
            raise UserError(f"search.{name} names nothing. {unknown_setting(key, TrainConfig)}")
        is_augmentations = key.startswith("dataset.") and key not in declared
        require(
            is_augmentations or not (must_be_shared(key) or under(key, EXECUTION)),
            f"{key} must be the same in every trial. Add search.{name}=null",
        )
        require(
            any(name in ranges_of(config, each) for each in candidates),
            f"Every model has {key} fixed, or has no use for it. Add search.{name}=null",
        )


def space_of(
    config: CompareConfig, candidate: Candidate, columns: Sequence[str], head: Head, deviation: float
) -> Space:
    """Return the model's search space. Its logits are measured on `head`, for features of this deviation."""
    trained = candidate.config
    axes = {
        name: _axis(name, ends, trained, vanishes=name in VANISHING and name not in config.ranges)
        for name, ends in ranges_of(config, candidate).items()
    }
    # A whole network's features have a scale of their own, as have those that loss=busemann places.
    scaled_by_recipe = "model.head" in unused_settings(asdict(trained)) or trained.loss.name == "busemann"
    # The Riemannian factor is at most 1/4, and so already takes from the backbone's gradient what the ball's
    # fourfold logits add. Shrinking those as well would starve the backbone.
    has_factor = getattr(head, "riemannian_gradient", False) and not trained.on_cached_features

    @cache
    def gain_at(r: float, c: float) -> float:
        if scaled_by_recipe:
            return trained.model.temperature
        gain = logit_gain(head, r, c, deviation)
        return min(gain, 1.0) if has_factor else gain

    def complete(values: Values) -> Values:
        if SCALE not in values:
            return values
        gain = gain_at(values.get("r", trained.r), values.get("c", trained.c))
        return {**values, TEMPERATURE: rounded(gain / values[SCALE])}

    return Space(axes, columns, complete)


def _named_by_components(config: TrainConfig) -> Ranges:
    ranges: Ranges = {}
    for choice in chosen_components(asdict(config)):
        component = registry.find(choice.kind, choice.name)
        if component is None or choice.section not in ("model", "loss", "dataset"):
            continue
        for name in component.settings:
            for note in getattr(component.type_of(name), "__metadata__", ()):
                if isinstance(note, Tuned):
                    require(note.low < note.high, f"In {component}, the range of {name} must rise.")
                    ranges[name if name in ("r", "c") else f"{choice.section}.{name}"] = note
    return ranges


def _axis(name: str, ends: Sequence[float], config: TrainConfig, vanishes: bool) -> Axis:
    low, high = ends
    if name == SCALE:
        return Axis(low, high)
    settings = flatten(asdict(config))

    def refusal(value: Any) -> UserError | None:
        try:
            changed(config, {name: value})
        except UserError as error:
            return error
        return None

    require(
        is_number(settings[name] or 0),
        f"{name} is no number, so it cannot be searched. Add search.{name}=null",
    )
    free = Axis(low, high, whole=bool(refusal(float(high))))
    for share in (0, 1):
        if error := refusal(free.value(share)):
            raise UserError(f"search.{name} holds values that the setting cannot have: {error}")
    down = 0.0 if vanishes else next(reach for reach in REACHES if not refusal(free.value(-reach)))
    up = next(reach for reach in REACHES if not refusal(free.value(1 + reach)))
    return Axis(low, high, free.whole, (-down, 1 + up))
