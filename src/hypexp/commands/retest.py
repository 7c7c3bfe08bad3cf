"""`hypexp eval all_models=true`: tests a finished comparison's runs on other images, and gives verdicts."""

import json
import shutil
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from hypexp import distributed
from hypexp.analysis.pooling import pool_folds
from hypexp.analysis.search import Tuning
from hypexp.checks import require
from hypexp.commands.inputs import evaluated_dataset, evaluated_history
from hypexp.commands.saved import open_model
from hypexp.commands.verdicts import conclude
from hypexp.config.compare import ACCURACY
from hypexp.config.taxonomy import EvalConfig
from hypexp.console import log, progress_bar
from hypexp.data.interface import NO_HASHES, Images, file_names, groups_of
from hypexp.data.leaks import clusters_of, is_among, with_their_clusters
from hypexp.data.loading.selection import Selection
from hypexp.data.namesakes import Namesakes
from hypexp.data.splits import load_test
from hypexp.data.splitting import partition_of_run, without_new_groups
from hypexp.evaluation.predictions import TEMPERATURE, predict, summarise
from hypexp.evaluation.severity import tree_results
from hypexp.files import write_text
from hypexp.models.backbones.backbone import Backbone
from hypexp.models.changes import changes_to_model, require_same_code
from hypexp.models.tested import ModelUnderTest
from hypexp.models.trained import KIND, TrainedRun, history_in, open_trained_run
from hypexp.runs.checkpoint import load_checkpoint
from hypexp.runs.folder import (
    CONFIG,
    POOLED,
    RECORD,
    RESULTS,
    SEEDS,
    RunFolder,
    comparison_of,
    require_concluded,
)
from hypexp.runs.image_table import read_image_table, write_image_table
from hypexp.runs.job import Job, as_json_values
from hypexp.text import counted
from hypexp.training.frozen import FrozenBackbone
from hypexp.trees.loading import with_taxonomy
from hypexp.trees.taxonomy import taxonomy_of, write_taxonomy

UNTESTED = -1  # in the place of an image's fold
_MEASURED_AGAIN = ("test/", "attack/", "ood/", "fewshot/", "retrieval/", "data/test_")


def retest(config: EvalConfig, job: Job) -> None:
    comparison = comparison_of(config.run)
    require(comparison is not None, "all_models=true needs run=COMPARISON, the folder of `hypexp compare`.")
    require(distributed.world_size() == 1, "all_models=true runs in one process. Start it without torchrun.")
    assert comparison
    require_concluded(comparison)
    tuning = Tuning.from_record(comparison.record["comparison"])
    seeds = {model: [RunFolder(comparison.path / path) for path in own] for model, own in tuning.runs.items()}
    others = _OtherImages(config, job, comparison.path)
    places = [others.folds_of([*same_seed]) for same_seed in zip(*seeds.values(), strict=True)]
    testable = np.all(np.stack(places) != UNTESTED, axis=0)
    others.report(testable, tuning.design.folds)

    runs: dict[str, list[str]] = {model: [] for model in seeds}
    with progress_bar() as bar:
        task = bar.add_task("Testing", total=len(seeds) * tuning.seeds)
        for model, own in seeds.items():
            for repeat, (seed, place) in enumerate(zip(own, places, strict=True)):
                folds = [
                    others.test(fold, np.flatnonzero(testable & (place == number)))
                    for number, fold in enumerate(seed.folds)
                ]
                folder = folds[0].path
                if pooling := seed.record.get("pooling"):
                    folder = job.folder / POOLED / seed.path.name
                    pool_folds(folds, folder, repeat, pooling["redrawn"])
                runs[model].append(folder.relative_to(job.folder).as_posix())
                bar.advance(task)
    job.describe(comparison=asdict(_without_other_measures(replace(tuning, runs=runs, recommended=None))))
    conclude(job, with_page=True)


def _without_other_measures(tuning: Tuning) -> Tuning:
    """Leave out the attacks and the OOD scores, which are not measured again."""
    primary = tuning.primary
    if primary and not primary.metric.startswith("test/"):
        primary = primary._replace(metric=ACCURACY)
    metrics = [metric for metric in tuning.metrics if metric.startswith("test/")]
    note = "The runs were then tested on other images, and every result here comes from those."
    return replace(tuning, primary=primary, metrics=metrics, notes=[*tuning.notes, note])


