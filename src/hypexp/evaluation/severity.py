"""How far up a taxonomy a model's mistakes reach (Bertinetto et al.), as it ranks and after CRM."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:  # Reports read this module, and do without torch.
    from torch import Tensor

RANKS = (1, 5, 20)
PLAIN, CRM = "test", "test/crm"


def tree_keys(keys: Iterable[str]) -> list[str]:
    """Return the results that are measured here, without their stem: "top1", "mistake_severity", …"""
    return [key.removeprefix(f"{CRM}/") for key in keys if key.startswith(f"{CRM}/")]


def tree_columns(logits: Tensor, labels: Tensor, heights: Tensor) -> dict[str, Tensor]:
    """Each image's share in the results, under their keys. `heights` is (classes, classes), in float64."""
    # Karthik et al.'s conditional risk minimisation ranks the classes by the expected height of the mistake.
    risks = logits.double().softmax(1) @ heights
    columns = {}
    for stem, costs in ((PLAIN, -logits), (CRM, risks)):
        ranked = heights[labels].gather(1, costs.argsort(dim=1, stable=True)[:, : max(RANKS)])
        columns[f"{stem}/mistake_severity"] = ranked[:, 0].masked_fill(ranked[:, 0] == 0, np.nan)
        columns |= {f"{stem}/tree_distance/top{rank}": ranked[:, :rank].mean(1) for rank in RANKS}
    return columns | {f"{CRM}/top1": columns[f"{CRM}/tree_distance/top1"] == 0}


def tree_results(columns: Mapping[str, np.ndarray], levels: int) -> dict[str, float | None]:
    """Return the keys of results.json. Top-1 leads, since extra mild mistakes improve the severity."""
    results: dict[str, float | None] = {}
    for stem in (PLAIN, CRM):
        heights = columns[f"{stem}/tree_distance/top1"]
        within = [100 * int((heights <= level).sum()) / len(heights) for level in range(levels)]
        results[f"{stem}/top1"] = within[0]
        # A model that makes no mistake has none.
        results[f"{stem}/mistake_severity"] = float(heights[heights > 0].mean()) if heights.any() else None
        for key in (f"{stem}/tree_distance/top{rank}" for rank in RANKS):
            results[key] = float(columns[key].mean())
        results |= {f"{stem}/level{level}/top1": within[level] for level in range(1, levels)}
    return results
