"""`init=RUN`."""

import shutil

import pytest
import torch

import hypexp
from hypexp.config.identity import may_change_on_resume, result_settings
from hypexp.runs.folder import RunFolder, find_runs
from tests.cli import TINY, run_cli
from tests.commands.test_resume import assert_same_run, stop_before_saving
from tests.data.helpers import make_classes
from tests.registry.conftest import forget_plugins, plugin  # noqa: F401
from tests.report.made_up import records, report_on, table
from tests.runs.test_saved import LOGITS, SAVED, ramps

# A rate that moves no weight, so that the finished run shows what it started from.
STILL = (*TINY, "optimizer=sgd", "lr=1e-30", "refresh_batches=0", "device=cpu")
CLIPPED, POINCARE = SAVED / "format1" / "clipped_hnn", SAVED / "format1" / "poincare_resnet"


def taken(source, folder):
    """Whether each of the run's parameters is the source's."""
    theirs = dict(hypexp.load(source).named_parameters())
    return {
        name: name in theirs and theirs[name].shape == ours.shape and torch.allclose(theirs[name], ours)
        for name, ours in hypexp.load(folder).named_parameters()
    }


def new_parameters(source, result):
    assert result.code == 0, result.out
    return {name for name, same in taken(source, result.folder).items() if not same}


@pytest.fixture
def pets(tmp_path):
    return "dataset=folder", f"dataset.path={make_classes(tmp_path / 'pets')}", "dataset.workers=0"


def test_on_the_same_classes_it_is_the_same_model_with_its_learnt_curvature(tmp_path):
    result = run_cli("train", f"init={CLIPPED}", *STILL, folder=tmp_path)
    assert "the head included" in result.out and "c goes on from the 0.9982" in result.out
    torch.testing.assert_close(hypexp.load(tmp_path)(ramps()), torch.tensor(LOGITS["format1/clipped_hnn"]))


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=[] if name == "format1/poincare_resnet" else pytest.mark.slow)
        for name in LOGITS
        if "prototype_hnn" not in name  # New classes need a new taxonomy.
    ],
)
def test_other_images_need_nothing_restated_and_get_a_new_head(name, pets, tmp_path):
    result = run_cli("train", f"init={SAVED / name}", *pets, *STILL, folder=tmp_path / "run")
    assert "The head is new, since the classes differ" in result.out
    model, source = hypexp.load(result.folder), hypexp.load(SAVED / name)
    head = {f"head.{key}" for key, _ in model.head.named_parameters() if "curvature" not in key}
    assert new_parameters(SAVED / name, result) == head
    assert (model.classes, model.image_format, type(model.head)) == (
        ("cat", "dog"),
        source.image_format,
        type(source.head),
    )
    assert torch.equal(model.mean, source.mean) and model.head.clip_radius == source.head.clip_radius


def test_what_is_typed_wins_and_the_job_says_what_it_could_not_take(tmp_path):
    words = ("model=vanilla_hnn", "model.head=hnnpp", "c=0.5", "dataset.channels=3", "dataset.std=[0.9]")
    result = run_cli("train", f"init={CLIPPED}", *words, *STILL, folder=tmp_path)
    first = "backbone.network.0"
    assert new_parameters(CLIPPED, result) == {
        *(f"{layer}.{name}" for layer in ("head", first) for name in ("weight", "bias")),
        "head.curvature.log_ratio",
    }
    for phrase in ("was model.head=ganea", f"shapes differ: {first}.", "c starts at 0.5"):
        assert phrase in result.out
    model = hypexp.load(tmp_path)
    assert (model.head.curvature().item(), model.head.clip_radius) == (0.5, None)
    assert model.std.flatten().tolist() == pytest.approx([0.9] * 3)


def test_a_users_whole_network_gets_a_new_last_layer_for_the_same_classes_in_another_order(
    plugin,  # noqa: F811
    tmp_path,
):
    plugins = plugin("""
        @register.network("mlp")
        def mlp(num_classes):
            return nn.Sequential(nn.Flatten(), nn.Linear(16, 2), nn.ReLU(), nn.Linear(2, num_classes))

        def images(split):
            start = 6 if split == "test" else 0
            return [(torch.full((1, 4, 4), number / 12), number % 2) for number in range(start, start + 6)]

        register.dataset("ab", classes=["a", "b"])(images)
        register.dataset("ba", classes=["b", "a"])(images)
    """)
    source = run_cli(
        "train", plugins, "model=mlp", "dataset=ab", *TINY, "seed=1", folder=tmp_path / "source"
    ).folder
    result = run_cli("train", plugins, f"init={source}", "dataset=ba", *STILL, folder=tmp_path / "run")
    assert new_parameters(source, result) == {"backbone.3.weight", "backbone.3.bias"}
    assert "the classes are in another order" in result.out


@pytest.mark.slow
def test_a_network_with_a_recipe_of_its_own_keeps_its_optimiser(tmp_path):
    run_cli("train", f"init={POINCARE}", *TINY, "dataset.limit=16", folder=tmp_path)
    config = RunFolder(tmp_path).config
    assert (config["optimizer"], config["lr"], config["batch_size"]) == ("sgd", 0.01, 32)


