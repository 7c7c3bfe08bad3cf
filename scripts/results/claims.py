"""The claims that the runs put to the test."""

from typing import NamedTuple


class Claim(NamedTuple):
    """That `metric` of `model`, less that of `baseline`, lies above a bound, or below it."""

    text: str
    study: str
    metric: str
    model: str  # arms, as their study's file names them
    baseline: str
    tested_on: str
    above: float | None = None
    below: float | None = None

    def verdict(self, low: float, high: float) -> str:
        if self.below is not None:
            return self._replace(above=-self.below, below=None).verdict(-high, -low)
        return "holds" if low > self.above else "does not hold" if high < self.above else "undecided"


def _prototypes(text: str, metric: str, baseline: str, dimensions: int, **bound: float) -> Claim:
    arms = (f"{name} model.embedding_dim={dimensions}" for name in ("prototype_hnn", baseline))
    return Claim(text, "taxonomy_frozen", metric, *arms, f"Frozen features, {dimensions} dimensions", **bound)


SEVERITY = "test/mistake_severity"
CLAIMS = [
    _prototypes(text, metric, baseline, dimensions, **bound)
    for text, metric, baseline, bound in (
        (
            "Hyperbolic prototypes make milder mistakes than a linear head.",
            SEVERITY,
            "euclidean",
            {"below": 0},
        ),
        ("They lose less than a point of accuracy to it.", "test/top1", "euclidean", {"above": -1}),
        ("They make milder mistakes than flat prototypes.", SEVERITY, "prototype_euclidean", {"below": 0}),
        ("They are more accurate than flat prototypes.", "test/top1", "prototype_euclidean", {"above": 0}),
    )
    for dimensions in (8, 128)
]
