"""The Lorentz and Busemann models go through the same commands as the others."""

import pytest

from tests.cli import TINY, run_cli
from tests.commands.test_resume import assert_same_run, stop_before_saving

pytestmark = pytest.mark.slow
MODELS = ["model=lorentz_resnet", "model=lorentz_twin", "model=ideal_prototypes", "model.head=busemann"]


@pytest.mark.parametrize("model", MODELS)
def test_it_resumes_exactly_and_is_attacked_and_scored(model, tmp_path, monkeypatch):
    words = ("train", model, *TINY, "epochs=2")
    trained = run_cli(
        *words,
        "attack=fgsm",
        "ood=default",
        "ood.sets=uniform",
        "attack.audit=false",
        folder=tmp_path / "whole",
    ).results
    assert all(
        any(key.startswith(prefix) for key in trained)
        for prefix in ("attack/", "ood/uniform/knn_normalised/")
    )
    with monkeypatch.context() as patch:
        stop_before_saving(patch, 2, KeyboardInterrupt())
        run_cli(*words, folder=tmp_path / "cut")
    assert run_cli("train", f"resume={tmp_path / 'cut'}").code == 0
    assert_same_run(tmp_path / "whole", tmp_path / "cut")
    again = run_cli("eval", f"run={tmp_path / 'whole'}", folder=tmp_path / "eval").results
    assert again["test/loss"] == pytest.approx(trained["test/loss"], rel=1e-5)


@pytest.mark.parametrize("model", ["model=lorentz_resnet", "model.head=busemann"])
def test_its_default_recipe_learns_the_digits(model, tmp_path):
    assert run_cli("train", model, "report=false", folder=tmp_path).results["test/top1"] > 97
