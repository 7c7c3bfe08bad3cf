"""The claims that the runs put to the test."""

from typing import NamedTuple


class Claim(NamedTuple):
    """That `metric` of `model`, less that of `baseline`, lies above a bound, or below it."""

    text: str
    study: str | None  # None if nothing has tested it
    metric: str
    model: str  # arms, as their study's file names them
    baseline: str
    tested_on: str
    above: float | None = None
    below: float | None = None
    published: tuple[str, str] | None = None  # its experiment and data set in hypexp/report/published.csv

    def verdict(self, low: float, high: float, seeds: int) -> str:
        # Between two networks of one seed each, an interval leaves out the seeds' luck, and decides nothing.
        if seeds == 1 and self.model.split()[0] != self.baseline.split()[0]:
            return "undecided"
        if self.below is not None:
            return self._replace(above=-self.below, below=None).verdict(-high, -low, seeds)
        return "holds" if low > self.above else "does not hold" if high < self.above else "undecided"


class Formula(NamedTuple):
    """A claim that needs no run, as the test in `tested_in` finds it."""

    text: str
    tested_in: str
    published: str
    ours: str
    verdict: str


TOP1, SEVERITY = "test/top1", "test/mistake_severity"
FGSM, ENERGY, MSP = "attack/eps=1.6/255/robust_top1", "ood/mean/energy/auroc", "ood/mean/msp/auroc"
DATA = {"cifar10": "CIFAR-10", "cifar100": "CIFAR-100"}
JACOBIANS = "geometry/test_printed_jacobians.py"
TWINS = ("poincare_resnet", "euclidean_twin")


def _clipped(text: str, metric: str, baseline: str, experiment: str, data: str) -> Claim:
    return Claim(
        text, None, metric, "clipped_hnn", baseline, DATA[data], above=0, published=(experiment, data)
    )


def _statistics(text: str, metric: str, tested_on: str, **bound: float) -> Claim:
    arms = (f"euclidean_twin statistics={each}" for each in ("running", "batch"))
    return Claim(text, "authors_attacks", metric, *arms, tested_on, **bound)


def _against_twin(text: str, study: str, metric: str, short: str, **bound: float) -> list[Claim]:
    """`short` is the same result's key after the short recipe."""
    arms = (name + " statistics=running" * (study == "authors_attacks") for name in TWINS)
    return [
        Claim(text, study, metric, *arms, "100 epochs, one seed", **bound),
        Claim(text, "short_recipe", short, *TWINS, "8 epochs", **bound),
    ]


def _prototypes(text: str, metric: str, baseline: str, **bound: float) -> list[Claim]:
    def claim(dimensions: int) -> Claim:
        arms = (f"{name} model.embedding_dim={dimensions}" for name in ("prototype_hnn", baseline))
        return Claim(text, "taxonomy_frozen", metric, *arms, f"Frozen, {dimensions}-D", **bound)

    return [claim(8), claim(128)]


BY_SOURCE = {
    "The clipped supplement": [
        _clipped(text, metric, baseline, experiment, data)
        for text, metric, baseline, experiment in (
            ("Clipping is more accurate than none (table 8).", TOP1, "vanilla_hnn", "norm_penalty"),
            ("It beats a norm penalty.", TOP1, "penalised_hnn", "norm_penalty"),
            ("Its softmax AUROC beats a Euclidean model's (tables 1, 2).", MSP, "euclidean", "ood_cifar"),
            ("So does its energy AUROC (tables 3, 4).", ENERGY, "euclidean", "ood_cifar"),
            ("It also beats the vanilla model's.", ENERGY, "vanilla_hnn", "ood_cifar"),
        )
        for data in DATA
    ]
    + [
        Formula(
            "Clipped space is still curved: a triangle's defect (figure 4).",
            "geometry/test_laws.py",
            "58.21°",
            "58.22°",
            "holds",
        )
    ],
    "The Poincaré ResNet's supplement": [
        Formula("Its ten gradients are right.", JACOBIANS, "Nine of them", "As autograd's", "holds"),
        Formula("", JACOBIANS, "Equation 16", "A square too many", "does not hold"),
        _statistics(
            "Running statistics make a Euclidean ResNet more accurate (figure 1).", TOP1, "One seed", above=0
        ),
        _statistics("They make it easier to attack.", FGSM, "One seed, FGSM", below=0),
    ],
    "Our own questions": [
        *_against_twin(
            "The Poincaré ResNet loses less than a point to its twin.",
            "authors_attacks",
            TOP1,
            TOP1,
            above=-1,
        ),
        *_against_twin("It withstands FGSM better.", "authors_attacks", FGSM, "attack/robust_top1", above=0),
        *_against_twin("Its energy AUROC is higher.", "authors_ood", ENERGY, ENERGY, above=0),
        Claim(
            "A hyperbolic head makes the twin more accurate.",
            "short_recipe",
            TOP1,
            "hyperbolic_head_twin",
            "euclidean_twin",
            "8 epochs",
            above=0,
        ),
        *_prototypes(
            "Hyperbolic prototypes err more mildly than a linear head.", SEVERITY, "euclidean", below=0
        ),
        *_prototypes("They lose less than a point to it.", TOP1, "euclidean", above=-1),
        *_prototypes("They err more mildly than flat prototypes.", SEVERITY, "prototype_euclidean", below=0),
        *_prototypes("They are more accurate than those.", TOP1, "prototype_euclidean", above=0),
    ],
}
CLAIMS = [claim for claims in BY_SOURCE.values() for claim in claims if isinstance(claim, Claim)]
