"""Measures the metrics that users register with `@register.metric`."""

from collections.abc import Mapping

import numpy as np
import torch

from hypexp import registry
from hypexp.checks import require
from hypexp.registry.outputs import blamed_on


def metric_columns(logits: np.ndarray, labels: np.ndarray) -> dict[str, np.ndarray]:
    """Return what each metric gives on the whole test set, by result key: (images,), or one number."""
    return {
        f"test/{name}": _measure(metric, logits, labels)
        for name, metric in registry.components("metric").items()
    }


def metric_results(columns: Mapping[str, np.ndarray]) -> dict[str, float]:
    """Return each metric's mean over the images, leaving out those for which it gave NaN."""
    results = {}
    for name in registry.components("metric"):
        values = columns[f"test/{name}"]
        counted = values[~np.isnan(values)]
        results[f"test/{name}"] = float(counted.mean()) if counted.size else np.nan
    return results


def _measure(metric: registry.Component, logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
    # Copies, so that a metric that works in place cannot change what the next one sees.
    inputs = {"logits": torch.tensor(logits), "labels": torch.tensor(labels)}
    if metric.takes("probabilities"):
        inputs["probabilities"] = inputs["logits"].softmax(1)
    with blamed_on(metric):
        returned = registry.call_by_name(metric.function)(**inputs)

    expected = f"It must return one number, or one for each of the {len(labels):,} test images."
    require(returned is not None, f"The metric {metric.name} returned nothing. {expected}")
    with blamed_on(metric):
        values = torch.as_tensor(returned, dtype=torch.float64).detach().cpu().numpy()
    require(
        values.shape in ((), labels.shape),
        f"The metric {metric.name} returned the shape {values.shape}. {expected}",
    )
    return values
