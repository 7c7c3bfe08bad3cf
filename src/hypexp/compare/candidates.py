"""Turns `models=[…]` into candidates that differ in nothing but what their entries say."""

from collections import Counter
from dataclasses import asdict, dataclass

from hypexp import registry
from hypexp.analysis.records import group_by
from hypexp.checks import require
from hypexp.commands.inputs import describe_training_data
from hypexp.compare.launcher import JobLauncher
from hypexp.config.compare import OWN_KEYS, CompareConfig, words_of
from hypexp.config.data import PREPROCESSING
from hypexp.config.identity import EXECUTION, Inputs, locations, under
from hypexp.config.overrides import Overrides, overrides_of
from hypexp.config.plain import flatten
from hypexp.config.train import TrainConfig
from hypexp.config.unseen import EVALUATIONS, chosen_evaluations
from hypexp.config.unused import unused_settings
from hypexp.console import log
from hypexp.errors import UserError
from hypexp.text import listed

VAL_FRACTION = 0.2
_SMOOTHING, _DIM = "loss.label_smoothing", "model.embedding_dim"
# Settings that conf/ lets a model bring along. Each would be a second change beside its geometry.
RECIPE = (
    "optimizer", "lr", "momentum", "nesterov", "weight_decay", "schedule", "milestones", "decay", "warmup",
    "epochs", "batch_size", "refresh_batches", "shrink_until", "precision", "dataset.augment",
    "dataset.alternate_flips", _SMOOTHING,
)  # fmt: skip
# Settings that decide how the models are measured, so they must be the same for all.
_COMMON = (
    *OWN_KEYS,
    "seed",
    "test",
    "objective",
    "attack",
    "eps",
    "ood",
    *EVALUATIONS,
    "experiment",
    "experiment_name",
    "hydra",
    "model.name",
    "taxonomy",
)
# Settings in those sections that a model may still have of its own.
_OWN = (
    *(f"dataset.{key}" for key in ("augment", *PREPROCESSING)),
    "taxonomy.shuffle",
)


@dataclass(frozen=True)
class Candidate:
    name: str
    entry: str  # as it is listed in `models`, perhaps more than once
    repeat: int  # how many times it is listed before this one
    overrides: Overrides
    config: TrainConfig
    fixed: frozenset[str]  # the settings that the user gave, which are not searched


def choose_candidates(
    config: CompareConfig, jobs: JobLauncher, inputs: Inputs
) -> tuple[list[Candidate], list[str]]:
    """Return the candidates, and sentences on what was decided on the user's behalf."""
    _check_shared_settings(config, jobs.typed)
    # The jobs get absolute paths, so that a comparison can be resumed from any folder.
    places = locations(asdict(config)) | {"data_dir": config.data_dir}
    shared = jobs.typed | overrides_of(places)
    if config.on_classes:
        if "val_classes" not in inputs:
            shared |= overrides_of({"dataset.val_classes": _validation_classes(config)})
    elif not (inputs["validation"] or config.dataset.val_fraction):
        require(
            "dataset.val_fraction" not in shared,
            f"Tuning needs validation images. Pass dataset.val_fraction={VAL_FRACTION}, or leave that out.",
        )
        shared |= overrides_of({"dataset.val_fraction": VAL_FRACTION})

    notes = []
    if config.init and "new_head" not in shared:
        shared |= overrides_of({"new_head": True})
        notes.append(
            "Every model starts from the same trained backbone, under a new head. That backbone may favour "
            "the head that it was trained with."
        )

    own = {entry: _parse(entry) for entry in config.models}
    alone = {entry: jobs.configure(shared | words) for entry, words in own.items()}
    if all(each.model.freeze for each in alone.values()) and "dataset.augment" not in shared:
        shared |= overrides_of({"dataset.augment": "none"})
        notes.append(
            "The backbone is frozen and its features are computed once, which leaves augmentation out."
        )

    dims = {each.model.embedding_dim for each in alone.values() if each.loss.needs_whole_batch()}
    is_given = any(_DIM in words for words in (shared, *own.values()))
    if (
        len(dims) == 1
        and None not in dims
        and not is_given
        and any(each.model.embedding_dim not in dims for each in alone.values())
    ):
        shared |= overrides_of({_DIM: dims.pop()})
        notes.append(f"Every model takes {shared[_DIM]}, so that the losses are compared at one dimension.")

    all_smooth = all(registry.get("loss", each.loss.name).takes("label_smoothing") for each in alone.values())
    mixes_losses = len({each.loss.name for each in alone.values()}) > 1 and not all_smooth
    is_smoothed = any(flatten(asdict(each))[_SMOOTHING] for each in alone.values())
    if mixes_losses and is_smoothed and _SMOOTHING not in shared:
        shared |= overrides_of({_SMOOTHING: 0})
        notes.append("The recipe's label smoothing is left out, since not every model's loss has it.")

    # The recipe leaves out the baseline's own settings, which may be the very thing that is compared.
    assert config.baseline
    name = words_of(config.baseline)[0]
    source = shared | _parse(name)
    baseline = alone[name] if name in alone else jobs.configure(source)
    if _is_new_airbench(baseline) and not all(map(_is_new_airbench, alone.values())):
        # What conf/ gives airbench alone could ruin the others, so all take what it gives any other backbone.
        source |= overrides_of({"backbone": "resnet20"})
        baseline = jobs.configure(source)
    candidates, seen = [], Counter[str]()
    for entry in config.models:
        trained_alike = baseline
        if "optimizer" in own[entry]:  # A recipe may have a rate for each optimiser.
            trained_alike = jobs.configure(source | {"optimizer": own[entry]["optimizer"]})
        recipe, settings = flatten(asdict(trained_alike)), flatten(asdict(alone[entry]))
        imposed = [key for key in RECIPE if key not in own[entry] | shared and settings[key] != recipe[key]]
        if _SMOOTHING in imposed and mixes_losses:
            imposed.remove(_SMOOTHING)
        in_effect = [key for key in imposed if not config.ranges.get(key)]
        if in_effect and not seen[entry]:
            notes.append(
                f"{entry} takes {name}'s {listed(in_effect)} in place of its own, so that both train alike."
            )
        overrides = dict(own[entry])  # They come first, and win over the shared ones.
        for key, word in shared.items():
            overrides.setdefault(key, word)
        overrides |= overrides_of({key: recipe[key] for key in imposed})
        trained = jobs.configure(overrides)
        label = f"{entry} #{seen[entry] + 1}" if seen[entry] else entry
        fixed = frozenset({*shared, *own[entry]})
        candidates.append(Candidate(label, entry, seen[entry], overrides, trained, fixed))
        seen[entry] += 1
    _refuse_unused(candidates, jobs.typed, own)
    usual = config.dataset.describe_images()
    for images, takers in group_by(candidates, lambda each: each.config.dataset.describe_images()).items():
        if images != usual:
            entries = listed(list(dict.fromkeys(each.entry for each in takers)))
            whose = "every model" if takers == candidates else entries
            notes.append(f"The images of {whose} are {images}.")
    return candidates, notes


