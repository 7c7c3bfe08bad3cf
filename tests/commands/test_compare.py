import json
import re
import shlex
import shutil
from dataclasses import replace
from statistics import fmean

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from PIL import Image
from scipy.stats import norm, t

import hypexp
from hypexp import register
from hypexp.commands import train
from hypexp.compare import progress
from hypexp.compare.launcher import JobLauncher
from hypexp.runs.folder import RunFolder, find_runs
from hypexp.training import loop
from tests.cli import TINY, run_cli
from tests.registry.conftest import forget_plugins  # noqa: F401
from tests.report.made_up import report_on

SMALL = (*TINY, "trials=2", "seeds=2", "folds=0")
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
        "folds=0",
        "attack=fgsm",
        "eps=0.1",
        "attack.limit=32",
    )
    ood = ("ood=default", "ood.sets=[uniform]", "ood.limit=32", "ood.scores=[msp]")
    with pytest.MonkeyPatch.context() as patch:
        # Rendering the pictures would be most of the time.
        patch.setattr(Figure, "savefig", lambda _, file, **options: Image.new("L", (2, 2)).save(file, "PNG"))
        result = run_cli("compare", *words, *ood, folder=tmp_path_factory.mktemp("compare"))
    assert result.code == 0, result.out
    return result


def seed_folders(folder, place):
    """The seeds of the model at that place in `models`, counted from 1."""
    return sorted((folder / "seeds").glob(f"{place}-*"))


def mean_result(folder, place, key):
    return fmean(json.loads((run / "results.json").read_text())[key] for run in seed_folders(folder, place))


@pytest.mark.usefixtures("forget_plugins")
def test_a_model_that_cannot_learn_is_worse_by_what_the_runs_files_give(tmp_path):
    @register.metric("doubt", "doubt about the label", higher_is_better=False)
    def doubt(probabilities, labels):
        return 1 - probabilities[range(len(labels)), labels]

    crippled = "euclidean lr=1e-9"
    budget = ("epochs=3", "batch_size=32", "trials=1", "seeds=3", "folds=0", "report=false")
    words = (f"models=[euclidean,{crippled}]", "metrics=[test/top1,test/doubt]", *budget)
    result = run_cli("compare", *words, folder=tmp_path / "run")
    results = result.results
    # The primary question has its own 5%, and the other result is a family of one.
    assert results["compare/confidence"] == results["compare/primary/confidence"] == pytest.approx(95)

    for key, column, unit in (("test/top1", "correct", 100), ("test/doubt", "test/doubt", 1)):
        sound, broken = (
            np.array(
                [pd.read_csv(run / "test_images.csv")[column] for run in seed_folders(result.folder, place)]
            )
            for place in (1, 2)
        )
        gaps = unit * (broken - sound)  # (seeds, images)
        seeds, images = gaps.shape
        # The mean squares of a two-way analysis of variance, with seeds and images as its random effects.
        residuals = gaps - gaps.mean(0) - gaps.mean(1, keepdims=True) + gaps.mean()
        noise = np.square(residuals).sum() / ((seeds - 1) * (images - 1))
        by_seeds = t.ppf(0.975, seeds - 1) ** 2 * gaps.mean(1).var(ddof=1) / seeds
        by_seeds = max(by_seeds, norm.ppf(0.975) ** 2 * noise / (seeds * images))
        by_images = t.ppf(0.975, images - 1) ** 2 * (gaps.mean(0).var(ddof=1) - noise / seeds) / images
        if column == "correct":  # hypexp adds one imagined image that each side wins.
            by_images += t.ppf(0.975, images - 1) ** 2 * 2 * (unit / images) ** 2

        stem = f"compare/{crippled}/{key}"
        assert results[f"{stem}/verdict"] == "worse"
        assert results[f"{stem}/difference"] == pytest.approx(gaps.mean())
        half = (by_seeds + by_images) ** 0.5
        assert results[f"{stem}/high"] - gaps.mean() == pytest.approx(half, rel=0.01)
        assert gaps.mean() - results[f"{stem}/low"] == pytest.approx(half, rel=0.01)
    assert results[f"compare/{crippled}/test/top1/difference"] < -50
    assert f"In accuracy on digits, {crippled} is worse than euclidean" in result.out
    assert results["compare/recommended"] == "euclidean"


