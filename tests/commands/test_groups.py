"""Groups and draws of the data, from the command line to the report."""

import json
import shlex
from pathlib import Path

import pandas as pd
import pytest
from matplotlib.figure import Figure
from PIL import Image

from hypexp.runs.folder import find_runs
from hypexp.runs.image_table import IMAGE_TABLE, read_image_table
from tests.cli import PLAIN, run_cli
from tests.commands.test_leaks import image_of, scatter
from tests.report.made_up import report_on

DATA = ("dataset=folder", "dataset.path=data", "backbone=lenet", "dataset.size=8", "epochs=1")


@pytest.fixture(autouse=True)
def patients(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # Rendering the pictures would be most of the time.
    monkeypatch.setattr(
        Figure, "savefig", lambda _, file, **options: Image.new("L", (2, 2)).save(file, "PNG")
    )
    scatter("data", [f"{n:03}_{frame}" for n in range(40) for frame in range(1 + n % 4)], label_of=image_of)


def intervals(*folders):
    chapter = next(each for each in report_on(*folders).chapters if each.comparison)
    return [finding.difference.interval for finding in chapter.comparison.findings]


@pytest.mark.slow
def test_folds_keep_each_group_whole_and_count_the_groups_of_all():
    words = ("models=[euclidean,clipped_hnn]", "trials=1", "seeds=1", "dataset.group_pattern=(.+)_")
    assert run_cli("compare", *DATA, *words, "report=false", folder=Path("compared")).code == 0
    table = read_image_table(next(Path("compared/pooled").iterdir()))
    assert table["group"].tolist() == [image_of(Path(name).name) for name in table["file"]]
    assert len(table) == 100 and table.groupby("group")["fold"].nunique().tolist() == [1] * 40
    # Kish's effective number of ten groups each of 1, 2, 3 and 4 images.
    assert report_on("compared").chapters[0].comparison.primary.contrast.groups == pytest.approx(100**2 / 300)


@pytest.mark.slow
def test_a_comparison_counts_groups_and_recovers_those_that_were_not_saved():
    words = (
        "models=[euclidean,clipped_hnn]",
        "trials=1",
        "seeds=2",
        "folds=0",
        "dataset.group_pattern=(.+)_",
    )
    measures = ("attack=fgsm", "eps=0.01", "attack.limit=12", "attack.worst_case=false")
    ood = ("ood=default", "ood.sets=[uniform]", "ood.limit=16", "ood.scores=[msp]")
    compared = run_cli("compare", *DATA, *words, *measures, *ood, folder=Path("compared"))
    assert compared.code == 0, compared.out
    assert "variance over test groups" in report_on("compared").chapters[0].methods
    runs = list(find_runs([Path("compared/seeds")]))
    table = read_image_table(runs[0].path)
    assert table["group"].tolist() == [image_of(Path(name).name) for name in table["file"]]
    assert f"come in {table['group'].nunique()} groups" in Path("compared/report/report.html").read_text()
    findings = report_on("compared").chapters[0].comparison.findings
    assert all(1 < finding.contrast.groups <= table["group"].nunique() for finding in findings)
    before = intervals("compared")

    for run in runs:
        saved = pd.read_csv(run.path / IMAGE_TABLE, dtype=str)
        saved.drop(columns="group").to_csv(run.path / IMAGE_TABLE, index=False)
        kept = {
            key: value for key, value in run.results.items() if not key.endswith(("_groups", "_left_out"))
        }
        (run.path / "results.json").write_text(json.dumps(kept))
    assert not any(intervals("compared"))
    advice = report_on("compared").chapters[0].caveats
    evaluate, report = next(each for each in advice if "&&" in each).partition("report: ")[2].split("&&")
    assert run_cli(*shlex.split(evaluate)[1:], *PLAIN).code == 0
    assert "count groups rather than images" in run_cli(*shlex.split(report)[1:], folder=Path("again")).out
    assert intervals(".") == before


@pytest.mark.parametrize(
    ("words", "key", "values"),
    [
        (["dataset.limit=10,15"], "dataset.limit", [10, 15]),
        (["dataset.folds=2", "dataset.fold=0,1"], "dataset.fold", [0, 1]),
    ],
)
def test_a_sweep_that_changes_the_test_images_names_its_setting(words, key, values):
    assert run_cli("train", "-m", *DATA, *words, "report=false", folder=Path("sweep")).code == 0
    for chapter, value in zip(report_on("sweep").chapters, values, strict=True):
        assert chapter.title.endswith(f"{key}={value}")
        assert f"differ in {key}" in " ".join(chapter.notes)
        assert "This is one run" not in " ".join(chapter.notes)


def test_a_run_without_test_images_reports_its_training():
    assert run_cli("train", *DATA, "dataset.test_fraction=0", folder=Path("all")).code == 0
    page = Path("all/report/report.html").read_text()
    assert "training accuracy is" in page
    assert "no test results" in page
