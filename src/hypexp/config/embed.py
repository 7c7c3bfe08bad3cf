"""Settings of `hypexp embed`."""

import math
from dataclasses import dataclass, field

from hypexp.checks import at_least, curvature, fraction, one_of, positive, require
from hypexp.config.job import ComputeConfig
from hypexp.config.table import LinkSettings

HIERARCHIES = ("mammals", "nouns", "file")
GEOMETRIES = ("euclidean", "poincare", "clipped", "lorentz")
INITS = ("random", "tree")
MAX_DIM = 1024
MAX_NEGATIVES = 1024
# A longer step from the farthest point would round onto the rim of the ball.
MAX_STEP = 5.0


@dataclass
class HierarchySettings(LinkSettings):
    prefix = "hierarchy"

    name: str = "mammals"  # if it is WordNet's, `path` may name its folder

    def __post_init__(self) -> None:
        one_of("hierarchy", self.name, HIERARCHIES)
        super().__post_init__()


@dataclass
class EmbedConfig(ComputeConfig):
    hierarchy: HierarchySettings = field(default_factory=HierarchySettings)
    geometry: str = "poincare"
    dim: int = 10
    c: float = 1.0
    r: float = 3.0  # geometry=clipped keeps every point within tanh(√c r)/√c of the origin
    epochs: int = 20
    steps_per_epoch: int = 100  # each step takes in every edge
    lr: float = 0.4
    negatives: int = 4  # drawn uniformly, for each node in each step
    rivals: int = 16  # the nearest non-ancestors found so far; uniform draws stand in for them in the burn-in
    burn_in: float = 0.35  # share of the steps
    burn_in_rate: float = 1.0  # times lr
    growth: float = 0.8  # share of the steps in which the points are held within a growing radius
    # Left out, these four follow from dim.
    start_radius: float | None = None
    end_radius: float | None = None
    temperature: float | None = None
    init: str | None = None

    report: bool = True
    experiment_name: str | None = None
    resume: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        one_of("geometry", self.geometry, GEOMETRIES)
        curvature(self.c)
        at_least("dim", self.dim, 2)
        self._derive()
        one_of("init", self.init, INITS)
        for key in ("r", "lr", "temperature", "burn_in_rate", "start_radius"):
            positive(key, getattr(self, key))
        for key, minimum in (
            ("epochs", 1),
            ("steps_per_epoch", 1),
            ("negatives", 1),
            ("rivals", 0),
        ):
            at_least(key, getattr(self, key), minimum)
        fraction("burn_in", self.burn_in)
        fraction("growth", self.growth)
        require(self.dim <= MAX_DIM, f"dim={self.dim} is over the limit of {MAX_DIM}.")
        require(
            self.negatives + self.rivals <= MAX_NEGATIVES,
            f"negatives and rivals together are over the limit of {MAX_NEGATIVES}.",
        )
        require(
            self.geometry == "euclidean" or self.lr * max(1, self.burn_in_rate) * self.unit <= MAX_STEP,
            f"lr={self.lr} is too high. It is a distance a step: keep lr × √c at {MAX_STEP:g} or less.",
        )

    def _derive(self) -> None:
        """The room at a radius R grows as exp((dim - 1)R), so fewer dimensions need a larger one."""
        # In the plane, branches cannot pass each other to untangle.
        self.init = self.init or ("tree" if self.dim == 2 else "random")
        reach = (3.5 + 14 / (self.dim - 1)) / self.unit
        if self.end_radius is None:
            self.end_radius = max(_rounded(reach), self.start_radius or 0)
        if self.start_radius is None:
            start = self.end_radius / 2 if self.init == "tree" else 1 / self.unit
            self.start_radius = min(_rounded(start), self.end_radius)
        at_least("end_radius", self.end_radius, self.start_radius)
        if self.temperature is None:
            self.temperature = _rounded(reach / 30)

    @property
    def unit(self) -> float:
        """A distance of 1, measured in the space of curvature -1 in which the points are kept."""
        return 1.0 if self.geometry == "euclidean" else math.sqrt(self.c)


def _rounded(value: float) -> float:
    return float(f"{value:.2g}")