@pytest.mark.slow
def test_each_difference_and_step_is_that_of_the_seeds_own_results(compared):
    results = compared.results
    for key in ("test/top1", "test/ece", "test/calibrated/ece", "attack/robust_top1", "ood/mean/msp/auroc"):
        flat, clipped, curved = (mean_result(compared.folder, place, key) for place in (1, 2, 3))
        expected = {
            f"clipped_euclidean/{key}": clipped - flat,
            f"clipped_hnn/{key}": curved - flat,
            f"clipped_hnn/{key}/clipping": clipped - flat,
            f"clipped_hnn/{key}/curvature": curved - clipped,
        }
        for stem, difference in expected.items():
            assert results[f"compare/{stem}/difference"] == pytest.approx(difference)
            assert results[f"compare/{stem}/low"] < difference < results[f"compare/{stem}/high"]
    for key in ("difference", "low", "high", "verdict"):
        assert results[f"compare/primary/{key}"] == results[f"compare/clipped_hnn/test/top1/curvature/{key}"]
    assert results["compare/confidence"] == pytest.approx(100 - 5 / 14)
    assert "epoch 1/1" not in compared.out and "seeds only" not in compared.out


@pytest.mark.slow
def test_it_opens_with_one_answer_the_model_to_use_a_table_and_the_forest(compared):
    page = (compared.folder / "report" / "report.html").read_text(encoding="utf-8")
    opening = ["On digits, ", "Use ", f"hypexp export run={compared.folder}", "test top-1 %"]
    for text, rest in ((compared.out, ["●", "Report: "]), (page, ["_forest.pdf", "mistakes.pdf", "Methods"])):
        places = [text.index(each) for each in (*opening, *rest)]
        assert places == sorted(places)
    assert compared.out.count("clipped_hnn differs from") == 1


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
        others = [each for other, each in trials.items() if other[0] == name[0]]
        loss = "val/calibrated/loss"
        assert chosen.results[loss] == min(each.results[loss] for each in others)
        assert all(run.config[key] == chosen.config[key] for key in ("lr", "weight_decay", "r", "c", "model"))
        assert run.results["data/train_count"] == 64 > chosen.results["data/train_count"]
        temperatures = (each.results["calibration/temperature"] for each in (run, chosen))
        assert next(temperatures) == pytest.approx(next(temperatures), rel=0.01)
    assert not list(compared.folder.glob("trials/*/checkpoint.pt"))


@pytest.mark.slow
def test_a_report_on_a_moved_comparison_gives_the_same_verdicts(compared, tmp_path):
    (chapter,) = report_on(shutil.copytree(compared.folder, tmp_path / "moved")).chapters
    assert all(sentence in compared.out for sentence in chapter.findings)
    assert chapter.command == f"hypexp export run={tmp_path / 'moved'}"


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
    assert len(started) == 8 and len(set(started)) == 7 and started[-1] == "model"
    run_cli("compare", f"resume={tmp_path}", "trials=3").assert_refused("trials cannot be given")
    run_cli("compare", f"resume={tmp_path}", "primary=test/loss").assert_refused("primary cannot be given")
    assert run_cli("compare", f"resume={tmp_path}", "seeds=3").code == 0
    assert [name[-5:] for name in started[8:10]] == ["seed3"] * 2
    assert RunFolder(tmp_path).results["compare/primary/confidence"] == pytest.approx(97.5)

    # An interruption takes no look back, and leaves the model usable.
    started[:] = ["earlier"]
    assert run_cli("compare", f"resume={tmp_path}", "seeds=4").code == 130
    assert hypexp.load(tmp_path).classes
    run_cli("eval", f"run={tmp_path}", folder=tmp_path / "quoted").assert_refused(
        "is unfinished", "First run"
    )
    assert run_cli("compare", f"resume={tmp_path}").code == 0
    assert RunFolder(tmp_path).results["compare/primary/confidence"] == pytest.approx(100 - 5 / 3)
    assert [len(group.runs) for group in report_on(tmp_path).chapters[0].comparison.section.groups] == [4, 4]


