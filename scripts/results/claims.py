"""The claims that the runs put to the test."""

from typing import NamedTuple

from hypexp.analysis.comparison import Withheld
from hypexp.analysis.metrics import get_metric
from hypexp.config.compare import MARGIN

HOLDS, FAILS, TOO_SMALL, UNDECIDED = "holds", "does not hold", "no gain that matters", "undecided"
# In place of two arms: those that a comparison's searches chose for its primary question.
BEST = ("the best curved model", "the best flat model")


class Claim(NamedTuple):
    """The claim that `metric` of `model`, minus that of `baseline`, lies above a bound or below it."""

    text: str
    study: str | None  # None if nothing has tested it
    metric: str
    model: str  # arms, as their study's file names them
    baseline: str
    tested_on: str
    above: float | None = None
    below: float | None = None
    margin: float | None = None  # the least gain that matters, if not the metric's usual one
    published: tuple[str, str] | None = None  # the experiment and the data set of its published figures
    despite: Withheld | None = None  # a reason to withhold a verdict, which does not bear on this claim

    def verdict(self, low: float, high: float) -> str:
        if self.below is not None:
            return self._replace(above=-self.below, below=None).verdict(-high, -low)
        if low > self.above:
            return HOLDS
        if high < self.above:
            return FAILS
        metric = get_metric(self.metric)
        margin = self.margin or metric.margin or (MARGIN if metric.percent else 0)
        return TOO_SMALL if self.above == 0 and high < margin else UNDECIDED


class Formula(NamedTuple):
    """A claim that needs no run, as the test in `tested_in` finds it."""

    text: str
    tested_in: str
    published: str
    ours: str
    verdict: str


TOP1, SEVERITY = "test/top1", "test/mistake_severity"
FGSM, ENERGY, MSP = "attack/eps=1.6/255/robust_top1", "ood/mean/energy/auroc", "ood/mean/msp/auroc"
PGD, GRADIENT = "attack/robust_top1", "geometry/backbone_grad_norm"
CLIPPED, VANILLA, FLAT = "clipped_hnn", "vanilla_hnn", "clipped_euclidean"
RESNET, TWIN = "poincare_resnet", "euclidean_twin"
PAPERS_CLIPPED, USUAL_RADIUS = f"{CLIPPED} with the factor", f"{CLIPPED} r=1"
CIFARS = {"cifar10": "CIFAR-10", "cifar100": "CIFAR-100"}
JACOBIANS = "geometry/test_printed_jacobians.py"
FEW_SHOTS = "The ball learns from one shot better than its best control."
ONE_SHOT = "fewshot/5way_1shot/top1"


def _on_cifars(text: str, metric: str, model: str, baseline: str, experiment: str = "") -> list[Claim]:
    """Claim that a model leads, in the clipped paper's comparison on each of its CIFAR sets."""
    lead = Claim(text, "", metric, model, baseline, "", above=0)
    return [
        lead._replace(study=f"clipped_{data}", tested_on=title, published=experiment and (experiment, data))
        for data, title in CIFARS.items()
    ]


def _clipped(text: str, metric: str, baseline: str, experiment: str) -> list[Claim]:
    return _on_cifars(text, metric, PAPERS_CLIPPED, baseline, experiment)


def _radii(text: str, radii: tuple[float, ...], **bound: float) -> list[Claim]:
    studies = {"mnist_heads": "MNIST"} | {f"radius_{data}": title for data, title in CIFARS.items()}
    return [
        Claim(text, study, TOP1, f"{CLIPPED} r={r}", USUAL_RADIUS, f"{title}, r = {r}", **bound)
        for study, title in studies.items()
        for r in radii
    ]


def _airbench(text: str, metric: str, **bound: float) -> Claim:
    return Claim(text, "poincare_airbench", metric, "poincare_airbench", "euclidean", "airbench", **bound)


def _cpcc(text: str, metric: str, baseline: str, **bound: float) -> Claim:
    return Claim(text, "cpcc", metric, "cpcc", baseline, "CIFAR-100", **bound)


