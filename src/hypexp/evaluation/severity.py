"""How far up a taxonomy a model's mistakes reach (Bertinetto et al.), as it ranks and after CRM."""

from collections.abc import Iterable, Mapping

import numpy as np

RANKS = (1, 5, 20)
PLAIN, CRM = "test", "test/crm"


def tree_keys(keys: Iterable[str]) -> list[str]:
    """Return the results that are measured here, without their stem: "top1", "mistake_severity", …"""
    return [key.removeprefix(f"{CRM}/") for key in keys if key.startswith(f"{CRM}/")]


def severity(heights: np.ndarray) -> float | None:
    """Return the mean height of the mistakes. A model that makes no mistake has none."""
    return float(heights[heights > 0].mean()) if heights.any() else None


def tree_results(columns: Mapping[str, np.ndarray], levels: int) -> dict[str, float | None]:
    """Return the keys of results.json. Top-1 leads, since extra mild mistakes improve the severity."""
    results: dict[str, float | None] = {}
    for stem in (PLAIN, CRM):
        heights = columns[f"{stem}/tree_distance/top1"]
        within = [100 * int((heights <= level).sum()) / len(heights) for level in range(levels)]
        results[f"{stem}/top1"] = within[0]
        results[f"{stem}/mistake_severity"] = severity(heights)
        for key in (f"{stem}/tree_distance/top{rank}" for rank in RANKS):
            results[key] = float(columns[key].mean())
        results |= {f"{stem}/level{level}/top1": within[level] for level in range(1, levels)}
    return results