@pytest.mark.slow
def test_short_trials_keep_the_schedules_shape_and_calibrate_no_longer_run(tmp_path, monkeypatch):
    run = train.run

    def interrupted(config, job):
        if config.test:
            raise KeyboardInterrupt
        return run(config, job)

    with monkeypatch.context() as patch:
        patch.setattr(train, "run", interrupted)
        words = (TWO, *SMALL, "trials=1", "epochs=4", "warmup=1", "trial_epochs=2")
        assert "1 trial of 2 epochs" in run_cli("compare", *words, folder=tmp_path).out
    assert run_cli("compare", f"resume={tmp_path}").code == 0

    def schedules(place):
        return {(run.config["epochs"], run.config["warmup"]) for run in find_runs([tmp_path / place])}

    assert (schedules("trials"), schedules("seeds"), schedules("model")) == ({(2, 0.5)}, {(4, 1)}, {(4, 1)})
    for longer in find_runs([tmp_path / "seeds", tmp_path / "model"]):
        assert longer.results["data/val_count"] and longer.results["calibration/bound"] != "given"


@pytest.mark.slow
def test_labels_name_the_models_all_over_the_page_and_leave_the_results_keys_alone(tmp_path):
    result = run_cli("compare", TWO, *SMALL, "labels=[Plain,Capped]", "report=true", folder=tmp_path)
    assert "compare/clipped_euclidean/test/top1/verdict" in result.results
    assert result.results["compare/recommended"] in ("euclidean", "clipped_euclidean")
    page = (tmp_path / "report" / "report.html").read_text()
    assert "Plain (euclidean) and Capped (clipped_euclidean)" in page
    # Only the methods and the runs' folders say what a label stands for.
    assert not re.search(r"[ >](clipped_)?euclidean[ <,.]", page.replace(str(tmp_path), ""))


@pytest.mark.slow
def test_a_model_whose_short_trials_misled_it_does_not_lose(tmp_path, monkeypatch):
    rates = loop.ScheduledOptimizer

    def collapsing(model, config, steps):
        """Only the longer runs of the baseline fail to learn."""
        fails = config.model.name == "euclidean" and config.epochs == 4
        return rates(model, replace(config, lr=1e-9) if fails else config, steps)

    monkeypatch.setattr(loop, "ScheduledOptimizer", collapsing)
    words = (TWO, "trials=1", "seeds=3", "folds=0", "epochs=4", "model.temperature=0.5", "report=false")
    short = run_cli("compare", *words, "trial_epochs=3", folder=tmp_path / "short")
    assert short.results["compare/primary/low"] > 10
    assert short.results["compare/primary/verdict"] == "undecided"
    assert "euclidean did worse at full length" in " ".join(short.out.split())
    whole = run_cli("compare", *words, folder=tmp_path / "whole")
    assert "at full length" not in " ".join(whole.out.split())


