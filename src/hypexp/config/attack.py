"""Settings of attacks, of adversarial training and of `hypexp attack`."""

import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from hypexp import registry
from hypexp.checks import at_least, one_of, positive, require
from hypexp.config.conditions import Choices, Values, unless_taken
from hypexp.config.job import SavedRunConfig
from hypexp.config.sections import ComponentSettings
from hypexp.config.setting import setting
from hypexp.errors import UserError

EXAMPLES_FILE = "attack_examples.npz"
WORST_CASE = "worst_case"  # under attack/reported, where the audit's attacks count too
# Attacks are random, so a weaker one wins on a few images of any model. A sign of masking must exceed this.
TOLERATED_PERCENT = 2.0
NORM_TITLES = {"linf": "L∞", "l2": "L2"}
DEFAULT_EPS = {"linf": "8/255", "l2": "0.5"}
EPS_TEXT = (
    "How far the attack may change a test image, for pixels from 0 to 1: 0.1, 8/255 or a list. With "
    "attack.norm=linf, null means 8/255, but 0.1 on the digits and MNIST and 4/255 on ImageNet. With l2 it "
    "means 0.5, but 2 on MNIST and 3 on ImageNet."
)


class Eps(NamedTuple):
    label: str  # as typed: "8/255"
    value: float


def parse_eps(typed: object, norm: str, key: str = "eps") -> Eps:
    """Read a number or a fraction, in pixel units."""
    label = str(typed).replace(" ", "")
    numerator, slash, denominator = label.partition("/")
    try:
        value = float(numerator) / float(denominator if slash else 1)
    except (ValueError, ZeroDivisionError):
        raise UserError(f"{key}={typed} is not a number. Write it like {key}=0.1 or {key}=8/255.") from None
    require(math.isfinite(value) and value >= 0, f"{key} must be a number from 0 up, not {label}.")
    if norm == "linf" and value > 1:
        hint = f"Did you mean {key}={value:g}/255?" if value <= 255 and not slash else f"Try {key}=8/255."
        raise UserError(f"{key}={label} is above 1, and pixels run from 0 to 1. {hint}")
    return Eps(label, value)


def parse_eps_list(typed: object, norm: str) -> list[Eps]:
    """Read one eps or a list of them, smallest first."""
    budgets = [parse_eps(item, norm) for item in (typed if isinstance(typed, list) else [typed])]
    require(bool(budgets), "eps is an empty list. Write it like eps=[0,4/255,8/255].")
    require(
        len({eps.value for eps in budgets}) == len(budgets), f"eps={typed} holds a value twice. Remove one."
    )
    return sorted(budgets, key=lambda eps: eps.value)


def default_eps(dataset: str, norm: str) -> str:
    component = registry.find("dataset", dataset)
    own = component.traits["eps"] if component else None
    return (own or {}).get(norm, DEFAULT_EPS[norm])


def only_with_attack(values: Values) -> str | None:
    return "attack=none" if values.get("attack.name") == "none" else None


def _if_deterministic(key: str, choices: Choices) -> str | None:
    for choice in choices.readers_of(key):
        attack = registry.find("attack", choice.name)
        if attack and attack.traits["deterministic"]:
            return f"{choice} is not random"
    return None


def _unless_audited(key: str, choices: Choices) -> str | None:
    if choices.values.get("attack.audit") is False and choices.values.get("attack.worst_case") is False:
        return "attack.audit=false and attack.worst_case=false"
    return None


@dataclass
class AnyAttackSettings(ComponentSettings):
    """What an attack at evaluation and one in training have in common."""

    kinds = ("attack",)

    name: str = setting(
        "none",
        "The name of the attack. Choose it with attack=NAME or adversarial=NAME, to get its defaults.",
    )
    norm: str = setting("linf", "The norm in which eps is measured: linf or l2.")
    steps: int | None = setting(
        None,
        "The number of steps of an iterative attack. null means the attack's own: 40 for pgd, 100 for apgd "
        "and autoattack.",
        unused=unless_taken,
    )
    step_size: float | None = setting(
        None,
        "The length of each step of pgd, as a share of eps. null means 2.5 / steps.",
        unused=unless_taken,
    )

    def __post_init__(self) -> None:
        self.norm = self.norm.lower()
        one_of(f"{self.prefix}.norm", self.norm, NORM_TITLES)
        if self.steps is not None:
            at_least(f"{self.prefix}.steps", self.steps, 1)
        if self.step_size is not None:
            positive(f"{self.prefix}.step_size", self.step_size)
        if self.name != "none":
            self.complete_for(self.component)

    @classmethod
    def choices(cls) -> list[str]:
        return ["none", *(component.name for component in cls.components())]

    @property
    def component(self) -> registry.Component:
        return registry.get("attack", self.name, self.prefix, self.choices())