def _prototypes(text: str, metric: str, baseline: str, **bound: float) -> Claim:
    return Claim(text, "prototypes", metric, "prototype_hnn", baseline, "CIFAR-100", **bound)


def _under_fgsm(text: str, baseline: str, *budgets: float) -> list[Claim]:
    return [
        Claim(
            text,
            "mnist_fgsm",
            f"attack/eps={eps}/robust_top1",
            CLIPPED,
            baseline,
            f"MNIST, {eps}",
            above=0,
            published=("adversarial_training", "mnist"),
            despite="masked gradients",  # Table 6 is about FGSM, whatever a stronger attack would do.
        )
        for eps in budgets
    ]


def _temperature(text: str, dimensions: int, **bound: float) -> Claim:
    return Claim(
        text, f"temperature_{dimensions}d", TOP1, VANILLA, CLIPPED, f"MNIST, {dimensions}-D", **bound
    )


def _nouns(text: str, *arms: str) -> Claim:
    return Claim(text, "nouns", "embed/map", *arms, "300 steps", above=0, published=("wordnet", "nouns"))


def _statistics(text: str, metric: str, tested_on: str, **bound: float) -> Claim:
    arms = (f"euclidean_twin statistics={each}" for each in ("running", "batch"))
    return Claim(text, "authors_attacks", metric, *arms, tested_on, **bound)


def _resnet(text: str, metric: str, baseline: str, **bound: float) -> Claim:
    return Claim(text, "poincare_resnet", metric, RESNET, baseline, "ResNet-20", **bound)


def _unseen(text: str, study: str, metric: str, tested_on: str, margin: float | None = None) -> Claim:
    return Claim(text, study, metric, *BEST, tested_on, above=0, margin=margin)


