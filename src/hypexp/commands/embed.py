"""`hypexp embed`."""

from pathlib import Path

import numpy as np

from hypexp.config.embed import EmbedConfig
from hypexp.console import log, print_table
from hypexp.runs.job import Job
from hypexp.trees.embedding.embedder import Embedder
from hypexp.trees.embedding.loop import train_embedding
from hypexp.trees.embedding.saved import ARRAYS_FILE, TABLE_FILE, save_vectors
from hypexp.trees.hierarchy import Hierarchy
from hypexp.trees.loading import check_source, load_hierarchy


def prepare(config: EmbedConfig) -> None:
    check_source(config.hierarchy)


def run(config: EmbedConfig, job: Job) -> float:
    hierarchy = load_hierarchy(config.hierarchy, Path(config.data_dir))
    _describe(hierarchy, config, job)
    embedder = train_embedding(hierarchy, config, job)
    save_vectors(job.folder, hierarchy.names, embedder.points, config)
    if config.dim == 2:
        _draw(hierarchy, embedder, config, job)
    row = [config.geometry, f"{job.results['embed/map']:.4f}", f"{job.results['embed/mean_rank']:.2f}"]
    print_table("Reconstruction", ["geometry", "mAP", "mean rank"], [row])
    if (
        config.rivals
        and job.results["embed/map"] < 0.5
        and job.results["embed/mean_radius"] < 1 / config.unit
    ):
        log("The points shrank together for lack of room. Raise dim or end_radius, or set rivals=0.")
    log(f"Vectors: {job.folder / TABLE_FILE} and {ARRAYS_FILE}")
    return job.results["embed/map"]


def _describe(hierarchy: Hierarchy, config: EmbedConfig, job: Job) -> None:
    settings = config.hierarchy
    source = Path(str(settings.path)).name if settings.name == "file" else settings.name
    nodes, edges = len(hierarchy), len(hierarchy.ancestors)
    roots = np.count_nonzero(hierarchy.ancestor_counts == 0)
    job.add_results({"data/source": source, "data/node_count": nodes, "data/edge_count": edges})
    log(
        f"{source} ({nodes:,} nodes, {roots:,} without a parent, {edges:,} edges to ancestors), "
        f"{config.geometry} in {config.dim} dimensions, {job.device}"
    )


def _draw(hierarchy: Hierarchy, embedder: Embedder, config: EmbedConfig, job: Job) -> None:
    # Only here, because matplotlib takes a second to import.
    from hypexp.report.figures.hierarchy import draw_hierarchy
    from hypexp.report.figures.style import save_figure

    figure = draw_hierarchy(hierarchy, embedder.chart().coordinates.T.cpu().numpy(), config)
    job.log_image("embed/disk", save_figure(figure, job.folder / "figures" / "hierarchy"))