@pytest.mark.slow
def test_entries_fix_settings_share_a_recipe_and_may_repeat(tmp_path):
    models = "models=[euclidean,clipped_hnn c=0.0001 r=2,euclidean_twin model.depth=8,euclidean]"
    result = run_cli(
        "compare", models, *SMALL, "trials=1", "seeds=1", "lr=0.01", "weight_decay=0", folder=tmp_path
    )
    assert result.results["compare/clipped_hnn c=0.0001 r=2/test/top1/verdict"] == "undecided"
    searches = RunFolder(tmp_path).record["comparison"]["searches"]
    assert [list(each["ranges"]) for each in searches] == [["scale"]] * 4
    configs = [run.config for run in runs_in(tmp_path / "seeds").values()]
    assert (configs[1]["c"], configs[1]["r"]) == (0.0001, 2)
    assert {(each["lr"], each["schedule"], each["weight_decay"]) for each in configs} == {(0.01, "cosine", 0)}
    assert [each["seed"] for each in configs] == [1, 1, 1, 1001] and len(runs_in(tmp_path / "trials")) == 4


@pytest.mark.slow
@pytest.mark.parametrize(
    ("models", "whose"),
    [
        ("euclidean,clipped_hnn dataset.size=4", "clipped_hnn dataset.size=4"),
        ("euclidean_twin,poincare_resnet", "every model"),
    ],
)
def test_it_says_once_which_models_take_other_images(models, whose, tmp_path):
    words = ("epochs=1", "dataset.limit=20", "trials=1", "seeds=1", "folds=0", "report=false")
    result = run_cli("compare", f"models=[{models}]", *words, folder=tmp_path)
    assert re.findall("The images of (.*?) are", result.out.partition("Each model gets")[0]) == [whose], (
        result.out
    )


@pytest.mark.slow
@pytest.mark.parametrize(("rates", "taken"), [("null", "optimizer and lr"), ("[0.01,0.1]", "optimizer")])
def test_it_names_only_the_baselines_settings_that_a_model_really_takes(rates, taken, tmp_path):
    (recipes := tmp_path / "conf" / "recipe").mkdir(parents=True)
    (recipes / "digits_vanilla_hnn.yaml").write_text("# @package _global_\noptimizer: sgd\nlr: 0.7\n")
    words = ("models=[euclidean,vanilla_hnn]", *SMALL, "trials=1", "seeds=1", f"search.lr={rates}")
    result = run_cli("compare", "--config-dir", str(recipes.parent), *words, folder=tmp_path / "run")
    assert f"vanilla_hnn takes euclidean's {taken} in place of its own" in result.out, result.out


@pytest.mark.slow
def test_diverged_trials_count_against_the_budget(tmp_path):
    words = (TWO, *SMALL, "optimizer=sgd", "seeds=1", "trials=8")
    result = run_cli("compare", *words, "search.lr=[1e-30,1e30]", folder=tmp_path / "some")
    assert result.code == 0 and "failed, and still count towards its budget" in result.out, result.out
    assert len([name for name in runs_in(tmp_path / "some" / "trials") if "again" not in name]) <= 16
    result = run_cli("compare", *words, "trials=1", "lr=1e30", folder=tmp_path / "all")
    result.assert_refused("No trial of euclidean finished", "finite")
    assert json.loads((tmp_path / "all" / "run.json").read_text())["status"] == "failed"


@pytest.mark.slow
def test_a_model_that_collapsed_is_never_handed_over(tmp_path, monkeypatch):
    run, doomed = JobLauncher.run, {"seed=0"}

    def without_learning(launcher, jobs, *arguments, **options):
        for folder, words in jobs.items():
            cold = words.get("warmup") != "warmup=1"
            if folder.name == "model" and cold and words["seed"].lstrip("+") in doomed:
                words["schedule"], words["warmup"] = "schedule=constant", "warmup=0"
                words["backbone_lr_factor"], words["batch_size"] = "backbone_lr_factor=1e-9", "batch_size=999"
        run(launcher, jobs, *arguments, **options)

    monkeypatch.setattr(JobLauncher, "run", without_learning)
    words = ("compare", TWO, *SMALL, "trials=1", "seeds=1", "epochs=3", "dataset.limit=600")
    result = run_cli(*words, folder=tmp_path / "once")
    assert result.code == 0 and "With seed 0, the model to use collapsed" in result.out, result.out
    assert len(report_on(result.folder).chapters) == 1
    resumed = run_cli("compare", f"resume={result.folder}")
    assert resumed.code == 0 and "With seed" not in resumed.out, resumed.out
    model = RunFolder(result.folder / "model")
    assert model.config["seed"] == 1 and model.results["train/top1"] > 70

    doomed |= {"seed=1", "seed=2"}
    refused = run_cli(*words, folder=tmp_path / "always")
    refused.assert_refused("collapsed on all the images with 3 seeds")
    assert "such as warmup=1" in refused.out and not (tmp_path / "always" / "model").exists()

    remedied = run_cli(*words, "warmup=1", folder=tmp_path / "warm")
    assert remedied.code == 0 and "With seed" not in remedied.out, remedied.out
    assert RunFolder(remedied.folder / "model").results["train/top1"] > 70