BY_SOURCE = {
    "The clipped supplement": [
        *_clipped("Clipping is more accurate than none (table 8).", TOP1, VANILLA, "norm_penalty"),
        *_clipped("It beats a norm penalty.", TOP1, "penalised_hnn", "norm_penalty"),
        Claim(
            "",
            "radius_cifar100",
            TOP1,
            USUAL_RADIUS,
            "penalised_hnn",
            "CIFAR-100, small",
            above=0,
            published=("norm_penalty", "cifar100"),
        ),
        *_clipped(
            "Its softmax AUROC beats a Euclidean model's (tables 1, 2).", MSP, "euclidean", "ood_cifar"
        ),
        Claim("", "mnist_heads", MSP, USUAL_RADIUS, "euclidean", "MNIST", above=0),
        *_clipped("It beats the vanilla model's.", MSP, VANILLA, "ood_cifar"),
        *_clipped(
            "Its energy AUROC beats a Euclidean model's (tables 3, 4).", ENERGY, "euclidean", "ood_cifar"
        ),
        Claim("", "mnist_heads", ENERGY, USUAL_RADIUS, "euclidean", "MNIST", above=0),
        *_clipped("It beats the vanilla model's.", ENERGY, VANILLA, "ood_cifar"),
        *_under_fgsm("It withstands FGSM better than the vanilla model (table 6).", VANILLA, 0.1, 0.2, 0.3),
        *_under_fgsm("It withstands strong FGSM better than a Euclidean one.", "euclidean", 0.2, 0.3),
        Claim(
            "It enlarges the backbone's gradient.",
            "vanishing_gradient",
            GRADIENT,
            CLIPPED,
            VANILLA,
            "MNIST",
            above=0,
        ),
        *_radii("A radius far from 1 is less accurate (figure 1).", (0.1, 10), below=0),
        *_radii("One near it loses less than a point.", (0.5, 2), above=-1),
        _temperature("A tuned temperature loses less than a point to clipping (figure 3).", 2, above=-1),
        _temperature("It loses more than a point.", 64, below=-1),
        _nouns(
            "The ball embeds WordNet better than flat space (table 7).",
            "poincare epochs=10",
            "euclidean epochs=3",
        ),
        _nouns("The clipped ball is better still.", "clipped epochs=10", "poincare epochs=10"),
        Formula("Equation 9 is the gradient of exp₀.", JACOBIANS, "A scalar", "A matrix", "does not hold"),
        Formula(
            "Clipped space is still curved: a triangle's defect (figure 4).",
            "geometry/test_laws.py",
            "58.21°",
            "58.22°",
            "holds",
        ),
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
        _resnet("The Poincaré ResNet loses less than a point to its twin.", TOP1, TWIN, above=-1),
        _resnet("It withstands PGD better.", PGD, TWIN, above=0),
        _resnet("Its energy AUROC is higher.", ENERGY, TWIN, above=0),
        _resnet(
            "It is more accurate than on a nearly flat ball.",
            TOP1,
            f"{RESNET} on a nearly flat ball",
            above=0,
        ),
        _resnet(
            "It is more accurate than with the paper's norm.",
            TOP1,
            f"{RESNET} with the midpoint norm",
            above=0,
        ),
        _airbench("A fully hyperbolic network loses less than a point to its twin.", TOP1, above=-1),
        _airbench("It withstands PGD better.", PGD, above=0),
        _airbench("Its energy AUROC is higher.", ENERGY, above=0),
        *_on_cifars("Clipping makes a flat model more accurate.", TOP1, FLAT, "euclidean"),
        Claim("", "tiny_imagenet", TOP1, FLAT, "euclidean", "Tiny-ImageNet", above=0),
        *_on_cifars("Curvature adds accuracy to clipping.", TOP1, CLIPPED, FLAT),
        Claim("", "tiny_imagenet", TOP1, CLIPPED, FLAT, "Tiny-ImageNet", above=0),
        *_on_cifars("It adds to the AUROC of the paper's energy score.", ENERGY, CLIPPED, FLAT),
        Claim(
            "The clipped ball loses less than a point to a Euclidean model.",
            "tiny_imagenet",
            TOP1,
            CLIPPED,
            "euclidean",
            "Tiny-ImageNet",
            above=-1,
        ),
        *_on_cifars("It is more accurate without the Riemannian factor.", TOP1, CLIPPED, PAPERS_CLIPPED),
        *_on_cifars("The Busemann head is more accurate than Ganea's.", TOP1, "clipped_busemann", CLIPPED),
        Claim(
            "Muon makes the vanilla model more accurate than SGD does.",
            "muon",
            TOP1,
            VANILLA,
            f"{VANILLA} under SGD",
            "CIFAR-10",
            above=0,
        ),
        Claim(
            "It then loses less than a point to clipping.",
            "muon",
            TOP1,
            VANILLA,
            PAPERS_CLIPPED,
            "CIFAR-10",
            above=-1,
        ),
        _unseen(FEW_SHOTS, "omniglot", ONE_SHOT, "Omniglot", margin=0.5),
        _unseen(FEW_SHOTS, "cifar_fs", ONE_SHOT, "CIFAR-FS"),
        _unseen("It retrieves unseen classes better.", "retrieval", "retrieval/recall@1", "Grocery Store"),
        _cpcc("`loss=cpcc` makes a linear head's mistakes milder.", SEVERITY, "euclidean", below=0),
        _cpcc("It costs less than a point.", TOP1, "euclidean", above=-1),
        _cpcc(
            "Its mistakes are milder than with a shuffled tree.", SEVERITY, "cpcc on a shuffled tree", below=0
        ),
        _cpcc("They are milder on the ball than in flat space.", SEVERITY, "cpcc in flat space", below=0),
        _prototypes(
            "Hyperbolic prototypes err more mildly than a linear head.", SEVERITY, "euclidean", below=0
        ),
        _prototypes("They lose less than a point to it.", TOP1, "euclidean", above=-1),
        _prototypes("They err more mildly than flat prototypes.", SEVERITY, "prototype_euclidean", below=0),
        _prototypes("They are more accurate than those.", TOP1, "prototype_euclidean", above=0),
    ],
}
CLAIMS = [claim for claims in BY_SOURCE.values() for claim in claims if isinstance(claim, Claim)]
