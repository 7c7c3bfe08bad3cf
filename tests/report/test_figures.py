"""Figures are checked by what their lines and bands hold."""

import math

import pytest
import torch

from hypexp.geometry import PoincareBall
from hypexp.report.figures import geodesics
from tests.report.made_up import attack_results, report_on, write_run, write_seeds


def draw(root, name, **settings):
    return next(
        each for each in report_on(root, **settings).chapters[0].pictures if each.name == name
    ).source()


def test_a_sweep_is_a_mean_in_a_band_of_one_deviation_beside_a_level_baseline(tmp_path):
    for r, values in {10.0: [50, 60, 70], 0.1: [89, 90, 91], 1.0: [96, 98, 100]}.items():
        write_seeds(tmp_path, values, {"r": r})
    write_seeds(tmp_path, [94, 96], {"model": "euclidean"})
    (panel,) = draw(tmp_path, "test_top1_by_r").axes
    lines = {line.get_label(): line for line in panel.lines}
    assert lines["clipped_hnn"].get_xydata().tolist() == [[0.1, 90], [1, 98], [10, 60]]
    assert list(lines["euclidean"].get_ydata()) == [95, 95]
    band = {tuple(corner) for corner in panel.collections[0].get_paths()[0].vertices}
    assert band == {(0.1, 89), (0.1, 91), (1, 96), (1, 100), (10, 50), (10, 70)}
    assert panel.get_xscale() == "log"


def test_a_second_setting_gets_a_panel_for_each_value_and_x_can_swap_them(tmp_path):
    for model in ("euclidean", "clipped_hnn"):
        for dim in (2, 64):
            for epochs in (1, 2, 3):
                settings = {"model": model, "model.embedding_dim": dim, "epochs": epochs}
                write_run(tmp_path, {"test/top1": dim + epochs}, settings)
    panels = draw(tmp_path, "test_top1_by_epochs").axes
    assert [panel.get_title() for panel in panels] == ["embedding_dim=2", "embedding_dim=64"]
    assert [line.get_ydata().tolist() for line in panels[1].lines] == [[65, 66, 67]] * 2
    assert len(draw(tmp_path, "test_top1_by_model_embedding_dim", x="model.embedding_dim").axes) == 3


def test_curves_average_the_seeds_at_each_epoch(tmp_path):
    for seed in (0, 1):
        history = [{"epoch": n, "geometry/backbone_grad_norm": (1 + 2 * seed) * 10.0**-n} for n in (1, 2, 3)]
        write_run(tmp_path, {"test/top1": 90}, {"seed": seed}, history=history)
    (panel,) = draw(tmp_path, "geometry").axes
    assert panel.lines[0].get_ydata() == pytest.approx([0.2, 0.02, 0.002])
    assert panel.get_yscale() == "log"


def test_a_share_that_stays_at_zero_lies_at_the_foot_of_its_axis(tmp_path):
    history = [{"epoch": n, "geometry/boundary_share": 0.0} for n in (1, 2)]
    for seed in (0, 1):
        write_run(tmp_path, {"test/top1": 90}, {"seed": seed}, history=history)
    (panel,) = draw(tmp_path, "geometry").axes
    assert panel.get_ylim() == pytest.approx((0, 1), abs=0.03)


def test_the_eps_curve_starts_at_clean_accuracy_and_marks_published_points(tmp_path):
    settings = {"experiment_name": "adversarial_training", "dataset.name": "mnist"}
    for seed in (0, 1):
        write_run(tmp_path, attack_results({0.1: 90 + seed, 0.3: 30 + seed}), settings | {"seed": seed})
    figure = draw(tmp_path, "eps")
    ours, *theirs = (line.get_xydata().tolist() for line in figure.axes[0].lines)
    assert ours == [[0, 99], [0.1, 90.5], [0.3, 30.5]]
    assert theirs == [[[0.1, 93.34]], [[0.3, 46.27]]]
    assert "published" in [text.get_text() for text in figure.legends[0].get_texts()]


def test_no_two_lines_look_alike(tmp_path):
    history = [{"epoch": 1, "train/loss": 1.0}]
    for model in ("vanilla_hnn", "clipped_hnn"):
        for lr in (0.001, 0.003, 0.01, 0.03, 0.1):
            write_run(tmp_path, {"test/top1": 90}, {"model": model, "lr": lr}, history=history)
    lines = draw(tmp_path, "curves").axes[0].lines
    assert len({(str(line.get_color()), line.get_linestyle()) for line in lines}) == 10
    assert len({line.get_label() for line in lines}) == 10


def test_figure_4_holds_the_supplements_worked_examples_and_draws_a_shortest_path():
    line, triangle = geodesics.draw_geodesics().axes
    assert line.get_title().startswith("Length 3.1823") and f"{180 - 58.2167:.2f}°" in triangle.get_title()
    assert line.patches[0].radius == pytest.approx(math.tanh(1))
    points = torch.from_numpy(line.lines[0].get_xydata())
    assert float(PoincareBall(1.0).dist(points[:-1], points[1:]).sum()) == pytest.approx(3.18228, abs=1e-5)


def test_numbers_that_changed_together_are_not_drawn_as_a_sweep(tmp_path):
    for r, lr in ((1.0, 0.1), (2.0, 0.01)):
        write_run(tmp_path, {"test/top1": 90}, {"r": r, "lr": lr})
    assert [picture.name for picture in report_on(tmp_path).chapters[0].pictures] == ["models"]


def test_a_line_joins_points_that_each_chose_their_own_rate(tmp_path):
    for r, best in ((1.0, 0.1), (2.0, 0.01)):
        for lr in (0.01, 0.1):
            write_run(tmp_path, {"test/top1": r + lr, "val/top1": float(lr == best)}, {"r": r, "lr": lr})
    (line,) = draw(tmp_path, "test_top1_by_r", select="lr").axes[0].lines
    assert line.get_xydata().tolist() == [[1, 1.1], [2, 2.01]]
