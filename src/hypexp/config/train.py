"""Settings of `hypexp train`. The recipes in conf/ replace most of these defaults."""

from dataclasses import dataclass, field
from typing import Any

from hypexp import registry
from hypexp.checks import at_least, curvature, fraction, one_of, positive, require
from hypexp.config.attack import AdversarialSettings, AttackSettings, check_eps, default_eps
from hypexp.config.data import DatasetSettings
from hypexp.config.job import STATISTICS, ClassifierConfig
from hypexp.config.model import LossSettings, ModelSettings
from hypexp.config.ood import OodSettings
from hypexp.config.taxonomy import TrainingTaxonomySettings
from hypexp.config.values import absolute

OPTIMIZERS = ("sgd", "adam", "adamw")
SCHEDULES = ("constant", "cosine", "step")
BALANCES = ("none", "weights", "sampling")
OBJECTIVES = ("val/top1", "val/balanced_top1")
PRECISIONS = ("float32", "bfloat16", "float16")
LARGEST_SIZE_FOR_CIFAR_STEM = 64


@dataclass
class TrainConfig(ClassifierConfig):
    dataset: DatasetSettings = field(default_factory=DatasetSettings)
    taxonomy: TrainingTaxonomySettings = field(default_factory=TrainingTaxonomySettings)
    model: ModelSettings = field(default_factory=ModelSettings)
    backbone: str | None = "lenet"
    r: float = 1.0
    c: float = 1.0
    loss: LossSettings = field(default_factory=LossSettings)
    init: str | None = None  # a run whose weights to start from
    new_head: bool = False  # even where that run's would fit

    epochs: int = 10
    batch_size: int = 128  # images in one update, over all ranks
    accumulate: int = 1  # pieces in which a rank works through its share of them
    optimizer: str = "sgd"
    lr: float = 0.1
    momentum: float = 0.9
    nesterov: bool = False
    weight_decay: float = 0.0
    schedule: str = "cosine"
    milestones: list[float] = field(default_factory=lambda: [0.3, 0.6, 0.8])  # shares of the training
    decay: float = 0.2
    warmup: float = 0.0  # epochs
    max_grad_norm: float | None = None  # of all the parameters' gradients together
    backbone_lr_factor: float = 1.0
    balance: str = "none"  # of the classes
    objective: str = OBJECTIVES[0]  # by which epochs and trials are chosen
    keep_best: bool | None = None  # None means true if there is a patience
    patience: int = 0  # epochs without a better one, after which training stops; 0 = never
    refresh_batches: int = 0  # from which batch norms take their running statistics afresh, after each epoch
    adversarial: AdversarialSettings = field(default_factory=AdversarialSettings)

    precision: str = "float32"
    cuda_graph: bool = False
    cache_features: bool = True  # of a frozen backbone, wherever that changes no result
    sync_batch_norm: bool = False

    test: bool = True  # false keeps a trial of a search from the test images
    statistics: str = "running"
    attack: AttackSettings = field(default_factory=AttackSettings)
    eps: Any = None
    ood: OodSettings = field(default_factory=OodSettings)

    report: bool = True
    experiment_name: str | None = None
    resume: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self.init = absolute(self.init) if self.init else None
        if self.taxonomy.name == "folders" and hasattr(self.dataset, "leaves"):
            self.dataset.leaves = True
        self._check_network()
        self._check_recipe()
        self._check_selection()
        one_of("precision", self.precision, PRECISIONS)
        one_of("statistics", self.statistics, STATISTICS)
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
        """What fits in memory: one rank's piece of a training batch."""
        return max(1, self.batch_size // (ranks * self.accumulate))

    def ends_after(self, epoch: int, kept_epoch: int) -> bool:
        return epoch == self.epochs or 0 < self.patience <= epoch - kept_epoch

    @property
    def on_cached_features(self) -> bool:
        return bool(self.backbone and self.model.freeze and not self.obstacles_to_cache())

    def obstacles_to_cache(self) -> list[str]:
        """The overrides without which a frozen backbone's features differ from one epoch to the next."""
        needs = {
            "dataset.augment=none": not self.dataset.augmentations(),
            "adversarial=none": self.adversarial.name == "none",
            "statistics=running": self.statistics == "running",
            "precision=float32": self.precision == "float32",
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
        chosen = [network := registry.get("network", model.network)]
        if network.takes("backbone"):
            chosen.append(registry.get("backbone", str(self.backbone)))
        elif not network.missing:
            self.backbone = None
        if network.takes("head"):
            chosen.append(registry.get("head", model.head))
        model.complete_for(*chosen)
        self.taxonomy.require_for(*chosen, registry.get("loss", self.loss.name))
        model.pretrained = bool(model.pretrained)
        has_weights = any(part.takes("pretrained") or part.missing for part in chosen)
        example = "Add backbone=timm/resnet18.a1_in1k, for example."
        require(has_weights or not model.pretrained, f"This backbone has no pretrained weights. {example}")
        # A user's backbone may well load weights of its own.
        own = not all(part.built_in and not part.missing for part in chosen[:2])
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
        positive("decay", self.decay)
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

    def _check_selection(self) -> None:
        one_of("objective", self.objective, OBJECTIVES)
        at_least("patience", self.patience, 0)
        if self.keep_best is None:
            self.keep_best = self.patience > 0
        require(
            self.keep_best or not self.patience,
            "A run that stops early keeps its best epoch. Leave out patience or keep_best=false.",
        )