def test_a_job_that_is_tried_again_adds_to_the_total(monkeypatch, capsys):
    monkeypatch.setattr(progress, "SECONDS_BETWEEN_LINES", 0)
    counter = progress.Counter()
    with counter.stage("The model to use", 1):
        counter.advance(1)
        counter.advance(1)
    assert capsys.readouterr().out.splitlines() == ["The model to use: 1 of 1", "The model to use: 2 of 2"]


@pytest.mark.slow
def test_a_sweep_runs_a_comparison_for_each_value(tmp_path):
    result = run_cli(
        "compare", "-m", TWO, *SMALL, "trials=1", "seeds=1", "model.embedding_dim=4,8", folder=tmp_path
    )
    assert result.code == 0, result.out
    sections = [chapter.comparison.section for chapter in report_on(tmp_path).chapters[1:]]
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
        ("trial_epochs=10", "below the models' 10 epochs"),
        ("folds=1", "from 2 to 20"),
        ("primary=train/seconds", "not a result that gets a verdict"),
        ("primary=test/mistake_severity", "taxonomy=none"),
        ("contrast=[euclidean]", "two of the models"),
        ("labels=[Flat,Ball]", "each of the 3 models"),
        ("labels=[Flat,Ball,Ball]", "two models one name"),
        ("search.loss.margin=[0.1,1]", "names nothing"),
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


@pytest.mark.slow
def test_no_win_stands_while_the_losers_search_ends_at_an_edge(tmp_path):
    fixed = ("model.temperature=1", "weight_decay=0", "epochs=3", "batch_size=16", "dataset.limit=300")
    words = (
        "models=[euclidean lr=0.003,euclidean]",
        "search.lr=[1e-5,5e-5]",
        "trials=4",
        "seeds=3",
        "folds=0",
    )
    result = run_cli("compare", *words, *fixed, "report=false", folder=tmp_path)
    assert result.results["compare/primary/high"] < 0
    assert result.results["compare/primary/verdict"] == "undecided"
    assert "undecided†" in result.out and "† The best settings of euclidean lie at an edge" in result.out
    assert "start a new comparison with 'search.lr=[" in result.out
    assert result.results["compare/recommended"] == "euclidean lr=0.003"


@pytest.mark.slow
@pytest.mark.parametrize(("margin", "seeds"), [(99, 3), (0.001, 6)])
def test_it_takes_more_seeds_only_while_the_primary_question_is_undecided(margin, seeds, tmp_path):
    words = ("models=[euclidean,euclidean]", "trials=1", "folds=0", "max_seeds=6", f"margin={margin}")
    results = run_cli("compare", *TINY, *words, folder=tmp_path).results
    assert results["compare/seeds"] == seeds and len(runs_in(tmp_path / "seeds")) == 2 * seeds
    assert results["compare/primary/confidence"] == pytest.approx(97.06)
    assert run_cli("compare", f"resume={tmp_path}", "margin=99").code == 0
    assert RunFolder(tmp_path).results["compare/seeds"] == seeds
