"""Trains an embedding epoch by epoch, from the start or from its checkpoint."""

import time
from dataclasses import asdict
from typing import Any

import numpy as np

from hypexp.config.embed import EmbedConfig
from hypexp.config.identity import require_unedited
from hypexp.config.plain import flatten
from hypexp.console import log
from hypexp.runs.checkpoint import has_checkpoint, load_checkpoint, save_checkpoint
from hypexp.runs.job import Job
from hypexp.trees.embedding.embedder import Embedder
from hypexp.trees.embedding.metrics import reconstruction
from hypexp.trees.hierarchy import Hierarchy

KIND = "embedding"
# The curves follow this many nodes. The results rank them all.
WATCHED_NODES = 1200


def train_embedding(hierarchy: Hierarchy, config: EmbedConfig, job: Job) -> Embedder:
    """Run the epochs that the job's checkpoint lacks, and add the results."""
    embedder = Embedder(hierarchy, config, job.device)
    settings = flatten(asdict(config))
    totals = _resume(embedder, settings, job) if has_checkpoint(job.folder) else {"embed/seconds": 0.0}
    job.keep_metrics(embedder.epochs_done)
    ranked = np.flatnonzero(hierarchy.ancestor_counts)
    watched = np.sort(np.random.default_rng(0).permutation(ranked)[:WATCHED_NODES])

    while embedder.epochs_done < config.epochs:
        start = time.perf_counter()
        loss = embedder.train_epoch()
        seconds = time.perf_counter() - start
        row = {"embed/loss": loss, **_score(hierarchy, embedder, watched), "embed/seconds": seconds}
        totals = {"embed/loss": loss, "embed/seconds": totals["embed/seconds"] + seconds}
        job.log_metrics({"epoch": embedder.epochs_done, **row})
        save_checkpoint(job.folder, KIND, {"settings": settings, "totals": totals, "state": embedder.state()})
        log(
            f"Epoch {embedder.epochs_done}/{config.epochs}: loss {loss:.4f}, mAP {row['embed/map']:.4f}, "
            f"mean rank {row['embed/mean_rank']:.2f}, {seconds:.1f} s"
        )
    job.add_results(_score(hierarchy, embedder, ranked) | totals)
    return embedder


def _score(hierarchy: Hierarchy, embedder: Embedder, nodes: np.ndarray) -> dict[str, float]:
    score, radii = reconstruction(hierarchy, embedder.chart(), nodes), embedder.radii()
    return {
        "embed/map": score.map,
        "embed/mean_rank": score.mean_rank,
        "embed/mean_radius": radii.mean().item(),
        "embed/max_radius": radii.max().item(),
    }


def _resume(embedder: Embedder, settings: dict[str, Any], job: Job) -> dict[str, float]:
    saved = load_checkpoint(job.folder, KIND)
    require_unedited("embed", saved["settings"], settings)
    embedder.restore(saved["state"])
    log(f"Resuming after epoch {embedder.epochs_done}.")
    return saved["totals"]
