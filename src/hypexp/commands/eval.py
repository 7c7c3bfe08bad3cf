"""`hypexp eval`."""

from hypexp.commands.saved import open_saved
from hypexp.console import print_table
from hypexp.runs.job import Job
from hypexp.settings.job import SavedRunConfig
from hypexp.training.accuracy import measure_accuracy


def run(config: SavedRunConfig, job: Job) -> None:
    tested, _ = open_saved(config, job)
    job.add_results(
        measure_accuracy(tested.model, tested.test, "test", config.batch_size, config.statistics, config.seed)
    )
    show_accuracy(job)


def show_accuracy(job: Job) -> None:
    results = job.results
    rows = [
        [
            split,
            f"{results[f'data/{split}_count']:,}",
            *(f"{results[f'{split}/{metric}']:.2f}" for metric in ("top1", "top5")),
            f"{results[f'{split}/loss']:.4f}",
        ]
        for split in ("val", "test")
        if f"{split}/top1" in results
    ]
    print_table("", ["split", "images", "top-1 %", "top-5 %", "loss"], rows)
