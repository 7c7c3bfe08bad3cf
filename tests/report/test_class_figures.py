import numpy as np
import pytest
from sklearn.metrics import confusion_matrix, recall_score

from hypexp.report.figures.classes import draw_class_accuracy, draw_confusion
from hypexp.report.figures.reliability import draw_reliability
from hypexp.runs.image_table import IMAGE_TABLE, write_image_table


def write_predictions(folder, classes):
    """The last class has no test image."""
    random = np.random.default_rng(0)
    labels = np.arange(classes - 1).repeat(10)
    predictions = np.where(
        random.random(len(labels)) < 0.6, labels, random.integers(classes, size=len(labels))
    )
    columns = {"label_index": labels, "prediction_index": predictions, "correct": labels == predictions}
    write_image_table(folder, [""] * len(labels), [f"${number}$" for number in range(classes)], columns)
    return labels, predictions


@pytest.mark.parametrize("classes", [4, 30, 150])
def test_the_figures_hold_scikit_learns_counts(classes, tmp_path):
    labels, predictions = write_predictions(tmp_path, classes)
    counts, panel = (
        confusion_matrix(labels, predictions, labels=range(classes)),
        draw_confusion(tmp_path).axes[0],
    )
    if classes <= 100:
        np.testing.assert_allclose(panel.images[0].get_array(), 10 * counts)
    else:
        assert {(y, x) for x, y in panel.collections[0].get_offsets().tolist()} == {
            *zip(*counts.nonzero(), strict=True)
        }

    recall = 100 * recall_score(labels, predictions, labels=range(classes - 1), average=None)
    panel = draw_class_accuracy(tmp_path).axes[0]
    widths = [bar.get_width() for bar in panel.patches]
    np.testing.assert_allclose(widths, np.sort(recall)[:25])
    np.testing.assert_allclose(
        widths, [recall[int(name.get_text()[1:-1])] for name in panel.get_yticklabels()]
    )


def test_the_reliability_diagram_shows_the_worked_example(tmp_path):
    columns = {"confidence": np.array([0.9, 0.9, 0.7, 0.7]), "correct": np.array([1, 0, 1, 1])}
    write_image_table(tmp_path, [""] * 4, [], columns | {"calibrated_confidence": np.full(4, 0.75)})
    _, before, after = draw_reliability([("", tmp_path / IMAGE_TABLE)]).axes[0].lines
    np.testing.assert_allclose(before.get_xydata(), [[70, 100], [90, 50]])
    assert (before.get_label(), after.get_label()) == ("as trained, ECE 35.0%", "with temperature, ECE 0.0%")
