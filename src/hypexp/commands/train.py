"""`hypexp train`."""

from dataclasses import asdict
from pathlib import Path

from hypexp import distributed
from hypexp.commands.eval import show_accuracy
from hypexp.console import say
from hypexp.data.folders import require_folder
from hypexp.data.images import Splits
from hypexp.data.splits import load_splits
from hypexp.identity import require_unedited
from hypexp.models.build import build_model
from hypexp.models.classifier import Classifier
from hypexp.models.tested import ModelUnderTest
from hypexp.ood.sets import OodSets
from hypexp.runs.checkpoint import has_checkpoint
from hypexp.runs.job import Job
from hypexp.runs.trained import open_trained_run
from hypexp.settings.checks import require
from hypexp.settings.idle import plugin_parts
from hypexp.settings.train import TrainConfig
from hypexp.training.loop import Trainer


def prepare(config: TrainConfig) -> None:
    # What else a set's path may be, such as a file, is for its part to say.
    if config.dataset.path and not Path(config.dataset.path).exists():
        require_folder(Path(config.dataset.path), "dataset.path")
    require(
        not config.cuda_graph or distributed.world_size() == 1,
        "A step over several ranks is not captured in a CUDA graph. Pass cuda_graph=false.",
    )


def run(config: TrainConfig, job: Job) -> float | None:
    require(
        not config.cuda_graph or job.device.type == "cuda",
        "cuda_graph=true needs a CUDA device. Pass cuda_graph=false.",
    )
    job.describe(parts=plugin_parts(asdict(config)))
    with distributed.synchronised():
        splits = load_splits(config.dataset, Path(config.data_dir), job.device)
        if config.ood.name != "none" and distributed.is_main():
            _ood_sets(config, splits).check()  # A missing set is named before the training, not after.
    trainer = _trainer(config, splits, job)
    parameters = sum(parameter.numel() for parameter in trainer.model.parameters())
    network = config.model.name + (f" on {config.backbone}" if config.backbone else "")
    say(
        f"{network} ({parameters:,} parameters), {splits.record['data/source']} "
        f"({len(splits.train):,} training images), {job.device}, {job.record['kernels']} kernels"
    )
    job.describe(fingerprint=splits.info.fingerprint, cuda_graph=config.cuda_graph)
    job.add_results(trainer.train() | {"model/parameters": parameters} | splits.record)
    show_accuracy(job)
    if distributed.is_main():
        _evaluate(trainer.model.eval(), splits, config, job)
    return job.results.get("val/top1")


def _ood_sets(config: TrainConfig, splits: Splits) -> OodSets:
    return OodSets(config.ood, splits.info, Path(config.data_dir), config.seed, config.dataset.workers)


def _trainer(config: TrainConfig, splits: Splits, job: Job) -> Trainer:
    if not has_checkpoint(job.folder):
        return Trainer(build_model(config, splits.info).to(job.device), splits, config, job)
    saved = open_trained_run(job.folder)
    require(
        saved.info.fingerprint == splits.info.fingerprint,
        f"The images are not the ones that this run began with ({splits.record['data/source']}). "
        "Point dataset.path or data_dir at those, or start a new run.",
    )
    require_unedited("train", asdict(saved.config), asdict(config))
    say(f"Resuming after epoch {saved.epoch}.")
    trainer = Trainer(saved.model.to(job.device), splits, config, job)
    trainer.restore(saved)
    return trainer


def _evaluate(model: Classifier, splits: Splits, config: TrainConfig, job: Job) -> None:
    """Each part is imported only if it runs: matplotlib and torchattacks take seconds."""
    batch_size, classes = config.evaluation_batch_size(distributed.world_size()), splits.info.classes
    tested = ModelUnderTest(
        model, splits.test, lambda: splits.train, len(classes), batch_size, config.statistics, config.seed
    )
    if model.head.in_features == 2:
        from hypexp.report.figures.embeddings import draw_embeddings
        from hypexp.report.figures.style import save_figure
        from hypexp.runs.disk import save_disk

        figure = draw_embeddings([("", save_disk(model, splits.test, splits.info, job.folder))])
        job.log_image("geometry/disk", save_figure(figure, job.folder / "figures" / "disk"))
    if config.attack.name != "none":
        from hypexp.commands.attack import run_attack

        run_attack(tested, classes, config.attack, config.eps, job)
    if config.ood.name != "none":
        from hypexp.commands.ood import run_ood

        run_ood(tested, _ood_sets(config, splits), job)
