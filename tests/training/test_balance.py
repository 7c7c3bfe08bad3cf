"""Classes of unequal size: sampling them alike, and measuring them alike."""

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.metrics import balanced_accuracy_score
from torch import nn

from hypexp.analysis.influence import of_balanced_accuracy
from hypexp.config.data import DatasetSettings
from hypexp.data.splits import load_splits
from hypexp.evaluation.accuracy import measure_accuracy
from hypexp.evaluation.predictions import predict, summarise
from hypexp.models.tested import ModelUnderTest
from hypexp.training.balance import balanced_sample
from tests.evaluation.attacks.toys import TensorImages
from tests.report.made_up import records, report_on, table, write_seeds

# Class 1 has no image, and nor has the last.
LABELS = torch.tensor([0] * 900 + [2] * 90 + [3] * 10)


def test_sampling_draws_every_class_that_has_images_equally_often():
    drawn = balanced_sample(LABELS, 5, seed=0)
    assert LABELS[drawn].bincount().tolist() == pytest.approx([333, 0, 333, 333], rel=0.12)
    assert len(set(drawn[drawn >= 990])) == 10
    assert (drawn == balanced_sample(LABELS, 5, seed=0)).all() and (
        drawn != balanced_sample(LABELS, 5, 1)
    ).any()


@pytest.mark.parametrize("augment", ["crop_flip", "trivial_augment"], ids=["resident", "streamed"])
def test_each_repeat_of_an_image_is_augmented_anew(augment, tmp_path):
    images = load_splits(DatasetSettings(limit=20, augment=augment, workers=0), tmp_path, "cpu").train
    repeated = images.take(np.full(20, 7))
    pixels, labels = repeated.augment(next(repeated.training_batches([torch.arange(20)], 0, 1)))
    assert len(pixels.unique(dim=0)) > 8 and (labels == images.labels[7]).all()


@pytest.mark.filterwarnings("ignore:y_pred contains classes not in y_true")
def test_balanced_accuracy_is_scikit_learns():
    logits = torch.randn(len(LABELS), 5) + torch.tensor([1.0, 0, 0, 0, 0])
    images, expected = TensorImages(logits, LABELS), 100 * balanced_accuracy_score(LABELS, logits.argmax(1))
    each_epoch = measure_accuracy(nn.Identity(), images, "test", 64, "running", 0, 5)
    final = summarise(predict(ModelUnderTest(nn.Identity(), images, None, 5, 64, "running", 0)))
    assert each_epoch["test/balanced_top1"] == final["test/balanced_top1"] == pytest.approx(expected)
    assert final["test/top1"] > expected + 10


def test_its_variance_over_test_sets_is_the_binomial_one_of_each_class():
    correct = np.concatenate([np.arange(900) < 810, np.arange(90) < 45, np.arange(10) < 2])
    influence, count, *_ = of_balanced_accuracy(pd.DataFrame({"label_index": LABELS, "correct": correct}))
    assert np.square(influence).sum() == pytest.approx((0.09 / 900 + 0.25 / 90 + 0.16 / 10) / 9)
    assert count == 30


@pytest.mark.parametrize("given_to", ["train", "report"])
def test_a_report_chooses_by_the_objective_and_judges_balanced_accuracy(given_to, tmp_path):
    objective = {"objective": "val/balanced_top1"}
    for model, gain in (("euclidean", 0), ("clipped_hnn", 10)):
        for lr, top1, balanced in ((0.1, 95, 50), (0.01, 90, 80)):
            settings = {"model": model, "lr": lr, "balance": "weights"} | (
                objective if given_to == "train" else {}
            )
            results = {"val/top1": top1, "val/balanced_top1": balanced, "test/top1": top1}
            values = [balanced + gain + seed / 10 * (1 + gain / 10) for seed in range(3)]
            write_seeds(tmp_path, values, settings, "test/balanced_top1", results)
    report = report_on(tmp_path, select="lr", **(objective if given_to == "report" else {}))
    assert [row["lr"] for row in records(table(report, "results"))] == ["0.01", "0.01"]
    verdicts = {each.metric: each.verdict for each in report.chapters[0].comparison.findings}
    assert verdicts["test/balanced_top1"] == "better"
