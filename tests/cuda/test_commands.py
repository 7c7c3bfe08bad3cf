"""Every command that computes does so on a GPU, and a run that was trained there opens without one."""

import json

import numpy as np
import pytest
from PIL import Image

from hypexp import registry
from hypexp.config.job import ComputeConfig
from hypexp.jobs.catalogue import COMMANDS
from hypexp.jobs.choices import choices_of
from tests.cli import run_cli
from tests.commands.test_resume import stop_before_saving
from tests.cuda.gpu import a_gpu
from tests.cuda.jobs import MODELS, NARROW, SMALL_JOB, TAXONOMY, TREE, small_model

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:'pin_memory' argument")]
FEW_OOD = ("ood.sets=[uniform]", "ood.limit=10", "ood.repeats=1")
KEEP_BEST = ("dataset.val_fraction=0.3", "keep_best=true")
SHORT_AUDIT = ("attack.audit_limit=2", "attack.audit_steps=1", "attack.audit_queries=1")
# Triton's interpreter is slow, so the jobs that run a model many times take the plain backend.
JOBS = {
    "train": (*SMALL_JOB, *KEEP_BEST, *TAXONOMY, "model.embedding_dim=2", "kernels=torch"),
    "eval": ("run={run}", *TAXONOMY),
    "attack": ("run={run}", "attack=pgd", "attack.steps=2", "attack.limit=4", *SHORT_AUDIT, "kernels=torch"),
    "ood": ("run={run}", *FEW_OOD, f"ood.scores=[{','.join(registry.components('score'))}]"),
    "predict": ("run={run}", "images={images}/a", "gradcam=true", "score=origin"),
    "embed": ("hierarchy=file", f"hierarchy.path={TREE}", "dim=2", "epochs=2", "steps_per_epoch=2"),
    "compare": (
        *SMALL_JOB,
        "models=[euclidean,clipped_hnn]",
        "trials=1",
        "seeds=1",
        "folds=2",
        "dataset.limit=40",
        "kernels=torch",
    ),
    "check": ("depth=8", "batch_size=2", "size=4", "kernels=torch"),
}


def on_gpu(*words, folder):
    with a_gpu():
        result = run_cli(*words, "device=cuda", folder=folder)
    assert result.code == 0, result.out
    return result


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    words = ("train", *SMALL_JOB, "dataset.limit=40", "model.embedding_dim=12")
    return on_gpu(*words, folder=tmp_path_factory.mktemp("run")).folder


@pytest.fixture(scope="module")
def images(tmp_path_factory):
    root, random = tmp_path_factory.mktemp("images"), np.random.default_rng(0)
    for label in "ab":
        (root / label).mkdir()
        for number in range(6):
            pixels = random.integers(256, size=(9, 9, 3), dtype=np.uint8)
            Image.fromarray(pixels).save(root / label / f"{number}.png")
    return root


def test_no_command_is_forgotten():
    computing = {name for name, command in COMMANDS.items() if issubclass(command.schema, ComputeConfig)}
    assert computing == {*JOBS, "export"}  # That one refuses a GPU, and is tested below.


@pytest.mark.parametrize("command", JOBS)
def test_every_command(command, run, images, tmp_path):
    words = [word.format(run=run, images=images) for word in JOBS[command]]
    on_gpu(command, *words, folder=tmp_path)
    records = [json.loads(path.read_text()) for path in tmp_path.rglob("run.json")]
    assert {record["device"] for record in records if "device" in record} == {"cuda:0"}


@pytest.mark.parametrize("model", MODELS)
def test_every_model_is_trained_attacked_and_scored(model, tmp_path):
    evaluation = ("attack=fgsm", "attack.limit=4", "attack.audit=false", "ood=default", *FEW_OOD)
    result = on_gpu("train", *small_model(model), *SMALL_JOB, *evaluation, "kernels=torch", folder=tmp_path)
    assert np.isfinite(result.results["test/loss"])


@pytest.mark.parametrize("loss", ["prototypical", "pairwise", "cpcc"])
def test_the_losses_that_relate_images_are_captured_and_their_embeddings_measured(loss, tmp_path):
    unseen = ("retrieval=default", "fewshot=default", "fewshot.shots=1", "fewshot.episodes=5")
    steps = ("dataset.limit=60", "batch_size=8", "kernels=torch")
    result = on_gpu("train", *SMALL_JOB, *TAXONOMY, f"loss={loss}", *unseen, *steps, folder=tmp_path)
    assert result.results["retrieval/recall@8"] > 50
    assert result.record["cuda_graph"]


@pytest.mark.parametrize("attack", ["apgd", "square"])
def test_the_other_attacks(attack, run, tmp_path):
    effort = "attack.queries=4" if attack == "square" else "attack.steps=2"
    words = (f"attack={attack}", effort, "attack.limit=4", "attack.audit=false", "kernels=torch")
    on_gpu("attack", f"run={run}", *words, folder=tmp_path)


@pytest.mark.parametrize("geometry", choices_of("geometry", "embed"))
def test_every_geometry_is_embedded(geometry, tmp_path):
    on_gpu("embed", *JOBS["embed"], f"geometry={geometry}", folder=tmp_path)


@pytest.mark.parametrize("word", ["dataset.augment=imagenet", "balance=sampling"])
def test_streamed_and_resampled_images(word, images, tmp_path):
    data = ("dataset=folder", f"dataset.path={images}", "dataset.size=8", "dataset.workers=0")
    steps = ("backbone=lenet", "kernels=torch", "batch_size=2")
    assert on_gpu("train", *data, *SMALL_JOB, *steps, word, folder=tmp_path).record["cuda_graph"]


def test_a_frozen_backbones_features_are_cached_and_read_again(run, tmp_path):
    words = (f"init={run}", "recipe=frozen", *SMALL_JOB, f"data_dir={tmp_path / 'data'}", "kernels=torch")
    words += ("batch_size=4",)  # Enough steps for a graph.
    first, second = (on_gpu("train", *words, folder=tmp_path / name).results for name in ("first", "second"))
    assert list((tmp_path / "data").rglob("*features*"))
    assert first["test/loss"] == pytest.approx(second["test/loss"])


def test_a_run_resumes_and_starts_another(tmp_path, monkeypatch):
    words = ("train", *SMALL_JOB, "recipe=fast", NARROW, "epochs=2")
    with monkeypatch.context() as patch, a_gpu():
        stop_before_saving(patch, 2, KeyboardInterrupt())
        run_cli(*words, folder=tmp_path / "cut")
    assert "Resuming after epoch 1" in on_gpu("train", f"resume={tmp_path / 'cut'}", folder=None).out
    on_gpu("train", f"init={tmp_path / 'cut'}", *SMALL_JOB, folder=tmp_path / "tuned")


def test_a_run_from_the_gpu_is_evaluated_exported_and_reported_on_the_cpu(run, tmp_path):
    trained = json.loads((run / "results.json").read_text())
    evaluated = run_cli("eval", f"run={run}", "device=cpu", folder=tmp_path / "eval").results
    assert evaluated["test/loss"] == pytest.approx(trained["test/loss"], rel=1e-3)
    for command, *words in (("export", f"run={run}", "format=pt2"), ("report", f"runs={run}")):
        result = run_cli(command, *words, folder=tmp_path / command)
        assert result.code == 0, result.out
