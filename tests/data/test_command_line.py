"""Real folders, through the commands."""

import shutil

import numpy as np
import pytest
import torch
from PIL import ExifTags, Image

import hypexp
from tests.cli import run_cli
from tests.data.helpers import encode, make_classes, make_splits, noise, write

SMALL = ("dataset.size=16", "backbone=resnet8", "epochs=2", "batch_size=4", "device=cpu", "report=false")


def train(images, folder, *words):
    return run_cli("train", "dataset=folder", f"dataset.path='{images}'", *SMALL, *words, folder=folder)


def saved_untidily(grey, number):
    """A file name and content that show the picture `grey`, in one of the ways that people save one."""
    exif, image = Image.Exif(), Image.fromarray(grey)
    exif[ExifTags.Base.Orientation] = 6
    return [
        (".PNG", encode(grey)),
        (" côté.png", encode(image.convert("P"))),
        (".jpg", encode(image.convert("RGBA"))),
        (".tif", encode(image.convert("RGB").convert("CMYK"), "TIFF")),
        (" (1).png", encode(grey.astype(np.uint16) * 257)),
        ("", encode(np.rot90(grey), exif=exif)),
    ][number]


def test_an_untidy_folder_trains_the_weights_that_a_clean_one_does(tmp_path):
    clean, untidy = tmp_path / "clean", tmp_path / "mes photos [2]"
    for split, alias in (("train", "Train"), ("test", "val")):
        for name in ("chat noir", "élan"):
            for number in range(6):
                grey = noise((split, name, number), (12 + 3 * number, 20))
                write(clean / split / name / f"{number}.png", encode(np.dstack([grey] * 3)))
                ending, content = saved_untidily(grey, number)
                write(untidy / alias / name / f"{number}{ending}", content)
    for stray in (".DS_Store", "__MACOSX/Train/élan/._0.png", "val/élan/.ipynb_checkpoints/0.png"):
        write(untidy / stray, b"\0\5\26\7")
    runs = [train(folder, tmp_path / f"run{number}") for number, folder in enumerate((clean, untidy))]
    assert runs[0].results["test/loss"] == runs[1].results["test/loss"]
    assert runs[1].results["data/train_count"] == runs[1].results["data/test_count"] == 12
    torch.testing.assert_close(*(hypexp.load(run.folder).state_dict() for run in runs), rtol=0, atol=0)


def test_a_made_split_is_recorded_and_found_again_in_a_moved_folder(root, tmp_path):
    run = train(make_classes(root, count=10), tmp_path / "run", "dataset.split_seed=3")
    assert run.results["data/test_split"] == "0.2 held out, split_seed 3"
    moved = shutil.move(root, tmp_path / "moved")
    run_cli("eval", f"run={run.folder}", folder=tmp_path / "lost").assert_refused(str(root), "dataset.path")
    again = run_cli("eval", f"run={run.folder}", f"dataset.path={moved}", folder=tmp_path / "again")
    assert again.results["test/loss"] == run.results["test/loss"]


def test_a_corrupt_image_is_named_before_training(root, tmp_path):
    path = write(make_splits(root) / "test/dog/[red]broken.jpg", b"<html>")
    run = train(root, tmp_path / "run")
    run.assert_refused(str(path))
    assert not (run.folder / "checkpoint.pt").exists()


def test_streamed_training_does_not_depend_on_the_number_of_workers(root, tmp_path):
    make_splits(root, test="val")
    words = ("train", "dataset=imagenet", f"dataset.path={root}", *SMALL)
    alone, helped = (run_cli(*words, f"dataset.workers={n}", folder=tmp_path / f"run{n}") for n in (0, 2))
    assert helped.results["data/storage"] == "streamed"
    assert alone.results["test/loss"] == helped.results["test/loss"]


@pytest.mark.slow
def test_chosen_classes_and_groups_are_typed_plainly_and_reach_later_jobs(root, tmp_path):
    make_classes(root, ("chat noir", "élan", "owl"))
    words = ("dataset.classes=[élan, chat noir]", r"dataset.group_pattern=^(\d+)\.", "epochs=1")
    ood = ("ood=default", "ood.limit=4", "ood.scores=msp", "ood.repeats=1")
    run = train(root, tmp_path / "run", *words, *ood)
    assert "2 of 3 classes (train/test images): chat noir (4/1), élan (4/1)\n5 groups (4/1): 000," in run.out
    assert run.out.count("has no test split") == 1
    again = run_cli("ood", f"run={run.folder}", *ood, folder=tmp_path / "ood")
    assert again.results["ood/other_classes/msp/auroc"] == run.results["ood/other_classes/msp/auroc"]
