from statistics import fmean

import pytest

from hypexp.analysis.experiments import experiments
from hypexp.report.tables import to_latex
from tests.report.made_up import attack_results, ood_results, records, report_on, table, write_run

PAPERS_OOD_SETS = experiments()["ood_cifar"].ood_sets
TABLE_6 = {"experiment_name": "adversarial_training", "dataset.name": "mnist", "adversarial.name": "fgsm"}
OOD = {"experiment_name": "ood_cifar", "dataset.name": "cifar10"}


def test_every_figure_belongs_to_an_experiment_and_its_data(pytestconfig):
    files = (pytestconfig.rootpath / "conf" / "experiment").glob("*.published.csv")
    rows = {path.name.partition(".")[0]: len(path.read_text().splitlines()) - 1 for path in files}
    assert rows == {name: len(each.published) for name, each in experiments().items() if each.published}
    for experiment in experiments().values():
        assert {data for data, _, _ in experiment.published} <= set(experiment.data)


def test_the_papers_means_are_the_means_of_their_rows():
    """A figure copied into the wrong row, or with a wrong digit, would break its column's mean."""
    figures = experiments()["ood_cifar"].published
    values = {(data, model, *key.split("/")): each.value.mean for (data, model, key), each in figures.items()}
    means = [key for key in values if key[2:4] == ("ood", "mean")]
    assert len(means) == 4 * 3 * 3
    for key in means:
        rows = [values[(*key[:3], name, *key[4:])] for name in PAPERS_OOD_SETS]
        assert fmean(rows) == pytest.approx(values[key], abs=0.01), key


def test_the_published_figure_stands_beside_ours_with_its_source(tmp_path):
    write_run(tmp_path, attack_results({0.2: 60, 0.25: 50}), TABLE_6)
    shown = table(report_on(tmp_path), "attack")
    assert shown.headings[3:] == ["top-1 % at ε=0.2", "published", "top-1 % at ε=0.25"]
    assert shown.text_rows[0][3:] == ["60.00", "74.97 ± 1.02", "50.00"]
    assert "Guo et al." in to_latex(shown, "") and "table 6 of the supplement" in to_latex(shown, "")


def test_latex_keeps_each_of_several_columns_headed_published(tmp_path):
    write_run(tmp_path, attack_results({0.2: 60, 0.3: 30}), TABLE_6)
    latex = to_latex(table(report_on(tmp_path), "attack"), "")
    assert r"60.00 & 74.97 $\pm$ 1.02 & 30.00 & 46.27 $\pm$ 1.88 \\" in latex


def test_a_single_eps_finds_its_figure_too(tmp_path):
    write_run(tmp_path, attack_results({0.3: 30}), TABLE_6 | {"model": "euclidean"})
    assert records(table(report_on(tmp_path), "attack"))[0]["attack/robust_top1_published"] == "42.18 ± 1.32"


def test_departures_in_data_and_recipe_follow_the_table(tmp_path):
    data = {"data/source": "copy of mnist at /jpeg", "data/train_count": 6000, "data/test_count": 10_000}
    write_run(tmp_path, attack_results({0.1: 90}) | data, TABLE_6 | {"adversarial.eps": 0.1, "epochs": 3})
    report = report_on(tmp_path)
    for text in (" ".join(report.chapters[0].notes), " ".join(table(report, "attack").provenance)):
        assert "a copy of mnist in jpeg" in text
        assert "6,000 train images, not 60,000" in text and "test images" not in text
        assert "adversarial.eps=0.1 (paper: 0.05)" in text and "r=1 (paper" not in text
        assert "epochs=3" in text


@pytest.mark.parametrize("other", [{"experiment_name": None}, {"dataset.name": "digits"}, {"model": "mine"}])
def test_no_figure_for_another_experiment_data_set_or_model(tmp_path, other):
    write_run(tmp_path, attack_results({0.1: 90}), TABLE_6 | other)
    assert "published" not in table(report_on(tmp_path), "attack").headings


def test_the_mean_over_sets_is_shown_for_the_papers_six_only(tmp_path):
    write_run(tmp_path / "six", ood_results({name: name for name in PAPERS_OOD_SETS}, 90), OOD)
    assert records(table(report_on(tmp_path / "six"), "ood_energy"))[-1]["auroc_published"] == "92.57"

    write_run(tmp_path / "two", ood_results({"isun": "isun", "svhn": "folder at /x/svhn"}, 90), OOD)
    report = report_on(tmp_path / "two")
    assert [row["fpr95_published"] for row in records(table(report, "ood_msp"))] == [
        "45.28 ± 0.65",
        "49.89 ± 1.03",
        "–",
    ]
    assert "svhn was read from svhn, which may not" in " ".join(report.chapters[0].notes)


def test_a_second_hand_figure_says_so(tmp_path):
    write_run(tmp_path, {"test/top1": 99}, {"experiment_name": "accuracy_mnist", "dataset.name": "mnist"})
    assert "second-hand" in table(report_on(tmp_path), "results").provenance[0]


@pytest.mark.parametrize("budgets", [{0.1: 90}, {0.1: 90, 0.2: 60}])
def test_an_l2_attack_has_no_published_figure(tmp_path, budgets):
    write_run(tmp_path, attack_results(budgets) | {"attack/norm": "l2"}, TABLE_6)
    assert "published" not in table(report_on(tmp_path), "attack").headings
