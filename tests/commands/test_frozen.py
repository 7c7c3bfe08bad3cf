"""A frozen backbone's features are computed once, and change no result."""

import itertools
from concurrent.futures import ThreadPoolExecutor

import pandas as pd
import pytest
import timm
import torch
from safetensors.torch import save_file

import hypexp
from hypexp.data.loading.features import CHECKED_IMAGES, cached_features
from hypexp.models import reuse
from hypexp.models.backbones.backbone import Backbone
from hypexp.runs.folder import RunFolder
from hypexp.runs.image_table import read_image_table
from hypexp.training import frozen, loop
from tests.cli import TINY, run_cli
from tests.evaluation.attacks.toys import TensorImages

FROZEN = ("backbone=timm/test_resnet", "recipe=frozen", "dataset.size=16", "dataset.val_fraction=0.25")


@pytest.fixture
def train(tmp_path, monkeypatch):
    """Runs a job, and counts the images that went through the backbone in `.encoded`."""
    weights, numbers, encoded = tmp_path / "weights.safetensors", itertools.count(), []
    save_file(timm.create_model("test_resnet").state_dict(), weights)
    source, unprojected = timm.models.get_pretrained_cfg("test_resnet"), Backbone.unprojected
    monkeypatch.setattr(source, "file", str(weights))
    monkeypatch.setitem(timm.models._registry._model_pretrained_cfgs, "test_resnet", source)
    monkeypatch.setattr(reuse, "_loaded", {})
    monkeypatch.setattr(frozen, "fastest_precision", lambda device: "float32")
    monkeypatch.setattr(
        Backbone, "unprojected", lambda self, x: encoded.append(len(x)) or unprojected(self, x)
    )

    def run(*words):
        encoded.clear()
        words = (*TINY, *FROZEN, "dataset.workers=0", f"data_dir={tmp_path}", *words)
        job = run_cli("train", *words, folder=tmp_path / f"run{next(numbers)}")
        job.encoded = sum(encoded) - 2  # The checkpoint holds the outputs of two made-up images.
        return job

    return run


def test_cached_features_change_no_result_and_attacks_take_the_whole_network(train, no_figures):
    words = ("epochs=2", "attack=fgsm", "eps=0.3", "ood=default", "ood.sets=uniform", "ood.limit=20")
    words += ("ood.scores=[energy,knn]", "ood.repeats=1")
    plain, cached = train(*words, "cache_features=false", "precision=float32"), train(*words)
    assert "no image is augmented" in cached.out and "runs on every batch" in plain.out
    assert plain.results.keys() == cached.results.keys()
    pd.testing.assert_frame_equal(read_image_table(cached.folder), read_image_table(plain.folder), atol=1e-4)
    for key in ("val/loss", "train/loss", "ood/uniform/knn/auroc"):
        assert cached.results[key] == pytest.approx(plain.results[key], rel=1e-4)
    torch.testing.assert_close(
        hypexp.load(cached.folder).state_dict(), hypexp.load(plain.folder).state_dict()
    )


@pytest.mark.slow
def test_features_are_shared_by_heads_and_seeds_but_not_by_other_pixels_or_weights(train, tmp_path):
    whole = 64 + 1  # The fixed image goes with every set.
    assert (train("test=false").encoded, train().encoded) == (whole, whole + CHECKED_IMAGES)
    assert (
        train("model=euclidean", "seed=1", "lr=0.1", "dataset.val_fraction=0.5").encoded == 2 * CHECKED_IMAGES
    )
    for change in ("dataset.std=[0.25]", "dataset.interpolation=bicubic"):
        assert train(change, "test=false").encoded == whole, change
    assert whole / 2 < train("dataset.split_seed=1", "test=false").encoded < whole  # A few are drawn again.
    save_file(timm.create_model("test_resnet").state_dict(), tmp_path / "weights.safetensors")
    reuse._loaded.clear()
    assert train("test=false").encoded == whole


