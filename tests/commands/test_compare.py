import json
import shlex
import shutil

import pytest
from matplotlib.figure import Figure
from PIL import Image

from hypexp.commands import train
from hypexp.runs.folder import RunFolder, find_runs
from tests.cli import TINY, run_cli
from tests.report.made_up import report_on

SMALL = (*TINY, "trials=2", "seeds=2")
TWO = "models=[euclidean,clipped_euclidean]"


def runs_in(folder):
    return {run.path.name: run for run in find_runs([folder])}


@pytest.fixture(scope="module")
def compared(tmp_path_factory):
    words = (
        "epochs=1",
        "dataset.limit=64",
        "trials=2",
        "seeds=2",
        "attack=fgsm",
        "eps=0.1",
        "attack.limit=32",
    )
    ood = ("ood=default", "ood.sets=[uniform]", "ood.limit=32", "ood.scores=[msp]")
    with pytest.MonkeyPatch.context() as patch:
        # Rendering the pictures would be most of the time.
        patch.setattr(Figure, "savefig", lambda _, path, **options: Image.new("L", (2, 2)).save(path, "PNG"))
        result = run_cli("compare", *words, *ood, folder=tmp_path_factory.mktemp("compare"))
    assert result.code == 0, result.out
    return result


@pytest.mark.slow
def test_every_metric_gets_a_verdict_and_the_steps_add_up(compared):
    results = compared.results
    for metric in (
        "test/top1",
        "test/ece",
        "test/calibrated/ece",
        "attack/robust_top1",
        "ood/mean/msp/auroc",
    ):
        stem = f"compare/clipped_hnn/{metric}"
        assert results[f"{stem}/low"] < results[f"{stem}/difference"] < results[f"{stem}/high"]
        assert results[f"{stem}/verdict"] in ("better", "worse", "equivalent", "undecided")
        steps = [results[f"{stem}/{step}/difference"] for step in ("clipping", "curvature")]
        assert sum(steps) == pytest.approx(results[f"{stem}/difference"])
        assert steps[0] == results[f"compare/clipped_euclidean/{metric}/difference"]
    top1 = {name: run.results["test/top1"] for name, run in runs_in(compared.folder / "seeds").items()}
    means = [sum(value for name, value in top1.items() if name.startswith(n)) / 2 for n in "13"]
    assert results["compare/clipped_hnn/test/top1/difference"] == pytest.approx(means[1] - means[0])
    assert "12 jobs" in compared.out and "epoch 1/1" not in compared.out and "seeds only" not in compared.out
    assert compared.out.index("In accuracy, ") < compared.out.index("●") < compared.out.index("Methods")
    page = (compared.folder / "report" / "report.html").read_text(encoding="utf-8")
    assert (
        page.index("In accuracy, ")
        < page.index("_forest.pdf")
        < page.index("<table>")
        < page.index("Methods")
    )


@pytest.mark.slow
def test_the_classes_are_shown_once(compared):
    assert compared.out.count("10 classes (train/validation/test images)") == 1


@pytest.mark.slow
def test_trials_never_see_the_test_images_and_winners_get_fresh_paired_seeds(compared):
    trials, winners = (runs_in(compared.folder / name) for name in ("trials", "seeds"))
    assert not [
        key for run in trials.values() for key in run.results if key.startswith(("test", "attack", "ood"))
    ]
    assert [run.config["seed"] for run in trials.values()] == [0] * 6
    assert [run.config["seed"] for run in winners.values()] == [1, 2] * 3
    assert len({run.config["wandb"]["group"] for run in (*trials.values(), *winners.values())} - {None}) == 1
    for name, run in winners.items():
        chosen = trials[name.rpartition("-")[0]]
        rivals = [each for other, each in trials.items() if other[0] == name[0]]
        assert chosen.results["val/top1"] == max(each.results["val/top1"] for each in rivals)
        assert all(run.config[key] == chosen.config[key] for key in ("lr", "r", "c", "model", "dataset"))


@pytest.mark.slow
def test_a_report_on_a_moved_comparison_gives_the_same_verdicts(compared, tmp_path):
    (chapter,) = report_on(shutil.copytree(compared.folder, tmp_path / "moved")).chapters
    assert all(sentence in compared.out for sentence in (*chapter.findings, chapter.methods))


@pytest.mark.slow
def test_it_goes_on_after_an_interruption_and_takes_more_seeds(tmp_path, monkeypatch):
    started, run = [], train.run

    def interrupted(config, job):
        started.append(job.folder.name)
        if len(started) == 2:
            raise KeyboardInterrupt
        return run(config, job)

    monkeypatch.setattr(train, "run", interrupted)
    first = run_cli("compare", TWO, *SMALL, "trials=1", folder=tmp_path)
    assert first.code == 130
    run_cli("compare", TWO, *SMALL, "lr=0.5", folder=tmp_path).assert_refused("other settings")
    assert run_cli(*shlex.split(first.out.rpartition("Resume it with: hypexp ")[2])).code == 0
    assert len(started) == 7 and len(set(started)) == 6
    run_cli("compare", f"resume={tmp_path}", "trials=3").assert_refused("trials cannot be given")
    assert run_cli("compare", f"resume={tmp_path}", "seeds=3").code == 0
    assert [name[-5:] for name in started[7:]] == ["seed3"] * 2
    assert [len(group.runs) for group in report_on(tmp_path).chapters[0].comparison.section.groups] == [3, 3]


