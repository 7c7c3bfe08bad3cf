"""`init=RUN`: a model that starts from another run's weights."""

from dataclasses import asdict, replace

import torch

from hypexp import registry
from hypexp.checks import require
from hypexp.config.plain import flatten
from hypexp.config.train import TrainConfig
from hypexp.config.unused import chosen_components
from hypexp.console import log
from hypexp.data.interface import DataInfo
from hypexp.data.readers.listing import first_few
from hypexp.errors import UserError
from hypexp.models.build import build_model, taxonomy_for_components
from hypexp.models.classifier import Classifier
from hypexp.models.trained import TrainedRun, open_trained_run
from hypexp.nn.curvature import Curvature
from hypexp.nn.heads import ModuleHead
from hypexp.runs.job import Job
from hypexp.training.weights import State, load_weights

# Each layer's part of a model's state, by the layer's name.
Layers = dict[str, State]
_PROJECTION = "backbone.projection"


def initial_model(config: TrainConfig, info: DataInfo, job: Job) -> Classifier:
    """Build a model from the weights of `config.init`. Each layer, and the head, is taken whole or not."""
    assert config.init
    source, model = open_trained_run(config.init), build_model(config, info, fetch_weights=False)
    theirs, ours = _layers(source.model), _layers(model)
    body = [name for name in ours if not _in_head(name)]
    misfits = [name for name in body if not _fits(name, ours, theirs)]
    # Layers are often named by their places, so a name means the same only in the same structure.
    if ({*body} ^ {name for name in theirs if not _in_head(name)}) - {_PROJECTION}:
        cause = _reshaped_by(source.config, config)
        raise UserError(f"This model has other layers than {config.init}. Leave out {cause}.")
    frozen = [name for name in misfits if config.model.freeze and name.startswith("backbone.network")]
    require(
        not frozen,
        f"The weights of {config.init} do not fit {first_few(frozen)}, which would stay random in a frozen "
        "backbone.\nKeep the run's image format and model settings, or add model.freeze=false",
    )
    head = [name for name in ours | theirs if _in_head(name)]
    why_new = _why_a_new_head(source, config, info)
    if not why_new and not all(_fits(name, ours, theirs) for name in head):
        why_new = "its shape differs"
    if why_new:
        head += _class_layers(model, config, info)
    new = [name for name in ours if name in misfits or (why_new and name in head)]
    require(len(new) < len(ours), f"No layer of {config.init} fits this model. Leave init out.")
    load_weights(
        model, {key: value for name in ours if name not in new for key, value in theirs[name].items()}
    )

    epoch = source.progress["results"]["epoch"]
    job.describe(init={"path": config.init, "epoch": epoch, "new_layers": new})
    log(
        f"Starting from epoch {epoch} of {config.init}{'' if source.finished else ', which is unfinished'}, "
        f"with images of {config.dataset.describe_images()}."
    )
    taken = f"Took the weights of {len(ours) - len(new)} of the {len(ours)} layers"
    log(f"{taken}. The head is new, since {why_new}." if why_new else f"{taken}, the head included.")
    if misfits := [name for name in misfits if name not in head]:
        log(f"These are new, since their shapes differ: {first_few(misfits)}.")
    if note := _take_curvature(source, model, config):
        log(note)
    return model


def _layers(model: Classifier) -> Layers:
    """Return the state by layer, without the normalisation and curvature, which the settings decide."""
    layers: Layers = {}
    modules = dict(model.named_modules(remove_duplicate=False))
    for key, value in model.state_dict().items():
        name = key.rpartition(".")[0]
        if key not in ("mean", "std") and not isinstance(modules.get(name), Curvature):
            layers.setdefault(name, {})[key] = value
    return layers


def _in_head(name: str) -> bool:
    return name.partition(".")[0] == "head"


def _fits(name: str, ours: Layers, theirs: Layers) -> bool:
    one, other = (
        {key: getattr(value, "shape", None) for key, value in layers.get(name, {}).items()}
        for layers in (ours, theirs)
    )
    return one == other


def _reshaped_by(source: TrainConfig, config: TrainConfig) -> str:
    then, now = (flatten(asdict(each)) for each in (source, config))
    body = [each for each in chosen_components(now) if each.kind in ("network", "backbone")]
    keys = [
        "dataset.size",
        *(f"model.{name}" for each in body for name in registry.get(each.kind, each.name).settings),
    ]
    return " or ".join(key for key in keys if then.get(key) != now.get(key)) or "init"


def _why_a_new_head(source: TrainedRun, config: TrainConfig, info: DataInfo) -> str:
    if source.info.classes != info.classes:
        reordered = sorted(source.info.classes) == sorted(info.classes)
        return "the classes are in another order" if reordered else "the classes differ"
    if (
        registry.get("network", config.model.network).takes("head")
        and source.config.model.head != config.model.head
    ):
        return f"the run's was model.head={source.config.model.head}"
    trees = [
        (taxonomy_for_components(run, data), getattr(run.model, "embed_run", None))
        for run, data in ((source.config, source.info), (config, info))
    ]
    if registry.get("head", config.model.head).takes("taxonomy") and trees[0] != trees[1]:
        return "its taxonomy differs"
    return "new_head=true" if config.new_head else ""


def _class_layers(model: Classifier, config: TrainConfig, info: DataInfo) -> list[str]:
    """Return the head of a network that is one module: the layers that change shape with one class more."""
    if not (isinstance(model.head, ModuleHead) and isinstance(model.head.module, torch.nn.Identity)):
        return []
    network = registry.get("network", config.model.network)
    require(
        network.takes("num_classes") or network.takes("info"),
        f"To give {network} a new head, let it take num_classes, or return its body and its head.",
    )
    ours = _layers(model)
    wider = _layers(build_model(config, replace(info, classes=(*info.classes, "")), fetch_weights=False))
    return [name for name in ours if not _fits(name, ours, wider)]


def _take_curvature(source: TrainedRun, model: Classifier, config: TrainConfig) -> str:
    """Carry a learnt c over, unless the settings ask for another, and return a line for the log."""
    theirs, ours = source.model.head.curvature, model.head.curvature
    if theirs is None or ours is None or theirs.log_ratio is None:
        return ""
    if ours.log_ratio is None or source.config.c != config.c:
        return f"c starts at {config.c:g}, and not at the {theirs().item():.4g} that the run learnt."
    ours.load_state_dict(theirs.state_dict())
    return f"c goes on from the {theirs().item():.4g} that the run learnt."
