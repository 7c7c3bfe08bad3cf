import numpy as np
import pytest

from hypexp.report.figures.adversarial import draw_eps_curve, draw_examples
from hypexp.report.figures.ood import draw_histograms, draw_roc_curves
from tests.report.made_up import ood_results, report_on, write_run


def saved(path, **arrays):
    np.savez(path, **arrays)
    return path


@pytest.mark.parametrize("channels", [1, 3])
def test_examples_mark_the_wrong_predictions_and_keep_names_as_text(channels, tmp_path):
    pixels = np.random.default_rng(0).random((2, channels, 4, 4))
    path = saved(
        tmp_path / "examples.npz",
        clean=pixels,
        adversarial=1 - pixels,
        labels=[0, 1],
        clean_predictions=[0, 1],
        adversarial_predictions=[1, 1],
        classes=[r"$\oops$", "dog"],
        attack="PGD",
        eps_label="8/255",
    )
    figure = draw_examples([("one", path), ("other", path)])
    figure.draw_without_rendering()
    assert [panel.get_xlabel() for panel in figure.axes] == [r"$\oops$", "dog", "✗ dog", "dog"] * 2
    assert figure.axes[6].get_ylabel() == "other\nPGD\nε = 8/255"
    assert figure.axes[2].images[0].get_array().mean() == pytest.approx(1 - pixels[0].mean())


def test_the_curve_is_in_order_and_in_the_unit_that_was_typed():
    results = {"attack/norm": "linf"}
    for levels, top1 in ((16, 5), (0, 90), (8, 40)):
        values = {"eps": levels / 255} | {f"robust_top1{end}": top1 for end in ("", "_low", "_high")}
        results |= {f"attack/eps={levels}/255/{key}": value for key, value in values.items()}
    (panel,) = draw_eps_curve([("PGD", results)]).axes
    assert panel.lines[0].get_ydata().tolist() == [90, 40, 5]
    ticks = {label.get_text(): label.get_position()[0] for label in panel.get_xticklabels()}
    assert ticks == pytest.approx({"0": 0} | {f"{levels}/255": levels / 255 for levels in (4, 8, 12, 16)})


@pytest.mark.parametrize("spread", [0, 1e-15, 1])
def test_each_histogram_holds_all_its_images(spread, tmp_path):
    values = 2 + spread * np.linspace(0, 1, 50)
    path = saved(tmp_path / "scores.npz", **{"in_distribution/origin": values, "cats/origin": values[:20]})
    (panel,) = draw_histograms([("", path)]).axes
    assert [patch.get_data().values.sum() for patch in panel.patches] == pytest.approx([100, 100])


def test_a_mixed_set_is_drawn_against_its_own_test_scores(tmp_path):
    low, high = np.arange(5.0), np.arange(5.0) + 10
    arrays = {"in_distribution/a/msp": high, "a/msp": low, "in_distribution/b/msp": low, "b/msp": high}
    (panel,) = draw_roc_curves([("", saved(tmp_path / "scores.npz", **arrays))]).axes
    perfect, inverted = (line.get_xydata().tolist() for line in panel.lines[-2:])
    assert [0, 100] in perfect and [100, 0] in inverted


def test_a_plugins_score_is_tabulated_and_drawn_without_the_plugin(tmp_path):
    part = {"kind": "score", "name": "odd", "title": "oddness", "axis": "− odds", "reads": [], "digest": "a"}
    for seed in (0, 1):
        results = ood_results({"cats": "cats"}, 80, scores=("msp", "knn", "odd"))
        folder = write_run(tmp_path, results, {"seed": seed}, parts=[part])
        keys = [f"{name}/{score}" for name in ("in_distribution", "cats") for score in ("msp", "knn", "odd")]
        saved(folder / "ood_scores.npz", **dict.fromkeys(keys, np.arange(5.0)))
    (chapter,) = report_on(tmp_path).chapters
    assert [each.title for each in chapter.tables if not each.detail][-1] == "OOD detection by oddness, %"
    figures = {picture.name: picture.source for picture in chapter.pictures}
    (own,), (other,) = figures["ood_histograms_odd"]().axes, figures["ood_histograms_others"]().axes
    assert (own.get_title().splitlines()[-1], own.get_xlabel()) == ("oddness", "− odds")
    assert other.get_title().endswith("nearest neighbour")