@dataclass
class AttackSettings(AnyAttackSettings):
    prefix = "attack"

    restarts: int = setting(
        1,
        "How many times a random attack is run. An image is robust only if it survives every run.",
        unused=_if_deterministic,
    )
    queries: int | None = setting(
        None,
        "How many times square may call the model for an image, alone or in autoattack. null means 5000.",
        unused=unless_taken,
    )
    limit: int = setting(0, "Attack only this many test images, drawn with the seed. 0 means all of them.")
    worst_case: bool | None = setting(
        None,
        "Whether an image must also survive the audit's attacks to count as robust. null means that it must "
        "if the model is found to mask its gradients.",
    )
    audit: bool = setting(
        False,
        "Run the full audit for gradient masking even if the brief check after the attack finds no sign of "
        "it.",
    )
    audit_limit: int = setting(
        256, "The number of images on which the audit for gradient masking runs.", unused=_unless_audited
    )
    audit_steps: int = setting(
        50,
        "The number of steps of the audit's gradient attacks. Each audited image costs about four times this "
        "many gradients for each eps.",
        unused=_unless_audited,
    )
    audit_queries: int = setting(
        1000,
        "How many times the audit's Square attack may call the model for an image.",
        unused=_unless_audited,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        for key in ("restarts", "queries", "audit_limit", "audit_steps", "audit_queries"):
            if getattr(self, key) is not None:
                at_least(f"attack.{key}", getattr(self, key), 1)
        at_least("attack.limit", self.limit, 0)
        require(
            self.name != "none" or not self.audit,
            "attack.audit=true needs an attack to audit. Add attack=pgd, for example.",
        )

    @property
    def title(self) -> str:
        """The attack's name in tables. A standard attack below its standard strength is called shortened."""
        component = self.component
        shortened = component.traits["standard"] and any(
            getattr(self, name) < default
            for name, default in component.settings.items()
            if type(default) is int
        )
        return f"shortened {component.title}" if shortened else component.title


@dataclass
class AdversarialSettings(AnyAttackSettings):
    prefix = "adversarial"

    steps: int = setting(7, "The number of steps that pgd takes on each training batch.", unused=unless_taken)
    eps: Any = setting(
        0.05,
        "How far a training image may be changed, for pixels from 0 to 1: a number or a fraction such as "
        "8/255. The top-level eps applies only to the test images.",
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.radius > 0, "adversarial.eps must be above 0. For plain training use adversarial=none.")

    @classmethod
    def components(cls) -> list[registry.Component]:
        return [
            component
            for component in super().components()
            if component.traits["training"] and component.takes("pixels")
        ]

    @property
    def radius(self) -> float:
        return parse_eps(self.eps, self.norm, "adversarial.eps").value


def check_eps(eps: Any, attack: AttackSettings) -> None:
    """Check the top-level eps. None stands for the data set's default."""
    if eps is not None:
        require(
            attack.name != "none",
            "eps is the budget of an attack, and none is chosen. Add attack=pgd, for example; "
            "adversarial training takes adversarial.eps.",
        )
        parse_eps_list(eps, attack.norm)


@dataclass
class AttackConfig(SavedRunConfig):
    attack: AttackSettings = field(default_factory=AttackSettings)
    eps: Any = setting(None, EPS_TEXT, switch=only_with_attack)

    def __post_init__(self) -> None:
        super().__post_init__()
        require(
            self.attack.name != "none",
            f"attack=none does nothing. Choose from: {', '.join(registry.components('attack'))}.",
        )
        check_eps(self.eps, self.attack)
