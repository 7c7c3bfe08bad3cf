"""Rules of training that a run's accuracy would not give away."""

import pytest
import torch
from torch import nn

import hypexp
from hypexp.config.data import DatasetSettings
from hypexp.data.splits import load_splits
from hypexp.evaluation.accuracy import measure_accuracy
from hypexp.models.modes import refresh_statistics
from hypexp.training.batching import shuffled_batches
from tests.cli import TINY, run_cli
from tests.evaluation.attacks.toys import TensorImages


def test_each_splits_figures_come_from_its_own_images(tmp_path):
    results = run_cli("train", *TINY, "dataset.val_fraction=0.3", "device=cpu", folder=tmp_path).results
    splits = load_splits(DatasetSettings(limit=64, val_fraction=0.3), tmp_path, "cpu")
    model = hypexp.load(tmp_path)
    for name, images in (("val", splits.validation), ("test", splits.test)):
        pixels, labels = next(images.batches(64))
        loss = nn.functional.cross_entropy(model(pixels), labels).item()
        assert results[f"{name}/loss"] == pytest.approx(loss, rel=1e-5)


def test_top_five_ends_at_the_fifth_place():
    images = TensorImages(-torch.arange(10.0).expand(10, 10), torch.arange(10))
    results = measure_accuracy(nn.Identity(), images, "test", 4, "running", 0, 10)
    assert (results["test/top1"], results["test/top5"]) == (10, 50)


def test_every_seed_and_epoch_has_its_own_order():
    def order(seed, epoch):
        return tuple(torch.cat(shuffled_batches([8, 8], seed, epoch)).tolist())

    assert order(0, 1) == order(0, 1)
    assert len({order(seed, epoch) for seed in range(3) for epoch in (1, 2, 3)}) == 9


def test_refreshing_weighs_the_batches_equally_and_keeps_the_momentum():
    norm, batches = nn.BatchNorm1d(2, momentum=0.3), torch.randn(3, 5, 2) + 4
    refresh_statistics(norm, batches)
    torch.testing.assert_close(norm.running_mean, batches.mean((0, 1)))
    torch.testing.assert_close(norm.running_var, batches.var(1).mean(0))
    assert norm.momentum == 0.3
