import pytest
import torch
from sklearn.metrics import f1_score
from torch import nn
from torch.utils.data import TensorDataset

import hypexp
from hypexp import register
from hypexp.errors import UserError
from hypexp.runs.image_table import read_image_table
from tests.cli import TINY, run_cli

METRICS = """
    @register.metric("doubt", "Doubt about the label", higher_is_better=False, margin=0.01)
    def doubt(probabilities, labels):
        return 1 - probabilities[range(len(labels)), labels]

    @register.metric("macro_f1", higher_is_better=True)
    def macro_f1(logits, labels, average="macro"):
        from sklearn.metrics import f1_score

        return f1_score(labels, logits.argmax(1), average=average)
"""


def evaluate():
    images = TensorDataset(torch.rand(6, 1, 2, 2), torch.tensor([0, 1, 2, 0, 1, 2]))
    return hypexp.evaluate(nn.Sequential(nn.Flatten(), nn.Linear(4, 3)), images, batch_size=4)


def test_a_job_saves_each_metric_and_a_saved_run_can_be_measured_later(plugin, tmp_path):
    trained = run_cli("train", *TINY, folder=tmp_path / "train")
    assert "test/doubt" not in trained.results

    measured = run_cli("eval", f"run={trained.folder}", plugin(METRICS), folder=tmp_path / "eval")
    results, table = measured.results, read_image_table(measured.folder)
    doubt = 1 - torch.tensor(table["loss"].to_numpy()).neg().exp()
    assert table["test/doubt"].tolist() == pytest.approx(doubt.tolist(), abs=1e-6)
    assert results["test/doubt"] == pytest.approx(float(doubt.mean()))
    f1 = f1_score(table["label_index"], table["prediction_index"], average="macro")
    assert results["test/macro_f1"] == pytest.approx(f1)
    assert "test/macro_f1" not in table and "logits" not in table
    assert f"Doubt about the label on the test images: {results['test/doubt']:.4f}" in measured.out


@pytest.mark.usefixtures("forget_plugins")
def test_images_that_get_nan_are_left_out_of_the_mean():
    @register.metric("later_labels", higher_is_better=True)
    def later_labels(labels):
        return torch.where(labels > 0, labels, torch.nan)

    assert evaluate()["test/later_labels"] == 1.5


@pytest.mark.usefixtures("forget_plugins")
@pytest.mark.parametrize(
    ("name", "function", "phrase"),
    [
        ("mine", lambda logits: logits, r"returned the shape \(6, 3\)"),
        ("mine", lambda logits: None, "returned nothing"),
        ("mine", lambda logits: 1 / 0, "The metric mine failed: ZeroDivisionError"),
        ("mine", lambda probs: 1, "takes probs, which hypexp cannot pass"),
        ("top1", lambda logits: 1, "its own metric top1"),
    ],
)
def test_a_mistake_in_a_metric_is_explained(name, function, phrase):
    with pytest.raises(UserError, match=phrase):
        register.metric(name, higher_is_better=True)(function)
        evaluate()
