"""`hypexp train`."""

from dataclasses import asdict, replace
from functools import partial
from pathlib import Path

import torch

from hypexp import distributed, registry
from hypexp.checks import require
from hypexp.commands.backends import note_plain_layers
from hypexp.commands.measure import measure_geometry, measure_test, save_table, show_accuracy
from hypexp.commands.unseen import UnseenEvaluations
from hypexp.config.identity import require_unedited
from hypexp.config.plain import from_plain
from hypexp.config.train import TrainConfig
from hypexp.config.unused import model_plugins, plugin_components
from hypexp.console import log
from hypexp.data.interface import NO_HASHES, DataInfo, Images, Splits
from hypexp.data.loading.selection import select
from hypexp.data.readers.folders import require_folder
from hypexp.data.splits import load_splits
from hypexp.data.unseen import UnseenClasses
from hypexp.evaluation.curvature import accuracy_of
from hypexp.evaluation.features import features_and_labels
from hypexp.evaluation.hyperbolicity import DRAWN
from hypexp.evaluation.ood.sets import OodSets
from hypexp.evaluation.predictions import TEMPERATURE
from hypexp.models.build import build_model
from hypexp.models.classifier import Classifier
from hypexp.models.probe import probe
from hypexp.models.tested import ModelUnderTest
from hypexp.models.trained import KIND, TrainedRun, is_probed, open_trained_run
from hypexp.models.whitening import fit_stems
from hypexp.runs.checkpoint import has_checkpoint, load_checkpoint
from hypexp.runs.job import Job
from hypexp.training.ancestry import seen_images
from hypexp.training.fine_tuning import initial_model
from hypexp.training.frozen import FrozenBackbone, frozen_backbone
from hypexp.training.loop import Trainer
from hypexp.trees.loading import with_taxonomy


def prepare(config: TrainConfig) -> None:
    # What else a set's path may be, such as a file, is for its reader to say.
    if (path := config.dataset.path) and not Path(path).exists():
        is_file = registry.get("dataset", config.dataset.name).traits["files"]
        require(not is_file, f"There is no file {path}. Say where it is with dataset.path=FILE.")
        require_folder(Path(path), "dataset.path")
    require(
        not config.cuda_graph or distributed.world_size() == 1,
        "A step over several ranks is not captured in a CUDA graph. Pass cuda_graph=false.",
    )


def run(config: TrainConfig, job: Job) -> float | None:
    require(
        not config.cuda_graph or job.device.type == "cuda",
        "cuda_graph=true needs a CUDA device. Pass cuda_graph=false.",
    )
    job.describe(parts=plugin_components(asdict(config)), probed=is_probed(config))
    with distributed.synchronised():
        seen = seen_images(config)
        splits = load_splits(
            config.dataset,
            Path(config.data_dir),
            job.device,
            config.test,
            lazily=config.on_cached_features,
            overview=distributed.is_main(),
            seen=NO_HASHES if seen is None else seen,
        )
        if seen is None:
            splits = replace(splits, history=None)
        require(
            not config.test or splits.test is not None or config.attack.name == config.ood.name == "none",
            "dataset.test_fraction=0 leaves no test images to attack or to score. Add attack=none ood=none",
        )
        classes = UnseenClasses(
            config.dataset, Path(config.data_dir), _with_ancestry(splits.info, config, job)
        )
        unseen = UnseenEvaluations(config, classes, splits.history)
        require(
            config.test or splits.validation is not None or bool(unseen.tasks),
            "test=false leaves no images to evaluate on. Add dataset.val_fraction=0.2.",
        )
        require(
            not config.keep_best or splits.validation is not None,
            "The best epoch is chosen on validation images. For some, add dataset.val_fraction=0.1.",
        )
        if config.ood.name != "none" and distributed.is_main():
            _ood_sets(config, splits).check()  # A missing set is named before the training, not after.
    saved = _to_resume(config, job)
    info = saved.info if saved else with_taxonomy(splits.info, config.taxonomy, Path(config.data_dir))
    splits = replace(splits, info=replace(classes.info, lineages=info.lineages))
    if saved:
        model = saved.model
    else:
        model = initial_model(config, splits.info, job) if config.init else build_model(config, splits.info)
    if model_plugins(asdict(config)) and not (saved or config.init):
        job.describe(starting_outputs=probe(model, splits.info))
    model.to(job.device)
    fit_stems(model, splits.train, config.seed)
    parameters = sum(parameter.numel() for parameter in model.parameters())
    network = config.model.name + (f" on {config.backbone}" if config.backbone else "")
    log(
        f"{network} ({parameters:,} parameters), {splits.record['data/source']} "
        f"({len(splits.train):,} training images of {' × '.join(map(str, splits.info.image_format.shape))}), "
        f"{job.device}, {job.record['kernels']} kernels"
    )
    note_plain_layers(model, job)
    if frozen := frozen_backbone(model, config, splits):
        job.describe(feature_precision=frozen.precision)
        trainer = Trainer(frozen.head, frozen.splits(splits), config, job, whole=model)
    else:
        trainer = Trainer(model, splits, config, job)
    if saved:
        trainer.restore(saved)
    job.describe(precision=config.precision_on(job.device))
    job.add_results(trainer.train() | {"model/parameters": parameters} | splits.record)
    job.describe(cuda_graph=trainer.replays_steps)
    job.add_results(getattr(model.head, "results", dict)())
    # The use of curvature is measured once: on the test images if there are any, and if they show it.
    on_test_images = splits.test is not None and not unseen.suit(config.loss)
    if splits.test is None:
        if splits.validation is not None or not unseen.tasks:
            show_accuracy(job.results)
    elif distributed.is_main():
        _evaluate(model, splits, trainer, frozen, on_test_images, job)
    if distributed.is_main():
        is_trial = bool(job.comparison) and not config.test
        lacks_geometry = not (on_test_images or is_trial)
        unseen.run(trainer.model, trainer.piece_size, job, lacks_geometry, frozen)
        if lacks_geometry and not unseen.tasks:
            _measure_geometry_without_test(trainer, job)
    return job.results.get(config.objective)


