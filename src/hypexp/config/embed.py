"""Settings of `hypexp embed`."""

import math
from dataclasses import dataclass, field

from hypexp.checks import at_least, curvature, fraction, one_of, positive, require
from hypexp.config.conditions import only_with
from hypexp.config.job import EXPERIMENT_NAME_TEXT, REPORT_TEXT, RESUME_TEXT, ComputeConfig
from hypexp.config.setting import setting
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

    name: str = setting(
        "mammals", "The graph to embed: WordNet's mammals or nouns, or file for a table of your own."
    )

    def __post_init__(self) -> None:
        one_of("hierarchy", self.name, HIERARCHIES)
        super().__post_init__()


@dataclass
class EmbedConfig(ComputeConfig):
    hierarchy: HierarchySettings = field(default_factory=HierarchySettings)
    geometry: str = setting(
        "poincare",
        "The space of the points: euclidean, poincare, clipped (a Poincaré ball limited by r) or lorentz.",
    )
    dim: int = setting(10, "The number of dimensions, from 2 to 1024.")
    c: float = setting(
        1.0,
        "The space has curvature -c, so a larger c curves it more.",
        switch=only_with("geometry", "poincare", "clipped", "lorentz"),
    )
    r: float = setting(
        3.0,
        "With geometry=clipped, every point stays within a distance of 2r of the origin.",
        switch=only_with("geometry", "clipped"),
    )
    epochs: int = setting(20, "The number of epochs. Each ends with a row of metrics and a checkpoint.")
    steps_per_epoch: int = setting(100, "The number of updates in an epoch. Each update uses every edge.")
    lr: float = setting(
        0.4,
        "The learning rate, which is about the farthest that a point moves in a step. It falls linearly to 0 "
        "after the burn-in.",
    )
    negatives: int = setting(
        4, "How many non-ancestors are drawn at random for each node in each step, to be pushed away from it."
    )
    rivals: int = setting(
        16,
        "How many hard negatives each node keeps: the nearest non-ancestors found so far. During the "
        "burn-in, random ones take their place. 0 keeps none.",
    )
    burn_in: float = setting(
        0.35, "The share of the steps, at the start, in which all negatives are drawn at random."
    )
    burn_in_rate: float = setting(1.0, "The factor that multiplies lr during the burn-in.")
    growth: float = setting(
        0.8,
        "The share of the steps in which the points are held within a radius that grows from start_radius to "
        "end_radius. 0 leaves them free from the start.",
    )
    start_radius: float | None = setting(
        None,
        "The distance from the origin within which the points are held at first. null means 1/√c, or half of "
        "end_radius with init=tree.",
    )
    end_radius: float | None = setting(
        None,
        "The radius that is reached before the points are released. null means R = (3.5 + 14/(dim - 1))/√c.",
    )
    temperature: float | None = setting(
        None,
        "The number that divides the distances in the loss. null means a thirtieth of the default "
        "end_radius.",
    )
    init: str | None = setting(
        None,
        "Where the points start: random, or tree for a radial drawing of the hierarchy. null means tree for "
        "dim=2, and random otherwise.",
    )

    report: bool = setting(True, REPORT_TEXT)
    experiment_name: str | None = setting(None, EXPERIMENT_NAME_TEXT)
    resume: str | None = setting(None, RESUME_TEXT)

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
        """Fill in the radii, the temperature and init, where they were left out.

        The room at a radius R grows as exp((dim - 1)R), so fewer dimensions need a larger one.
        """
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
