"""A comparison's findings, as the keys of results.json."""

from statistics import fmean
from typing import Any

from hypexp.analysis.comparison import Comparison, Finding
from hypexp.config.compare import ACCURACY


def comparison_results(comparison: Comparison) -> dict[str, Any]:
    section = comparison.section
    results: dict[str, Any] = {
        "compare/baseline": comparison.baseline,
        "compare/confidence": 100 * comparison.confidence,
        "compare/tested_images": comparison.tested_images,
    }
    if primary := comparison.primary:
        question = {"metric": primary.metric, "model": primary.model.model, "baseline": primary.base.model}
        answer = question | _judgement(primary) | {"confidence": 100 * primary.confidence}
        results |= _under("compare/primary", answer)
    for group in section.groups:
        measured = [
            metric for metric in dict.fromkeys([ACCURACY, *comparison.metrics]) if group.values(metric)
        ]
        results |= {f"compare/{group.model}/{each}/mean": fmean(group.values(each)) for each in measured}
    for finding in (each for each in comparison.findings if each.base.model == comparison.baseline):
        stem = f"compare/{finding.model.model}/{finding.metric}"
        results |= _under(stem, _judgement(finding))
        for name, step in zip(("clipping", "curvature"), comparison.steps(finding) or (), strict=False):
            results |= _under(f"{stem}/{name}", _judgement(step))
    return results


def _judgement(finding: Finding) -> dict[str, Any]:
    low, high = finding.difference.interval or (None, None)
    return {
        "difference": finding.difference.value,
        "low": low,
        "high": high,
        "verdict": finding.verdict,
        "margin": finding.margin,
        "more_seeds": finding.more_seeds,
        "more_images": finding.more_images,
    }


def _under(stem: str, values: dict[str, Any]) -> dict[str, Any]:
    return {f"{stem}/{key}": value for key, value in values.items()}