@pytest.mark.slow
def test_entries_fix_settings_share_a_recipe_and_may_repeat(tmp_path):
    models = "models=[euclidean,clipped_hnn c=0.0001 r=2,euclidean_twin model.depth=8,euclidean]"
    result = run_cli("compare", models, *SMALL, "trials=1", "seeds=1", "lr=0.01", folder=tmp_path)
    assert result.results["compare/clipped_hnn c=0.0001 r=2/test/top1/verdict"] == "undecided"
    searches = RunFolder(tmp_path).record["comparison"]["searches"]
    assert [list(each["ranges"]) for each in searches] == [["scale"]] * 4
    configs = [run.config for run in runs_in(tmp_path / "seeds").values()]
    assert (configs[1]["c"], configs[1]["r"]) == (0.0001, 2)
    assert {(each["lr"], each["schedule"], each["weight_decay"]) for each in configs} == {(0.01, "cosine", 0)}
    assert [each["seed"] for each in configs] == [1, 1, 1, 1001] and len(runs_in(tmp_path / "trials")) == 3


@pytest.mark.slow
def test_diverged_trials_count_against_the_budget(tmp_path):
    words = (TWO, *SMALL, "optimizer=sgd", "seeds=1", "trials=3")
    result = run_cli("compare", *words, "search.lr=[1e-20,1e30]", folder=tmp_path / "some")
    assert result.code == 0 and "of euclidean's 3 trials failed" in result.out, result.out
    assert len(runs_in(tmp_path / "some" / "trials")) == 6
    result = run_cli("compare", *words, "trials=1", "lr=1e30", folder=tmp_path / "all")
    result.assert_refused("No trial of euclidean finished", "finite")
    assert json.loads((tmp_path / "all" / "run.json").read_text())["status"] == "failed"


@pytest.mark.slow
def test_a_sweep_runs_a_comparison_for_each_value(tmp_path):
    result = run_cli(
        "compare", "-m", TWO, *SMALL, "trials=1", "seeds=1", "model.embedding_dim=4,8", folder=tmp_path
    )
    assert result.code == 0, result.out
    sections = [chapter.comparison.section for chapter in report_on(tmp_path).chapters]
    assert [{run.settings["model.embedding_dim"] for run in each.runs} for each in sections] == [{4}, {8}]


@pytest.mark.slow
def test_a_launcher_runs_the_same_jobs(tmp_path):
    pytest.importorskip("hydra_plugins.hydra_joblib_launcher")
    words = (TWO, *SMALL, "trials=1", "seeds=1")
    here, there = (
        run_cli("compare", *words, *launcher, folder=tmp_path / str(len(launcher))).results
        for launcher in ([], ["hydra/launcher=parallel"])
    )
    assert there == here


@pytest.mark.parametrize(
    ("word", "phrase"),
    [
        ("models=[euclidean]", "two models or more"),
        ("models=[euclidean,clipped]", "model=clipped is unknown"),
        ("models=[euclidean clipped_hnn,euclidean]", "with commas"),
        ("models=[euclidean,clipped_hnn seed=3]", "seed must be the same for every model"),
        ("models=[euclidean c=2,clipped_hnn]", "c does nothing in euclidean c=2"),
        ("baseline=vanilla_hnn", "Choose from: euclidean, clipped_euclidean, clipped_hnn"),
        ("model=euclidean", "models=[A,B]"),
        ("model.head=hnnpp", "clipped_hnn model.head=hnnpp"),
        ("search.lr=[0.1]", "is a range"),
        ("dataset.val_fraction=0", "needs validation images"),
        ("metrics=attack/robust_top1", "attack=none"),
        ("trials=0", "1 or more"),
    ],
)
def test_a_mistake_is_refused_before_any_job(word, phrase, tmp_path):
    run_cli("compare", word, "dataset.limit=64", folder=tmp_path).assert_refused(phrase)
    assert not list(tmp_path.glob("*"))


@pytest.mark.slow
def test_a_job_that_ran_out_of_memory_does_not_count_against_its_model(tmp_path, monkeypatch):
    run = train.run

    def short_of_memory(config, job):
        if job.folder.name == "2-clipped_euclidean-trial2":
            raise MemoryError
        return run(config, job)

    monkeypatch.setattr(train, "run", short_of_memory)
    run_cli("compare", TWO, *SMALL, folder=tmp_path).assert_refused("1 job did not finish", "Out of memory")
    monkeypatch.setattr(train, "run", run)
    assert run_cli("compare", f"resume={tmp_path}", "accumulate=2").code == 0
    assert all(each.finished for each in find_runs([tmp_path]))