def _with_ancestry(info: DataInfo, config: TrainConfig, job: Job) -> DataInfo:
    """Add the classes that the starting weights were trained on."""
    if not config.init:
        return info
    if has_checkpoint(job.folder):  # The run behind init= may be gone.
        return replace(info, earlier_classes=_saved_info(job.folder).earlier_classes)
    source = _saved_info(Path(config.init))
    return replace(info, earlier_classes=tuple(dict.fromkeys((*source.earlier_classes, *source.classes))))


def _saved_info(run: Path) -> DataInfo:
    return from_plain(DataInfo, load_checkpoint(run, KIND)["data"])


def _measure_geometry_without_test(trainer: Trainer, job: Job) -> None:
    model, splits, config = trainer.model, trainer.splits, trainer.config
    images = select(splits.validation or splits.train, DRAWN, config.seed)
    features, labels = features_and_labels(
        model, model.features, images, trainer.piece_size, config.statistics, config.seed
    )
    accuracy = partial(accuracy_of, model.head, torch.from_numpy(labels))
    measure_geometry(model.head, features, accuracy, config.seed, job)


def _ood_sets(config: TrainConfig, splits: Splits) -> OodSets:
    data_dir, workers = Path(config.data_dir), config.dataset.workers
    return OodSets(
        config.ood, splits.info, data_dir, config.seed, workers, config.on_cached_features, config.dataset
    )


def _to_resume(config: TrainConfig, job: Job) -> TrainedRun | None:
    if not has_checkpoint(job.folder):
        return None
    saved = open_trained_run(job.folder)
    require_unedited("train", asdict(saved.config), asdict(config))
    log(f"Resuming after epoch {saved.epoch}.")
    return saved


def _tested(model: Classifier, splits: Splits, config: TrainConfig) -> ModelUnderTest:
    assert splits.test is not None
    batch_size, classes = config.evaluation_batch_size(distributed.world_size()), len(splits.info.classes)
    return ModelUnderTest(
        model.eval(), splits.test, lambda: splits.train, classes, batch_size, config.statistics, config.seed
    )


def _evaluate(
    model: Classifier,
    splits: Splits,
    trainer: Trainer,
    frozen: FrozenBackbone | None,
    geometry: bool,
    job: Job,
) -> None:
    """Test, attack and score the model. Only attacks need the whole network of a frozen backbone.

    Each evaluation is imported only if it runs: matplotlib and torchattacks take seconds.
    """
    config, info = trainer.config, trainer.splits.info
    whole, tested = _tested(model, splits, config), _tested(trainer.model, trainer.splits, config)
    columns = measure_test(tested, info, job, geometry)
    if TEMPERATURE not in job.results:
        log("No temperature is fitted without validation images. dataset.val_fraction=0.1 holds some out.")
    if trainer.model.head.in_features == 2:
        from hypexp.evaluation.disk import save_disk
        from hypexp.report.figures.embeddings import draw_embeddings
        from hypexp.report.figures.style import save_figure

        figure = draw_embeddings([("", save_disk(trainer.model, tested.test, info, job.folder))])
        job.log_image("geometry/disk", save_figure(figure, job.folder / "figures" / "disk"))
    if config.attack.name != "none":
        from hypexp.commands.attack import run_attack

        columns |= run_attack(whole, info.classes, config.attack, config.eps, job)
    if config.ood.name != "none":
        from hypexp.commands.ood import run_ood

        sets = _ood_sets(config, trainer.splits)

        def load(name: str) -> Images:
            images = sets.load(name, job.device)
            return frozen.features_of(images, sets.digest_of_loaded(name)) if frozen else images

        if frozen:
            tested = replace(tested, train=partial(frozen.bank, splits))
        columns |= run_ood(tested, sets, job, load)
    save_table(whole, info, columns, job)
