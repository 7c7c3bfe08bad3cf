"""Resuming, sweeps and reports agree on what the same job is, on real runs."""

import json
import shutil
from pathlib import Path

import pytest

from hypexp.runs.folder import RunFolder, find_runs
from hypexp.training.loop import Trainer
from tests.cli import run_cli
from tests.commands.evaluating import contents
from tests.data.helpers import encode, next_clock_tick, noise, write
from tests.report.made_up import records, report_on, table

TRAIN = (
    "train", "dataset=folder", "dataset.size=8", "dataset.workers=0", "backbone=lenet", "epochs=2",
    "report=false",
)  # fmt: skip
OOD = ("ood=folder", "ood.bank=0", "ood.repeats=1")
SAVED = Path(__file__).parents[1] / "runs" / "saved" / "format1"


def fill(folder, version="", count=4, classes=("cat", "dog")):
    """The same names and sizes in every version: only the pixels differ."""
    next_clock_tick()
    for name in classes:
        for number in range(count):
            write(folder / name / f"{number}.bmp", encode(noise(f"{version}{name}{number}"), "BMP"))
    return folder


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    for split in ("train", "val", "test"):
        fill(tmp_path / "project" / "images" / split, split)
    fill(tmp_path / "project" / "ood", "ood")
    monkeypatch.chdir(tmp_path / "project")
    for name in ("draw_histograms", "draw_roc_curves", "save_figure"):
        monkeypatch.setattr(f"hypexp.commands.ood.{name}", lambda *args: None)
    return tmp_path / "project"


def train(folder, *words):
    return run_cli(*TRAIN, "dataset.path=images", *words, folder=Path(folder).absolute())


def interrupt(folder, *words):
    save = Trainer._save

    def stop_in_epoch_two(self):
        if self.epoch == 2:
            raise KeyboardInterrupt
        save(self)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Trainer, "_save", stop_in_epoch_two)
        assert train(folder, *words).code == 130
    return Path(folder)


def files(folder):
    return {path: content for path, content in contents(folder).items() if path.name != ".lock"}


def counts(root, name="results"):
    report = report_on(root)
    return [[row["n"] for row in records(table(report, name, n))] for n in range(len(report.chapters))]


def test_the_device_the_kernels_and_idle_settings_separate_no_rows():
    for seed, word in enumerate(["seed=0", "device=cpu", "kernels=torch", "model.stem=imagenet"]):
        assert train(f"runs/{seed}", word, f"seed={seed}").code == 0
    assert counts("runs") == [["4"]]


@pytest.mark.slow
def test_a_sweep_that_compares_kernels_gets_a_row_for_each():
    train("runs", "-m", "kernels=auto,torch", "epochs=1")
    assert [row["kernels"] for row in records(table(report_on("runs"), "results"))] == ["auto", "torch"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("changed", "named"),
    [
        ("images/val", "validation"),
        ("ood", "OOD"),
        pytest.param("images/train", "training", marks=pytest.mark.slow),
        pytest.param("images/test", "test", marks=pytest.mark.slow),
    ],
)
def test_changed_images_refuse_a_resume_until_they_are_restored(changed, named):
    run = interrupt("run", *OOD, "ood.path=ood")
    before = files(run)
    fill(Path(changed), "other")
    run_cli("train", "resume=run").assert_refused(f"the {named} images are not the ones")
    train(run, *OOD, "ood.path=ood").assert_refused("data changed")
    assert files(run) == before
    fill(Path(changed), Path(changed).name)
    assert "Resuming after epoch 1" in run_cli("train", "resume=run").out


@pytest.mark.slow
def test_a_validation_folder_that_appears_is_a_change_too():
    Path("images/val").rename("aside")
    interrupt("run")
    Path("aside").rename("images/val")
    run_cli("train", "resume=run").assert_refused("validation images")


def test_other_validation_images_stand_apart_in_a_report():
    train("runs/0")
    fill(Path("images/val"), "other")
    train("runs/1", "seed=1")
    assert counts("runs") == [["1"], ["1"]]
    assert "different validation images" in report_on("runs").chapters[0].notes[-1]


def test_ood_sets_are_known_by_their_content():
    shutil.copytree("ood", "elsewhere/renamed")
    first = train("runs/0", *OOD, "ood.path=ood").results["ood/ood/msp/auroc"]
    second = train("runs/1", *OOD, "ood.path=elsewhere/renamed", "seed=1").results["ood/renamed/msp/auroc"]
    (row,) = table(report_on("runs"), "ood_msp").rows
    assert (row[0], row[2], row[4].mean) == ("ood", 2, pytest.approx((first + second) / 2))
    fill(Path("ood"), "other")
    train("runs/2", *OOD, "ood.path=ood", "seed=2")
    rows = records(table(report_on("runs"), "ood_msp"))
    assert sorted(row["n"] for row in rows) == ["1", "2"] and len({row["ood.path"] for row in rows}) == 2