class _OtherImages:
    """The images that the user named, and the comparison's runs as they are tested on them."""

    def __init__(self, config: EvalConfig, job: Job, comparison: Path) -> None:
        self.config, self.job, self.data_dir = config, job, Path(config.data_dir)
        final = open_model(config, job)
        self.info, self.dataset = final.info, evaluated_dataset(config, final)
        self.history = evaluated_history(config, final)
        found = partition_of_run(self.dataset, self.data_dir, self.info, self.history)
        self.manifest, self.digest = found.manifest.only("test"), found.digests["test"]
        self.clusters, self.namesakes = clusters_of(self.manifest), Namesakes.of(comparison, self.manifest)
        self._loaded: dict[Any, tuple[Images, dict[str, Any]]] = {}
        self.files = file_names(self._load(final)[0])

    def folds_of(self, seeds: Sequence[RunFolder]) -> np.ndarray:
        """Return which fold tests each image, given each model's run of one seed."""
        barred = np.zeros((len(seeds[0].folds), len(self.manifest)), bool)
        for seed in () if self.config.dataset.allow_leaks else seeds:
            if seed.finished:
                barred |= np.stack([self._seen_by(fold) for fold in seed.folds])
        # The clusters are dealt out in turn, and each takes the next fold that may test it.
        turns = np.where(barred, len(barred), (np.arange(len(barred))[:, None] - self.clusters) % len(barred))
        return np.where(barred.all(0), UNTESTED, turns.argmin(0))

    def report(self, testable: np.ndarray, folds: int) -> None:
        if self.namesakes.count and not self.config.dataset.allow_leaks:
            log(
                f"{self.namesakes.count:,} of the images are named like the comparison's own, and may be "
                "changed copies. None is tested by a run that trained on its namesake."
            )
        if left_out := int((~testable).sum()):
            log(
                f"Leaving out {counted(left_out, 'image')}, since the runs have seen them, their groups or "
                "their namesakes."
            )
        require(
            len(testable) >= folds, f"Each of the {folds} folds needs an image to test. Name more images."
        )

    def test(self, run: RunFolder, rows: np.ndarray) -> RunFolder:
        """Test a run on some of the images, and write a copy of it with those results and no weights."""
        require(
            len(rows) > 0,
            f"Too few of the images in {self.manifest.place} are new to {run.path}. Name other images, or "
            "accept results that are too good with dataset.allow_leaks=true",
        )
        folder = self.job.folder / SEEDS / run.path.name
        folder.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(run.path / CONFIG, folder / CONFIG)
        if run.finished:
            kept = {key: value for key, value in run.results.items() if not key.startswith(_MEASURED_AGAIN)}
            write_text(folder / RESULTS, json.dumps(kept | self._measure(run, rows, folder), indent=2) + "\n")
        record = run.record | {
            "inputs": run.record["inputs"] | {"test": self.digest},
            "parts": self._parts(run),
        }
        write_text(folder / RECORD, json.dumps(record, indent=2) + "\n")
        return RunFolder(folder)

    def _measure(self, run: RunFolder, rows: np.ndarray, folder: Path) -> dict[str, Any]:
        config, trained = self.config, open_trained_run(run.path)
        require_same_code(changes_to_model(trained, run.path), config.allow_changed_code)
        (images, record), model = self._load(trained), trained.model.to(self.job.device)
        inputs = images
        if trained.config.on_cached_features and isinstance(model.backbone, Backbone):
            frozen = FrozenBackbone(
                model, model.backbone, replace(trained.config, data_dir=config.data_dir), trained.info
            )
            model, inputs = frozen.head, frozen.features_of(images, self.digest)
        info = with_taxonomy(trained.info, config.taxonomy, self.data_dir)
        chosen, taxonomy = Selection(inputs, torch.from_numpy(rows)), taxonomy_of(info)
        tested = ModelUnderTest(
            model,
            chosen,
            lambda: chosen,
            len(info.classes),
            config.batch_size,
            config.statistics,
            config.seed,
        )
        columns = predict(tested, run.results.get(TEMPERATURE), taxonomy)
        results: dict[str, Any] = record | summarise(columns) | {"data/test_count": len(rows)}
        if taxonomy:
            results |= tree_results(columns, taxonomy.levels)
            write_taxonomy(folder, taxonomy)
        groups = groups_of(images)
        if not self.manifest.has_groups and (inherited := self.namesakes.groups()) is not None:
            groups = inherited
        if groups is not None:
            groups = groups[rows]
            results["data/test_groups"] = len(np.unique(groups))
        per_image = {name: values for name, values in columns.items() if values.ndim} | {"row": rows}
        write_image_table(folder, [self.files[row] for row in rows], info.classes, per_image, groups)
        return as_json_values(results)

    def _parts(self, run: RunFolder) -> list[dict[str, Any]]:
        """Return the run's plugins, with the metrics that are loaded now in place of its own."""
        own = [each for each in run.record.get("parts", []) if each["kind"] != "metric"]
        metrics = {each["name"]: each for each in self.job.record["parts"] if each["kind"] == "metric"}
        return [*own, *metrics.values()]

    def _load(self, trained: TrainedRun) -> tuple[Images, dict[str, Any]]:
        image_format = trained.info.image_format
        if image_format not in self._loaded:
            info = replace(self.info, **asdict(image_format))
            self._loaded[image_format] = load_test(
                self.dataset, self.data_dir, self.job.device, info, self.history
            )
        return self._loaded[image_format]

    def _seen_by(self, run: RunFolder) -> np.ndarray:
        history = history_in(load_checkpoint(run.path, KIND))
        known = np.concatenate([history.trained, history.validated]) if history else NO_HASHES
        seen = is_among(self.manifest, without_new_groups(known, self.manifest, self.dataset))
        rows = read_image_table(run.path).get("row")
        tested = self.namesakes.tested_by(None if rows is None else rows.to_numpy())
        return with_their_clusters(seen, self.clusters) | self.namesakes.barred(tested)
