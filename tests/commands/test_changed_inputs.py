"""Images, weights and defaults that change under a saved run."""

import os
import shlex
import shutil
from pathlib import Path

import pytest
import yaml

from hypexp.data.readers import file_source, index
from hypexp.runs.folder import RunFolder, find_runs
from tests.cli import TINY, run_cli
from tests.commands.test_identity import counts, files, fill, interrupt, project, train  # noqa: F401
from tests.data.helpers import encode, next_clock_tick, noise

COMPARE = ("compare", *TINY, "trials=1", "seeds=2", "folds=0")


@pytest.fixture(params=["heavy", "long"])
def large(request, monkeypatch):
    """Every split counts as large, and only its first file is in the sample."""
    monkeypatch.setattr(index, "SAMPLE_FILES", 1)
    if request.param == "heavy":
        monkeypatch.setattr(file_source, "READ_WHOLE_BYTES", 0)
    else:
        monkeypatch.setattr(index, "CACHED_ABOVE", 3)


def overwrite(name):
    """With other pixels, at the same size and with the same modification time."""
    path, stat = Path(name), Path(name).stat()
    next_clock_tick()
    path.write_bytes(encode(noise("other"), "BMP"))
    os.utime(path, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    assert path.stat().st_size == stat.st_size


def remedy(result):
    return shlex.split(result.out.strip().rpartition(" with ")[2])


@pytest.mark.slow
def test_one_overwritten_file_of_a_large_split_is_seen_by_every_command(large):
    first = train("sweep", "-m", "epochs=1")
    interrupt("stopped")
    shutil.copytree("images", "copy")
    overwrite("images/test/dog/2.bmp")
    run_cli("train", "resume=stopped").assert_refused("The data changed: the test images")
    assert "error: The data changed: the test images" in train("sweep", "-m", "epochs=1").out
    refused = run_cli("eval", "run=sweep/0")
    refused.assert_refused("The data changed")

    before, anew = RunFolder(first.folder / "0").results, train("anew", "epochs=1").results
    evaluated = run_cli("eval", "run=sweep/0", *remedy(refused), folder=Path("eval")).results
    assert evaluated["test/loss"] == pytest.approx(anew["test/loss"]) != before["test/loss"]
    assert run_cli("train", "resume=stopped", "dataset.path=copy").code == 0


def test_a_run_that_recorded_only_a_sample_is_recognised(large, monkeypatch):
    with monkeypatch.context() as patch:
        digest = file_source.FileSource.digest
        patch.setattr(file_source.FileSource, "digest", lambda self: digest(self).partition(".")[0])
        train("sweep", "-m", "epochs=1")
        interrupt("stopped")
    assert train("sweep", "-m", "epochs=1", "seed=0,1").out.count("Already finished") == 1
    assert counts("sweep") == [["2"]]
    evaluated = run_cli("eval", "run=sweep/0", folder=Path("eval"))
    assert evaluated.code == 0 and "own test images" not in evaluated.out
    assert run_cli("train", "resume=stopped").code == 0


def test_scores_are_not_fitted_on_changed_training_images():
    train("run", "epochs=1")
    overwrite("images/train/dog/2.bmp")
    words = ("ood", "run=run", "ood.sets=uniform", "ood.limit=8", "ood.scores=[knn]", "ood.repeats=1")
    refused = run_cli(*words, folder=Path("ood_run"))
    refused.assert_refused("scores would be fitted on other images")
    assert run_cli(*words, *remedy(refused), folder=Path("ood_run")).code == 0


def test_an_unfinished_run_is_used_only_when_allowed():
    interrupt("run")
    run_cli("export", "run=run").assert_refused("stopped after epoch 1 of 2")
    refused = run_cli("predict", "images=ood", "run=run")
    refused.assert_refused("stopped after epoch 1 of 2")
    assert run_cli("predict", "images=ood", "run=run", *remedy(refused), folder=Path("predict")).code == 0
    assert "stopped after epoch 1 of 2" in run_cli("eval", "run=run", folder=Path("eval")).out


@pytest.mark.slow
def test_a_comparison_notices_that_one_models_starting_run_was_replaced():
    source = (*TINY, "dataset.val_fraction=0.2")  # So that it never sees the comparison's validation images.
    run_cli("train", *source, folder="A")
    assert run_cli(*COMPARE, "models=['euclidean init=A',euclidean]", folder="run").code == 0
    Path("A").rename("kept")
    run_cli("train", *source, "seed=1", folder="A")
    before = {path: content[1] for path, content in files(Path("run")).items()}
    run_cli("compare", "resume=run", "seeds=3").assert_refused("The data changed: the starting weights")
    assert {path: content[1] for path, content in files(Path("run")).items()} == before
    shutil.rmtree("A")
    Path("kept").rename("A")
    assert run_cli("compare", "resume=run", "seeds=3").code == 0


@pytest.mark.slow
def test_added_seeds_keep_the_settings_of_the_first_when_a_default_changes():
    def define(crop=None, **settings):
        model = {"name": "mine", "head": "linear", "clip": False}
        Path("my_conf/model").mkdir(parents=True, exist_ok=True)
        text = yaml.safe_dump({"model": model | settings, "dataset": {"crop_fraction": crop}})
        Path("my_conf/model/mine.yaml").write_text(f"# @package _global_\n{text}")

    define(norm_penalty=0.01)
    words = ("--config-dir", "my_conf")
    assert run_cli(*COMPARE, "models=[euclidean,mine]", *words, folder="run").code == 0
    define(crop=0.5, norm_penalty=0.5, embedding_dim=4)
    resumed = run_cli("compare", "resume=run", "seeds=3", *words)
    assert resumed.code == 0, resumed.out
    models = [run.config["model"] for run in find_runs(["run/seeds"]) if "mine" in run.path.name]
    assert models == [models[0]] * 3 and models[0]["norm_penalty"] == 0.01
    assert counts("run/seeds") == [["3", "3"]]


@pytest.mark.slow
def test_a_pretrained_model_in_a_folder_is_known_by_its_weights_and_its_outputs():
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 8}
    config = transformers.ViTConfig(image_size=8, patch_size=4, initializer_range=1.0, **sizes)
    transformers.ViTModel(config).save_pretrained("vit")
    transformers.ViTImageProcessor(size={"height": 8, "width": 8}).save_pretrained("vit")
    sweep = ("train", "-m", f"backbone=hf/{Path('vit').absolute()}", *TINY)
    sweep += ("recipe=frozen", "dataset.workers=0")
    assert run_cli(*sweep, folder="sweep").code == 0
    transformers.ViTModel(config).save_pretrained("vit")
    assert "Computing the features" in run_cli(*sweep, folder="another").out
    assert "error: The data changed: the pretrained weights" in run_cli(*sweep, folder="sweep").out
    assert run_cli("eval", "run=sweep/0", folder="eval").code == 0
    config.hidden_act = "tanh"
    config.save_pretrained("vit")
    run_cli("eval", "run=sweep/0").assert_refused("other outputs")
