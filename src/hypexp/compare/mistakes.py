"""Draws the test images on which a comparison's recommended model was most confidently wrong."""

from dataclasses import replace
from pathlib import Path

import torch

from hypexp.analysis.records import Run
from hypexp.compare.head_trials import load_images
from hypexp.config.plain import from_saved
from hypexp.config.train import TrainConfig
from hypexp.report.figures.mistakes import MISTAKES, MOST_SHOWN, draw_mistakes
from hypexp.report.figures.style import save_figure
from hypexp.runs.folder import RunFolder
from hypexp.runs.image_table import read_image_table


def save_mistakes(tested: Run, folder: Path) -> None:
    """Save the picture in the comparison's folder, since a later report may not have the images."""
    run = RunFolder(tested.path).folds[0]
    table = read_image_table(run.path)
    wrong = table[table["correct"] == 0].sort_values("confidence", ascending=False, kind="stable")
    # One image of each kind of mistake first, since the commonest kind could fill the picture.
    repeats = wrong.groupby(["label_index", "prediction_index"]).cumcount()
    shown = wrong.loc[repeats.sort_values(kind="stable").index[:MOST_SHOWN]]
    for earlier in (folder / "figures").glob(f"{MISTAKES}.*"):
        earlier.unlink()
    if len(shown):
        config = from_saved(TrainConfig, run.config)
        config.dataset = replace(config.dataset, workers=0)
        images = load_images(config, torch.device("cpu"), with_test=True).test
        assert images
        ((pixels, _),) = images.batches(len(shown), torch.tensor(shown["index"].to_numpy()))
        figure = draw_mistakes(pixels.numpy(), shown["label"].tolist(), shown["prediction"].tolist())
        save_figure(figure, folder / "figures" / MISTAKES)