@pytest.mark.slow
def test_a_head_trains_on_the_cached_features_of_the_runs_backbone(tmp_path):
    words = ("recipe=frozen", "new_head=true", "dataset.val_fraction=0.25", "keep_best=true", "epochs=2")
    result = run_cli("train", f"init={CLIPPED}", *TINY, "dataset.limit=400", *words, folder=tmp_path)
    assert "cached features" in result.out
    assert all(same == name.startswith("backbone.network") for name, same in taken(CLIPPED, tmp_path).items())


@pytest.mark.parametrize(
    ("words", "phrase"),
    [
        ((f"init={SAVED / 'format1' / 'interrupted_embedding'}",), "holds no classifier"),
        (("init=nowhere",), "There is no run at"),
        ((f"init={CLIPPED}", "backbone=resnet8"), "those of lenet"),
        ((f"init={POINCARE}", "model=euclidean"), "such as poincare_resnet"),
        ((f"init={POINCARE}", "model.depth=14"), "Leave out model.depth."),
        ((f"init={POINCARE}", "recipe=frozen"), "backbone_lr_factor=0.01"),
        (("new_head=true",), "there is no init"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_work_is_refused(words, phrase, tmp_path):
    run_cli("train", *words, *TINY, folder=tmp_path).assert_refused(phrase)


def test_a_resume_is_exact_without_the_run_and_the_data_is_never_guessed(pets, tmp_path, monkeypatch):
    source = shutil.copytree(CLIPPED, tmp_path / "a=b, é")
    words = (f"init={source}", *pets, *TINY, "epochs=2", "device=cpu")
    whole = run_cli("train", *words, folder=tmp_path / "whole").folder
    with monkeypatch.context() as patch:
        stop_before_saving(patch, 2, KeyboardInterrupt())
        cut = run_cli("train", *words, folder=tmp_path / "cut").folder
    shutil.rmtree(source)
    assert run_cli("train", f"resume={cut}").code == 0
    assert_same_run(whole, cut)
    assert RunFolder(cut).record["identity"] == RunFolder(whole).record["identity"]
    run_cli("train", f"init={whole}", folder=tmp_path / "other").assert_refused(" ".join(pets[:2]))


@pytest.mark.slow
def test_a_job_is_known_by_the_content_of_its_starting_weights(tmp_path):
    source, sweep = shutil.copytree(CLIPPED, tmp_path / "source"), tmp_path / "sweep"
    same = ("model.embedding_dim=3", "model.learn_c=true", *TINY)
    assert run_cli("train", "-m", f"init=null,{source}", *same, folder=sweep).code == 0
    assert "Already finished" in run_cli("train", "-m", f"init={CLIPPED}", *same, folder=sweep).out
    run_cli("train", f"init={CLIPPED}", *same, "seed=1", folder=tmp_path / "sweep" / "copy")
    rows = records(table(report_on(sweep), "results"))
    assert [(row["init"].partition("@")[0], row["n"]) for row in rows] == [("–", "1"), ("source", "2")]
    checkpoint = torch.load(source / "checkpoint.pt")
    checkpoint["model"]["head.weight"] += 1
    torch.save(checkpoint, source / "checkpoint.pt")
    assert (
        "the starting weights are not the ones"
        in run_cli("train", "-m", f"init={source}", *same, folder=sweep).out
    )


@pytest.mark.slow
def test_a_comparison_gives_every_model_the_backbone_and_none_the_head(tmp_path):
    words = ("models=[euclidean,clipped_hnn]", "trials=1", "seeds=2", "objective=val/balanced_top1", *TINY)
    result = run_cli(
        "compare", f"init={CLIPPED}", *words, "keep_best=true", "dataset.limit=200", folder=tmp_path
    )
    assert result.results["compare/clipped_hnn/test/balanced_top1/verdict"]
    assert "under a new head" in result.out
    assert {tuple(run.record["init"]["new_layers"]) for run in find_runs([tmp_path / "seeds"])} == {("head",)}
    trial = find_runs([tmp_path / "trials"])[0]
    search = RunFolder(tmp_path).record["comparison"]["searches"][0]
    assert search["trials"][0]["top1"] == trial.results["val/balanced_top1"]


def test_an_embeddings_init_is_still_one_of_its_settings():
    assert result_settings("embed", {"init": "tree"})["init"] == "tree"
    assert may_change_on_resume("train", "init") and not may_change_on_resume("embed", "init")


def test_a_layer_that_does_not_fit_is_not_frozen_at_random(clipped_run, tmp_path):
    words = ("train", f"init={clipped_run}", *TINY, "recipe=frozen", "dataset.channels=3")
    run_cli(*words, folder=tmp_path / "refused").assert_refused("would stay random", "model.freeze=false")
    assert "These are new" in run_cli(*words, "model.freeze=false", folder=tmp_path / "run").out