def _validation_classes(config: CompareConfig) -> int:
    """Return how many of the training classes the searches validate on."""
    classes = len(describe_training_data(config)[0].classes)
    count = max(round(VAL_FRACTION * classes), *(each.fewest_classes for each in chosen_evaluations(config)))
    require(
        count + 2 <= classes,
        f"Tuning needs {count} validation classes and two others, and there are {classes} training classes. "
        "Train on more, or decide on accuracy with primary=test/top1",
    )
    return count


def _is_new_airbench(config: TrainConfig) -> bool:
    is_airbench = config.backbone == "airbench" or config.model.network == "poincare_airbench"
    return is_airbench and not config.init


def _check_shared_settings(config: CompareConfig, typed: Overrides) -> None:
    require(
        "model" not in typed, "A comparison needs several models. Give 'models=[A,B]' in place of model=."
    )
    require(
        not config.dataset.train_on_val, "Tuning needs validation data. Leave out dataset.train_on_val=true."
    )
    require(config.test, "A comparison's verdicts come from the test images. Leave out test=false.")
    for key in ("model.clip", "model.head", "model.network"):
        if key in typed:
            raise UserError(
                f"{key} would change what every model is. Give it to one, as in "
                f"'models=[euclidean,clipped_hnn {typed[key]}]'."
            )


def _parse(entry: str) -> Overrides:
    name, *words = words_of(entry)
    example = "such as 'models=[euclidean,clipped_hnn c=0.1]'"
    require(
        "=" not in name and all("=" in word for word in words),
        f"{entry} is not a model's name followed by settings. Separate the models with commas, {example}.",
    )
    overrides = {word.partition("=")[0].lstrip("+"): word for word in words}
    for key in overrides:
        require(
            not must_be_shared(key), f"{key} must be the same for every model. Give it outside models=[…]."
        )
    return {"model": f"model={name}"} | overrides


def must_be_shared(key: str) -> bool:
    """Tell whether a setting decides how the models are measured, and so cannot differ between them."""
    is_common = under(key, (*_COMMON, "dataset", "resume")) and key not in _OWN
    return is_common or key == "model" or key.startswith("hydra")


def _refuse_unused(candidates: list[Candidate], typed: Overrides, own: dict[str, Overrides]) -> None:
    """Refuse a setting that has no effect in its entry, since the model's name would then be misleading."""
    unused = {each.entry: unused_settings(flatten(asdict(each.config))) for each in candidates}
    for entry, reasons in unused.items():
        for key in own[entry]:
            require(
                key not in reasons, f"{key} does nothing in {entry}, since {reasons.get(key)}. Leave it out."
            )
    for key in typed:
        if all(key in reasons for reasons in unused.values()) and not under(key, EXECUTION):
            log(f"{key} has no effect on any of these models, since {unused[candidates[0].entry][key]}.")
