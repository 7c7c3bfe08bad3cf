import json

import pytest

from tests.cli import run_cli
from tests.report.made_up import read_csv, records, report_on, table


@pytest.fixture(scope="module")
def evaluated(clipped_run, euclidean_run, tmp_path_factory):
    root = tmp_path_factory.mktemp("evaluated")
    runs = f"run={euclidean_run},{clipped_run}"
    for command, *words in (
        ["eval"],
        ["attack", "attack=fgsm", "eps=[8/255,0.1]", "attack.limit=32"],
        ["ood", "ood.sets=[uniform]", "ood.limit=32", "ood.repeats=1", "ood.bank=0"],
    ):
        result = run_cli(command, "-m", runs, *words, folder=root / command)
        assert result.code == 0, result.out
    return root


@pytest.mark.slow
def test_it_prints_the_runs_own_numbers_and_ends_with_the_page(clipped_run, euclidean_run, tmp_path):
    before = sorted(clipped_run.rglob("*"))
    result = run_cli("report", f"runs=[{clipped_run},{euclidean_run}]", "title=Two heads", folder=tmp_path)
    assert result.code == 0, result.out
    top1 = [
        json.loads((run / "results.json").read_text())["test/top1"] for run in (euclidean_run, clipped_run)
    ]
    assert [float(row["test/top1"]) for row in read_csv(tmp_path / "tables/digits_train_results.csv")] == top1
    (row,) = read_csv(tmp_path / "tables/digits_train_differences.csv")
    assert float(row["difference"]) == pytest.approx(top1[1] - top1[0])
    assert f"{top1[0]:.2f}" in result.out and result.out.rstrip().endswith(str(tmp_path / "report.html"))
    assert "<h1>Two heads</h1>" in (tmp_path / "report.html").read_text(encoding="utf-8")
    assert (tmp_path / "figures" / "clipped_ball_geodesics.pdf").exists()
    assert sorted(clipped_run.rglob("*")) == before


@pytest.mark.slow
def test_jobs_on_saved_runs_are_told_apart_by_the_models_that_they_read(evaluated, tmp_path):
    result = run_cli("report", f"runs={evaluated}", folder=tmp_path)
    assert result.code == 0, result.out
    for name in ("eval_results", "attack_attack", "ood_ood_energy"):
        rows = read_csv(tmp_path / "tables" / f"digits_{name}.csv")
        assert [row["model"] for row in rows] == ["euclidean", "clipped_hnn"]
    assert "attack/eps=8/255/robust_top1" in read_csv(tmp_path / "tables" / "digits_attack_attack.csv")[0]
    figures = {path.stem for path in (tmp_path / "figures").glob("*.pdf")}
    assert {
        "digits_attack_eps",
        "digits_attack_attack_examples",
        "digits_ood_ood_histograms_energy",
    } <= figures


def test_a_mistake_is_refused_before_any_folder_is_made(clipped_run, tmp_path):
    out = tmp_path / "out"
    run_cli("report", folder=out).assert_refused("runs=FOLDER")
    run_cli("report", f"runs={tmp_path}/nowhere", folder=out).assert_refused("nowhere")
    run_cli("report", f"runs={tmp_path}", folder=out).assert_refused("No run in")
    run_cli("report", f"runs={clipped_run}", "metrics=top1", folder=out).assert_refused("test/top1")
    assert not out.exists()


def test_embeddings_are_compared_by_geometry(tmp_path):
    (tmp_path / "tree.csv").write_text("child,parent\ncat,pet\ndog,pet\npet,animal\nfox,animal\n")
    tree = ("hierarchy=file", f"hierarchy.path={tmp_path}/tree.csv", "epochs=2", "steps_per_epoch=3")
    sweep = run_cli("embed", "-m", *tree, "geometry=poincare,euclidean", folder=tmp_path / "sweep")
    assert sweep.code == 0, sweep.out
    report = report_on(tmp_path / "sweep")
    saved = [
        json.loads(path.read_text())["embed/map"] for path in sorted(sweep.folder.glob("*/results.json"))
    ]
    assert [(row["geometry"], row["embed/map"]) for row in records(table(report, "results"))] == [
        ("euclidean", f"{saved[1]:.3f}"),
        ("poincare", f"{saved[0]:.3f}"),
    ]
    assert records(table(report, "differences"))[0]["metric"] == "mAP"
    assert [picture.name for picture in report.chapters[0].pictures] == ["models", "curves"]
