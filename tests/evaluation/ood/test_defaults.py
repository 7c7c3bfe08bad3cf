"""The scores that a user gets without asking rank noise below the digits, for every model."""

import pandas as pd
import pytest
import torch
from PIL import Image

from hypexp.evaluation.ood.scores.knn import suitable_k
from tests.cli import run_cli
from tests.evaluation.attacks import toys

LINKS = "child,parent\n" + "".join(f"{digit},group{digit % 3}\n" for digit in range(10))
TREE = ("taxonomy=file", "taxonomy.path={links}")
NOISE = ("ood=default", "ood.sets=[uniform,gaussian]", "ood.limit=100", "ood.repeats=1")
QUICK = {
    "prototype_hnn": ("model=prototype_hnn", *TREE),
    "ideal_prototypes": ("model=ideal_prototypes",),
    "busemann": ("model=euclidean", "model.head=busemann"),
}
SLOW = {
    name: (f"model={name}",)
    for name in (
        "euclidean", "clipped_euclidean", "clipped_hnn", "poincare_resnet", "euclidean_twin",
        "hyperbolic_head_twin", "lorentz_resnet", "lorentz_twin",
    )
} | {name: (f"model={name}", *TREE) for name in ("prototype_euclidean", "prototype_spherical")}  # fmt: skip


def trained(tmp_path, *words):
    (tmp_path / "links.csv").write_text(LINKS)
    words = [word.format(links=tmp_path / "links.csv") for word in words]
    return run_cli("train", "epochs=8", "report=false", *words, folder=tmp_path / "run")


def aurocs(results):
    return {key: value for key, value in results.items() if key.endswith("/auroc")}


@pytest.mark.parametrize("name", [*QUICK, *(pytest.param(name, marks=pytest.mark.slow) for name in SLOW)])
def test_every_default_score_is_above_chance_against_noise(name, tmp_path):
    found = aurocs(trained(tmp_path, *(QUICK | SLOW)[name], *NOISE).results)
    assert {"ood/uniform/msp/auroc", "ood/uniform/energy/auroc", "ood/uniform/vim/auroc"} < set(found)
    assert {key: value for key, value in found.items() if value < 60} == {}


def test_a_small_embedding_gets_no_score_that_needs_spare_directions(tmp_path):
    found = aurocs(trained(tmp_path, "model=euclidean", "model.embedding_dim=2", *NOISE).results)
    assert "ood/uniform/vim/auroc" not in found and min(found.values()) > 60


@pytest.mark.parametrize(
    ("words", "listed"), [((), ["energy", "knn_normalised"]), (("centre_logits=false",), ["knn_normalised"])]
)
def test_predict_lists_only_scores_that_put_noise_below_digits(tmp_path, words, listed):
    run = trained(tmp_path, *QUICK["prototype_hnn"]).folder
    (tmp_path / "images").mkdir()
    for kind, images in (("digit", toys.digits()[1].pixels[:20]), ("noise", torch.rand(20, 1, 8, 8))):
        for number, pixels in enumerate(images):
            picture = Image.fromarray((255 * pixels[0]).byte().numpy())
            picture.save(tmp_path / "images" / f"{kind}{number}.png")
    result = run_cli(
        "predict", f"run={run}", f"images={tmp_path / 'images'}", *words, folder=tmp_path / "out"
    )
    assert result.code == 0, result.out
    table = pd.read_csv(result.folder / "predictions.csv")
    medians = table.filter(like="ood/").groupby(table["file"].str[:5]).median()
    assert list(medians) == [f"ood/{score}" for score in listed]
    assert (medians.loc["digit"] > medians.loc["noise"]).all()


def test_every_score_and_the_uncentred_logits_can_be_asked_for(tmp_path):
    words = (*QUICK["prototype_hnn"], *NOISE, "ood.scores=all", "ood.centre_logits=false")
    found = aurocs(trained(tmp_path, *words).results)
    assert {"ood/uniform/origin/auroc", "ood/uniform/knn/auroc"} < set(found)
    assert found["ood/uniform/energy/auroc"] < 50


def test_scores_suit_a_set_of_48_images(tmp_path):
    found = aurocs(trained(tmp_path, "model=euclidean", "dataset.limit=48", "epochs=30", *NOISE).results)
    assert found["ood/mean/knn_normalised/auroc"] > 75
    assert "ood/mean/rmds/auroc" not in found


@pytest.mark.parametrize(("counts", "k"), [([5000] * 3, 50), ([30] * 4, 10), ([500, 7], 2), ([1, 9], 1)])
def test_k_stays_within_the_smallest_class(counts, k):
    assert suitable_k(torch.repeat_interleave(torch.tensor(counts)), 50) == k
