import numpy as np
import pytest
import torch
from sklearn.metrics import roc_auc_score

from hypexp.errors import UserError
from hypexp.evaluation.ood.protocol import compare_apart, compare_mixed, score_arrays, summarise
from hypexp.evaluation.ood.scoring import select
from tests.evaluation.attacks import toys


def noise(count, seed=0):
    return toys.TensorImages(torch.rand(count, 1, 8, 8, generator=torch.Generator().manual_seed(seed)))


@pytest.fixture
def scorer():
    return toys.scorer(toys.trained())


@pytest.fixture
def test():
    return toys.digits()[1]


def test_shuffled_scores_return_to_their_images(scorer, test):
    selections = [select(test), select(noise(300), 70, seed=1)]
    for each, found in zip(selections, scorer.score(selections, 0, ""), strict=True):
        with torch.no_grad():
            expected = scorer.score_batch(each.images.pixels[each.indices])
        for name, values in expected.items():
            np.testing.assert_allclose(found[name], values, atol=1e-5)


def test_each_image_is_read_once_a_batch_at_a_time(scorer, test):
    images, batches = noise(300), []
    scorer.model.backbone.register_forward_hook(lambda _, inputs, out: batches.append(sum(images.given)))
    compare_apart(scorer, test, [("noise", images)], repeats=10, seed=0)
    assert batches == [0] * 5 + [64, 128, 192, 256, 300]


@pytest.mark.parametrize("compare", [compare_apart, compare_mixed])
def test_all_the_test_images_meet_seeded_draws_of_a_fifth(compare, scorer, test):
    first, again, other = (compare(scorer, test, [("noise", noise(300))], 3, seed) for seed in (0, 0, 1))
    draws = first["noise"].draws
    assert [(len(draw.in_distribution["msp"]), len(set(draw.ood["msp"]))) for draw in draws] == [
        (297, 59)
    ] * 3
    assert len({draw.ood["msp"].sum() for draw in draws}) == 3
    assert summarise(first) == summarise(again) != summarise(other)


def test_the_summary_is_the_mean_and_deviation_over_draws_and_the_mean_over_sets(scorer, test):
    comparisons = compare_apart(scorer, test, [("large", noise(300)), ("small", noise(9, 1))], 4, 0)
    results = summarise(comparisons)
    draws = [
        100 * roc_auc_score(np.arange(297 + 59) < 297, np.concatenate([each["energy"] for each in draw]))
        for draw in comparisons["large"].draws
    ]
    assert results["large/energy/auroc"] == pytest.approx(np.mean(draws))
    assert results["large/energy/auroc_std"] == pytest.approx(np.std(draws, ddof=1))
    assert results["small/energy/auroc_std"] == 0
    for metric in ("fpr95", "auroc", "aupr", "fpr95_ood_positive", "aupr_ood_positive"):
        large, small, mean = (results[f"{name}/energy/{metric}"] for name in ("large", "small", "mean"))
        assert mean == pytest.approx((large + small) / 2)


@pytest.mark.parametrize("hyperbolic", [False, True])
def test_higher_means_more_familiar(hyperbolic, test):
    scorer = toys.scorer(toys.trained(hyperbolic), 128, toys.digits()[0], bank=500, neighbours=5)
    results = summarise(compare_apart(scorer, test, [("noise", noise(100))], 1, 0))
    assert all(results[f"noise/{score}/auroc"] > 70 for score in ("msp", "energy", "max_logit", "knn"))


def test_mixed_batches_save_the_test_scores_beside_each_set(scorer, test):
    comparisons = compare_mixed(scorer, test, [("noise", noise(9))], 1, 0)
    assert {"in_distribution/noise/msp", "noise/msp"} < set(score_arrays(comparisons, mixed=True))


def test_a_nan_score_is_an_error(scorer):
    images = noise(10)
    images.pixels[3] = torch.nan
    with pytest.raises(UserError, match=r"not finite.*noise"):
        scorer.score([select(images)], 0, "noise")