def test_a_repeated_sweep_follows_moved_images_and_stops_at_changed_ones():
    grid = ("-m", "seed=0,1", "epochs=1")
    train("sweep", *grid)
    shutil.copytree("images", "copy")
    assert train("sweep", *grid, "dataset.path=copy").out.count("Already finished") == 2
    fill(Path("images/train"), "other")
    repeated = train("sweep", *grid)
    assert repeated.code == 1 and "Already finished" not in repeated.out
    assert "The data changed: the training images" in repeated.out and "hydra.sweep.dir" in repeated.out
    assert [run.finished for run in find_runs(["sweep"])] == [True, True]


@pytest.mark.slow
def test_other_images_at_another_path_join_a_sweep_as_new_jobs():
    train("sweep", "-m", "epochs=1")
    fill(shutil.copytree("images", Path("other")) / "test", "other")
    assert "Already finished" not in train("sweep", "-m", "epochs=1", "dataset.path=other").out
    assert counts("sweep") == [["1"], ["1"]]


@pytest.mark.slow
def test_a_sweep_over_saved_runs_notices_new_weights():
    interrupt("run")
    evaluate = ("eval", "-m", "run=run")
    assert run_cli(*evaluate, folder="evals").code == 0
    assert "Already finished" in run_cli(*evaluate, folder="evals").out
    run_cli("train", "resume=run")
    assert "the model's weights are not the ones" in run_cli(*evaluate, folder="evals").out


@pytest.mark.slow
def test_a_job_that_did_no_work_may_start_again_on_repaired_images():
    broken = write(Path("images/train/cat/0.bmp"), b"no image")
    assert train("sweep", "-m", "epochs=1").code == 1
    write(broken, encode(noise(0), "BMP"))
    assert train("sweep", "-m", "epochs=1").code == 0
    assert len(find_runs(["sweep"])) == 1


def test_a_run_resumes_after_its_project_is_renamed(project, monkeypatch):
    interrupt("outputs/run", *OOD, "ood.path=ood")
    monkeypatch.chdir(project.parent)
    project.rename("renamed")
    assert run_cli("train", "resume=renamed/outputs/run").code == 0
    assert RunFolder("renamed/outputs/run").results["ood/ood/source"].endswith("renamed/ood")


@pytest.mark.slow
def test_a_moved_ood_folder_can_be_named_as_the_message_says():
    interrupt("run", *OOD, "ood.path=ood")
    Path("ood").rename("moved")
    run_cli("train", "resume=run").assert_refused("ood.path=")
    assert run_cli("train", "resume=run", "ood.path=moved").code == 0


def test_a_refused_command_changes_nothing():
    run = interrupt("run", "device=cpu")
    before = {path: content[1] for path, content in files(run).items()}
    for word in ("dataset.path=typo", "device=cuda:99", "accumulate=0", "cuda_graph=true"):
        run_cli("train", "resume=run", word).assert_refused()
        assert {path: content[1] for path, content in files(run).items()} == before, word


def test_resuming_writes_nothing_where_it_is_typed():
    interrupt("run")
    Path("outputs").write_text("No folder can be made here, even by root.")
    assert run_cli("train", "resume=run").code == 0


def test_a_runs_limit_picks_its_own_test_images_and_cuts_no_others():
    trained = train("run", "dataset.limit=4").results
    shutil.copytree("images", "copy")
    again = run_cli("eval", "run=run", "dataset.path=copy", folder=Path("again")).results
    assert (again["data/test_count"], again["test/loss"]) == (4, pytest.approx(trained["test/loss"]))
    fill(Path("other/test"), "other", count=30)
    whole = run_cli("eval", "run=run", "dataset.path=images/test", folder=Path("whole"))
    assert "all its 8 images" in whole.out and whole.results["data/test_count"] == 8
    assert (
        run_cli("eval", "run=run", "dataset.path=other", folder=Path("all")).results["data/test_count"] == 60
    )


def test_a_released_run_is_the_same_job_as_a_new_one(tmp_path):
    """Its config lacks every setting that was added since."""
    old = shutil.copytree(SAVED / "clipped_hnn", tmp_path / "sweep" / "0")
    words = [word for word in json.loads((old / "run.json").read_text())["overrides"] if "wandb" not in word]
    words += ["model.riemannian_gradient=true", "model.point_lr_factor=1", "model.point_limit=0"]
    result = run_cli("train", "-m", *words, "seed=0,1", folder=tmp_path / "sweep")
    assert result.out.count("Already finished") == 1, result.out
    assert counts(tmp_path / "sweep") == [["2"]]
