"""Settings of `hypexp train`. The recipes in conf/ replace most of these defaults."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from hypexp import registry
from hypexp.checks import at_least, curvature, fraction, one_of, positive, require
from hypexp.config.attack import (
    EPS_TEXT,
    AdversarialSettings,
    AttackSettings,
    check_eps,
    default_eps,
    only_with_attack,
)
from hypexp.config.conditions import (
    Choices,
    Values,
    only_with,
    unless_backbone,
    unless_curvature,
)
from hypexp.config.data import DatasetSettings
from hypexp.config.job import EXPERIMENT_NAME_TEXT, REPORT_TEXT, RESUME_TEXT, STATISTICS, ClassifierConfig
from hypexp.config.model import LossSettings, ModelSettings
from hypexp.config.ood import OodSettings
from hypexp.config.setting import setting
from hypexp.config.taxonomy import TrainingTaxonomySettings
from hypexp.config.unseen import FewshotSettings, RetrievalSettings
from hypexp.config.values import absolute

if TYPE_CHECKING:
    import torch

OPTIMIZERS = ("sgd", "adam", "adamw", "muon")
SCHEDULES = ("constant", "cosine", "linear", "step")
BALANCES = ("none", "weights", "sampling")
OBJECTIVES = ("val/top1", "val/balanced_top1")
PRECISIONS = ("auto", "float32", "bfloat16", "float16")
LARGEST_SIZE_FOR_CIFAR_STEM = 64
FROZEN_EMBEDDING_DIM = 128


def _only_with_init(values: Values) -> str | None:
    return None if values.get("init") else "there is no init=RUN"


def _unless_clipped(key: str, choices: Choices) -> str | None:
    networks = choices.of_kind("network")
    if not networks or choices.is_taken(key):
        return None
    is_clipped = networks[0].takes("head") and choices.values.get("model.clip")
    return None if is_clipped else "the model clips no features"


def _if_frozen(key: str, choices: Choices) -> str | None:
    has_backbone = any(network.takes("backbone") for network in choices.of_kind("network"))
    return "the backbone is frozen" if has_backbone and choices.values.get("model.freeze") else None


@dataclass
class TrainConfig(ClassifierConfig):
    dataset: DatasetSettings = field(default_factory=DatasetSettings)
    taxonomy: TrainingTaxonomySettings = field(default_factory=TrainingTaxonomySettings)
    model: ModelSettings = field(default_factory=ModelSettings)
    backbone: str | None = setting(
        "lenet",
        "The Euclidean network that computes the features. timm/NAME and hf/OWNER/NAME are pretrained. A "
        "whole network, such as the Poincaré ResNet, has null.",
        unused=unless_backbone,
    )
    r: float = setting(
        1.0,
        "The length to which feature vectors are clipped, in a model with model.clip=true.",
        unused=_unless_clipped,
    )
    c: float = setting(
        1.0, "The hyperbolic space has curvature -c, so a larger c curves it more.", unused=unless_curvature
    )
    loss: LossSettings = field(default_factory=LossSettings)
    init: str | None = setting(
        None,
        "The folder of a training run or a comparison to fine-tune. The job starts from its weights, model "
        "and preprocessing. null starts anew.",
    )
    new_head: bool = setting(
        False,
        "With init=RUN, start with a new head even if that run's head would fit.",
        switch=_only_with_init,
    )

    epochs: int = setting(10, "The number of passes over the training images.")
    batch_size: int = setting(
        128,
        "The number of images in one update, over all ranks. A last batch under an eighth of this joins the "
        "one before it.",
    )
    accumulate: int = setting(
        1, "Work through each batch in this many pieces, to save memory. Only batch norm sees a difference."
    )
    optimizer: str = setting(
        "sgd",
        "The optimiser: sgd, adam, adamw or muon. Muon trains the convolutions' filters, and leaves all "
        "other parameters to AdamW.",
    )
    lr: float = setting(0.1, "The learning rate, before the warm-up and the schedule scale it.")
    momentum: float = setting(
        0.9, "The momentum of optimizer=sgd and optimizer=muon.", switch=only_with("optimizer", "sgd", "muon")
    )
    nesterov: bool = setting(
        False, "Whether optimizer=sgd uses Nesterov's momentum.", switch=only_with("optimizer", "sgd")
    )
    muon_lr_factor: float = setting(
        10.0,
        "Muon turns each layer's filters by lr times this factor, in radians, at each step. It keeps their "
        "norm, so weight_decay does not apply to them.",
        switch=only_with("optimizer", "muon"),
    )
    weight_decay: float = setting(
        0.0,
        "How strongly every parameter, a learned curvature too, is pulled towards its zero at each step. 0 "
        "means none.",
    )
    schedule: str = setting(
        "cosine",
        "How the learning rate changes: constant, cosine (it falls smoothly to 0), linear (it falls evenly "
        "to 0) or step (it drops at the milestones).",
    )
    milestones: list[float] = setting(
        [0.3, 0.6, 0.8],
        "When schedule=step lowers the learning rate, as shares of the whole training.",
        switch=only_with("schedule", "step"),
    )
    decay: float = setting(
        0.2,
        "The factor by which schedule=step multiplies the learning rate at each milestone.",
        switch=only_with("schedule", "step"),
    )
    warmup: float = setting(
        0.0,
        "The number of epochs at the start over which the learning rate rises linearly. 0 means no warm-up.",
    )
    shrink_until: float = setting(
        0.0,
        "The share of the training, at its start, in which images are shrunk to three quarters of their "
        "side. Such a step has about half the arithmetic. Images below 24 pixels are never shrunk.",
    )
    max_grad_norm: float | None = setting(
        None, "Clip the gradient of all the parameters together to this norm. null means no clipping."
    )
    backbone_lr_factor: float = setting(
        1.0,
        "The factor on lr for everything but the head, the embedding layer and the curvature.",
        unused=_if_frozen,
    )
    balance: str = setting(
        "none",
        "How rare classes are made to count as much as common ones: none, weights (each image's loss is "
        "weighted by the inverse of its class's size) or sampling (images are drawn with replacement, every "
        "class equally often).",
    )
    objective: str = setting(
        OBJECTIVES[0],
        "The validation result that chooses the best epoch and the best trial: val/top1 or "
        "val/balanced_top1. A tie goes to the lower loss.",
    )
    keep_best: bool | None = setting(
        None,
        "Keep the epoch with the best validation result in place of the last, for the checkpoint and all "
        "results. It needs validation images. null means true if patience is above 0.",
    )
    patience: int = setting(
        0,
        "Stop after this many epochs without a better validation result, and keep the best epoch. 0 never "
        "stops early.",
    )
    refresh_batches: int = setting(
        0,
        "After each epoch, compute batch norm's running statistics afresh from this many batches, since "
        "moving averages trail the weights. 0 keeps the moving averages.",
    )
    adversarial: AdversarialSettings = field(default_factory=AdversarialSettings)

    precision: str = setting(
        "float32",
        "The number format of the convolutions in training: float32, bfloat16 or float16. auto takes "
        "bfloat16 where the processor or GPU has instructions for it, and float32 elsewhere. With a frozen "
        "backbone's cached features, auto applies to the training images' features. Geometry and evaluation "
        "stay in float32.",
    )
    cuda_graph: bool | None = setting(
        None,
        "Record the whole training step as a CUDA graph and replay it, which saves the time of launching its "
        "kernels. null does so on a single GPU that has the memory, unless the job uses a plugin or trains "
        "another library's backbone.",
    )
    cache_features: bool = setting(
        True,
        "Compute a frozen backbone's features once and keep them in data_dir, wherever that changes no "
        "result by more than rounding.",
    )
    sync_batch_norm: bool = setting(
        False,
        "With several ranks, compute batch norm's statistics over all of them, and not over each rank's own "
        "images.",
    )

    test: bool = setting(
        True,
        "Whether the test images are evaluated. false keeps a trial of a search away from them, and needs "
        "validation images.",
    )
    statistics: str = setting(
        "running",
        "What batch norm evaluates with: running for the statistics saved in training, or batch for each "
        "batch's own, which makes results depend on batch_size.",
    )
    calibration_temperature: float | None = setting(
        None,
        "The temperature that calibrates the probabilities, for a job that trains on all its images. null "
        "fits it on the validation images, if there are any.",
    )
    attack: AttackSettings = field(default_factory=AttackSettings)
    eps: Any = setting(None, EPS_TEXT, switch=only_with_attack)
    ood: OodSettings = field(default_factory=OodSettings)
    fewshot: FewshotSettings = field(default_factory=FewshotSettings)
    retrieval: RetrievalSettings = field(default_factory=RetrievalSettings)

    report: bool = setting(True, REPORT_TEXT)
    experiment_name: str | None = setting(None, EXPERIMENT_NAME_TEXT)
    resume: str | None = setting(None, RESUME_TEXT)

    def __post_init__(self) -> None:
        super().__post_init__()
        self.init = absolute(self.init) if self.init else None
        if self.taxonomy.name == "folders" and hasattr(self.dataset, "leaves"):
            self.dataset.leaves = True
        self._check_network()
        self._check_recipe()
        self._check_selection()
        self._check_batches()
        one_of("precision", self.precision, PRECISIONS)
        one_of("statistics", self.statistics, STATISTICS)
        if self.calibration_temperature is not None:
            positive("calibration_temperature", self.calibration_temperature)
        if self.ood.name != "none":
            self.ood.sets = self.ood.named_sets(self.dataset.name, bool(self.dataset.classes))
        require(
            self.test or self.attack.name == self.ood.name == "none",
            "Attacks and OOD scores need the test images, which test=false leaves out. "
            "Pass attack=none ood=none, or test=true.",
        )
        check_eps(self.eps, self.attack)
        if self.eps is None and self.attack.name != "none":
            self.eps = default_eps(self.dataset.name, self.attack.norm)

    def evaluation_batch_size(self, ranks: int) -> int:
        """Return the size of one rank's piece of a training batch, which is known to fit in memory."""
        return max(1, self.batch_size // (ranks * self.accumulate))

    def precision_on(self, device: "torch.device") -> str:
        """Return the precision in which this device trains. Cached features need no convolution."""
        if self.precision != "auto":
            return self.precision
        from hypexp.kernels.precision import fastest_precision

        return "float32" if self.on_cached_features else fastest_precision(device)

    def ends_after(self, epoch: int, kept_epoch: int) -> bool:
        return epoch == self.epochs or 0 < self.patience <= epoch - kept_epoch

    @property
    def on_cached_features(self) -> bool:
        return bool(self.backbone and self.model.freeze and not self.obstacles_to_cache())

    def obstacles_to_cache(self) -> list[str]:
        """Return the overrides that are needed before a frozen backbone's features can be cached."""
        needs = {
            "dataset.augment=none": not self.dataset.augmentations(),
            "adversarial=none": self.adversarial.name == "none",
            "statistics=running": self.statistics == "running",
            "precision=float32": self.precision in ("float32", "auto"),
            "shrink_until=0": not self.shrink_until,
            "model.allow_random=false": not self.model.allow_random,
            "cache_features=true": self.cache_features,
        }
        return [override for override, met in needs.items() if not met]

    def _check_network(self) -> None:
        positive("r", self.r)
        curvature(self.c)
        model = self.model
        assert self.dataset.size is not None
        small = self.dataset.size <= LARGEST_SIZE_FOR_CIFAR_STEM
        model.stem = model.stem or ("cifar" if small else "imagenet")
        network = registry.get("network", model.network)
        chosen = [network]
        if network.takes("backbone"):
            chosen.append(registry.get("backbone", str(self.backbone)))
        elif not network.missing:
            self.backbone = None
        if network.takes("head"):
            chosen.append(registry.get("head", model.head))
        model.complete_for(*chosen)
        self.taxonomy.require_for(*chosen, registry.get("loss", self.loss.name))
        model.pretrained = bool(model.pretrained)
        has_weights = any(component.takes("pretrained") or component.missing for component in chosen)
        example = "Add backbone=timm/resnet18.a1_in1k, for example."
        require(has_weights or not model.pretrained, f"This backbone has no pretrained weights. {example}")
        # A user's backbone may well load weights of its own.
        own = not all(component.built_in and not component.missing for component in chosen[:2])
        require(
            model.pretrained or own or bool(self.init) or not model.freeze,
            f"model.freeze=true would keep random weights. {example}",
        )
        require(
            not (self.init and model.freeze and self.backbone is None),
            f"{model.name} has no backbone to freeze. In place of model.freeze=true or recipe=frozen, "
            "slow all but its head with backbone_lr_factor=0.01.",
        )

    def _check_recipe(self) -> None:
        for key in ("epochs", "batch_size", "accumulate"):
            at_least(key, getattr(self, key), 1)
        require(
            self.accumulate <= self.batch_size,
            f"accumulate={self.accumulate} cuts a batch into more pieces than its {self.batch_size} images.",
        )
        one_of("optimizer", self.optimizer, OPTIMIZERS)
        one_of("schedule", self.schedule, SCHEDULES)
        positive("lr", self.lr)
        positive("muon_lr_factor", self.muon_lr_factor)
        positive("decay", self.decay)
        fraction("shrink_until", self.shrink_until)
        fraction("momentum", self.momentum)
        require(self.momentum > 0 or not self.nesterov, "momentum=0 needs nesterov=false.")
        at_least("weight_decay", self.weight_decay, 0)
        at_least("refresh_batches", self.refresh_batches, 0)
        at_least("warmup", self.warmup, 0)
        require(
            all(0 < share < 1 for share in self.milestones),
            f"milestones are shares of the training, such as [0.5,0.75], not {self.milestones}.",
        )
        if self.max_grad_norm is not None:
            positive("max_grad_norm", self.max_grad_norm)
        positive("backbone_lr_factor", self.backbone_lr_factor)
        one_of("balance", self.balance, BALANCES)

    def _check_batches(self) -> None:
        loss, per_class = f"loss={self.loss.name}", self.loss.images_per_class()
        require(
            self.accumulate == 1 or not self.loss.needs_whole_batch(),
            f"{loss} relates all the images of a batch, so it cannot take one in pieces. Add accumulate=1",
        )
        if self.loss.needs_whole_batch() and self.model.freeze and self.backbone:
            # Without this layer, nothing could move the features.
            self.model.embedding_dim = self.model.embedding_dim or FROZEN_EMBEDDING_DIM
        if not per_class:
            return
        require(
            self.batch_size >= 2 * per_class,
            f"{loss} needs two classes of {per_class} images in a batch. Add batch_size={2 * per_class}",
        )
        require(self.balance == "none", f"{loss} draws every class equally often. Add balance=none")
        require(
            not any(each.takes("labels") for each in self.dataset.augmentations()),
            f"{loss} cannot take an augmentation that mixes the classes. Add dataset.augment=none",
        )

    def _check_selection(self) -> None:
        one_of("objective", self.objective, OBJECTIVES)
        at_least("patience", self.patience, 0)
        if self.keep_best is None:
            self.keep_best = self.patience > 0
        require(
            self.keep_best or not self.patience,
            "A run that stops early keeps its best epoch. Leave out patience or keep_best=false.",
        )