def test_a_run_on_bfloat16_features_is_repeated_by_later_commands(train, monkeypatch, no_figures, tmp_path):
    monkeypatch.setattr(frozen, "fastest_precision", lambda device: "bfloat16")
    scoring = ("ood=default", "ood.sets=uniform", "ood.limit=20", "ood.scores=[knn]", "ood.repeats=1")
    rounded, exact = train(*scoring), train("precision=float32")
    assert RunFolder(rounded.folder).record["feature_precision"] == "bfloat16"
    assert RunFolder(exact.folder).record["feature_precision"] == "float32"
    assert rounded.results["train/loss"] != exact.results["train/loss"]
    again = run_cli("ood", f"run={rounded.folder}", *scoring, folder=tmp_path / "again")
    pd.testing.assert_frame_equal(
        read_image_table(again.folder), read_image_table(rounded.folder), rtol=1e-5, atol=1e-6
    )


def test_bfloat16_features_have_their_own_file_and_are_checked_in_float32(tmp_path):
    images, weight = TensorImages(torch.rand(10, 1, 4, 4)), torch.randn(16, 8)

    def features(bfloat16):
        """Return the features, and whether they were computed anew."""
        sizes = []
        encode = lambda pixels: sizes.append(len(pixels)) or pixels.flatten(1) @ weight  # noqa: E731
        found = cached_features(tmp_path / "f.npz", images, encode, 10, torch.device("cpu"), bfloat16)
        return found.features, 10 in sizes

    (exact, _), (rounded, computed) = features(False), features(True)
    assert computed and torch.equal(rounded, rounded.bfloat16().float()) and not torch.equal(exact, rounded)
    for bfloat16, expected in ((False, exact), (True, rounded)):
        kept, computed = features(bfloat16)
        assert not computed and torch.equal(kept, expected)
    weight *= 1.0005  # far less than bfloat16's rounding
    assert features(True)[1]


def test_an_augmented_run_keeps_its_augmentation(train, tmp_path):
    job = train("dataset.augment=shift")
    assert "With dataset.augment=none," in job.out and not (tmp_path / "cache" / "features").exists()


def test_a_second_job_loads_no_backbone_and_draws_the_same_head(train, tmp_path):
    first = train()
    (tmp_path / "weights.safetensors").unlink()
    assert train().results["test/loss"] == first.results["test/loss"]


@pytest.mark.slow
def test_an_interrupted_head_resumes_exactly(train, monkeypatch):
    words = ("epochs=3", "balance=sampling", "keep_best=true", "max_grad_norm=1")
    whole, learn = train(*words), loop.Trainer._learn

    def interrupted(self, forecast):
        if self.epoch == 3:
            raise KeyboardInterrupt
        return learn(self, forecast)

    with monkeypatch.context() as patch:
        patch.setattr(loop, "SECONDS_BETWEEN_SAVES", 0)
        patch.setattr(loop.Trainer, "_learn", interrupted)
        stopped = train(*words)
    assert "after epoch 2" in run_cli("train", f"resume={stopped.folder}").out
    pd.testing.assert_frame_equal(
        read_image_table(stopped.folder), read_image_table(whole.folder), check_exact=True
    )


def test_jobs_at_once_compute_the_features_once(tmp_path):
    images, calls = TensorImages(torch.rand(10, 1, 2, 2)), []

    def job(_):
        encode = lambda pixels: calls.append(len(pixels)) or pixels.flatten(1)  # noqa: E731
        return cached_features(tmp_path / "features.npz", images, encode, 10, torch.device("cpu")).features

    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(job, range(4)))
    assert calls.count(10) == 1 and all(torch.equal(each, found[0]) for each in found)


@pytest.mark.parametrize(
    ("factor", "bfloat16", "encoded"), [(1, False, 3), (1.001, False, 8), (1, True, 8)], ids=str
)
def test_an_image_of_another_set_is_encoded_again_only_by_another_network(
    factor, bfloat16, encoded, tmp_path
):
    pixels, cpu, seen = torch.rand(13, 1, 2, 2), torch.device("cpu"), []
    cached_features(tmp_path / "first.npz", TensorImages(pixels[:10]), lambda x: x.flatten(1), 4, cpu)
    (tmp_path / "damaged.npz").write_bytes(b"PK")

    def encode(batch):
        seen.extend(batch)
        return factor * batch.flatten(1)

    later = pixels[5:].flip(0)
    found = cached_features(tmp_path / "later.npz", TensorImages(later), encode, 4, cpu, bfloat16)
    assert torch.equal(found.features, factor * later.flatten(1))
    assert sum(any(map(image.equal, seen)) for image in later) == encoded
