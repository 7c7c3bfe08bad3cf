"""The papers' protocol: all the test images against repeated random draws from each OOD set."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from hypexp.config.ood import IN_DISTRIBUTION, MEAN, OodSettings
from hypexp.data.interface import Images
from hypexp.data.loading.selection import select
from hypexp.evaluation.ood.metrics import draw_size, ood_positive_metrics, protocol_metrics
from hypexp.evaluation.ood.scoring import Scorer, Scores
from hypexp.models.modes import use_statistics
from hypexp.models.tested import ModelUnderTest

# Pairs, so that a caller can load one set at a time.
NamedSets = Iterable[tuple[str, Images]]


class Pair(NamedTuple):
    in_distribution: Scores
    ood: Scores


@dataclass(frozen=True)
class OodResult:
    """The test images against one set."""

    whole: Pair  # every image that was scored in one pass
    draws: list[Pair]
    count: int  # the images that the draws were made from


def score_model(
    tested: ModelUnderTest,
    settings: OodSettings,
    sets: NamedSets,
    sources: Mapping[str, str],
    features: Callable[[Tensor], Tensor] | None = None,
) -> tuple[dict[str, OodResult], dict[str, Any]]:
    """The scores of each set, and the keys of results.json. `sources` says where each set came from."""
    mixed = tested.statistics == "batch" and settings.batches == "mixed"
    scorer = Scorer(tested.model, settings, tested.batch_size, features)
    with use_statistics(tested.model, tested.statistics):
        scorer.fit(tested.train, tested.seed)
        compare = compare_mixed if mixed else compare_apart
        comparisons = compare(scorer, tested.test, sets, settings.repeats, tested.seed)
    facts: dict[str, Any] = {"sets": ", ".join(comparisons), "statistics": tested.statistics}
    facts |= {"batches": "mixed" if mixed else "separate", "test_count": len(tested.test)}
    for name, source in sources.items():
        facts |= {f"{name}/source": source, f"{name}/count": comparisons[name].count}
    return comparisons, {f"ood/{key}": value for key, value in (facts | summarise(comparisons)).items()}


def compare_apart(
    scorer: Scorer, test: Images, sets: NamedSets, repeats: int, seed: int
) -> dict[str, OodResult]:
    """Score each image once, in batches of its own set, and draw from the scores."""
    (in_distribution,) = scorer.score([select(test)], seed, "Test images")
    size = draw_size(len(test))
    comparisons = {}
    for name, images in sets:
        (ood,) = scorer.score([select(images)], seed, name)
        draws = []
        for draw_seed in _draw_seeds(seed, repeats if len(images) > size else 1):
            chosen = select(images, size, draw_seed).indices.numpy()
            draws.append(Pair(in_distribution, {score: values[chosen] for score, values in ood.items()}))
        comparisons[name] = OodResult(Pair(in_distribution, ood), draws, len(images))
    return comparisons


def compare_mixed(
    scorer: Scorer, test: Images, sets: NamedSets, repeats: int, seed: int
) -> dict[str, OodResult]:
    """Shuffle each draw in among the test images, so that both are normalised by the same statistics.

    A score then depends on its batch mates, so every draw needs a forward pass of its own.
    """
    comparisons = {}
    for name, images in sets:
        draws = []
        for draw_seed in _draw_seeds(seed, repeats):
            drawn = select(images, draw_size(len(test)), draw_seed)
            draws.append(Pair(*scorer.score([select(test), drawn], draw_seed, name)))
        comparisons[name] = OodResult(draws[0], draws, len(images))
    return comparisons


def summarise(comparisons: Mapping[str, OodResult]) -> dict[str, float]:
    """Return every metric as "<set>/<score>/<metric>", with the mean over sets last."""
    by_draw = {name: _measure(comparison) for name, comparison in comparisons.items()}
    measured = list(by_draw.values())
    by_draw[MEAN] = {
        key: np.mean(np.broadcast_arrays(*(each[key] for each in measured)), axis=0) for key in measured[0]
    }
    results = {}
    for name, metrics in by_draw.items():
        for key, values in metrics.items():
            results[f"{name}/{key}"] = float(values.mean())
            if values.ndim:
                results[f"{name}/{key}_std"] = float(values.std(ddof=1)) if len(values) > 1 else 0.0
    return results


def score_arrays(comparisons: Mapping[str, OodResult], mixed: bool) -> Scores:
    """Return the scores to save. In mixed batches the test images score differently beside each set."""
    arrays = {}
    for name, comparison in comparisons.items():
        in_distribution, ood = comparison.whole
        prefix = f"{IN_DISTRIBUTION}/{name}" if mixed else IN_DISTRIBUTION
        for score in in_distribution:
            arrays[f"{prefix}/{score}"], arrays[f"{name}/{score}"] = in_distribution[score], ood[score]
    return arrays


def _measure(comparison: OodResult) -> dict[str, np.ndarray]:
    """A value for each draw under the protocol; a single value, with no axis, for OpenOOD's metrics."""
    values: dict[str, np.ndarray] = {}
    for score, in_distribution in comparison.whole.in_distribution.items():
        rows = [protocol_metrics(draw.in_distribution[score], draw.ood[score]) for draw in comparison.draws]
        values |= {f"{score}/{metric}": np.array([row[metric] for row in rows]) for metric in rows[0]}
        whole = ood_positive_metrics(in_distribution, comparison.whole.ood[score])
        values |= {f"{score}/{metric}": np.array(value) for metric, value in whole.items()}
    return values


def _draw_seeds(seed: int, repeats: int) -> Sequence[int]:
    return np.random.SeedSequence(seed).generate_state(repeats).tolist()
